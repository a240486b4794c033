"""Gives each side its own versions of the distributions that the sides differ in and that the benchmarks load.

`declared` reads what a commit asks for, and `distribution` what is installed. `usage` tells what the benchmarks load,
`versions` picks a side's versions, and `store` gets them. `both_sides` leads through those steps.
"""
