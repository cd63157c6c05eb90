import pytest

from icasep.dsp.channels import Channel, compute_unit_factor


@pytest.mark.parametrize(
    ("unit", "target_unit", "expected"),
    [
        ("mV", "uV", 1000),
        ("µV", "microvolts", 1),
        ("V", "UV", 1e6),
        ("fT", "pT", 1e-3),
        ("mm", "m", 1e-3),
        ("Counts", "counts", 1),
        (None, "uV", 1),
        ("mV", "fT", None),
        ("mmHg", "mHg", None),
    ],
)
def test_unit_factor_converts_between_compatible_units(unit, target_unit, expected):
    assert compute_unit_factor(Channel("a", unit), Channel("a", target_unit)) == pytest.approx(expected)
