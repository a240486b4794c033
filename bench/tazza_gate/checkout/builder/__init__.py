"""Builds the sides with the same tools, and repeats no build whose inputs it has seen before."""
