"""Reads a history from a CSV file.

`table` cuts the file into cells, `columns` says what each column holds, `keys` finds those that tell a commit's rows
apart, `values` reads the results, and `runs` gathers the rows into runs.
"""
