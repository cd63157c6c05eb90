"""Incremental decoding of WAV, raw PCM or table rows from a pipe, and output in the same format."""
