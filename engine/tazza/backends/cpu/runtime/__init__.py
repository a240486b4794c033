"""Runs a step: its kernel launches become a table of jobs, which native threads work through."""
