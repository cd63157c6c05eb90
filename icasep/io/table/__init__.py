"""Delimited text tables in any common dialect.

`reading.read_table` shows the steps: `text` decodes the file in chunks, `structure` detects the dialect and
the header, `scan` parses every chunk with `parsing`, `column_roles` separates the signals from the other
columns, and `sample_rate` analyses the time column. `writing` creates a new table, and `rewriting` replaces
cells in a copy of the input.
"""
