"""Measure the word error rate of Whisper on separated meetings. It needs --data with English speech.

Install the extras `bench` and `transcription`. The references are Whisper's transcripts of the dry speech, so
they are model-labelled. Every output is cut to the true times of the utterance, because Whisper often skips
speech that follows a long silence.
"""

from functools import partial

import jiwer
import numpy as np
import torch
import transformers
from scipy.signal import stft

import icasep
from benchmarks import peers
from benchmarks.harness import create_parser, print_table
from benchmarks.signals import SAMPLE_RATE_HZ, SignalGenerator
from sample_data.make_samples import simulate_room, standardize

MODEL_NAME = "openai/whisper-base"
UTTERANCE_SAMPLES = 10 * SAMPLE_RATE_HZ
# (microphone count, speaker count, RT60 in seconds, fraction of an utterance that the next overlaps)
LAYOUTS = [(2, 2, 0.3, 0.5), (4, 2, 0.5, 1), (4, 3, 0.4, 0.5), (6, 3, 0.6, 0.3)]
SNR_DB = 20
# This stops Whisper where it repeats a phrase without end.
MAX_TOKEN_COUNT = 80


class Transcriber:
    def __init__(self):
        transformers.logging.set_verbosity_error()
        self._processor = transformers.AutoProcessor.from_pretrained(MODEL_NAME)
        self._model = transformers.WhisperForConditionalGeneration.from_pretrained(MODEL_NAME)

    @torch.inference_mode()
    def transcribe(self, signals):
        """Return a normalised transcript of each column of `signals`, which last 30 s or less."""
        waveforms = list(0.5 * signals.T / np.abs(signals).max(0)[:, None])
        inputs = self._processor(
            waveforms, sampling_rate=SAMPLE_RATE_HZ, return_tensors="pt", return_attention_mask=True
        )
        tokens = self._model.generate(**inputs, language="en", max_new_tokens=MAX_TOKEN_COUNT)
        texts = self._processor.batch_decode(tokens, skip_special_tokens=True)
        return [self._processor.tokenizer.basic_normalize(text).strip() for text in texts]


def count_word_errors(references, transcripts):
    result = jiwer.process_words(references, transcripts)
    return result.substitutions + result.deletions + result.insertions


def extract_utterances(outputs, sources, starts):
    """Cut each speaker's utterance from the output whose spectrogram resembles it most."""
    source_spectra, output_spectra = (
        standardize(np.abs(stft(signals.T, nperseg=1024)[2]).reshape(signals.shape[1], -1).T ** 0.5)
        for signals in (sources, outputs)
    )
    columns = (source_spectra.T @ output_spectra).argmax(1)
    return np.column_stack(
        [
            outputs[start : start + UTTERANCE_SAMPLES, column]
            for start, column in zip(starts, columns, strict=True)
        ]
    )


def draw_meeting(generator, microphone_count, speaker_count, rt60_seconds, overlap):
    """Return the dry speech, the mixture, and the index at which each speaker starts."""
    starts = round((1 - overlap) * UTTERANCE_SAMPLES) * np.arange(speaker_count)
    utterances = generator.draw_speech(speaker_count, UTTERANCE_SAMPLES).T
    sources = np.column_stack(
        [np.pad(row, (start, starts[-1] - start)) for row, start in zip(utterances, starts, strict=True)]
    )
    mixture = simulate_room(generator.rng, sources, SAMPLE_RATE_HZ, microphone_count, rt60_seconds).sum(0)
    mixture += 10 ** (-SNR_DB / 20) * mixture.std() * generator.draw_gaussian(microphone_count, len(mixture))
    return sources, mixture, starts


def separate_with_icasep(mixture, source_count, **options):
    return icasep.separate(mixture, sample_rate=SAMPLE_RATE_HZ, **options).sources


SEPARATORS = {
    "icasep": separate_with_icasep,
    "icasep `--dereverb`": partial(separate_with_icasep, dereverb=True),
    peers.FASTMNMF2.name: peers.FASTMNMF2.separate,
    peers.WPE_AUXIVA.name: peers.WPE_AUXIVA.separate,
}


def benchmark_layouts(generator, layouts, trial_count):
    """Yield a row of word error rates for each layout, and one for all."""
    transcriber = Transcriber()
    counts = np.zeros((len(layouts), len(SEPARATORS) + 2))
    for layout, row in zip(layouts, counts, strict=True):
        for _ in range(trial_count):
            sources, mixture, starts = draw_meeting(generator, *layout)
            outputs = [
                sources,
                mixture,
                *(separate(mixture, len(starts)) for separate in SEPARATORS.values()),
            ]
            references, *transcripts = (
                transcriber.transcribe(extract_utterances(output, sources, starts)) for output in outputs
            )
            errors = [count_word_errors(references, texts) for texts in transcripts]
            row += [len(" ".join(references).split()), *errors]
        yield "{} x {}, {} s, {:.0%}".format(*layout), int(row[0]), *(100 * row[1:] / row[0])
    total = counts.sum(0)
    yield "All", int(total[0]), *(100 * total[1:] / total[0])


def main():
    parser = create_parser(__doc__)
    options = parser.parse_args()
    if not options.data:
        parser.error("--data must name a directory of English speech clips")
    layouts, trial_count = (LAYOUTS[:1], 1) if options.quick else (LAYOUTS, 2)
    print_table(
        f"Word error rate of {MODEL_NAME} in %, for recorded speech in simulated rooms at an SNR of "
        f"{SNR_DB} dB. Only the peers are given the speaker count.",
        ["Microphones x speakers, RT60, overlap", "Words", "Best microphone", *SEPARATORS],
        benchmark_layouts(SignalGenerator(options), layouts, trial_count),
    )


if __name__ == "__main__":
    main()
