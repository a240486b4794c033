"""From a net to a program: order, memory, binding and execution."""
