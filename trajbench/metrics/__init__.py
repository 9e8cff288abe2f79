"""Scores as plain functions of arrays."""

from trajbench.metrics.fates import brier, calibration_error, match_states, total_variation
from trajbench.metrics.growth import growth_correlation, growth_error, mass_error
from trajbench.metrics.laws import energy, mmd, sinkhorn_divergence, sliced_wasserstein, wasserstein
from trajbench.metrics.order import kendall, spearman
from trajbench.metrics.paths import first_passage_distance, path_energy, path_wasserstein, two_time_energy
from trajbench.metrics.proxies import cross_boundary_direction, velocity_consistency
from trajbench.metrics.space import (
    alignment_error,
    migration_cosine,
    migration_error,
    rotation_error,
    tissue_energy,
)
from trajbench.metrics.topology import topology_distance
from trajbench.metrics.velocities import cosine, gene_correlation, relative_error, sign_agreement

__all__ = [
    "alignment_error",
    "brier",
    "calibration_error",
    "cosine",
    "cross_boundary_direction",
    "energy",
    "first_passage_distance",
    "gene_correlation",
    "growth_correlation",
    "growth_error",
    "kendall",
    "mass_error",
    "match_states",
    "migration_cosine",
    "migration_error",
    "mmd",
    "path_energy",
    "path_wasserstein",
    "relative_error",
    "rotation_error",
    "sign_agreement",
    "sinkhorn_divergence",
    "sliced_wasserstein",
    "spearman",
    "tissue_energy",
    "topology_distance",
    "total_variation",
    "two_time_energy",
    "velocity_consistency",
    "wasserstein",
]
