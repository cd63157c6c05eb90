"""A small table of random values, and functions that format variants of it."""

import numpy as np

VALUES = np.round(np.random.default_rng(0).laplace(size=(200, 3)) * 900, 4)
ROWS = [[f"{value:.4f}" for value in row] for row in VALUES]
NAMES = ["Fp1 (µV)", "Fp2 (µV)", "Cz (µV)"]
DEFAULT_NAMES = ["channel_1", "channel_2", "channel_3"]


def format_table(rows, separator=",", line_end="\n"):
    return "".join(separator.join(cells) + line_end for cells in rows)


def prepend_column(label, make_cell, rows=ROWS):
    """Format a table whose first column has `make_cell(row_index)`. It has no header if `label` is None."""
    header = [] if label is None else [[label, *NAMES]]
    return format_table(header + [[make_cell(i), *cells] for i, cells in enumerate(rows)])


PLAIN_TABLE = format_table([NAMES, *ROWS])
