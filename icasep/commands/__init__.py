"""Orchestration of each command: read, compute and write atomically, independently of the terminal.

This file imports nothing, because `icasep --help` loads it and must not load NumPy.
"""
