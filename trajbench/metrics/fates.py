"""Errors of fate probabilities."""

from typing import Any

import numpy as np

from trajbench.core import checks


def total_variation(estimate: Any, truth: Any) -> float:
    """Half the L1 distance between rows of two (cells, fates) tables, averaged over cells.

    Two data frames are matched by column name, and a fate that one lacks counts as probability 0.
    """
    if hasattr(estimate, "columns") and hasattr(truth, "columns"):
        estimate, truth = estimate.align(truth, axis=1, fill_value=0.0)
    estimate, truth = checks.paired(estimate, truth)
    return float(np.abs(estimate - truth).sum(axis=1).mean() / 2)
