"""`tazza run`, in one process or in several ranks."""
