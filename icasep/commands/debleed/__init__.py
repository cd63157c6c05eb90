"""The `debleed` command: crosstalk cancellation for audio files."""
