"""The per-bin linear algebra, the AuxIVA iteration and permutation alignment."""

from itertools import islice

import numpy as np
import pytest
from helpers.rooms import generate_speech, simulate_room

from icasep.acoustics.auxiva import iterate_auxiva
from icasep.acoustics.ilrma import LowRankVariance
from icasep.acoustics.permutation_alignment.activity import estimate_permutations
from icasep.acoustics.permutation_alignment.direction import align_by_direction
from icasep.acoustics.permutation_alignment.permutations import apply_permutations
from icasep.acoustics.variance_models import create_local_variance_model, estimate_shared_variance
from icasep.acoustics.whitened_stft import WhitenedStft
from icasep.dsp.batched_linalg import apply_bin_matrices, invert_batched, multiply_batched, to_bins_first
from icasep.dsp.signal import InMemorySignal
from icasep.dsp.stft import Stft


def generate_complex_noise(*shape):
    return np.random.default_rng(0).standard_normal((*shape, 2)).view(complex)[..., 0]


@pytest.mark.parametrize("size", [1, 2, 5])
def test_invert_batched_matches_numpy(size):
    matrices = generate_complex_noise(size, size, 7)
    if size > 1:
        matrices[0, 0, 0] = 0  # A zero pivot.
    inverses, log_squared_dets = invert_batched(matrices)
    np.testing.assert_allclose(to_bins_first(inverses), np.linalg.inv(to_bins_first(matrices)), atol=1e-9)
    np.testing.assert_allclose(log_squared_dets, 2 * np.linalg.slogdet(to_bins_first(matrices))[1], atol=1e-9)


def test_whitened_stft_powers_and_covariances_match_definitions():
    whitened = WhitenedStft(generate_complex_noise(3, 5, 40).astype(np.complex64), 3)
    z, unmixing = apply_bin_matrices(whitened.whitening, whitened.spectra), generate_complex_noise(3, 3, 5)
    powers = np.abs(apply_bin_matrices(unmixing, z)) ** 2
    np.testing.assert_allclose(whitened.compute_powers(unmixing), powers, atol=1e-4)
    expected = np.einsum("nft,ift,jft->nijf", powers, z, z.conj()) / 40
    np.testing.assert_allclose(whitened.compute_weighted_covariances(powers), expected, atol=1e-3)


def test_iterative_projection_solves_stationarity_equations_for_two_rows():
    whitened = WhitenedStft(generate_complex_noise(2, 5, 40).astype(np.complex64), 2)
    weights = np.random.default_rng(1).random((2, 40), np.float32)
    unmixing = whitened.run_iterative_projection(whitened.create_identity_unmixing(), weights)
    covariances = whitened.compute_weighted_covariances(weights)
    products = np.einsum("mif,nijf,njf->fmn", unmixing, covariances, unmixing.conj())
    np.testing.assert_allclose(products, np.broadcast_to(np.eye(2), products.shape), atol=1e-6)


@pytest.mark.parametrize("model_name", ["shared", "local", "low rank"])
def test_auxiva_lowers_objective_with_every_variance_model(model_name):
    mixture, _ = simulate_room(generate_speech(3, 3), 3)
    whitened = WhitenedStft(Stft(512, 128).compute_stft(InMemorySignal(mixture.T)), 3)
    unmixing = whitened.create_identity_unmixing()
    models = {
        "shared": estimate_shared_variance,
        "local": create_local_variance_model(1, 1e-3),
        "low rank": LowRankVariance(whitened, unmixing, 2, np.random.default_rng(0)),
    }
    objectives = [
        iterate.objective for iterate in islice(iterate_auxiva(whitened, unmixing, models[model_name]), 8)
    ]
    assert np.diff(objectives).max() < 1e-3
    assert objectives[-1] < objectives[0] - 1


@pytest.mark.parametrize("source_count", [2, 3, 4])
def test_activity_alignment_undoes_random_permutations(source_count):
    powers = np.abs(Stft(512, 128).compute_stft(InMemorySignal(generate_speech(source_count)))) ** 2
    shuffle = np.random.default_rng(0).permuted(np.tile(np.arange(source_count), (257, 1)), axis=1)
    estimated = estimate_permutations(apply_permutations(powers, shuffle), powers.mean((0, 2)))
    composed = np.take_along_axis(shuffle, estimated, axis=1)
    assert np.mean((composed == composed[100]).all(1)) > 0.98


@pytest.mark.parametrize(
    ("gain", "swapped_bands"),
    [
        pytest.param(0.5, [slice(40, 43), slice(100, 230), slice(400, None)], id="swapped bands"),
        pytest.param(1, [], id="crossing directions"),
    ],
)
def test_direction_alignment_corrects_only_swapped_bands(gain, swapped_bands):
    delayed = gain * np.exp(-1j * np.linspace(0.3, 9, 513))
    direct = np.ones_like(delayed)
    mixing = np.array([[direct, delayed], [delayed, direct]])
    whitened = WhitenedStft(
        apply_bin_matrices(mixing, generate_complex_noise(2, 513, 50).astype(np.complex64)), 2
    )
    expected = invert_batched(multiply_batched(whitened.whitening, mixing))[0]
    swapped = expected.copy()
    for band in swapped_bands:
        swapped[..., band] = expected[::-1, :, band]
    np.testing.assert_array_equal(align_by_direction(whitened, swapped, 16), expected)
