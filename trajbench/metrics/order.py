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
from trajbench.numerics.concordance import tau_b


def spearman(estimate: Any, truth: Any, lineages: Any = None) -> float:
    """Spearman's rank correlation."""
    return _within(_rank_correlation, estimate, truth, lineages)


def kendall(estimate: Any, truth: Any, lineages: Any = None) -> float:
    """Kendall's τ-b."""
    return _within(tau_b, estimate, truth, lineages)


def _rank_correlation(x: Array, y: Array) -> float:
    x, y = _ranks(x), _ranks(y)
    return float(x @ y / np.sqrt((x @ x) * (y @ y)))


def _ranks(values: Array) -> Array:
    """Centred. Ties share their mean rank. SciPy's would take far longer to import."""
    order, ranks = values.argsort(), np.arange(len(values)) - (len(values) - 1) / 2
    if not (rises := np.diff(values[order], prepend=-np.inf) > 0).all():
        groups = rises.cumsum() - 1
        ranks = (np.bincount(groups, ranks) / np.bincount(groups))[groups]
    found = np.empty(len(values))
    found[order] = ranks
    return found


def _within(correlation: Callable[..., Any], estimate: Any, truth: Any, lineages: Any) -> float:
    estimate, truth = checks.paired(estimate, truth)
    masks = np.ones((len(truth), 1)) if lineages is None else np.asarray(lineages)
    masks = masks[:, None] == np.unique(masks) if masks.ndim == 1 else masks.astype(bool)
    if truth.shape[1] != 1 or len(masks) != len(truth):
        raise InputError(
            f"Times and lineages need one row for each cell, not {truth.shape} and {masks.shape}."
        )
    groups = [(estimate[:, 0][mask], truth[:, 0][mask]) for mask in masks.T]
    groups = [(found, true) for found, true in groups if len(true) and np.ptp(true)]
    if not groups:
        raise InputError("No lineage has cells of two different true times, so there is no order to score.")
    scores = [correlation(found, true) if np.ptp(found) else 0.0 for found, true in groups]
    sizes = [len(true) for _, true in groups]
    return float(np.dot(scores, sizes) / sum(sizes))
