"""Loops, recomputation and the LSTM."""
