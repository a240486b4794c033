"""What `tazza init` writes into a project."""
