"""The Python API. Its arrays have shape (sample_count, channel_count)."""
