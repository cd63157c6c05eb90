"""Tests of RTTM files and Audacity labels."""

from pathlib import Path

import pytest

from icasep.errors import InputError
from icasep.io.rttm import format_audacity_labels, format_rttm, read_rttm

SEGMENTS = {"a b": [[2, 3.5]], "a\tb": [[0.25, 2.5]], "Zoë\n\udcff;": [[4, 5]], "silent": []}


def test_format_rttm_sorts_by_onset_and_keeps_each_name_one_distinct_field():
    assert format_rttm(SEGMENTS, "my meeting").splitlines() == [
        "SPEAKER my_meeting 1 0.250 2.250 <NA> <NA> a_b_ <NA> <NA>",
        "SPEAKER my_meeting 1 2.000 1.500 <NA> <NA> a_b <NA> <NA>",
        "SPEAKER my_meeting 1 4.000 1.000 <NA> <NA> Zoë___ <NA> <NA>",
    ]


def test_format_audacity_labels_gives_start_end_and_name():
    assert format_audacity_labels(SEGMENTS).startswith("0.250000\t2.500000\ta_b_\n2.000000\t3.500000\ta_b\n")


def test_read_rttm_skips_other_records_and_selects_the_file_id():
    lines = [
        "\ufeffSPEAKER my_talk 1 0.5 2 <NA> <NA> Zoë <NA> <NA>",
        ";; SPEAKER is a record type",
        "",
        "SPKR-INFO my_talk 1 <NA> <NA> <NA> unknown Zoë <NA>",
        "SPEAKER other 1 1 1 <NA> <NA> Al <NA>",
        "SPEAKER\tmy_talk\t1\t3  1.5 <NA> <NA> Bo;; comment",
    ]
    Path("a.rttm").write_bytes("\r\n".join(lines).encode())
    assert read_rttm(Path("a.rttm"), ["my talk"]) == {"Zoë": [[0.5, 2.5]], "Bo": [[3, 4.5]]}
    with pytest.raises(InputError, match="several recordings: my_talk"):
        read_rttm(Path("a.rttm"), ["unknown"])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "Cannot read"),
        (b"\xff\x00RIFF", "no SPEAKER record"),
        (b"\nSPEAKER a 1 0 1 Bo", "line 2: .* only 6 fields"),
        (b"SPEAKER a 1 0,5 1 <NA> <NA> Bo", "not '0,5' and '1'"),
        (b"SPEAKER a 1 nan 1 <NA> <NA> Bo", "must be seconds"),
        (b"SPEAKER a 1 2 -1 <NA> <NA> Bo", "at least 0"),
    ],
)
def test_read_rttm_rejects_a_bad_file(content, message):
    if content:
        Path("a.rttm").write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_rttm(Path("a.rttm"))
