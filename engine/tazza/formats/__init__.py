"""Other frameworks' descriptions of nets."""
