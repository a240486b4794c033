"""A user's project: its scenarios and models, finding them, and `tazza init`."""
