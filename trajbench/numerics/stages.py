"""Means over equal shares of the cells along an order, and what they say of its direction."""

from typing import Any

import numpy as np

from trajbench.core.types import Array
from trajbench.numerics.clustering import summing
from trajbench.numerics.moments import Moments
from trajbench.numerics.spectrum import time_from

_STAGES = 20


def stage_of(order: Array) -> Array:
    """Each cell's number among equal shares of the cells, by their order."""
    count = max(min(_STAGES, len(order) // 3), 2)
    return np.argsort(np.argsort(order, kind="stable")) * count // len(order)


def stages(order: Array) -> Any:
    """The matrix that averages over each of those shares."""
    merge = summing(stage_of(order))
    return (merge / merge.sum(axis=1)[:, None]).tocsr().astype(np.float32)


def _mean_cosine(a: Array, b: Array) -> float:
    """Of the columns."""
    a, b = a.astype(float), b.astype(float)
    return float(
        np.mean((a * b).sum(axis=0) / (np.linalg.norm(a, axis=0) * np.linalg.norm(b, axis=0) + 1e-30))
    )


def starting_cell(space: Array, spliced: Array, rates: Array) -> int:
    """The end of a slow diffusion mode from which genes change most as their rates say."""

    def agreement(root: int) -> float:
        merge = stages(time_from(space, root))
        return _mean_cosine(np.gradient(merge @ spliced, axis=0), merge @ rates)

    return max(np.union1d(space[:, :4].argmin(axis=0), space[:, :4].argmax(axis=0)).tolist(), key=agreement)


def lead_of_unspliced(moments: Moments, columns: Array, order: Array) -> float:
    """From −1 to 1, whether s rises along the order where u is high for its s, as ds/dt = βu − γs has it.

    This is the mean over genes of a partial correlation across stages. It assumes no method's model.
    """
    merge = stages(order)
    u, s = np.empty((2, merge.shape[0], len(columns)))

    def task(part: slice, block: Array) -> None:
        u[:, part], s[:, part] = ((merge @ table)[:, : len(block)] for table in moments.raw(block))

    moments.by_blocks(task, columns)
    unit = s / (np.linalg.norm(s, axis=0) + 1e-30)
    return _mean_cosine(*(table - unit * (unit * table).sum(axis=0) for table in (u, np.gradient(s, axis=0))))
