"""Times two checkouts in turns, in fresh processes, and judges the difference: the gate, bisect and the self-test."""
