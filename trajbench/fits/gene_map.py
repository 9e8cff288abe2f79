"""The linear map between genes and x."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from trajbench.core.errors import InputError, unknown_name
from trajbench.core.snapshots import Snapshots
from trajbench.core.types import Array, Matrix
from trajbench.numerics.preprocessing import log_normalised

LEAST_EXPLAINED = 0.7


@dataclass(frozen=True, eq=False)
class GeneMap:
    """`levels` ≈ x `loadings`ᵀ, and changes in x ≈ changes in `levels` times `inverse`ᵀ.

    For principal components the two matrices are the loadings. `explained` is the share of the variance of x
    that the genes give back.
    """

    levels: Matrix
    loadings: Array
    inverse: Array
    explained: float
    names: Array | None = None

    @classmethod
    def between(cls, x: Array, levels: Matrix, names: Array | None = None) -> GeneMap:
        x = x - x.mean(axis=0)
        loadings = levels.T @ x @ np.linalg.pinv(x.T @ x, 1e-10, hermitian=True)
        inverse = np.linalg.pinv(loadings, 1e-6)
        explained = 1 - (levels @ inverse.T - x).var(axis=0).sum() / (x.var(axis=0).sum() or 1.0)
        return cls(levels, loadings, inverse, float(explained), names)

    @classmethod
    def of(cls, data: Snapshots) -> GeneMap:
        """To the logged, normalised genes; or to the axes of x, if there is no other gene matrix."""
        genes, names = data.genes, data.gene_names
        if genes is None or (genes.shape == data.x.shape and not (genes != data.x).any()):
            names = names if names is not None and len(names) == data.dim else None
            return cls(data.x, np.eye(data.dim), np.eye(data.dim), 1.0, names)
        found = cls.between(data.x, log_normalised(genes), names)
        if found.explained < LEAST_EXPLAINED:
            raise InputError(
                f"x is not linear in the genes, which explain {max(found.explained, 0):.0%} of it. "
                "Fit in principal components to ask about genes."
            )
        return found

    def columns(self, genes: Any) -> list[int]:
        return gene_columns(genes, self.names, len(self.loadings))

    def shift(self, columns: list[int], values: Array) -> Array:
        """(cells, dim): how each cell moves in x when these genes are set to these values."""
        present = self.levels[:, columns]
        return (values - (present.toarray() if sparse.issparse(present) else present)) @ self.inverse[
            :, columns
        ].T


def gene_columns(genes: Any, gene_names: Array | None, n_genes: int) -> list[int]:
    """Of genes given by name or by column."""
    names, found = [] if gene_names is None else gene_names.tolist(), []
    for gene in [genes] if isinstance(genes, str | int | np.integer) else genes:
        if isinstance(gene, int | np.integer) and 0 <= gene < n_genes:
            found.append(int(gene))
        elif names.count(gene) > 1:
            raise InputError(f"Several genes are called {gene!r}. Give the column of one.")
        elif gene in names:
            found.append(names.index(gene))
        else:
            raise unknown_name("gene", gene, names or map(str, range(n_genes)))
    return found
