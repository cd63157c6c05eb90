"""The scan that precedes a fit: invalid samples and channels, nonstationarity, mean and covariance."""
