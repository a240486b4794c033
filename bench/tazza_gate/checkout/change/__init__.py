"""What the sources say about a change: which of its files nothing uses, and which functions depend on the others."""
