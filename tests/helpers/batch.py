"""Command lines and input trees for the tests of `icasep batch`."""

from helpers.commands import MIXING, generate_sources, write_wav

BATCH_COMMAND = "batch in -o out -m fastica"
# Each file takes long enough for a test to interrupt the batch.
SLOW_BATCH_COMMAND = f"{BATCH_COMMAND} --tol 0 --max-iter 300 --json"


def write_recordings(recording_count):
    """Write mixtures to in/day0 and in/day1, alternately."""
    for index in range(recording_count):
        write_wav(f"in/day{index % 2}/take{index // 2}.wav", generate_sources(index, 4000) @ MIXING.T)
