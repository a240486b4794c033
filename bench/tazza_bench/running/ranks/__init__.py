"""Training in one process for each replica. docs/reference/pytorch.md says what users see."""
