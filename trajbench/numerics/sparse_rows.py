"""Passes over a large CSR matrix that neither copy it nor make it dense."""

from typing import Any

import numpy as np
from scipy import linalg, sparse

from trajbench.core.types import Array
from trajbench.numerics.lanes import load, store, width
from trajbench.numerics.simd import kernel, log_positive

_WIDTH, _DEPTH = 32, 7
_LANES = width(_WIDTH)


def row_totals(matrix: Any) -> Array:
    """In double precision."""
    totals = np.empty(matrix.shape[0])
    _totals(matrix.indptr, matrix.data, totals)
    return totals


@kernel
def _totals(starts: Array, values: Array, totals: Array) -> None:
    for i in range(len(totals)):
        row, total = values[starts[i] : starts[i + 1]], 0.0
        for k in range(len(row)):
            total += row[k]
        totals[i] = total


def column_moments(matrix: Any, factors: Array) -> tuple[Array, Array]:
    """The means of log(1 + factor × entry) and of its square, with a factor for each row. 0 takes no log."""
    sums = np.zeros((matrix.shape[1], 2))
    _add_moments(matrix.indptr, _unsigned(matrix.indices), matrix.data, factors, sums)
    return sums[:, 0] / matrix.shape[0], sums[:, 1] / matrix.shape[0]


@kernel
def _take_logs(row: Array, factor: float) -> None:
    if factor:
        for k in range(len(row)):
            row[k] = log_positive(1 + factor * row[k])


@kernel
def _add_moments(starts: Array, columns: Array, values: Array, factors: Array, sums: Array) -> None:
    buffer = np.empty(len(sums))
    for i in range(len(factors)):
        given, at = values[starts[i] : starts[i + 1]], columns[starts[i] : starts[i + 1]]
        row = buffer[: len(at)]
        for k in range(len(at)):
            row[k] = given[k]
        _take_logs(row, factors[i])
        for k in range(len(at)):
            sums[at[k], 0] += row[k]
            sums[at[k], 1] += row[k] * row[k]


def logged_columns(matrix: Any, factors: Array, chosen: Array) -> Any:
    """Those logs, of the `chosen` columns."""
    places, starts = np.full(matrix.shape[1], -1, np.int32), np.zeros_like(matrix.indptr)
    places[chosen] = range(len(chosen))
    # Only the part that is written takes up memory.
    columns, values = np.empty(matrix.nnz + 1, starts.dtype), np.empty(matrix.nnz + 1)
    _select(matrix.indptr, _unsigned(matrix.indices), matrix.data, factors, places, starts, columns, values)
    for array in (columns, values):
        array.resize(starts[-1], refcheck=False)
    return sparse.csr_array((values, columns, starts), (matrix.shape[0], len(chosen)))


@kernel
def _select(
    starts: Array,
    columns: Array,
    values: Array,
    factors: Array,
    places: Array,
    ends: Array,
    kept: Array,
    logs: Array,
) -> None:
    for i in range(len(factors)):
        given, at, n = (
            values[starts[i] : starts[i + 1]],
            columns[starts[i] : starts[i + 1]],
            np.uint64(ends[i]),
        )
        for k in range(len(at)):
            kept[n], logs[n] = places[at[k]], given[k]
            n += np.uint64(places[at[k]] >= 0)
        ends[i + 1] = n
        _take_logs(logs[ends[i] : n], factors[i])


def leading_axes(matrix: Any, mean: Array, n: int) -> Array:
    """(features, n): up to 32 principal axes, by a block Krylov method that passes over the rows 7 times.

    Axes that stand out are exact to single precision. Those among the noise have nearly the most variance.
    """
    block, basis, images = (
        np.random.default_rng(0).standard_normal((len(mean), _WIDTH)),
        np.empty((len(mean), 0)),
        [],
    )
    for _ in range(_DEPTH):
        for _ in range(2):  # once would not do where the matrix has few axes
            block = linalg.qr(block - basis @ (basis.T @ block), mode="economic", check_finite=False)[0]
        basis, image = np.hstack([basis, block]), np.zeros((len(mean) + 1, _WIDTH), np.float32)
        centred = np.vstack([block, -mean @ block]).astype(np.float32, order="C")
        _add_gram_products(matrix.indptr, _unsigned(matrix.indices), matrix.data, centred, image)
        images.append(block := image[:-1] - np.outer(mean, image[-1]))
    return basis @ linalg.eigh(basis.T @ np.hstack(images))[1][:, : -n - 1 : -1]


@kernel
def _add_gram_products(starts: Array, columns: Array, values: Array, block: Array, out: Array) -> None:
    """out += Aᵀ A block, reading each row once. A is the matrix with a last column of ones."""
    last = (len(block) - 1) * _WIDTH
    for i in range(len(starts) - 1):
        given, at = values[starts[i] : starts[i + 1]], columns[starts[i] : starts[i + 1]]
        scores = load(block, last, _LANES)
        for k in range(len(at)):
            scores = scores + load(block, np.intp(at[k]) * _WIDTH, _LANES) * given[k]
        for k in range(len(at)):
            place = np.intp(at[k]) * _WIDTH
            store(out, place, load(out, place, _LANES) + scores * given[k])
        store(out, last, load(out, last, _LANES) + scores)


def _unsigned(indices: Array) -> Array:
    """So that numba does not check for negative ones."""
    return indices.view(f"u{indices.itemsize}")
