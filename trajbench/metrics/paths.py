"""Distances between two samples of paths, (n, times, dim) and (m, times, dim), at the same times."""

from collections.abc import Callable
from itertools import combinations
from typing import Any

import numpy as np

from trajbench.core import checks
from trajbench.core.errors import InputError
from trajbench.core.types import Array
from trajbench.metrics.laws import energy, wasserstein

_PAIRED_TIMES = 5


def path_wasserstein(paths: Any, other: Any) -> float:
    """The 2-Wasserstein distance, where two paths differ by their root mean square distance over time."""
    return wasserstein(*_as_points(paths, other))


def path_energy(paths: Any, other: Any) -> float:
    """The unbiased energy distance, where two paths differ by their root mean square distance over time."""
    return energy(*_as_points(paths, other))


def two_time_energy(paths: Any, other: Any, pairs: Any = None) -> float:
    """`path_energy` of the joint law at two times, averaged over `pairs` of positions in time.

    By default the pairs are all those among five evenly spaced times.
    """
    a, b = _checked(paths, other)
    if pairs is None:
        pairs = list(
            combinations(np.unique(np.linspace(0, a.shape[1] - 1, _PAIRED_TIMES).round().astype(int)), 2)
        )
    pairs = np.asarray(pairs)
    if pairs.ndim != 2 or pairs.shape[1] != 2 or pairs.dtype.kind != "i" or np.abs(pairs).max() >= a.shape[1]:
        raise InputError(f"pairs must be pairs of positions among {a.shape[1]} times, but it is {pairs}.")
    return float(np.mean([path_energy(a[:, pair], b[:, pair]) for pair in pairs]))


def first_passage_distance(paths: Any, other: Any, times: Any, arrived: Callable[[Array], Any]) -> float:
    """W1 between the laws of the first time at which ``arrived(points)`` is true, in units of time.

    A path that never arrives counts as arriving one mean interval after the last time.
    """
    samples, times = _checked(paths, other), checks.increasing("times", times)
    if len(times) != samples[0].shape[1] or len(times) < 2:
        raise InputError(
            f"The paths have {samples[0].shape[1]} times and times has {len(times)}; both need 2 or more."
        )
    stamps = np.append(times, times[-1] + np.diff(times).mean())

    def passages(sample: Array) -> Array:
        inside = np.reshape(arrived(np.concatenate(sample)), sample.shape[:2])
        return stamps[np.column_stack([inside, np.ones(len(sample))]).argmax(axis=1)]

    return wasserstein(passages(samples[0]), passages(samples[1]), p=1)


def _checked(paths: Any, other: Any) -> tuple[Array, Array]:
    a, b = checks.finite("paths", paths), checks.finite("other", other)
    if a.ndim != 3 or a.shape[1:] != b.shape[1:] or 0 in (a.size, b.size):
        raise InputError(f"Paths must be (n, times, dim) at the same times, not {a.shape} and {b.shape}.")
    return a, b


def _as_points(paths: Any, other: Any) -> tuple[Array, Array]:
    a, b = _checked(paths, other)
    return a.reshape(len(a), -1) / np.sqrt(a.shape[1]), b.reshape(len(b), -1) / np.sqrt(a.shape[1])
