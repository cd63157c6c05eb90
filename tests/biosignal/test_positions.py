"""Electrode positions from 10-05 names and from metadata."""

import numpy as np
import pytest

from icasep.biosignal.positions import compute_scalp_positions
from icasep.dsp.channels import Channel, make_channels
from icasep.errors import InputError
from icasep.io.positions import assign_positions


def locate_electrodes(names):
    return compute_scalp_positions(make_channels(names.split(",")))


def compute_step_degrees(positions):
    return np.degrees(np.arccos(np.vecdot(positions[1:], positions[:-1])))


@pytest.mark.parametrize(
    "row", ["Nz,Fpz,AFz,Fz,FCz,Cz,CPz,Pz,POz,Oz,Iz", "T9,T7,C5,C3,C1,Cz,C2,C4,C6,T8,T10"]
)
def test_scalp_positions_on_midline_and_coronal_line_are_ten_percent_apart(row):
    assert compute_step_degrees(locate_electrodes(row)) == pytest.approx(18)


@pytest.mark.parametrize(
    "row", ["F7,F5,F3,F1,Fz,F2,F4,F6,F8", "Fpz,Fp1,AF7,F7,FT7,T7,TP7,P7,PO7,O1,Oz", "FFT7h,FFC5,FFC5h,FFC3"]
)
def test_scalp_positions_in_row_are_evenly_spaced(row):
    assert np.ptp(compute_step_degrees(locate_electrodes(row))) < 1e-6


def test_scalp_positions_have_x_right_and_y_anterior():
    assert locate_electrodes("T10,Nz,Cz") == pytest.approx(np.eye(3))


def test_scalp_positions_accept_name_variants():
    variants = locate_electrodes("EEG Fp1-Ref,FP2.,T3,EEG T6-LE,C3:M2,Cz (uV),eeg_o1")
    assert variants == pytest.approx(locate_electrodes("Fp1,Fp2,T7,P8,C3,Cz,O1"))
    assert locate_electrodes("Fp1-Cz,O2-Cz") == pytest.approx(locate_electrodes("Fp1,O2"))


@pytest.mark.parametrize(
    "names",
    [
        "F1,F2,F3",
        "left,right",
        "T1,T2,T3,P1,P2,P3",
        "Fx,Fy,Fz,Tx,Ty,Tz",
        "Fp1-F7,F7-T3,T3-T5",
        ",".join(f"{bundle}{number}" for bundle in "ABCD" for number in range(1, 33)),
    ],
)
def test_scalp_positions_are_nan_for_nonstandard_names(names):
    assert np.isnan(locate_electrodes(names)).all()


def test_scalp_positions_accept_small_montage():
    assert np.isfinite(locate_electrodes("C3,C4,O1,O2,A1,A2")).all()


def test_scalp_positions_prefer_metadata_to_name():
    positions = compute_scalp_positions([Channel("Cz", position=(0, 0.09, 0)), Channel("T10"), Channel("x")])
    np.testing.assert_allclose(positions, [[0, 1, 0], [1, 0, 0], [np.nan] * 3], atol=1e-12)


def test_assign_positions_rejects_other_axis_convention():
    names = ["Fp1", "F8", "T7", "Cz", "P4", "O1"]
    right, front, up = locate_electrodes(",".join(names)).T

    def assign_coordinates(x, y, z):
        positions = dict(zip(names, zip(x, y, z, strict=True), strict=True))
        return assign_positions(make_channels(names), positions)

    assert assign_coordinates(right, front, up)[0].position
    with pytest.raises(InputError, match="x to the right ear"):
        assign_coordinates(front, -right, up)
