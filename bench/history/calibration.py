"""Three fixed workloads that measure the machine."""

from tazza_bench.asv import benchmarks

globals().update(benchmarks(__name__))
