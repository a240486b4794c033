"""Reads what other tools save: pytest-benchmark's and asv's result files, folders of them, and CSV files.

`run_file.read_run` reads one run, `histories.read_history` reads many, and `compare.compare` judges two.
"""
