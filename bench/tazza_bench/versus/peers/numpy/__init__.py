"""The scenarios in plain NumPy: float32, whole-array operations, and in place where that is easy."""
