"""Statistics of mixtures and outputs: autocorrelation, dependence, Gaussianity, noise and error metrics."""
