"""Rewrites a net in the operators that the kernels run best, and defines those that only this backend has."""
