"""Scores as plain functions of arrays."""

from trajbench.metrics.fates import total_variation
from trajbench.metrics.laws import energy, wasserstein
from trajbench.metrics.paths import path_energy, path_wasserstein
from trajbench.metrics.velocities import cosine, relative_error

__all__ = [
    "cosine",
    "energy",
    "path_energy",
    "path_wasserstein",
    "relative_error",
    "total_variation",
    "wasserstein",
]
