"""Spliced and unspliced RNA, normalised and averaged over neighbours, a block of genes at a time."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from trajbench.core.types import Array, Matrix
from trajbench.numerics.lanes import load, store, width
from trajbench.numerics.preprocessing import is_counts
from trajbench.numerics.simd import kernel, log_positive
from trajbench.numerics.threads import run_pieces, serial_blas

BLOCK = 32
_LANES = width(BLOCK)


def usable_genes(spliced: Matrix, unspliced: Matrix, least_shared: float, most: int) -> Array:
    """Those with enough counts in cells that have both kinds, and of them the `most` that vary most."""
    s, u = sparse.csr_array(spliced), sparse.csr_array(unspliced)
    shared, sums, squares = _gene_totals(
        s.indptr, s.indices, s.data, u.indptr, u.indices, u.data, size_factors(s), s.shape[1]
    )
    genes = np.flatnonzero((shared > 0) & (shared >= (least_shared if is_counts(s) else 0)))
    return np.sort(genes[np.argsort((sums**2 / s.shape[0] - squares)[genes], kind="stable")[:most]])


def size_factors(layer: Matrix) -> Array:
    """What brings each cell to the median total. Values that are not raw counts are left as they are."""
    totals = np.asarray(layer.sum(axis=1), dtype=float)
    if not is_counts(layer) or not totals.any():
        return np.ones(len(totals))
    return np.median(totals[totals > 0]) / np.where(totals > 0, totals, np.inf)


def padded(rows: Array) -> Array:
    """(cells, `BLOCK`) from (genes, cells)."""
    table = np.zeros((rows.shape[1], BLOCK), np.float32)
    table[:, : len(rows)] = rows.T
    return table


class Moments:
    """The chosen `genes` on a symmetric graph. Every table is (cells, `BLOCK`) in single precision."""

    def __init__(self, spliced: Matrix, unspliced: Matrix, genes: Array, graph: Any) -> None:
        self.genes, (self.n_cells, self.n_genes), self.graph = genes, spliced.shape, graph
        self._arrays = graph.indptr.astype(np.int64), graph.indices.astype(np.uint32)

        def layer(m: Matrix) -> tuple[Any, Array]:
            return sparse.csc_array(m if len(genes) == m.shape[1] else m[:, genes]), size_factors(m)

        mature = layer(spliced)
        self._layers = (mature if unspliced is spliced else layer(unspliced)), mature

    def raw(self, columns: Array) -> list[Array]:
        """Normalised u and s of up to `BLOCK` of the genes, by their place. Any further columns are 0."""
        return [_dense(m.indptr, m.indices, m.data, factors, columns) for m, factors in self._layers]

    def mean(self, table: Array) -> Array:
        """Over each cell and its neighbours."""
        return _mean(*self._arrays, np.ascontiguousarray(table, dtype=np.float32))

    def by_blocks(self, task: Callable[[slice, Array], None], columns: Array | None = None) -> None:
        """Call ``task(part, columns[part])`` in threads, for parts that cover `columns`, by default all."""
        chosen = np.arange(len(self.genes)) if columns is None else columns

        def run(_: int, lo: int, hi: int) -> None:
            for part in (slice(k * BLOCK, (k + 1) * BLOCK) for k in range(lo, hi)):
                task(part, chosen[part])

        with serial_blas():
            run_pieces(run, -(-len(chosen) // BLOCK), BLOCK * self.graph.nnz)

    def smoothed_spliced(self, columns: Array) -> Array:
        """(cells, columns)."""
        out, (m, factors) = np.empty((self.n_cells, len(columns)), np.float32), self._layers[1]

        def task(part: slice, block: Array) -> None:
            out[:, part] = self.mean(_dense(m.indptr, m.indices, m.data, factors, block))[:, : len(block)]

        self.by_blocks(task, columns)
        return out


def smoothed(layer: Matrix, genes: Array, graph: Any) -> Array:
    """(cells, genes): one layer's moments."""
    return Moments(layer, layer, genes, graph).smoothed_spliced(np.arange(len(genes)))


@kernel
def _gene_totals(
    s_starts: Array,
    s_genes: Array,
    s: Array,
    u_starts: Array,
    u_genes: Array,
    u: Array,
    factors: Array,
    n_genes: int,
) -> tuple[Array, Array, Array]:
    """The shared counts, and the sum and the sum of squares of log(1 + normalised s)."""
    shared, sums, squares, row = np.zeros(n_genes), np.zeros(n_genes), np.zeros(n_genes), np.zeros(n_genes)
    for i in range(len(factors)):
        for k in range(u_starts[i], u_starts[i + 1]):
            row[u_genes[k]] = u[k]
        for k in range(s_starts[i], s_starts[i + 1]):
            gene, value = s_genes[k], log_positive(1 + max(s[k], 0.0) * factors[i])
            shared[gene] += (s[k] + row[gene]) * ((s[k] > 0) & (row[gene] > 0))
            sums[gene] += value
            squares[gene] += value * value
        for k in range(u_starts[i], u_starts[i + 1]):
            row[u_genes[k]] = 0
    return shared, sums, squares


@kernel
def _dense(starts: Array, cells: Array, values: Array, factors: Array, columns: Array) -> Array:
    out = np.zeros((len(factors), BLOCK), np.float32)
    for j in range(len(columns)):
        for k in range(starts[columns[j]], starts[columns[j] + 1]):
            out[cells[k], j] = values[k] * factors[cells[k]]
    return out


@kernel
def _mean(starts: Array, others: Array, table: Array) -> Array:
    out = np.empty_like(table)
    for i in range(len(table)):
        total = load(table, i * BLOCK, _LANES)
        for k in range(np.uint64(starts[i]), np.uint64(starts[i + 1])):
            total = total + load(table, others[k] * BLOCK, _LANES)
        store(out, i * BLOCK, total * (1 / (starts[i + 1] - starts[i] + 1)))
    return out
