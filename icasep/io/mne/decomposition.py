"""Export of a linear model as an `mne.preprocessing.ICA` object, or as EEGLAB's ICA matrices."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
lazy from scipy.io import savemat

from icasep.dsp.arrays import Array
from icasep.dsp.channels import Channel, compute_unit_factor
from icasep.errors import InputError, WarningRecord
from icasep.ica.model import Model
from icasep.ica.scan.channel_kinds import compute_rms_by_kind, get_channel_kinds
from icasep.io.mne.channel_info import add_montage, build_info, compute_si_factors, rename_channels_for_fif
from icasep.io.mne.dependency import use_quiet_mne

# Far above the rounding error of a model that was fitted in float32, and far below a real mismatch.
MATRIX_TOLERANCE = 1e-4


@dataclass(frozen=True)
class Decomposition:
    """A fitted model, with the properties of its input that other tools store."""

    model: Model
    channels: Sequence[Channel]
    rank: int
    sample_rate: float | None
    sample_count: int
    iteration_count: int
    info: Any = None
    """The input's `mne.Info`, if it has one. Only that describes MEG sensors completely."""

    def to_mne(self) -> Any:
        """Return an `mne.preprocessing.ICA` that computes the same sources from data in SI units.

        MNE divides each channel by a pre-whitening scale, projects on principal components, and applies a
        square unmixing matrix. The SVD of the scaled mixing matrix, A = U S Vᵀ, gives the components Uᵀ and
        the unmixing matrix V S⁻¹.
        """
        # An input from MNE keeps its values, whatever unit the user gave to its `misc` channels.
        factors = np.ones(len(self.channels)) if self._has_input_info else compute_si_factors(self.channels)
        channels, unmixing, mixing, mean = self._convert_units(factors)
        with use_quiet_mne() as mne:
            info = self._make_info(mne, channels)
            is_reduced = len(unmixing) < self.rank
            if is_reduced:
                scales = _recover_reduction_scales(mixing, unmixing, get_channel_kinds(channels))
            else:
                scales = compute_rms_by_kind(np.vecdot(mixing, mixing), info.get_channel_types())
            mixing, unmixing = mixing / scales[:, None], unmixing * scales
            # Without a reduction, W and the pseudo-inverse of A differ only where the data has no variance.
            if is_reduced:
                mixing = np.hstack([mixing, _complete_mixing_matrix(mixing, unmixing)])
            u, s, v_transposed = np.linalg.svd(mixing)
            # This is MNE's only method name for a decomposition that it did not fit.
            ica = mne.preprocessing.ICA(len(s), method="imported_eeglab")
        ica.info = info
        ica.ch_names = info["ch_names"]
        ica.current_fit = "raw"
        ica.reject_ = None
        ica.n_components_ = len(s)
        ica.n_samples_ = self.sample_count
        ica.n_iter_ = self.iteration_count
        ica.pre_whitener_ = scales[:, None]
        ica.pca_mean_ = mean / scales
        ica.pca_components_ = u.T
        ica.pca_explained_variance_ = np.pad(s**2, (0, len(mixing) - len(s)))
        ica.mixing_matrix_ = s[:, None] * v_transposed
        ica.unmixing_matrix_ = v_transposed.T / s
        ica._update_ica_names()
        return ica

    def save_for_mne(self, path: Path) -> list[WarningRecord]:
        """Save the result of `to_mne` in a FIF file."""
        ica = self.to_mne()
        with use_quiet_mne():
            warnings = rename_channels_for_fif(ica.info)
            ica.ch_names = ica.info["ch_names"]
            ica.save(path)
        return warnings

    def save_for_eeglab(self, path: Path) -> None:
        """Save `icaweights`, `icasphere`, `icawinv` and `labels` in a MAT-file, for data in microvolts."""
        factors = [compute_unit_factor(channel, Channel("", "µV")) or 1 for channel in self.channels]
        channels, unmixing, mixing, _ = self._convert_units(np.array(factors, float))
        variables = {
            "icaweights": unmixing,
            "icasphere": np.eye(len(mixing)),
            "icawinv": mixing,
            "labels": np.array([channel.name for channel in channels], object),
        }
        savemat(str(path), variables, appendmat=False)

    @property
    def _has_input_info(self) -> bool:
        """Whether `info` describes every channel that the model uses."""
        used_names = {channel.name for channel in compress(self.channels, self.model.is_channel_used)}
        return self.info is not None and used_names <= set(self.info["ch_names"])

    def _convert_units(self, factors: Array) -> tuple[list[Channel], Array, Array, Array]:
        """Return the channels that the model uses, with W, A and the mean for data scaled by `factors`."""
        model = self.model
        identity = np.eye(len(model.unmixing))
        if model.transform or np.abs(model.unmixing @ model.mixing - identity).max() > MATRIX_TOLERANCE:
            raise InputError(
                "MNE and EEGLAB store one matrix and its inverse, and this model is not of that form. "
                "Separate with a method such as adaptive or picard."
            )
        is_used = model.is_channel_used
        channels = [channel for channel, has_weight in zip(self.channels, is_used, strict=True) if has_weight]
        unmixing, mixing = model.unmixing / factors, model.mixing * factors[:, None]
        return channels, unmixing[:, is_used], mixing[is_used], (model.mean * factors)[is_used]

    def _make_info(self, mne: Any, channels: list[Channel]) -> Any:
        """Return an `mne.Info` for `channels`, from the input's if that has them all."""
        names = [channel.name for channel in channels]
        if not self._has_input_info:
            return build_info(channels, self.sample_rate or 1)
        info = self.info.copy()
        with info._unlock():
            # The data was fitted with these in effect already, and MNE would apply them a second time.
            info["projs"], info["comps"], info["bads"] = [], [], []
        info = mne.pick_info(info, [info["ch_names"].index(name) for name in names])
        add_montage(info, channels)
        return info


