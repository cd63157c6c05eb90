"""Statistical tests on audio: delays, source directions, panning, the speaker count and relocation."""
