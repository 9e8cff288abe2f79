"""Errors of (cells, fates) probabilities.

Two data frames are matched by column name, and a fate that one of them lacks has probability 0 there.
"""

from typing import Any

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from trajbench.core import checks
from trajbench.core.errors import InputError
from trajbench.core.types import Array


def total_variation(estimate: Any, truth: Any) -> float:
    """Half the L1 distance between the rows, averaged over cells."""
    estimate, truth = _tables(estimate, truth)
    return float(np.abs(estimate - truth).sum(axis=1).mean() / 2)


def brier(estimate: Any, truth: Any) -> float:
    """The expected Brier score when each cell's fate is drawn from its row of `truth`. Least at the truth."""
    estimate, truth = _tables(estimate, truth)
    return float(((estimate - truth) ** 2 + truth * (1 - truth)).sum(axis=1).mean())


def calibration_error(estimate: Any, truth: Any, n_bins: int = 10) -> float:
    """The gap between stated and true probability within bins of the stated one, as a total variation.

    An estimate that gives every cell the overall shares is calibrated, so this does not measure sharpness.
    """
    estimate, truth = _tables(estimate, truth)
    bins = np.minimum(estimate * checks.count("n_bins", n_bins), n_bins - 1).astype(int)
    gaps = np.bincount((bins + n_bins * np.arange(truth.shape[1])).ravel(), (estimate - truth).ravel())
    return float(np.abs(gaps).sum() / (2 * len(truth)))


def match_states(estimate: Any, truth: Any) -> Any:
    """The data frame `estimate`, with its columns renamed after the true fates that they overlap most."""
    found, true = checks.points("estimate", estimate), checks.points("truth", truth)
    if len(found) != len(true):
        raise InputError(f"estimate has {len(found)} cells, but truth has {len(true)}.")
    overlap = (found.sum(axis=0)[:, None] + true.sum(axis=0) - cdist(found.T, true.T, "cityblock")) / 2
    names = dict(zip(*linear_sum_assignment(-overlap), strict=True))
    return estimate.set_axis(
        [truth.columns[names[k]] if k in names else f"unmatched {k}" for k in range(found.shape[1])], axis=1
    )


def _tables(estimate: Any, truth: Any) -> tuple[Array, Array]:
    if hasattr(estimate, "columns") and hasattr(truth, "columns"):
        estimate, truth = estimate.align(truth, axis=1, fill_value=0.0)
    tables = checks.paired(estimate, truth)
    for name, table in zip(("estimate", "truth"), tables, strict=True):
        if len(bad := np.flatnonzero((table.min(axis=1) < -1e-9) | (np.abs(table.sum(axis=1) - 1) > 1e-3))):
            raise InputError(f"Row {bad[0]} of {name} is {table[bad[0]]}, not probabilities that sum to 1.")
    return tables
