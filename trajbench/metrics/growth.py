"""Errors of growth rates and of total mass."""

from typing import Any

import numpy as np

from trajbench.core import checks
from trajbench.core.errors import InputError
from trajbench.metrics.velocities import gene_correlation


def growth_error(estimate: Any, truth: Any) -> float:
    """The root mean square error of (cells,) rates, in units of 1/time."""
    estimate, truth = checks.paired(estimate, truth)
    return float(np.sqrt(np.mean((estimate - truth) ** 2)))


def growth_correlation(estimate: Any, truth: Any) -> float:
    """Pearson's correlation of (cells,) rates. It ignores their level, which needs population sizes."""
    return gene_correlation(estimate, truth)


def mass_error(estimate: Any, truth: Any) -> float:
    """The mean of |log(estimate / truth)| over total masses at one or more times."""
    estimate, truth = checks.paired(np.atleast_1d(estimate), np.atleast_1d(truth))
    if min(estimate.min(), truth.min()) <= 0:
        raise InputError(f"Masses must be above 0, but they are {estimate.ravel()} and {truth.ravel()}.")
    return float(np.abs(np.log(estimate / truth)).mean())
