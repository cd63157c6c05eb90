"""The numeric core: whitening, the instantaneous methods, and the assessment of their results."""
