"""Runs the two sides in turns, in fresh processes."""
