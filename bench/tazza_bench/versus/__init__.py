"""`tazza versus`: the engine beside its peers and the machine's ceilings. docs/reference/versus.md explains it."""
