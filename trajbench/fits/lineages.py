"""Waddington-OT's read-outs, for any fit with couplings. They follow mass, so growth counts at every step."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np

from trajbench.core.errors import InputError, listing, unknown_name
from trajbench.core.snapshots import Snapshots
from trajbench.core.types import Array

Couple = Callable[[float, float], Any]


def cell_mask(data: Snapshots, cells: Any) -> Array:
    """From a label, a mask or rows."""
    if isinstance(cells, str):
        if data.labels is None or cells not in data.labels:
            raise unknown_name("label", cells, () if data.labels is None else np.unique(data.labels))
        cells = data.labels == cells
    mask = np.zeros(len(data), dtype=bool)
    try:
        mask[np.asarray(cells)] = True
    except IndexError as error:
        raise InputError(
            f"cells must be a label, a mask or rows of the {len(data)} cells: {error}."
        ) from None
    return mask


def chosen_cells(data: Snapshots, cells: Any, snapshot: int | None) -> tuple[int, Array]:
    """The snapshot that `cells` are in, and equal weights on them among its cells.

    `cells` is a label, a mask or rows. If `snapshot` is given, those of other times are left out.
    """
    mask = cell_mask(data, cells)
    present = [k for k, rows in enumerate(data.rows_by_time) if mask[rows].any() and snapshot in (None, k)]
    if len(present) != 1:
        found = f"they are at {listing(data.times[present])}. Give t" if present else "there are none"
        raise InputError(f"The cells must be at one time, but {found}.")
    weights = mask[data.rows_by_time[present[0]]]
    return present[0], weights / weights.sum()


def followed(data: Snapshots, couple: Couple, start: int, weights: Array, forwards: bool) -> Array:
    """(cells,): the law of the descendants or ancestors at each time on that side, and 0 on the other."""
    out, order = np.zeros(len(data)), range(start, len(data.times)) if forwards else range(start, -1, -1)
    out[data.rows_by_time[start]] = weights
    for here, there in pairwise(order):
        coupling = couple(*sorted(data.times[[here, there]]))
        weights = (coupling.push if forwards else coupling.pull)(weights)
        out[data.rows_by_time[there]] = weights = weights / weights.sum()
    return out


def transition_table(data: Snapshots, couple: Couple, first: int, last: int, labels: Any) -> Any:
    """The share of all mass that goes from each label at one time to each label at a later one."""
    import pandas as pd

    labels = data.labels if labels is None else np.asarray(labels).astype(str)
    if labels is None or labels.shape != (len(data),):
        raise InputError(f"A transition table needs labels: one for each of the {len(data)} cells.")
    starts, ends = (pd.get_dummies(labels[data.rows_by_time[k]], dtype=float) for k in (first, last))
    table = ends.to_numpy()
    for t0, t1 in reversed(list(pairwise(data.times[first : last + 1]))):
        table = couple(t0, t1).pull(table)
        table = table / table.sum()
    return pd.DataFrame(starts.to_numpy().T @ table, index=starts.columns, columns=ends.columns)
