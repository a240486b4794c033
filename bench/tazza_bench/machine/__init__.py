"""The machine: its description, its limits, three fixed workloads that measure it, and `tazza doctor`."""
