"""Probability models of single sources, and the likelihoods of W that they define."""
