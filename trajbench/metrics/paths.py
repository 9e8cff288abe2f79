"""Distances between two samples of paths. Two paths differ by their root mean square distance over time."""

from typing import Any

import numpy as np

from trajbench.core import checks
from trajbench.core.errors import InputError
from trajbench.core.types import Array
from trajbench.metrics.laws import energy, wasserstein


def path_wasserstein(paths: Any, other: Any) -> float:
    """The 2-Wasserstein distance between (n, times, dim) and (m, times, dim)."""
    return wasserstein(*_as_points(paths, other))


def path_energy(paths: Any, other: Any) -> float:
    """The unbiased energy distance between (n, times, dim) and (m, times, dim)."""
    return energy(*_as_points(paths, other))


def _as_points(paths: Any, other: Any) -> tuple[Array, Array]:
    a, b = checks.finite("paths", paths), checks.finite("other", other)
    if a.ndim != 3 or a.shape[1:] != b.shape[1:]:
        raise InputError(f"Paths must be (n, times, dim) at the same times, not {a.shape} and {b.shape}.")
    return a.reshape(len(a), -1) / np.sqrt(a.shape[1]), b.reshape(len(b), -1) / np.sqrt(a.shape[1])
