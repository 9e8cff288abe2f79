"""Costs between two clouds that are products of thin factors, and so need not be stored."""

from dataclasses import dataclass

import numpy as np

from trajbench.core.types import Array

_NEGLIGIBLE = 1e-7


@dataclass(frozen=True, eq=False)
class Cost:
    """C_ij = rows_i + columns_j − left_i · right_j."""

    left: Array
    right: Array
    rows: Array
    columns: Array

    @classmethod
    def squared(cls, x: Array, y: Array) -> Cost:
        """|x_i − y_j|²."""
        x, y = x - y.mean(axis=0), y - y.mean(axis=0)
        return cls(2 * x, y, np.square(x).sum(axis=1), np.square(y).sum(axis=1))

    @classmethod
    def divergence(cls, p: Array, q: Array) -> Cost:
        """KL(p_i | q_j), for positive rows that sum to 1."""
        logs = np.log(q)
        usual = logs.mean(axis=0)
        mean = p.mean(axis=0)
        return cls(p - mean, logs - usual, (p * (np.log(p) - usual)).sum(axis=1), (usual - logs) @ mean)

    @property
    def T(self) -> Cost:
        return Cost(self.right, self.left, self.columns, self.rows)

    def __add__(self, other: Cost) -> Cost:
        factors = np.hstack([self.left, other.left]), np.hstack([self.right, other.right])
        return Cost(*factors, self.rows + other.rows, self.columns + other.columns)

    def __mul__(self, weight: float) -> Cost:
        return Cost(weight * self.left, self.right, weight * self.rows, weight * self.columns)

    def mean(self) -> float:
        return float(
            self.rows.mean() + self.columns.mean() - self.left.mean(axis=0) @ self.right.mean(axis=0)
        )

    def dense(self) -> Array:
        """In single precision."""
        left = np.column_stack([-self.left, self.rows, np.ones(len(self.rows))])
        right = np.column_stack([self.right, np.ones(len(self.columns)), self.columns])
        return left.astype(np.float32) @ right.astype(np.float32).T

    def balanced(self, rank: int | None = None) -> Cost:
        """The same cost with centred factors of one diagonal covariance, of which `rank` are kept.

        As points, such factors are already matched to second order, which suits every transport solver.
        """
        means = self.left.mean(axis=0), self.right.mean(axis=0)
        left, right = self.left - means[0], self.right - means[1]
        roots = [_root(factor) for factor in (left, right)]
        u, sizes, v = np.linalg.svd(roots[0].T @ roots[1], full_matrices=False)
        kept = np.flatnonzero(sizes >= _NEGLIGIBLE * sizes[0])[:rank]
        scales = (sizes[kept] + 1e-300) ** -0.5
        return Cost(
            left @ (roots[1] @ v[kept].T * scales),
            right @ (roots[0] @ u[:, kept] * scales),
            self.rows - left @ means[1],
            self.columns - self.right @ means[0],
        )


def _root(factor: Array) -> Array:
    """A matrix L for which L Lᵀ is the covariance."""
    if len(factor) < factor.shape[1]:
        return factor.T / np.sqrt(len(factor))
    variances, axes = np.linalg.eigh(factor.T @ factor / len(factor))
    return axes * np.sqrt(np.maximum(variances, 0))
