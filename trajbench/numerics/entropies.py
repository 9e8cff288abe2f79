"""Entropies of single cells' expression, alone or on a gene network. 0 log 0 is 0."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse
from scipy.special import entr, xlogy

from trajbench.core.errors import NotConverged
from trajbench.core.types import Array, Matrix
from trajbench.numerics.simd import kernel
from trajbench.numerics.threads import run_pieces

_BLOCK = 32


def row_entropy(table: Array) -> Array:
    """In nats, of rows that sum to 1."""
    return entr(table).sum(axis=1)


def transcriptome_entropy(counts: Any, pseudocount: float) -> Array:
    """The entropy of each CSR row plus the pseudocount, over log genes. All of a row's zeros count alike."""
    n_genes = counts.shape[1]
    totals = counts.sum(axis=1) + pseudocount * n_genes
    terms = sparse.csr_array((entr(counts.data + pseudocount), counts.indices, counts.indptr), counts.shape)
    sums = terms.sum(axis=1) + (n_genes - np.diff(counts.indptr)) * entr(pseudocount)
    return (sums / totals + np.log(totals)) / np.log(n_genes)


def downsampled(counts: Any, depth: int, rng: np.random.Generator) -> Any:
    """Each CSR row cut to `depth` molecules, drawn without replacement. A shallower one is left as it is."""
    values = _downsampled(counts.indptr, counts.data.astype(np.int64), depth, rng)
    return sparse.csr_array((values, counts.indices, counts.indptr), counts.shape)


def local_entropies(x: Array, network: Any) -> Array:
    """(genes, cells): the entropy of the step from each gene, in the walk p_gh ∝ A_gh x_h."""
    around = np.maximum(network @ x, 1e-300)
    return np.maximum(np.log(around) - (network @ xlogy(x, x)) / around, 0)


def entropy_rate(x: Array, network: Any) -> Array:
    """For each column of `x`, the local entropies averaged over the walk's stationary law."""
    around = network @ x
    total = (x * around).sum(axis=0)
    # By symmetry, Σ_g x_g (A (x log x))_g = Σ_g (A x)_g x_g log x_g.
    return (x * xlogy(around, around) - around * xlogy(x, x)).sum(axis=0) / np.where(total > 0, total, 1)


def flow_entropy(x: Array, network: Any, tol: float, max_iter: int) -> Array:
    """For each column of `x`, the most entropy of a flow on the network whose marginals are both x / Σx.

    The network has every self-loop. The flow is a_g B_gh a_h, and `tol` bounds its L1 marginal error.
    """
    law = x / np.maximum(x.sum(axis=0), 1e-300)
    scales, out, active = np.sqrt(law), np.empty(x.shape[1]), np.arange(x.shape[1])
    for _ in range(max_iter):
        around = network @ scales
        errors = np.abs(scales * around - law).sum(axis=0)
        if (done := errors <= tol).any():
            # The dual value, whose error is of second order.
            out[active[done]] = (scales * around - law - 2 * xlogy(law, scales))[:, done].sum(axis=0)
            if done.all():
                return out
            active, law, scales, around = active[~done], law[:, ~done], scales[:, ~done], around[:, ~done]
        scales = np.sqrt(scales * law / np.maximum(around, 1e-300))
    raise NotConverged(
        f"The flow stopped at a residual of {errors.max():.1e}, above {tol:g}. Raise max_iter."
    )


def by_blocks(function: Callable[[Array], Array], matrix: Matrix, out: Array) -> Array:
    """Fill `out` with a function of dense (genes, cells) blocks of a cells by genes matrix."""
    n_blocks = -(-matrix.shape[0] // _BLOCK)

    def task(_: int, lo: int, hi: int) -> None:
        for rows in (slice(k * _BLOCK, (k + 1) * _BLOCK) for k in range(lo, hi)):
            block = matrix[rows].toarray() if sparse.issparse(matrix) else matrix[rows]
            out[rows] = function(np.ascontiguousarray(block.T, dtype=float)).T

    run_pieces(task, n_blocks, 100 * _BLOCK * matrix.shape[1])
    return out


@kernel
def _downsampled(starts: Array, counts: Array, depth: int, rng: np.random.Generator) -> Array:
    out = np.zeros(len(counts))
    for i in range(len(starts) - 1):
        left, wanted = counts[starts[i] : starts[i + 1]].sum(), depth
        for k in range(starts[i], starts[i + 1]):
            for _ in range(counts[k]):
                taken = rng.random() * left < wanted
                out[k], wanted, left = out[k] + taken, wanted - taken, left - 1
    return out
