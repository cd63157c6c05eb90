"""Guided source separation: one output for each speaker of a given diarisation."""
