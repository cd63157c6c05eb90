"""Generate scenes from a corpus, train the networks that count sources, and rate them on held-out scenes."""

import argparse
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from scipy.special import expit

from icasep.acoustics.detection.network import WEIGHTS_DIRECTORY, Network
from icasep.acoustics.detection.pan_features import PAN_DEGREES, PannedBins, compute_angle_features
from icasep.acoustics.detection.panning import PEAK_STD_DEGREES, estimate_pan_positions
from icasep.acoustics.detection.source_count import MIN_CONFIDENT_PROBABILITY, CountDistribution
from icasep.acoustics.detection.speaker_count import build_network_input, estimate_speaker_count
from icasep.acoustics.detection.speaker_models import SpeakerModels, fit_speaker_models
from icasep.dsp.arrays import Array
from icasep.dsp.signal import InMemorySignal
from training.corpus import MUSIC_RATE_HZ, ROOM_RATE_HZ, Corpus, load_corpus
from training.optimization import Example, TrainingSettings, train_network
from training.panned_scenes import generate_panned_scene
from training.room_scenes import RoomScene, generate_ambiguous_scene, generate_room_scene

# Each scene has its own seed.
ROOM_SEEDS = range(1788)
ADVERSE_ROOM_SEEDS = range(10_000, 11_416)
AMBIGUOUS_ROOM_SEEDS = range(20_000, 20_373)
PANNED_SEEDS = range(2000)
ADVERSE_PANNED_SEEDS = range(10_000, 10_600)
NARROWBAND_PANNED_SEEDS = range(20_000, 20_500)
UNPANNED_SEEDS = range(250)
HELD_OUT_SEEDS = range(200)
SPEAKER_TRAINING = TrainingSettings(
    4, (32, 16), epoch_count=60, batch_size=32, weight_decay=0.3, input_noise=0.4
)
PANNING_TRAINING = TrainingSettings(
    2, (48, 24), epoch_count=8, batch_size=8, weight_decay=0.1, input_noise=0.1
)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m training", description=__doc__)
    parser.add_argument(
        "corpus_directory", type=Path, help="holds speech/, noise/, music/PIECE/ and rooms/ROOM/"
    )
    parser.add_argument(
        "--evaluate-only", action="store_true", help="rate the stored weights without training"
    )
    arguments = parser.parse_args()
    directory, sample_rates = arguments.corpus_directory, (ROOM_RATE_HZ, MUSIC_RATE_HZ)
    if not arguments.evaluate_only:
        rooms, music = (load_corpus(directory, rate, is_held_out=False) for rate in sample_rates)
        speaker_examples = list(generate_speaker_examples(rooms))
        save_network("speakers", train_network(speaker_examples, compute_softmax, SPEAKER_TRAINING))
        panning_examples = list(generate_panning_examples(music, rooms))
        save_network(
            "panning", train_network(panning_examples, lambda logits, _: expit(logits), PANNING_TRAINING)
        )
    print_accuracy(*(load_corpus(directory, rate, is_held_out=True) for rate in sample_rates))


def generate_speaker_examples(corpus: Corpus) -> Iterator[Example]:
    """Yield one row per candidate count. If the true count has no candidate, the largest is the target."""
    for seed in [*ROOM_SEEDS, *ADVERSE_ROOM_SEEDS, *AMBIGUOUS_ROOM_SEEDS]:
        rng = np.random.default_rng([0, seed])
        if seed in AMBIGUOUS_ROOM_SEEDS:
            scene = generate_ambiguous_scene(corpus, rng)
        else:
            scene = generate_room_scene(corpus, rng, is_adverse=seed in ADVERSE_ROOM_SEEDS)
        if models := fit_scene(scene):
            features = build_network_input(models.candidate_features, models.recording_features)
            yield Example(features, np.arange(1, len(features) + 1) == min(scene.source_count, len(features)))


