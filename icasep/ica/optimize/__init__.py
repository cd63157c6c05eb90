"""The iteration loop, and the optimisers and contrast functions that the methods share."""
