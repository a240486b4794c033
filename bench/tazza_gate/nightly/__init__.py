"""Measures new commits through asv, judges them, and publishes the dashboard. docs/nightly.md explains it."""