def _recover_reduction_scales(mixing: Array, unmixing: Array, kinds: Sequence[Any]) -> Array:
    """Recover the per-kind channel scales of the PCA reduction, under which the projection A W is symmetric.

    Parameters
    ----------
    mixing : ndarray of shape (channel_count, source_count)
    unmixing : ndarray of shape (source_count, channel_count)
    kinds : sequence of length channel_count

    Returns
    -------
    ndarray of shape (channel_count,)
        For the first channel's kind, this is its RMS amplitude.
    """
    power, projection = np.vecdot(mixing, mixing), mixing @ unmixing
    is_first_kind = np.array([kind == kinds[0] for kind in kinds])
    gain_from_first_kind, gain_to_first_kind = (
        compute_rms_by_kind(np.vecdot(matrix[:, is_first_kind], matrix[:, is_first_kind]), kinds)
        for matrix in (projection, projection.T)
    )
    scales: Array = np.sqrt(gain_from_first_kind / gain_to_first_kind * power[is_first_kind].mean())
    return scales


def _complete_mixing_matrix(mixing: Array, unmixing: Array) -> Array:
    """Return columns B, in the null space of W, such that W is the first rows of the pseudo-inverse of [A B].

    MNE can represent no other W. The result has shape (channel_count, extra_count), and has no columns if
    the sources span a principal subspace.
    """
    a, w = mixing, unmixing
    row_basis = np.linalg.svd(w, full_matrices=False)[2].T
    # The singular values are the sines of the principal angles between the rows of W and the columns of A.
    residual_basis, sines, _ = np.linalg.svd(
        row_basis - a @ np.linalg.lstsq(a, row_basis)[0], full_matrices=False
    )
    residual_basis = residual_basis[:, sines > MATRIX_TOLERANCE]
    null_basis = np.linalg.qr(residual_basis - a @ (w @ residual_basis))[0]
    extra_columns: Array = null_basis * np.linalg.norm(a, axis=0).min()
    return extra_columns
