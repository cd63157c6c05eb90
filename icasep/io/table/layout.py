"""What the table reader passes to the table writers."""

from dataclasses import dataclass
from typing import IO

from icasep.io.recording import FileLayout
from icasep.io.table.parsing import ChunkParser
from icasep.io.table.text import TextSource
from icasep.io.table.transposition import TransposedTable

# The separators that each suffix implies. CSV files have semicolons in locales with a decimal comma.
SEPARATORS_BY_SUFFIX = {".csv": ",;", ".tsv": "\t"}


@dataclass
class TableLayout(FileLayout):
    """The text of an input table, and where its selected channels are in it."""

    text_source: TextSource
    parser: ChunkParser
    selected_columns: list[int]
    chunk_row_counts: list[int]
    key_name: str | None
    """The label of the time, axis or identifier column that is copied to new tables, if there is one."""
    key_cells: IO[str]
    """The cells of that column, one per line."""
    transposition: TransposedTable | None
    """Set if the input's rows are its channels. `text_source` then holds the transposed text."""

    def get_passthrough_names(self, format: str) -> list[str]:
        return [self.key_name] if self.key_name and format in ("csv", "tsv") else []

    def is_suffix_compatible(self, format: str, suffix: str) -> bool:
        if suffix in SEPARATORS_BY_SUFFIX:
            return self.parser.structure.separator in SEPARATORS_BY_SUFFIX[suffix]
        return super().is_suffix_compatible(format, suffix)
