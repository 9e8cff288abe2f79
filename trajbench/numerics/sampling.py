"""Drawing rows by weight."""

import numpy as np

from trajbench.core.types import Array


def resample(weights: Array, n: int, rng: np.random.Generator) -> Array:
    """`n` independent draws of a row, each with a chance in proportion to its weight."""
    edges = np.cumsum(weights)
    return np.searchsorted(edges, rng.random(n) * edges[-1], side="right")


def thin(weights: Array, n: int, rng: np.random.Generator) -> Array:
    """`n` rows by weight, in random order. No row repeats unless it holds more than 1/n of the weight."""
    edges = np.cumsum(weights)
    return rng.permutation(np.searchsorted(edges, (np.arange(n) + rng.random()) * edges[-1] / n))


def spread_rows(n_rows: int, most: int) -> Array:
    """All the rows, or `most` of them evenly spaced."""
    return np.arange(min(n_rows, most)) * n_rows // min(n_rows, most)
