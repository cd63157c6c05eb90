"""A cACGMM in which each speaker's class is active only in given frames, and its multichannel Wiener filter.

A last class, which is always active, takes the noise. A speaker's spatial covariance varies between blocks of
frames: each block pools the blocks in which that speaker has a similar direction, so the speaker may move.

References
----------
C. Boeddeker, J. Heitkaemper, J. Schmalenstroeer, L. Drude, J. Heymann and R. Haeb-Umbach, "Front-end
processing for the CHiME-5 dinner party scenario", CHiME Workshop, 2018.
"""

import numpy as np

from icasep.acoustics.blocked_stft import BlockedWhitenedStft
from icasep.acoustics.cacgmm import compute_binwise_likelihoods, compute_local_prior, normalize_trace
from icasep.acoustics.residuals import compute_noise_weights
from icasep.acoustics.spatial_features import compute_spatial_signatures
from icasep.dsp.arrays import Array, normalize_rows, zero_diagonal
from icasep.dsp.batched_linalg import compute_power, pack_outer_products, unpack_hermitian
from icasep.dsp.smoothing import compute_moving_average, compute_moving_sum
from icasep.dsp.threads import map_parallel

MAX_DIMENSIONS = 6
BLOCK_FRAMES = 16
ITERATION_COUNT = 3
# A covariance rests on few frames, which overstates the likelihood of those frames. This tempers it.
LIKELIHOOD_EXPONENT = np.float32(0.3)
# These favour the observations of a single speaker, and the blocks of a single position.
POSTERIOR_EXPONENT = 3
SIMILARITY_EXPONENT = 4
# As a fraction of the mean eigenvalue.
DIAGONAL_LOADING = 0.01
# The noise class has at most this multiple of the noise floor, or it would take the reverberation.
MAX_NOISE_RATIO = 2
MIN_NOISE_RATIO = 0.3
# A frame with less than this fraction of the mean power is digital silence.
SILENCE_POWER_RATIO = 1e-7
EPSILON = np.float32(1e-9)


def estimate_guided_images(spectra: Array, guide: Array, reference_index: int) -> Array:
    """Estimate each speaker's image at one microphone, of shape (speaker_count, bin_count, frame_count).

    Parameters
    ----------
    spectra : ndarray of shape (microphone_count, bin_count, frame_count)
        It is overwritten.
    guide : ndarray of shape (speaker_count, frame_count)
        Whether each speaker may be active. Every row has a true value.
    reference_index : int
    """
    mixture = _GuidedMixture(BlockedWhitenedStft(spectra, MAX_DIMENSIONS), guide)
    for _ in range(ITERATION_COUNT):
        mixture.update_posteriors()
        mixture.update_covariances(is_position_known=True)
    return mixture.compute_images(reference_index)


