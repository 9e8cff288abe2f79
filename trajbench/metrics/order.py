"""Agreement between a pseudotime and the true time. A reversed order scores −1, and a constant one 0.

`lineages` is a label for each cell, or a (cells, lineages) mask in which a cell may lie on several. The
score is then taken within each lineage, and averaged by their sizes.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from trajbench.core import checks
from trajbench.core.errors import InputError


def spearman(estimate: Any, truth: Any, lineages: Any = None) -> float:
    """Spearman's rank correlation."""
    from scipy.stats import spearmanr

    return _within(spearmanr, estimate, truth, lineages)


def kendall(estimate: Any, truth: Any, lineages: Any = None) -> float:
    """Kendall's τ-b."""
    from scipy.stats import kendalltau

    return _within(kendalltau, estimate, truth, lineages)


def _within(correlation: Callable[..., Any], estimate: Any, truth: Any, lineages: Any) -> float:
    estimate, truth = checks.paired(estimate, truth)
    masks = np.zeros(len(truth)) if lineages is None else np.asarray(lineages)
    masks = masks[:, None] == np.unique(masks) if masks.ndim == 1 else masks.astype(bool)
    if truth.shape[1] != 1 or len(masks) != len(truth):
        raise InputError(
            f"Times and lineages need one row for each cell, not {truth.shape} and {masks.shape}."
        )
    groups = [(estimate[mask, 0], truth[mask, 0]) for mask in masks.T if len(np.unique(truth[mask])) > 1]
    if not groups:
        raise InputError("No lineage has cells of two different true times, so there is no order to score.")
    scores = [correlation(found, true).statistic if np.ptp(found) else 0.0 for found, true in groups]
    return float(np.average(scores, weights=[len(true) for _, true in groups]))
