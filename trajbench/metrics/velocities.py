"""Errors of velocities, given as (cells, dim)."""

from typing import Any

import numpy as np

from trajbench.core import checks
from trajbench.core.errors import InputError
from trajbench.core.types import Array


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


def sign_agreement(estimate: Any, truth: Any) -> float:
    """For each gene that moves, the share of its true speed whose sign is right; then the mean over genes.

    An estimate of 0 earns half, so guessing and abstaining both score 0.5. Rescaling a gene changes nothing.
    """
    estimate, truth = _moving_genes(estimate, truth)
    return float(np.mean(1 + (np.sign(estimate) * truth).sum(axis=0) / np.abs(truth).sum(axis=0)) / 2)


def gene_correlation(estimate: Any, truth: Any) -> float:
    """Pearson's correlation across cells for each gene that moves, averaged. A constant estimate has 0."""
    estimate, truth = (table - table[0] for table in _moving_genes(estimate, truth))
    return cosine((estimate - estimate.mean(axis=0)).T, (truth - truth.mean(axis=0)).T)


def _moving_genes(estimate: Any, truth: Any) -> tuple[Array, Array]:
    estimate, truth = checks.paired(estimate, truth)
    moving = truth.any(axis=0)
    if not moving.any():
        raise InputError("The truth is 0 everywhere, so there is nothing to agree with.")
    return estimate[:, moving], truth[:, moving]
