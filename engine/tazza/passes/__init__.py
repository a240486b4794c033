"""Transforms from net to net that keep the result. A backend chooses which to run."""
