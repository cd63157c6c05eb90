"""The local Gaussian model, which separates more sources than channels given their directions."""
