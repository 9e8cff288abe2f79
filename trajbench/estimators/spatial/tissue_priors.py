"""stVCR's priors: which types descend from which, and which cells keep their neighbours."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from trajbench.core.errors import listing
from trajbench.core.priors import Priors
from trajbench.core.snapshots import Snapshots
from trajbench.core.types import Array
from trajbench.estimators.neural.course import Course
from trajbench.numerics.neighbours import Neighbours
from trajbench.numerics.networks import Draws
from trajbench.numerics.sampling import spread_rows

_IN_SPACE, _ALIKE, _MOST_CELLS = 30, 10, 5000


def groups_of(data: Snapshots, priors: Priors) -> list[Array]:
    """The rows of each set of types that transitions link, and of all the other types together."""
    if priors.transitions is None or data.labels is None:
        return [np.arange(len(data))]
    names, ends = np.unique(priors.transitions, return_inverse=True)
    links = sparse.coo_array((np.ones(ends.size // 2), tuple(ends.reshape(-1, 2).T)), (len(names),) * 2)
    count, sets = connected_components(links, directed=False)
    masks = [np.isin(data.labels, names[sets == k]) for k in range(count)]
    return [np.flatnonzero(mask) for mask in (*masks, ~np.isin(data.labels, names)) if mask.any()]


def missing_types(data: Snapshots, priors: Priors, cohesive: Sequence[str]) -> str | None:
    """Why these priors do not fit the data."""
    labels = np.array([]) if data.labels is None else data.labels
    if unknown := sorted(set(cohesive) - set(labels.tolist())):
        return f"has no cells of the cohesive type {listing(unknown)}"
    for rows in groups_of(data, priors):
        if len(absent := np.setdiff1d(data.times, data.times[data.snapshot_of[rows]])):
            return (
                f"needs each lineage at every time, but that of {listing(np.unique(labels[rows]))} has "
                f"none at {listing(absent)}. Link it to its ancestors or descendants in transitions"
            )
    return None


def lineages(course: Course) -> list[tuple[Array, Course]]:
    """Each group's rows, and its own course, whose masses are its share of the whole."""
    data, found = course.data, []
    for rows in groups_of(data, course.priors):
        sizes = course.masses * np.bincount(data.snapshot_of[rows]) / np.bincount(data.snapshot_of)
        priors = Priors(population=dict(zip(data.times, sizes, strict=True)))
        found.append((rows, course if len(rows) == len(data) else Course(data.subset(rows), priors)))
    return found


class Companions:
    """For cohesive cells of the first and last slices: of the 30 nearest in space, the 10 most alike."""

    def __init__(self, course: Course, labels: Sequence[str]) -> None:
        data, self.pairs = course.data, dict[int, Array]()
        for k in (0, len(course.gaps)) if labels else ():
            assert data.labels is not None
            assert data.spatial is not None
            rows = data.rows_by_time[k]
            if len(rows := rows[np.isin(data.labels[rows], labels)]) > 1:
                some, x = spread_rows(len(rows), _MOST_CELLS), data.x[:, : -data.spatial.shape[1]]
                near = rows[Neighbours.of(data.spatial[rows], _IN_SPACE + 1).rows[some]]
                unlike = np.square(x[near] - x[rows[some], None]).sum(axis=2)
                alike = np.take_along_axis(near, np.argsort(unlike, axis=1)[:, :_ALIKE], axis=1)
                self.pairs[k] = np.stack([np.repeat(rows[some], alike.shape[1]), alike.ravel()])

    def draw(self, draws: Draws, k: int, n: int) -> Array:
        """The rows of `n` cells of slice k and then of a companion of each, or none."""
        if k not in self.pairs:
            return np.empty(0, np.intp)
        return self.pairs[k][:, draws.rng.integers(self.pairs[k].shape[1], size=n)].ravel()
