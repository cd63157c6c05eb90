"""Audio files: samples through libsndfile (soundfile), and tags through mutagen."""
