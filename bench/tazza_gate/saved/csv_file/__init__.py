"""Reads a history from a CSV file: `table` cuts it into cells, and `runs` makes runs of those."""
