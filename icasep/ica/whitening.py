"""Whitening matrices from a covariance C = U D Uᵀ: V = D^-1/2 Uᵀ, or the symmetric form U D^-1/2 Uᵀ."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from icasep.dsp.arrays import Array, orthogonalize_symmetric
from icasep.dsp.blocks import compute_block_mean, compute_inner_products, read_all, sum_rows
from icasep.dsp.signal import InMemorySignal, LinearTransformSignal, Signal
from icasep.ica.scan.channel_kinds import compute_rms_by_kind
from icasep.ica.scan.truncated_pca import ImplicitCovariance


class RankThresholds(NamedTuple):
    """Which eigenvalues of the correlation matrix are signal, and which are quantisation noise."""

    min_quantization_ratio: float = 4
    """The variance of a signal dimension over that of the quantisation noise, which dither triples."""
    signal_eigenvalue: float = 2e-3
    """An eigenvalue above this is always signal."""
    noise_eigenvalue_ratio: float = 1e-13
    """An eigenvalue below this fraction of the largest is always noise."""


RANK_THRESHOLDS = RankThresholds()
# Channels whose standard deviations differ by a larger factor are taken to have different units.
MAX_SAME_UNIT_RATIO = 1e5
# A lower condition number leaves five digits of float32 after cancellation.
MAX_FLOAT32_CONDITION = 300


@dataclass(frozen=True)
class Whitening:
    """A whitening matrix and the eigendecomposition behind it.

    Attributes
    ----------
    eigenvalues : ndarray of shape (dimension_count,)
        The diagonal of D, in descending order.
    eigenvectors : ndarray of shape (channel_count, dimension_count)
        U.
    matrix : ndarray of shape (dimension_count, channel_count)
        V = rotation · D^-1/2 Uᵀ.
    rotation : ndarray of shape (dimension_count, dimension_count)
        The identity for PCA whitening.
    rank : int
        The numerical rank, before any reduction.
    null_space : ndarray of shape (channel_count, redundant_channel_count)
        The combinations of the standardised channels that have no variance.
    condition : float
        How much larger than their sum the terms of V x can be.
    variance_fractions : ndarray of shape (dimension_count,)
        The fraction of the total variance in each dimension.
    """

    eigenvalues: Array
    eigenvectors: Array
    matrix: Array
    rotation: Array
    rank: int
    null_space: Array
    condition: float
    variance_fractions: Array


def compute_whitening(
    covariance: Array,
    estimate_quantization: Callable[[], Array] | None = None,
    *,
    max_dimensions: int | None = None,
    is_symmetric: bool = False,
    channel_kinds: Sequence[Hashable] = (),
) -> Whitening:
    """Compute the whitening matrix V of a mixture, with V C Vᵀ = I.

    The rank is decided on the correlation matrix, so it does not depend on the channels' units.

    Parameters
    ----------
    covariance : ndarray of shape (channel_count, channel_count), or ImplicitCovariance
        C. A channel of zero variance gets zero weight.
    estimate_quantization : callable, optional
        Returns each channel's quantisation noise variance, which is zero by default. It is called only if
        C is nearly singular.
    max_dimensions : int, optional
        The number of principal components to keep.
    is_symmetric : bool
        Whether to rotate the whitened signals back to be nearest the channels (ZCA whitening).
    channel_kinds : sequence of length channel_count
        In a reduction, every kind of channel is scaled to the same level first.
    """
    estimate_quantization = estimate_quantization or (lambda: np.zeros(len(covariance)))
    if isinstance(covariance, ImplicitCovariance):
        return _compute_truncated_whitening(covariance, estimate_quantization(), max_dimensions, is_symmetric)
    std = np.sqrt(np.diag(covariance))
    is_active = std > 0
    std = std[is_active]
    values, vectors = np.linalg.eigh(covariance[np.ix_(is_active, is_active)] / std / std[:, None])
    is_signal = _find_signal_dimensions(values, vectors, lambda: estimate_quantization()[is_active] / std**2)
    rank = int(is_signal.sum())

    scales_by_kind = max_dimensions is not None and max_dimensions < rank and len(set(channel_kinds)) > 1
    scale = np.ones(len(std))
    if scales_by_kind:
        scale = compute_rms_by_kind(np.diag(covariance), channel_kinds)[is_active]
    has_mixed_units = (std / scale).max() > MAX_SAME_UNIT_RATIO * (std / scale).min()
    if has_mixed_units:
        scale = std

    # The SVD of a square root of C gives U and D^1/2, and loses half as many digits as eigh(C) would.
    root = (std / scale)[:, None] * vectors[:, is_signal] * np.sqrt(values[is_signal])
    u, sqrt_d, _ = np.linalg.svd(root, full_matrices=False)
    variance_fractions = sqrt_d[:max_dimensions] ** 2 / (sqrt_d @ sqrt_d)
    u, sqrt_d = u[:, :max_dimensions], sqrt_d[:max_dimensions]
    v = (u / sqrt_d).T / scale
    if scales_by_kind or has_mixed_units:
        u, sqrt_d, v = _factor_in_channel_units(v)
    signs = _get_dominant_signs(u)
    u, v = u * signs, v * signs[:, None]

    rotation = compute_rotation_to_channels(u) if is_symmetric else np.eye(len(sqrt_d))
    embedding = np.eye(len(is_active))[:, is_active]
    return Whitening(
        eigenvalues=sqrt_d**2,
        eigenvectors=embedding @ u,
        matrix=rotation @ v @ embedding.T,
        rotation=rotation,
        rank=rank,
        null_space=embedding @ vectors[:, ~is_signal],
        condition=float(np.abs(v * std).max()),
        variance_fractions=variance_fractions,
    )


def _find_signal_dimensions(values: Array, vectors: Array, estimate_noise: Callable[[], Array]) -> Array:
    """Flag the eigenvalues (ascending) of a correlation matrix that exceed the quantisation noise."""
    floor = np.full(len(values), RANK_THRESHOLDS.noise_eigenvalue_ratio * values[-1])
    if values[0] < RANK_THRESHOLDS.signal_eigenvalue:
        noise = RANK_THRESHOLDS.min_quantization_ratio * estimate_noise() @ vectors**2
        floor = np.clip(noise, floor, RANK_THRESHOLDS.signal_eigenvalue)
    return values > floor


def _factor_in_channel_units(whitening: Array) -> tuple[Array, Array, Array]:
    """Rotate a whitening matrix to the form D^-1/2 Uᵀ, and return U, D^1/2 and that matrix."""
    rotation, inverse_sqrt_d, u_transposed = np.linalg.svd(whitening, full_matrices=False)
    # Channels that are many orders of magnitude apart can round the smallest singular value to zero.
    inverse_sqrt_d = np.maximum(inverse_sqrt_d, 1e-30 * inverse_sqrt_d[0])
    return u_transposed[::-1].T, 1 / inverse_sqrt_d[::-1], rotation.T[::-1] @ whitening


def _get_dominant_signs(columns: Array) -> Array:
    """Return the sign of the largest entry of each column."""
    signs: Array = np.sign(columns[np.abs(columns).argmax(0), np.arange(columns.shape[1])])
    return signs


def _compute_truncated_whitening(
    covariance: ImplicitCovariance, quantization: Array, max_dimensions: int | None, is_symmetric: bool
) -> Whitening:
    """Whiten with the leading principal components. The rank counts only those that were computed."""
    d, u = covariance.principal_components
    noise = np.minimum(
        RANK_THRESHOLDS.min_quantization_ratio * quantization,
        RANK_THRESHOLDS.signal_eigenvalue * covariance.variance,
    )
    # With few samples, the noise of all the channels is concentrated in few dimensions.
    floor = noise @ u**2 * (1 + np.sqrt(len(u) / covariance.signal.sample_count)) ** 2
    is_signal = d > np.maximum(floor, RANK_THRESHOLDS.noise_eigenvalue_ratio * d[0])
    d, u = d[is_signal][:max_dimensions], u[:, is_signal][:, :max_dimensions]
    u = u * _get_dominant_signs(u)
    v = (u / np.sqrt(d)).T
    rotation = compute_rotation_to_channels(u) if is_symmetric else np.eye(len(d))
    return Whitening(
        eigenvalues=d,
        eigenvectors=u,
        matrix=rotation @ v,
        rotation=rotation,
        rank=int(is_signal.sum()),
        null_space=u[:, :0],
        condition=float(np.linalg.norm(v * np.sqrt(covariance.variance), axis=1).max(initial=0)),
        variance_fractions=d / covariance.variance.sum(),
    )


def compute_regularized_whitening(
    covariance: Array,
    *,
    min_eigenvalue: float = 0,
    min_eigenvalue_ratio: float = 0,
    is_symmetric: bool = False,
) -> Array:
    """Compute D^-1/2 Uᴴ, or U D^-1/2 Uᴴ, with small eigenvalues raised to a floor instead of dropped.

    Parameters
    ----------
    covariance : ndarray of shape (..., size, size)
        Real symmetric or complex Hermitian matrices.
    min_eigenvalue, min_eigenvalue_ratio : float
        The floor, as a value and as a fraction of the largest eigenvalue.
    is_symmetric : bool
        Whether to return the symmetric form.

    Returns
    -------
    ndarray of shape (..., size, size)
        Unless `is_symmetric`, the rows are in ascending order of eigenvalue.
    """
    d, u = np.linalg.eigh(covariance)
    d = np.maximum(d, np.maximum(min_eigenvalue, min_eigenvalue_ratio * d[..., -1:]))
    scaled: Array = u / np.sqrt(d)[..., None, :]
    return scaled @ u.conj().mT if is_symmetric else scaled.conj().mT


def rewhiten_subsample(subsample: Signal, min_eigenvalue: float = 0.25) -> tuple[Signal, Array]:
    """Make a subsample of a white signal exactly white, and return it with its symmetric whitening matrix.

    Methods assume whiteness, and would mistake the sampling error of the covariance for structure.
    `min_eigenvalue` limits the gain in a direction whose variance comes from events outside the subsample.
    """
    mean, moments = compute_block_mean(
        subsample, lambda block: [sum_rows(block), compute_inner_products(block, block)]
    )
    matrix = compute_regularized_whitening(
        moments - np.outer(mean, mean), min_eigenvalue=min_eigenvalue, is_symmetric=True
    )
    whitened = LinearTransformSignal(subsample, matrix.astype(np.float32), mean)
    return InMemorySignal(read_all(whitened, np.float32)), matrix


def select_precision(matrix: Array, condition: float) -> type[np.floating]:
    """Return float32 if products with `matrix` keep five digits in it and cannot overflow, else float64."""
    is_in_range = 1e-20 < np.abs(matrix).max() < 1e20
    return np.float32 if condition < MAX_FLOAT32_CONDITION and is_in_range else np.float64


def compute_rotation_to_channels(mixing: Array) -> Array:
    """Compute the rotation that brings white signals nearest to the channels in which they are strongest.

    `mixing` has shape (channel_count, dimension_count), and the result (dimension_count, dimension_count).
    """
    strongest = np.sort(np.argsort(-np.vecdot(mixing, mixing), kind="stable")[: mixing.shape[1]])
    return orthogonalize_symmetric(mixing[strongest])


def select_independent_channels(covariance: Array, rank: int) -> tuple[Array, Array]:
    """Select `rank` channels that span the others, by pivoted Cholesky, preferring low indices.

    Returns
    -------
    indices : ndarray of shape (rank,)
        The selected channels, in ascending order.
    expansion : ndarray of shape (channel_count, rank)
        Every channel as a combination of the selected ones.
    """
    std = np.sqrt(np.diag(covariance))
    scale = np.where(std > 0, std, 1)
    residual = correlation = covariance / scale / scale[:, None]
    pivots = []
    for _ in range(rank):
        variance = np.diag(residual)
        pivots.append(pivot := int(np.argmax(variance > 0.01 * variance.max())))
        residual = residual - np.outer(residual[pivot], residual[pivot]) / variance[pivot]
    indices = np.sort(pivots)
    weights = np.linalg.solve(correlation[np.ix_(indices, indices)], correlation[indices]).T
    return indices, weights * std[:, None] / std[indices]
