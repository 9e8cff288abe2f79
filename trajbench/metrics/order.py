"""Agreement between a pseudotime and the true time. A reversed order scores −1, and a constant one 0.

`lineages` is a label for each cell, or a (cells, lineages) mask in which a cell may lie on several. The
score is then taken within each lineage, and averaged by their sizes.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from trajbench.core import checks
from trajbench.core.errors import InputError
from trajbench.core.types import Array


def spearman(estimate: Any, truth: Any, lineages: Any = None) -> float:
    """Spearman's rank correlation."""
    return _within(lambda x, y: np.corrcoef(_ranks(x), _ranks(y))[0, 1], estimate, truth, lineages)


def kendall(estimate: Any, truth: Any, lineages: Any = None) -> float:
    """Kendall's τ-b."""
    from scipy.stats import kendalltau

    return _within(lambda x, y: kendalltau(x, y).statistic, estimate, truth, lineages)


def _ranks(values: Array) -> Array:
    """Ties share their mean rank. Importing SciPy's statistics would take a thousand times as long."""
    _, places, counts = np.unique(values, return_inverse=True, return_counts=True)
    return (counts.cumsum() - counts / 2)[places]


def _within(correlation: Callable[..., Any], estimate: Any, truth: Any, lineages: Any) -> float:
    estimate, truth = checks.paired(estimate, truth)
    masks = np.ones((len(truth), 1)) if lineages is None else np.asarray(lineages)
    masks = masks[:, None] == np.unique(masks) if masks.ndim == 1 else masks.astype(bool)
    if truth.shape[1] != 1 or len(masks) != len(truth):
        raise InputError(
            f"Times and lineages need one row for each cell, not {truth.shape} and {masks.shape}."
        )
    groups = [(estimate[mask, 0], truth[mask, 0]) for mask in masks.T if mask.any() and np.ptp(truth[mask])]
    if not groups:
        raise InputError("No lineage has cells of two different true times, so there is no order to score.")
    scores = [correlation(found, true) if np.ptp(found) else 0.0 for found, true in groups]
    return float(np.average(scores, weights=[len(true) for _, true in groups]))
