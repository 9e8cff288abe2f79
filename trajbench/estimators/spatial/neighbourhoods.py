"""Cells' neighbours within their own slices, and directions among them."""

from typing import Any

import numpy as np
from scipy import sparse

from trajbench.core.snapshots import Snapshots
from trajbench.core.types import Array
from trajbench.numerics.distances import usual_length
from trajbench.numerics.neighbours import Neighbours


def neighbours_in_space(data: Snapshots, n_neighbours: int) -> Array:
    """(cells, n_neighbours) rows within each cell's own slice. They repeat if it has fewer."""
    assert data.spatial is not None
    found = np.empty((len(data), n_neighbours), np.intp)
    for rows in data.slices:
        near = Neighbours.of(data.spatial[rows], n_neighbours + 1).rows
        found[rows] = rows[near[:, np.arange(n_neighbours) % near.shape[1]]]
    return found


def on_rows(rows: Array, values: Any) -> Any:
    """The sparse (cells, cells) matrix with these values at each cell's `rows`."""
    cells = np.repeat(np.arange(len(rows)), rows.shape[1])
    return sparse.csr_array(
        (np.broadcast_to(values, rows.shape).ravel(), (cells, rows.ravel())), (len(rows),) * 2
    )


def unit_speed(vectors: Array) -> Array:
    """Directions, with a root mean square length of 1."""
    return vectors / (usual_length(vectors) or 1.0)
