"""Tells which files beside the benchmarks only make their workload. It reads the sources, and runs nothing.

A folder named `perf` or `bench` may hold the very code that is measured, and to share that would hide its slowdown. So
a file counts as making the workload only where the sources show it. `sources` has the rules.
"""
