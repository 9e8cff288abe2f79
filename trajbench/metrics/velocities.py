"""Errors of velocities, given as (cells, dim)."""

from typing import Any

import numpy as np

from trajbench.core import checks
from trajbench.core.errors import InputError


def relative_error(estimate: Any, truth: Any) -> float:
    """‖estimate − truth‖ / ‖truth‖ over all cells. A field of zeros scores 1."""
    estimate, truth = checks.paired(estimate, truth)
    if not truth.any():
        raise InputError("The true velocity is 0 everywhere, so a relative error has no meaning.")
    return float(np.linalg.norm(estimate - truth) / np.linalg.norm(truth))


def cosine(estimate: Any, truth: Any) -> float:
    """The cosine between the two vectors at each cell, averaged. A zero vector has cosine 0."""
    estimate, truth = checks.paired(estimate, truth)
    lengths = np.linalg.norm(estimate, axis=1) * np.linalg.norm(truth, axis=1)
    return float(np.mean((estimate * truth).sum(axis=1) / np.where(lengths > 0, lengths, 1)))
