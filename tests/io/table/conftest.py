"""Fixtures for the table reader's tests."""

import pytest

from icasep.io.reading import read_recording
from icasep.io.table import text
from icasep.io.table.parsing import ChunkParser


@pytest.fixture(params=["row parser", "vectorised parser"])
def load_table(request, tmp_path, monkeypatch):
    """Read text or bytes as a table: with the row parser alone, and in small vectorised chunks."""
    if request.param == "row parser":
        monkeypatch.setattr(ChunkParser, "parse_vectorized", lambda *_: None)
    else:
        monkeypatch.setattr(text, "CHUNK_BYTES", 2001)

    def load_table(content, **options):
        path = tmp_path / "table.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_recording([path], **options)

    return load_table
