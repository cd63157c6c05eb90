"""Crosstalk (bleed) cancellation for recordings with one close microphone per source.

A channel's *target* is the source at its microphone, and its *crosstalk* is every other source that it picks
up. `tracks.estimate_track_crosstalk` is the entry point.
"""
