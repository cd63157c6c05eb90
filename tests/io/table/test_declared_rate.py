"""Sample rates that are declared in a title line."""

import pytest
from helpers.tables import PLAIN_TABLE


@pytest.mark.parametrize(
    ("title", "expected_rate"),
    [
        ("%Sample Rate = 250.0 Hz", 250),
        ("Sampling frequency: 2 kHz", 2000),
        ("SAMP_FREQ = 50", 50),
        ("SampleRate [kHz];1,5", 1500),
        ("sample_rate_hz,200", 200),
        ("Sample rate: 2 MS/s", 2e6),
        ("Samples per second: 360", 360),
        ('# {"sync interval": 2, "sampling rate": 1000, "mode": 0}', 1000),
        ("// Update Rate: 40.0Hz", 40),
        ("Update rate: 5 Hz\nfs=500", 500),
        ("TIMESERIES BW_RJOB, 200 samples, 100 sps", 100),
        ("Interval=\t0.00025 s", 4000),
        ("Sampling period (ms): 4", 250),
        ("0.5 msec/sample", 2000),
        ("Delta_X\t0,001000\t0,001000", 1000),
        ("Delta_X\t3,906250E-5", 25600),
        ("Sampling Interval: 0.5", None),
        ("Sampling interval: 0.05 nm", None),
        ("Baud rate: 9600", None),
        ("Filter frequency: 50 Hz", None),
        ("Sample rate: 0", None),
    ],
)
def test_title_declares_sample_rate(load_table, title, expected_rate):
    assert load_table(f"{title}\n{PLAIN_TABLE}").sample_rate == expected_rate
