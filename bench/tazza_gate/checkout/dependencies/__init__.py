"""Gives each side its own versions of the distributions that the sides differ in and that the benchmarks load.

1. `declared` reads a commit's files, and `wants` makes one requirement for each distribution of what they say.
2. `usage` and `missing` tell from a side's imports which of the differing distributions matter.
3. `versions` picks each side's versions of those, and `store` gets them with pip.

`both_sides` leads through these steps.
"""
