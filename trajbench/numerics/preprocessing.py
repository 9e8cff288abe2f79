"""The standard preprocessing: normalise, log, keep variable genes, take principal components."""

from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import linalg, sparse

from trajbench.core.errors import InputError, listing
from trajbench.core.types import Array, Matrix
from trajbench.numerics.sparse_rows import column_moments, leading_axes, logged_columns, row_totals
from trajbench.numerics.threads import serial_blas

N_GENES, N_COMPONENTS = 2000, 30
_FOLDS, _ENOUGH_LEFT_OUT = 10, 300
_EXACT_CELLS, _EXACT_GENES = 500, 1000  # beyond both, the axes come from an iteration
_LARGEST_LOG = 50  # no logged count is this large


@dataclass(frozen=True, eq=False)
class Preprocessing:
    """A map from genes to `x`, fitted on some cells and applicable to others."""

    depth: float | None  # the total that each cell is scaled to before the log; None if already logged
    genes: Array
    mean: Array
    components: Array

    @classmethod
    def fit(cls, matrix: Matrix, cell_names: Array | None = None) -> Preprocessing:
        """Learn the map from a cells by genes matrix. A sparse one stays sparse."""
        return cls.fit_transform(matrix, cell_names)[0]

    @classmethod
    def fit_transform(cls, matrix: Matrix, cell_names: Array | None = None) -> tuple[Preprocessing, Array]:
        """The map, and the `x` of these cells."""
        if matrix.shape[0] < 2:
            raise InputError("Preprocessing needs at least 2 cells, but there is 1.")
        matrix = _rows(matrix)
        depth = _depth(matrix, cell_names)
        factors = _factors(matrix, depth, cell_names)
        mean, square = _moments(matrix, factors)
        variance = square - mean**2
        genes = np.sort(np.argsort(-variance, kind="stable")[:N_GENES])
        genes = genes[variance[genes] > 1e-12 * mean[genes] ** 2]
        if len(genes) == 0:
            raise InputError("No gene varies between the cells after normalisation.")
        logged = _logged(matrix, factors, genes)
        if logged.shape[0] > _EXACT_CELLS and len(genes) > _EXACT_GENES:
            axes = signed(leading_axes(sparse.csr_array(logged), mean[genes], N_COMPONENTS)).T
        else:
            axes = principal_axes(logged, N_COMPONENTS)
        steps = cls(depth, genes, mean[genes], axes)
        return steps, steps._projected(logged)

    def transform(self, matrix: Matrix, cell_names: Array | None = None) -> Array:
        """(cells, components)."""
        matrix = _rows(matrix)
        return self._projected(_logged(matrix, _factors(matrix, self.depth, cell_names), self.genes))

    def _projected(self, logged: Matrix) -> Array:
        return logged @ self.components.T - self.mean @ self.components.T

    def describe(self) -> str:
        """What is done, in words."""
        first = "already normalised and logged, so left as it is"
        if self.depth is not None:
            first = f"each cell scaled to a total of {self.depth:,.0f}, then log(1 + x)"
        return f"{first}; {len(self.components)} principal components of {len(self.genes):,} variable genes"


def log_normalised(matrix: Matrix) -> Matrix:
    """The first step alone."""
    matrix = _rows(matrix)
    return _logged(matrix, _factors(matrix, _depth(matrix, None), None), np.arange(matrix.shape[1]))


def out_of_sample_scale(matrix: Matrix, x: Array) -> Array:
    """For each component of `x`, the spread of new cells as a share of that of the cells it was fitted on.

    Principal axes follow their own cells' noise, so those cells spread further along them than new ones
    do. Unless that is undone, a collapsed prediction of new cells beats a correct one. The share is
    measured by fitting again without a tenth of the cells, until enough have been left out.
    """
    order, fitted, new, left_out = np.argsort(x[:, 0]), np.zeros(x.shape[1]), np.zeros(x.shape[1]), 0
    for fold in range(_FOLDS if len(x) >= _FOLDS else 0):
        outside = order[fold::_FOLDS]
        inside = np.setdiff1d(order, outside)
        squares = Preprocessing.fit(matrix[inside]).transform(matrix)[:, : x.shape[1]] ** 2
        fitted[: squares.shape[1]] += squares[inside].mean(axis=0) * len(outside)
        new[: squares.shape[1]] += squares[outside].sum(axis=0)
        if (left_out := left_out + len(outside)) >= _ENOUGH_LEFT_OUT:
            break
    return np.sqrt(np.divide(new, fitted, out=np.ones_like(new), where=new < fitted))


