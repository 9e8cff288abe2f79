"""CellRank's kernels. Each turns a symmetric CSR graph of cells into a row-stochastic matrix.

A convex sum of such matrices is one too, as in ``0.8 * velocity_kernel(...) + 0.2 *
connectivity_kernel(...)``.
"""

from typing import Any

import numpy as np
from scipy import sparse

from trajbench.core.types import Array
from trajbench.numerics.neighbours import density_normalised, row_normalised, sources
from trajbench.numerics.simd import kernel
from trajbench.numerics.threads import run_pieces

_MOST_KEPT = 30


def connectivity_kernel(graph: Any) -> Any:
    """The reversible walk on the density-normalised graph."""
    return row_normalised(density_normalised(graph))


def hard_pseudotime_kernel(graph: Any, time: Array, kept: float = 0.3) -> Any:
    """Edges into the past are cut, but for the share `kept` of each cell's strongest (at most 30).

    A cell that is left with no edge stays where it is.
    """
    is_kept = np.ones(graph.nnz, bool)
    _cut_past(graph.indptr, graph.indices, graph.data, time, kept, is_kept)
    cut = _with_values(graph, graph.data * is_kept)
    return row_normalised(cut + sparse.diags_array((cut.sum(axis=1) == 0).astype(float)))


def soft_pseudotime_kernel(graph: Any, time: Array, steepness: float = 10.0, nu: float = 0.5) -> Any:
    """An edge that goes back by Δt is multiplied by 2 / (1 + exp(steepness × Δt))^(1/ν)."""
    lag = time[sources(graph)] - time[graph.indices]
    logs = np.where(lag > 0, np.log(2) - np.logaddexp(0, steepness * lag) / nu, 0)
    return softmax_kernel(graph, np.log(graph.data) + logs)


def velocity_kernel(
    graph: Any,
    x: Array,
    velocity: Array,
    similarity: str = "correlation",
    sharpness: float | None = None,
    roots: bool = False,
) -> Any:
    """P_ij ∝ exp(sharpness × similarity of x_j − x_i and v_i), over the neighbours of i.

    The similarity is a "correlation", "cosine" or "inner-product", with `roots` of the signed square roots.
    By default `sharpness` is 1 over the median size of the similarities that are not 0. A cell that does not
    move goes to all its neighbours alike.
    """
    centred, normed = {"correlation": (1, 1), "cosine": (0, 1), "inner-product": (0, 0)}[similarity]
    x, velocity = (np.ascontiguousarray(a, np.result_type(a, np.float32)) for a in (x, velocity))
    values = np.empty(graph.nnz)

    def task(_: int, lo: int, hi: int) -> None:
        _similarities(
            graph.indptr, graph.indices, x, velocity, bool(centred), bool(normed), roots, values, lo, hi
        )

    run_pieces(task, len(x), graph.nnz / len(x) * x.shape[1])
    if sharpness is None:
        sharpness = 1 / np.median(np.abs(values[values != 0])) if values.any() else 1.0
    return softmax_kernel(graph, sharpness * values)


def softmax_kernel(graph: Any, logs: Array) -> Any:
    """P_ij ∝ exp(logs), with one value for each stored edge."""
    tops = np.maximum.reduceat(logs, graph.indptr[:-1])
    return row_normalised(_with_values(graph, np.exp(logs - np.repeat(tops, np.diff(graph.indptr)))))


def _with_values(graph: Any, values: Array) -> Any:
    matrix = sparse.csr_array((values, graph.indices.copy(), graph.indptr.copy()), graph.shape)
    matrix.eliminate_zeros()
    return matrix


@kernel
def _cut_past(
    starts: Array, columns: Array, weights: Array, time: Array, kept: float, is_kept: Array
) -> None:
    for i in range(len(time)):
        row, others = weights[starts[i] : starts[i + 1]], columns[starts[i] : starts[i + 1]]
        for k in range(len(row)):
            if time[others[k]] < time[i]:
                stronger, most = 0, min(_MOST_KEPT, int(kept * len(row)))
                for j in range(len(row)):
                    stronger += (row[j] > row[k]) | ((row[j] == row[k]) & (j > k))
                    if stronger >= most:
                        break
                is_kept[starts[i] + k] = stronger < most


@kernel
def _similarities(
    starts: Array,
    columns: Array,
    x: Array,
    velocity: Array,
    centred: bool,
    normed: bool,
    roots: bool,
    out: Array,
    lo: int,
    hi: int,
) -> None:
    step, zero = np.empty_like(x[0]), x.dtype.type(0)
    for i in range(lo, hi):
        here, heading = x[i], velocity[i].astype(x.dtype)
        if roots:
            _signed_roots(heading)
        heading -= centred * heading.mean()
        speed = (heading**2).sum()
        for k in range(starts[i], starts[i + 1]):
            there, product, square, total = x[columns[k]], zero, zero, zero
            for axis in range(len(here)):
                step[axis] = there[axis] - here[axis]
            if roots:
                _signed_roots(step)
            for axis in range(len(here)):
                product, square, total = (
                    product + step[axis] * heading[axis],
                    square + step[axis] ** 2,
                    total + step[axis],
                )
            length = (square - centred * total**2 / len(here)) * np.float64(speed)
            out[k] = (
                product if not normed else min(max(product / np.sqrt(length), -1), 1) if length > 0 else 0.0
            )


@kernel
def _signed_roots(values: Array) -> None:
    for k in range(len(values)):
        values[k] = np.copysign(np.sqrt(abs(values[k])), values[k])
