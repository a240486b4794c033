"""What the benchmarks for asv are made of."""
