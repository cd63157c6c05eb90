"""Measure separation quality on convolutive, underdetermined, noisy and post-nonlinear mixtures."""

from functools import partial

import numpy as np

import icasep
from benchmarks import peers
from benchmarks.harness import create_parser, format_duration, print_table
from benchmarks.measurement import time_call
from benchmarks.metrics import compute_mean_bss_eval_sdr, compute_mean_si_sdr, match_sources
from benchmarks.signals import SAMPLE_RATE_HZ, SignalGenerator, quantize_to_16_bits
from sample_data.make_samples import simulate_room, standardize

# (speaker and microphone count, RT60 in seconds)
ROOM_LAYOUTS = [(2, 0.15), (2, 0.3), (2, 0.6), (3, 0.3)]
ROOM_PEERS = peers.AUXIVA, peers.ILRMA
PEER_FRAME_LENGTHS = 2048, 4096, 8192
# (microphone count, speaker count)
MEETING_LAYOUTS = [(4, 2), (2, 2), (4, 1), (6, 4), (8, 3), (8, 5)]
MEETING_RT60_SECONDS = 0.3
MEETING_TURN_SECONDS = 3
SENSOR_SAMPLE_COUNT = 20_000


def separate_with_icasep(mixture, method, **options):
    return icasep.separate(mixture, method, sample_rate=SAMPLE_RATE_HZ, **options).sources


def evaluate_separator(separate, trials, compute_score):
    """Run `separate` on (mixture, references) pairs.

    Return the mean score, the formatted mean time, and the formatted output count of each trial.
    """
    scores, durations, output_counts = [], [], []
    for mixture, references in trials:
        seconds, estimates = time_call(separate, mixture)
        durations.append(seconds)
        scores.append(compute_score(references, estimates))
        output_counts.append(str(estimates.shape[1]))
    return np.mean(scores), format_duration(np.mean(durations)), ", ".join(output_counts)


def evaluate_method(method, trials, compute_score=compute_mean_si_sdr, **options):
    return evaluate_separator(partial(separate_with_icasep, method=method, **options), trials, compute_score)


def score_room_peer(peer, frame_length, mixture, images):
    """Return the peer's BSS Eval SDR, or -inf if it diverges."""
    try:
        return compute_mean_bss_eval_sdr(images, peer.separate(mixture, frame_length))
    except np.linalg.LinAlgError:
        return -np.inf


def benchmark_rooms(generator, layouts, frame_lengths, sample_count):
    """Yield a row per room, with all speakers active throughout."""
    for speaker_count, rt60_seconds in layouts:
        sources = generator.draw_speech(speaker_count, sample_count)
        mixture, images = generator.mix_reverberant(sources, rt60_seconds)
        mixture = quantize_to_16_bits(mixture)
        row = [f"{speaker_count} x {speaker_count}, {rt60_seconds} s"]
        for method in ("auto", "auxiva", "ilrma"):
            score, duration, _ = evaluate_method(method, [(mixture, images)], compute_mean_bss_eval_sdr)
            row.append(f"{score:.1f} ({duration})")
        for peer in ROOM_PEERS:
            row.append(max(score_room_peer(peer, length, mixture, images) for length in frame_lengths))
        yield row


def draw_meeting(generator, speaker_count, seconds):
    """Draw speech in turns of MEETING_TURN_SECONDS, which overlap by 10%."""
    sample_count = seconds * SAMPLE_RATE_HZ
    elapsed_turns = np.arange(sample_count) / (MEETING_TURN_SECONDS * SAMPLE_RATE_HZ)
    turn_phase = (elapsed_turns[:, None] - np.arange(speaker_count)) % speaker_count
    is_active = turn_phase < 1.1
    return generator.draw_speech(speaker_count, sample_count) * is_active


def compute_best_microphone_si_sdr(images, estimates):
    """Compute the mean SI-SDR, with each speaker's image at the best-matching microphone as the reference.

    `images` has shape (speaker_count, sample_count, microphone_count).
    """
    correlations = np.array(
        [standardize(image).T @ standardize(estimates) / len(estimates) for image in images]
    )
    _, sdrs_db = match_sources((correlations**2).max(1))
    return float(sdrs_db.mean())


def benchmark_meetings(generator, layouts, seconds):
    """Yield a row per meeting."""
    for microphone_count, speaker_count in layouts:
        sources = draw_meeting(generator, speaker_count, seconds)
        images = simulate_room(generator.rng, sources, SAMPLE_RATE_HZ, microphone_count, MEETING_RT60_SECONDS)
        mixture = images.sum(0)
        noise = 0.1 * mixture.std() * generator.draw_gaussian(microphone_count, len(mixture))
        trials = [(quantize_to_16_bits(mixture + noise), images)]
        score, duration, output_count = evaluate_method("auto", trials, compute_best_microphone_si_sdr)
        peer_score, peer_duration, _ = evaluate_separator(
            partial(peers.AUXIVA.separate, source_count=speaker_count), trials, compute_best_microphone_si_sdr
        )
        yield microphone_count, speaker_count, output_count, score, duration, peer_score, peer_duration


