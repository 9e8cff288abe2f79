"""What the methods for one snapshot have in common."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from trajbench.core import checks
from trajbench.core.diagnostics import Diagnostics
from trajbench.core.priors import Priors
from trajbench.core.snapshots import Snapshots
from trajbench.core.types import Array
from trajbench.estimators.base import Estimator, setting
from trajbench.numerics.neighbours import Neighbours
from trajbench.numerics.preprocessing import reduced

MOST_CLUSTERS = 1000


@dataclass(frozen=True, kw_only=True)
class SnapshotMethod(Estimator):
    """A method that is never shown the capture times.

    Parameters
    ----------
    n_components
        With more features than this, it works on that many principal components.
    """

    family = "pseudotime"
    min_times, sees_time = 0, False
    needs, uses = frozenset({"root"}), frozenset()
    least_cells: ClassVar[int] = 3

    n_components: int = setting(50, checks.count)

    def why_not(self, data: Snapshots, priors: Priors) -> str | None:
        if len(data) < self.least_cells:
            return f"needs at least {self.least_cells} cells, but the data has {len(data)}"
        return super().why_not(data, priors)

    def space(self, data: Snapshots) -> Array:
        return reduced(data.x, self.n_components)


@dataclass(frozen=True, kw_only=True)
class GraphMethod(SnapshotMethod):
    """A method on the graph of nearest neighbours, which is joined if it is in pieces.

    Parameters
    ----------
    n_neighbours
        For each cell, counting itself.
    """

    n_neighbours: int = setting(15, checks.whole(3, 1000))

    def neighbours(self, data: Snapshots) -> Neighbours:
        return Neighbours.of(self.space(data), self.n_neighbours)


def joined(neighbours: Neighbours, **chosen: float) -> Diagnostics:
    """The record of how many pieces the graph was in."""
    return Diagnostics(chosen={"graph_pieces": int(neighbours.pieces.max()) + 1, **chosen})


def too_many_labels(data: Snapshots) -> str | None:
    count = 0 if data.labels is None else len(np.unique(data.labels))
    return (
        f"takes at most {MOST_CLUSTERS:,} labels as clusters, but there are {count:,}"
        if count > MOST_CLUSTERS
        else None
    )


def labelled_clusters(data: Snapshots) -> tuple[list[str], Array] | None:
    """The labels' names and each cell's number among them, if there are at least two."""
    if data.labels is None:
        return None
    names, member = np.unique(data.labels, return_inverse=True)
    return (names.tolist(), member) if len(names) > 1 else None


def numbered_clusters(member: Array) -> tuple[list[str], Array]:
    return [f"cluster {k + 1}" for k in range(member.max() + 1)], member
