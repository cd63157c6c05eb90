"""The recordings from which scenes are generated, split into a training part and a held-out part."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import soundfile
from scipy.signal import resample_poly

from icasep.dsp.arrays import Array

# The spatial features end at 4 kHz, so a higher rate would only slow the generation of rooms.
ROOM_RATE_HZ = 8000
MUSIC_RATE_HZ = 16_000
# Every fourth speaker, piece, noise and room is held out.
HELD_OUT_STRIDE = 4


class Corpus(NamedTuple):
    """Clips have unit variance."""

    speech: list[Array]
    noises: list[Array]
    pieces: list[list[Array]]
    """The stems of each piece."""
    rooms: list[dict[str, list[Array]]]
    """Each room's impulse responses by direction, of shape (microphone_count, tap_count)."""


def load_corpus(directory: Path, sample_rate: int, *, is_held_out: bool) -> Corpus:
    """Load one part of the subdirectories speech, noise, music/PIECE and rooms/ROOM."""

    def list_part(name: str) -> list[Path]:
        paths = enumerate(sorted((directory / name).iterdir()), 1)
        return [path for number, path in paths if (number % HELD_OUT_STRIDE == 0) == is_held_out]

    def read_channels(path: Path) -> Array:
        samples, file_rate = soundfile.read(path, dtype="float32", always_2d=True)
        return np.asarray(resample_poly(samples.T, sample_rate, file_rate, axis=1), np.float32)

    def read_clip(path: Path) -> Array:
        clip = read_channels(path)[0]
        return np.asarray(clip / clip.std())

    def read_room(room_directory: Path) -> dict[str, list[Array]]:
        responses: dict[str, list[Array]] = {}
        for path in sorted(room_directory.iterdir()):
            responses.setdefault(_parse_direction(path.stem), []).append(read_channels(path))
        return responses

    return Corpus(
        [read_clip(path) for path in list_part("speech")],
        [read_clip(path) for path in list_part("noise")],
        [[read_clip(path) for path in sorted(piece.iterdir())] for piece in list_part("music")],
        # In the lecture room every position has the same direction.
        [read_room(room) for room in list_part("rooms") if room.name != "air_lecture"],
    )


def _parse_direction(name: str) -> str:
    """Remove the distance from the name of a position, such as near_a or left_1."""
    prefix, _, suffix = name.partition("_")
    return suffix if prefix in ("near", "far") else prefix if prefix in ("left", "centre", "right") else name
