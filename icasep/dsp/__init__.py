"""Signals that are read in blocks, and their filters, transforms and statistics."""
