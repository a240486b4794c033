"""What a scenario is, where it runs, and how it is timed, checked and recorded."""
