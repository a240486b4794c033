"""The scenarios, and their adapters for pytest-benchmark, asv and the command line.

The commands, flags, fixtures and JSON are this package's interface. Its Python names are internal.
"""
