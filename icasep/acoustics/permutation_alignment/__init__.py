"""Permutation alignment: assigning each source to the same output in every frequency bin."""
