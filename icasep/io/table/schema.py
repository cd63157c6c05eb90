"""The labels, types and summary statistics of a table's columns."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from icasep.dsp.arrays import Array


@dataclass
class ColumnSchema:
    """The header and the cell type of each column. A column in none of the type lists is empty so far."""

    labels: list[str]
    """One per column; empty where there is none."""
    units: list[str]
    numeric_columns: list[int]
    timestamp_columns: list[int]
    """Columns of dates or times of day."""
    text_columns: list[int]
    date_time_columns: tuple[int, int] | None = field(default=None, kw_only=True)
    """The date column and the time-of-day column, if one timestamp is split across two."""
    identifier_column: int | None = field(default=None, kw_only=True)
    """A text column, before the numeric ones, whose cells are all different."""

    @property
    def column_count(self) -> int:
        return len(self.labels)

    def is_textual(self, column: int) -> bool:
        """Whether the column holds timestamps or other text, and so is not parsed as numbers."""
        return column in self.timestamp_columns or column in self.text_columns

    def format_heading(self, column: int) -> str:
        return f"{self.labels[column]} {self.units[column]}"


@dataclass
class ColumnStatistics:
    """Statistics that accumulate over chunks of rows. Each has shape (column_count,), and ignores NaN."""

    value_count: Array
    minimum: Array
    maximum: Array
    decrease_count: Array
    """The number of values that are below their predecessor. Steps between chunks are not counted."""
    increase_count: Array

    @classmethod
    def from_values(cls, values: Array) -> ColumnStatistics:
        """Summarise an array of shape (column_count, row_count)."""
        return cls(
            np.array([np.count_nonzero(is_present) for is_present in values == values]),
            np.fmin.reduce(values, axis=1, initial=np.inf),
            np.fmax.reduce(values, axis=1, initial=-np.inf),
            np.array([np.count_nonzero(is_decrease) for is_decrease in values[:, 1:] < values[:, :-1]]),
            np.array([np.count_nonzero(is_increase) for is_increase in values[:, 1:] > values[:, :-1]]),
        )

    @classmethod
    def from_columns(cls, columns: Sequence[Array]) -> ColumnStatistics:
        """Summarise 1-D arrays of any lengths and real dtypes."""
        per_column = [
            vars(cls.from_values(column[None].astype(float, copy=False))).values() for column in columns
        ]
        return cls(*map(np.concatenate, zip(*per_column, strict=True)))

    def __add__(self, other: ColumnStatistics) -> ColumnStatistics:
        return ColumnStatistics(
            self.value_count + other.value_count,
            np.minimum(self.minimum, other.minimum),
            np.maximum(self.maximum, other.maximum),
            self.decrease_count + other.decrease_count,
            self.increase_count + other.increase_count,
        )

    def count_reversals(self, column: int) -> int:
        """Count the steps against the column's main direction."""
        return int(min(self.decrease_count[column], self.increase_count[column]))

    def is_constant(self, column: int) -> bool:
        return bool(self.minimum[column] == self.maximum[column])
