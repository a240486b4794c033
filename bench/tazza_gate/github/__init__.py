"""The steps of the workflows that `tazza init` writes. Each runs as `python -m`, on the standard library alone."""
