"""The abstract estimator, and a file for each method."""