def generate_panning_examples(music: Corpus, rooms: Corpus) -> Iterator[Example]:
    """Yield one row per angle. Two microphones in a room are examples with no panned source."""
    for seed in [*PANNED_SEEDS, *ADVERSE_PANNED_SEEDS, *NARROWBAND_PANNED_SEEDS]:
        # Both kinds of scene occur at both sample rates, so that the rate does not reveal the kind.
        corpus, sample_rate = (
            (rooms, ROOM_RATE_HZ) if seed in NARROWBAND_PANNED_SEEDS else (music, MUSIC_RATE_HZ)
        )
        rng = np.random.default_rng([0, seed])
        mixture, degrees, _ = generate_panned_scene(corpus, rng, is_adverse=seed in ADVERSE_PANNED_SEEDS)
        yield from build_mirrored_examples(PannedBins.measure(InMemorySignal(mixture), sample_rate), degrees)
    for seed in UNPANNED_SEEDS:
        mixture = generate_room_scene(rooms, np.random.default_rng([5, seed])).mixture[:2]
        bins = PannedBins.measure(InMemorySignal(mixture), MUSIC_RATE_HZ if seed % 2 else ROOM_RATE_HZ)
        yield from build_mirrored_examples(bins, np.empty(0))


def build_mirrored_examples(bins: PannedBins, degrees: Array) -> Iterator[Example]:
    """Yield the mix as it is, and with its channels swapped."""
    histograms, mix_features = bins.compute_histograms(), bins.compute_mix_features()
    targets = np.exp(-0.5 * ((PAN_DEGREES[:, None] - degrees) / PEAK_STD_DEGREES) ** 2).sum(1).clip(0, 1)
    yield Example(compute_angle_features(histograms, mix_features), targets)
    yield Example(compute_angle_features(np.roll(histograms[:, ::-1], 1, 1), mix_features), targets[::-1])


def fit_scene(scene: RoomScene) -> SpeakerModels | None:
    return fit_speaker_models(InMemorySignal(scene.mixture), ROOM_RATE_HZ)


def compute_softmax(logits: Array, row_counts: Array) -> Array:
    """Normalise over the consecutive rows of each example."""
    odds = np.exp(logits.clip(-40, 40))
    return np.asarray(
        odds / np.add.reduceat(odds, np.cumsum(row_counts) - row_counts, 1).repeat(row_counts, 1)
    )


def save_network(name: str, network: Network) -> None:
    arrays = {field: values.astype(np.float16) for field, values in network._asdict().items()}
    np.savez(WEIGHTS_DIRECTORY / f"{name}.npz", allow_pickle=False, **arrays)


def print_accuracy(rooms: Corpus, music: Corpus) -> None:
    """Print how many scenes of each family are counted correctly, and how many are in doubt."""
    outcomes = defaultdict(list)

    def record_outcome(family: str, distribution: CountDistribution, source_count: int) -> None:
        is_correct = distribution.most_probable_count == source_count
        is_confident = distribution.probabilities.max() >= MIN_CONFIDENT_PROBABILITY
        outcomes[family].append((is_correct, not is_confident, is_confident and not is_correct))

    for seed in HELD_OUT_SEEDS:
        scene = generate_room_scene(rooms, np.random.default_rng([1, seed]))
        if models := fit_scene(scene):
            record_outcome(f"room: {scene.family}", estimate_speaker_count(models), scene.source_count)
        mixture, degrees, family = generate_panned_scene(music, np.random.default_rng([1, seed]))
        positions = estimate_pan_positions(InMemorySignal(mixture), MUSIC_RATE_HZ)
        record_outcome(f"panned: {family}", positions.count_distribution, len(degrees))
    for family, rows in sorted(outcomes.items()):
        correct_count, doubtful_count, unflagged_count = np.sum(rows, 0)
        print(
            f"{family}: {len(rows)} scenes, {correct_count} correct, {doubtful_count} in doubt, "
            f"{unflagged_count} wrong and not in doubt"
        )


if __name__ == "__main__":
    main()
