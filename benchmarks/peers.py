"""Peers: the other libraries' implementations that icasep is compared with, called as they document."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jamica
import mne.preprocessing
import numpy as np
import picard
import pyroomacoustics
from coroica import UwedgeICA
from sklearn.decomposition import PCA, FastICA
lazy from nara_wpe.wpe import wpe_v8

MAX_FRAME_LENGTH = 4096
# pyroomacoustics fails when there are only a few frames.
MIN_FRAME_COUNT = 16
STFT_ITERATION_COUNT = 50
WPE_FRAME_LENGTH = 512


class Peer(NamedTuple):
    """A display name, and a function from a mixture to its sources, both samples x channels."""

    name: str
    separate: Callable


def _run_fastica(mixture):
    return FastICA(random_state=0).fit_transform(mixture)


def _run_fastica_eigh(mixture):
    return FastICA(random_state=0, whiten_solver="eigh").fit_transform(mixture.astype(np.float32, copy=False))


def _run_picard(mixture, **options):
    return picard.picard(mixture.T, random_state=0, **options)[2].T


def _run_infomax(mixture):
    whitened = PCA(whiten=True).fit_transform(mixture)
    return whitened @ mne.preprocessing.infomax(whitened, extended=True, rng=0, verbose="error").T


def _run_amica(mixture, **options):
    return jamica.amica(mixture.T, whiten=True, random_state=0, **options)[2].T


def _run_uwedge_on_lags(mixture, max_lag):
    estimator = UwedgeICA(partitionsize=len(mixture), timelags=list(range(1, max_lag + 1)))
    return estimator.fit(mixture).transform(mixture)


def _run_uwedge_on_segments(mixture):
    estimator = UwedgeICA(partitionsize=max(len(mixture) // 50, 200))
    return estimator.fit(mixture).transform(mixture)


def _run_in_stft_domain(separate_spectra, mixture, frame_length):
    """Apply a pyroomacoustics method to the STFT of `mixture`. Raise LinAlgError if it diverges."""
    np.random.seed(0)  # noqa: NPY002, as pyroomacoustics draws from the global generator
    sample_count = len(mixture)
    if frame_length is None:
        frame_length = min(MAX_FRAME_LENGTH, 2 ** int(np.log2(sample_count / MIN_FRAME_COUNT)))
    hop_length = frame_length // 4
    stft = pyroomacoustics.transform.stft
    window = pyroomacoustics.hann(frame_length)
    padded = np.pad(mixture, ((0, frame_length), (0, 0)))
    spectra = stft.analysis(padded, frame_length, hop_length, win=window)
    separated = separate_spectra(spectra, n_iter=STFT_ITERATION_COUNT).squeeze()
    synthesis_window = stft.compute_synthesis_window(window, hop_length)
    sources = stft.synthesis(separated, frame_length, hop_length, synthesis_window)
    if not np.isfinite(sources).all():
        raise np.linalg.LinAlgError("pyroomacoustics diverged")
    return sources[frame_length - hop_length :][:sample_count].reshape(sample_count, -1)


def _run_auxiva(mixture, frame_length=None, source_count=None):
    return _run_in_stft_domain(partial(pyroomacoustics.bss.auxiva, n_src=source_count), mixture, frame_length)


def _run_wpe_and_auxiva(mixture, source_count):
    def dereverberate(spectra, n_iter):
        return wpe_v8(spectra.transpose(1, 2, 0), taps=10, delay=3, iterations=3).transpose(2, 0, 1)

    return _run_auxiva(_run_in_stft_domain(dereverberate, mixture, WPE_FRAME_LENGTH), 2048, source_count)


def _run_fastmnmf2(mixture, source_count):
    return _run_in_stft_domain(partial(pyroomacoustics.bss.fastmnmf2, n_src=source_count), mixture, 2048)


def _run_ilrma(mixture, frame_length=None):
    return _run_in_stft_domain(pyroomacoustics.bss.ilrma, mixture, frame_length)


FASTICA = Peer("scikit-learn FastICA", _run_fastica)
FASTICA_EIGH = Peer("scikit-learn FastICA, float32 and eigh", _run_fastica_eigh)
PICARD = Peer("python-picard", partial(_run_picard, ortho=False, extended=True))
PICARD_ORTHOGONAL = Peer("python-picard, orthogonal", _run_picard)
INFOMAX = Peer("MNE extended Infomax", _run_infomax)
AMICA = Peer("jamica AMICA", _run_amica)
UWEDGE_ONE_LAG = Peer("coroICA, one lag", partial(_run_uwedge_on_lags, max_lag=1))
UWEDGE_LAGS = Peer("coroICA, 12 lags", partial(_run_uwedge_on_lags, max_lag=12))
UWEDGE_SEGMENTS = Peer("coroICA, segments", _run_uwedge_on_segments)
AUXIVA = Peer("pyroomacoustics AuxIVA", _run_auxiva)
WPE_AUXIVA = Peer("nara_wpe, then AuxIVA", _run_wpe_and_auxiva)
FASTMNMF2 = Peer("pyroomacoustics FastMNMF2", _run_fastmnmf2)
ILRMA = Peer("pyroomacoustics ILRMA", _run_ilrma)
