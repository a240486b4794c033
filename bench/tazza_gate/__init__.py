"""Judges timings, for any project: a paired gate for pull requests, and a comparison of saved runs."""
