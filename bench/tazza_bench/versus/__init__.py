"""`tazza versus`: the engine beside its peers and the machine's ceilings. docs/versus.md explains the method."""