class _GuidedMixture:
    """The state of expectation-maximisation.

    Attributes
    ----------
    posteriors : ndarray of shape (class_count, bin_count, frame_count)
    variances : ndarray of shape (bin_count, frame_count)
        zᴴ B⁻¹ z / D, averaged over the classes by their posteriors.
    scatters, covariances : list of dict
        For each block, a packed matrix of shape (bin_count, dimension_count²) for each of its active classes.
    """

    def __init__(self, whitened: BlockedWhitenedStft, guide: Array) -> None:
        self.whitened, self.z = whitened, whitened.spectra.swapaxes(0, 1)
        frame_count = guide.shape[1]
        self.guide = np.vstack([guide, np.ones(frame_count)]).astype(np.float32)[:, None]
        self.blocks = [slice(start, start + BLOCK_FRAMES) for start in range(0, frame_count, BLOCK_FRAMES)]
        self.active_classes = [np.flatnonzero(self.guide[..., block].any((1, 2))) for block in self.blocks]

        self.variances = compute_power(self.z).mean(0) + EPSILON
        self.noise_floor = _estimate_noise_floor(self.variances)
        noise_fractions = MAX_NOISE_RATIO * self.noise_floor / compute_moving_average(self.variances, 1)
        self.noise_prior = np.minimum(noise_fractions, 1) ** 2 + EPSILON
        self.posteriors = np.repeat(self.guide, len(self.variances), 1)
        self.posteriors[-1] = self.noise_prior
        self.posteriors /= self.posteriors.sum(0)
        self.scatters = map_parallel(
            lambda index: self._compute_scatters(index, pack_outer_products(self.z[..., self.blocks[index]])),
            range(len(self.blocks)),
        )
        self.covariances: list[dict[int, Array]] = [{} for _ in self.blocks]
        self.update_covariances(is_position_known=False)

    def update_posteriors(self) -> None:
        """The E-step, which also sums each block's scatter matrices."""
        prior = compute_local_prior(self.posteriors) * self.guide
        prior[-1] *= self.noise_prior

        def update_block(index: int) -> dict[int, Array]:
            block, classes = self.blocks[index], self.active_classes[index]
            outer_products = pack_outer_products(self.z[..., block])
            variances, likelihoods, _ = compute_binwise_likelihoods(self._unpack_block(index), outer_products)
            posteriors = likelihoods**LIKELIHOOD_EXPONENT * prior[classes, :, block]
            posteriors /= posteriors.sum(0)
            self.posteriors[classes, :, block] = posteriors
            self.variances[:, block] = (posteriors * variances).sum(0)
            return self._compute_scatters(index, outer_products)

        self.scatters = map_parallel(update_block, range(len(self.blocks)))

    def update_covariances(self, *, is_position_known: bool) -> None:
        """The M-step. Until overlapping speakers are separated, a block does not show their positions."""
        dimension_count, noise_index = len(self.z), len(self.guide) - 1
        for class_index in range(len(self.guide)):
            block_indices = [index for index, each in enumerate(self.scatters) if class_index in each]
            scatters = np.stack([self.scatters[index][class_index] for index in block_indices], 2)
            if is_position_known and class_index != noise_index:
                pooled = np.tensordot(scatters, _compute_pooling_weights(scatters), (2, 1))
            else:
                pooled = scatters.sum(2, keepdims=True)
            pooled += compute_moving_average(pooled, 1, (0,))
            pooled = dimension_count * normalize_trace(pooled, dimension_count)
            pooled[:, :dimension_count] += DIAGONAL_LOADING
            pooled = np.broadcast_to(pooled, scatters.shape)
            for column, block_index in enumerate(block_indices):
                self.covariances[block_index][class_index] = pooled[..., column]

    def compute_images(self, reference_index: int) -> Array:
        """Compute v_n B_n (Σ_m v_m B_m)⁻¹ z, with the variance divided among the classes by posterior."""
        images = np.zeros(self.posteriors[:-1].shape, np.complex64)
        reference_rows = self.whitened.dewhitening[:, [reference_index]]

        def filter_block(index: int) -> None:
            block, classes = self.blocks[index], self.active_classes[index]
            v = self.posteriors[classes, :, block] * self.variances[:, block]
            v[-1] = np.minimum(v[-1] + MIN_NOISE_RATIO * self.noise_floor, MAX_NOISE_RATIO * self.noise_floor)
            covariances = np.moveaxis(self._unpack_block(index), 3, 0)
            bin_count, class_count, dimension_count, _ = covariances.shape
            total = v.transpose(1, 2, 0) @ covariances.reshape(bin_count, class_count, -1)
            total = total.reshape(bin_count, -1, dimension_count, dimension_count)
            solution = np.linalg.solve(total, self.z[..., block].transpose(1, 2, 0)[..., None])[..., 0]
            responses = (reference_rows[:, None] @ covariances)[:, :-1, 0]
            images[classes[:-1], :, block] = v[:-1] * (responses @ solution.mT).swapaxes(0, 1)

        map_parallel(filter_block, range(len(self.blocks)))
        return images

    def _compute_scatters(self, index: int, outer_products: Array) -> dict[int, Array]:
        block, classes = self.blocks[index], self.active_classes[index]
        weights = self.posteriors[classes, :, block] ** POSTERIOR_EXPONENT / self.variances[:, block]
        scatters = outer_products @ weights.transpose(1, 2, 0)
        return dict(zip(classes.tolist(), scatters.transpose(2, 0, 1), strict=True))

    def _unpack_block(self, index: int) -> Array:
        """Return a block's B, of shape (class_count, dimension_count, dimension_count, bin_count)."""
        return np.array([unpack_hermitian(packed.T) for packed in self.covariances[index].values()])


def _estimate_noise_floor(power: Array) -> Array:
    """Estimate each bin's noise power, of shape (bin_count, 1), away from any digital silence."""
    is_silent = np.median(power, 0) < SILENCE_POWER_RATIO * power.mean()
    is_near_silence = compute_moving_sum(is_silent.astype(np.float32), 0, 5) > 0
    power = np.where(is_near_silence, power.max(1, keepdims=True), power)
    noise_floor: Array = np.vecdot(power, compute_noise_weights(power))[:, None]
    return noise_floor


def _compute_pooling_weights(scatters: Array) -> Array:
    """Weight each pair of blocks by the similarity of their directions, relative to the nearest block's."""
    signatures = normalize_rows(compute_spatial_signatures(scatters) + EPSILON)
    similarity = zero_diagonal(signatures @ signatures.T).clip(0)
    weights: Array = (similarity / (similarity.max(1, keepdims=True) + EPSILON)) ** SIMILARITY_EXPONENT
    np.fill_diagonal(weights, 1)
    return weights
