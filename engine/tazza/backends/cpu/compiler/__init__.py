"""Turns Python functions into machine code, and defines the vector operations and tiles that kernels are made of."""