def principal_axes(matrix: Matrix, most: int) -> Array:
    """(components, features): the first `most` principal axes, or as many as there are."""
    n = min(most, matrix.shape[0] - 1, matrix.shape[1])
    if matrix.shape[1] <= min(N_GENES, matrix.shape[0]):
        with serial_blas() if matrix.shape[0] * matrix.shape[1] ** 2 < 1e10 else nullcontext():
            return _covariance_axes(matrix, n)
    from sklearn.decomposition import PCA

    if min(matrix.shape) > 10 * most:
        return PCA(n, svd_solver="arpack", random_state=0).fit(matrix).components_
    return PCA(n, svd_solver="full").fit(matrix.toarray() if sparse.issparse(matrix) else matrix).components_


def _covariance_axes(matrix: Matrix, n: int) -> Array:
    width, mean = matrix.shape[1], matrix.mean(axis=0)
    gram, height = np.zeros((width, width)), max(1, (1 << 22) // width)
    for lo in range(0, matrix.shape[0], height):
        block = matrix[lo : lo + height]
        block = (block.toarray() if sparse.issparse(block) else block) - mean
        gram += block.T @ block
    return signed(linalg.eigh(gram, subset_by_index=(width - n, width - 1))[1][:, ::-1]).T


def signed(vectors: Array) -> Array:
    """Eigenvectors in columns, each with its largest entry positive, as scikit-learn has them."""
    return vectors * np.sign(vectors[np.abs(vectors).argmax(axis=0), range(vectors.shape[1])])


def reduced(x: Array, most: int) -> Array:
    """`x` itself, or its first `most` principal components if it has more features."""
    return x if x.shape[1] <= most else (x - x.mean(axis=0)) @ principal_axes(x, most).T


def is_counts(matrix: Matrix) -> bool:
    """Whether every entry is a whole number from 0."""
    values = matrix.data if sparse.issparse(matrix) else matrix
    blocks = np.array_split(values, np.size(values) // (1 << 16) + 1)
    return all((block >= 0).all() and (block == np.round(block)).all() for block in blocks)


def _rows(matrix: Matrix) -> Any:
    if not sparse.issparse(matrix):
        return np.asarray(matrix, float)
    matrix = sparse.csr_array(matrix) if not isinstance(matrix, sparse.csr_array) else matrix
    return matrix if matrix.has_canonical_format else matrix.tocoo().tocsr()


def _depth(matrix: Matrix, cell_names: Array | None) -> float | None:
    return float(np.median(_totals(matrix, cell_names))) if needs_log(matrix) else None


def needs_log(matrix: Matrix) -> bool:
    """Counts do, and so do values that are too large for logs or were only scaled to one total."""
    if is_counts(matrix):
        return True
    if matrix.min() < 0:
        return False
    totals = matrix.sum(axis=1)
    return matrix.max() > _LARGEST_LOG or np.ptp(totals) < 1e-3 * totals.max()


def _totals(matrix: Matrix, cell_names: Array | None) -> Array:
    totals = row_totals(matrix) if sparse.issparse(matrix) else matrix.sum(axis=1)
    if len(empty := np.flatnonzero(totals <= 0)):
        which = f"at row {listing(empty)}" if cell_names is None else listing(cell_names[empty])
        raise InputError(f"The cell {which} has no counts, so it cannot be normalised. Remove it.")
    return totals


def _factors(matrix: Matrix, depth: float | None, cell_names: Array | None) -> Array:
    """What each cell is multiplied by before the log. 0 stands for no log."""
    return np.zeros(matrix.shape[0]) if depth is None else depth / _totals(matrix, cell_names)


def _moments(matrix: Matrix, factors: Array) -> tuple[Array, Array]:
    if sparse.issparse(matrix):
        return column_moments(matrix, factors)
    logged = _logged(matrix, factors, np.arange(matrix.shape[1]))
    return logged.mean(axis=0), (logged**2).mean(axis=0)


def _logged(matrix: Matrix, factors: Array, genes: Array) -> Matrix:
    if sparse.issparse(matrix):
        return logged_columns(matrix, factors, genes)
    chosen = matrix if len(genes) == matrix.shape[1] else matrix[:, genes]
    return np.log1p(factors[:, None] * chosen) if factors.any() else chosen
