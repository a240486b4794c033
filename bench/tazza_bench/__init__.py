"""The scenarios, and their adapters for pytest-benchmark, asv and the command line.

The commands, flags, JSON, `api` and `asv.benchmarks` are this package's interface. The rest is internal.
"""
