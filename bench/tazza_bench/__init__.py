"""The scenarios, and their adapters for pytest-benchmark, asv and the command line.

The commands, flags, fixtures, JSON and `asv.models` are this package's interface. Its other names are internal.
"""
