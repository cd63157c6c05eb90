"""The adapter for the files and objects of MNE-Python, which is an optional dependency."""