def benchmark_underdetermined(generator, trial_count, sample_count):
    for speaker_count in (3, 4):
        trials = []
        for _ in range(trial_count):
            sources = generator.draw_speech(speaker_count, sample_count)
            trials.append((quantize_to_16_bits(generator.mix_panned(sources)), sources))
        for method in ("auto", "sparse"):
            yield (
                f"{speaker_count} speakers panned in stereo",
                f"`{method}`",
                *evaluate_method(method, trials),
            )

    sources = generator.draw_speech(3, sample_count)
    trials = [generator.mix_reverberant(sources, rt60_seconds=0.2, microphone_count=2)]
    cells = evaluate_method("room", trials, compute_mean_bss_eval_sdr, n_components=3)
    yield "3 speakers, 2 microphones, RT60 0.2 s, `-n 3`", "`room`", *cells


def benchmark_sensor_noise(generator, trial_count):
    label = "3 sources in 8 noisy channels"
    trials, oracle_scores = [], []
    for sources in [generator.draw_laplace(3, SENSOR_SAMPLE_COUNT) for _ in range(trial_count)]:
        mixture, oracle_estimates = generator.mix_with_sensor_noise(sources, channel_count=8)
        trials.append((mixture, sources))
        oracle_scores.append(compute_mean_si_sdr(sources, oracle_estimates))
    yield label, "`noisy`", *evaluate_method("noisy", trials)
    yield f"{label}, `-n 3`", "`fastica`", *evaluate_method("fastica", trials, n_components=3)
    yield label, "Oracle Wiener filter", np.mean(oracle_scores), "", ""


def benchmark_post_nonlinear(generator, trial_count):
    trials = []
    for _ in range(trial_count):
        sources = generator.draw_super_and_sub_gaussian(3, SENSOR_SAMPLE_COUNT)
        trials.append((generator.mix_post_nonlinear(sources), sources))
    for method in ("pnl", "fastica"):
        yield "3 nonlinear sensors", f"`{method}`", *evaluate_method(method, trials)


def benchmark_other_models(generator, trial_count, sample_count):
    """Yield a row per mixture and method."""
    yield from benchmark_underdetermined(generator, trial_count, sample_count)
    yield from benchmark_sensor_noise(generator, trial_count)
    yield from benchmark_post_nonlinear(generator, trial_count)


def main():
    options = create_parser(__doc__).parse_args()
    generator = SignalGenerator(options)
    if options.quick:
        room_layouts, meeting_layouts = ROOM_LAYOUTS[:1], MEETING_LAYOUTS[:1]
        frame_lengths = PEER_FRAME_LENGTHS[:1]
        trial_count, seconds, meeting_seconds = 1, 3, 6
    else:
        room_layouts, meeting_layouts = ROOM_LAYOUTS, MEETING_LAYOUTS
        frame_lengths = PEER_FRAME_LENGTHS
        trial_count, seconds, meeting_seconds = 3, 10, 30
    print_table(
        f"BSS Eval SDR in dB for {seconds} s of {generator.audio_origin} speech in simulated rooms. Each "
        f"peer's score is its best over the frame lengths {', '.join(map(str, frame_lengths))}.",
        [
            "Speakers x microphones, RT60",
            "`auto`",
            "`auxiva`",
            "`ilrma`",
            *(peer.name for peer in ROOM_PEERS),
        ],
        benchmark_rooms(generator, room_layouts, frame_lengths, seconds * SAMPLE_RATE_HZ),
    )
    print_table(
        f"Mean SI-SDR in dB for meetings: turns of {MEETING_TURN_SECONDS} s, an RT60 of "
        f"{MEETING_RT60_SECONDS} s and an SNR of 20 dB. The peer is given the speaker count.",
        ["Microphones", "Speakers", "Estimated speakers", "`auto`", "Time", peers.AUXIVA.name, "Time"],
        benchmark_meetings(generator, meeting_layouts, meeting_seconds),
    )
    print_table(
        "Mean SI-SDR in dB; for the room, BSS Eval SDR. The source count is given only in rows with `-n`.",
        ["Mixture", "Method", "dB", "Time", "Output count per trial"],
        benchmark_other_models(generator, trial_count, seconds * SAMPLE_RATE_HZ),
    )


if __name__ == "__main__":
    main()
