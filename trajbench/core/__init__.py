"""Data, priors, truth, errors and the registry: no algorithms."""
