"""Detection and selection of a table's text encoding."""

import pytest
from helpers.tables import ROWS, format_table

from icasep.errors import OptionError


def test_encoding_detection_prefers_utf8_to_cp1252(load_table):
    names = ["m/s²_température a", "каналà b", "°C_× c"]
    assert load_table(format_table([names, *ROWS[:10]])).channel_names == names


def test_encoding_option_overrides_detection(load_table):
    content = format_table([["левый", "правый", "центр"], *ROWS]).encode("cp1251")
    assert load_table(content, encoding="cp1251").channel_names[0] == "левый"
    with pytest.raises(OptionError, match="encoding"):
        load_table(content, encoding="hex")
