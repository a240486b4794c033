"""Training in one process for each replica. docs/distributed.md says what users see."""
