"""The ordering part: a pseudotime, perhaps on a tree, and what follows from it."""

from collections.abc import Sequence

import numpy as np

from trajbench.core.priors import Priors
from trajbench.core.snapshots import Snapshots
from trajbench.core.types import Array
from trajbench.fits.terminal import TerminalStates, state_names
from trajbench.numerics.distances import nearest
from trajbench.numerics.sampling import spread_rows
from trajbench.numerics.search import nearest_others
from trajbench.numerics.trees import Tree

ORDERING_OUTPUTS = frozenset({"pseudotime", "velocity"})
TREE_OUTPUTS = ORDERING_OUTPUTS | {"fates", "lineages", "branches", "topology"}
_LANDMARKS, _PATCH = 2000, 50


class Ordering:
    """A `time` for each cell. Its velocities are only a "direction"."""

    def __init__(self, data: Snapshots, time: Array) -> None:
        self.data, self.time = data, time

    def pseudotime(self) -> Array:
        return self.time

    def velocity(self) -> Array:
        """Unit vectors: how x changes with pseudotime in a patch of cells around the nearest landmark.

        The landmarks are at most 2,000, so that patches do not shrink into the noise as cells are added.
        """
        rows = spread_rows(len(self.data), _LANDMARKS)
        x, time = self.data.x[rows], self.time[rows]
        others = nearest_others(x, min(_PATCH, max(len(x) // 5, 1)))[0]
        patches = np.column_stack([np.arange(len(x)), others])
        lags = time[patches] - time[patches].mean(axis=1, keepdims=True)
        slopes = sum(lag[:, None] * (x[column] - x) for lag, column in zip(lags.T, patches.T, strict=True))
        slopes = slopes / np.maximum(np.linalg.norm(slopes, axis=1, keepdims=True), 1e-300)
        return slopes if len(rows) == len(self.data) else slopes[nearest(self.data.x, x)]


class Branching(Ordering):
    """An ordering on a rooted tree. Each path from the root to a leaf is a lineage.

    Parameters
    ----------
    nodes
        (cells,) the node of `tree` that each cell is at.
    weights
        (cells, leaves) how fully each cell lies on each lineage. By default 1 on those through its node.
    names, edges
        The nodes' names, and pairs of nodes if the graph is more than the tree.
    """

    def __init__(
        self,
        data: Snapshots,
        priors: Priors,
        time: Array,
        tree: Tree,
        nodes: Array,
        weights: Array | None = None,
        names: Sequence[str] | None = None,
        edges: Array | None = None,
    ) -> None:
        super().__init__(data, time)
        self.priors, self.tree, self.nodes, self.node_names, self.edges = priors, tree, nodes, names, edges
        self.weights = tree.lineages()[nodes].astype(float) if weights is None else weights

    def lineages(self) -> tuple[Array, list[str]]:
        """Each is named after the label of its last cells."""
        ends = [
            np.lexsort((self.time, column >= column.max() / 2))[::-1][:_PATCH] for column in self.weights.T
        ]
        ends = [
            rows[: max(1, np.count_nonzero(column) // 10)]
            for rows, column in zip(ends, self.weights.T, strict=True)
        ]
        return self.weights, state_names(ends, self.data.labels, "lineage")

    def branches(self) -> Array:
        return np.char.add("branch ", (self.tree.segments() + 1).astype(str))[self.nodes]

    def topology(self) -> list[tuple[str, str]]:
        names = self.node_names or [f"node {k + 1}" for k in range(len(self.tree.parents))]
        children = self.tree.order[1:]
        edges = np.column_stack([self.tree.parents[children], children]) if self.edges is None else self.edges
        return [(names[a], names[b]) for a, b in edges.tolist()]

    def fates(self, by_descendants: bool) -> tuple[Array, list[str]]:
        """A cell's weights on the lineages, and so on the terminal states whose cells lie on those.

        Each state counts alike, however many cells name it. A lineage without terminal cells has the fates of
        its last cell that is on another too.
        """
        shares = self.weights / self.weights.sum(axis=1, keepdims=True)
        if self.priors.terminal is None:
            return shares, self.lineages()[1]
        states = TerminalStates.of(self.data, self.priors)
        held = np.array([shares[rows].mean(axis=0) for rows in self.priors.terminal.values()])
        table = self.weights @ held.T
        known = table.any(axis=1)
        table[known] /= table[known].sum(axis=1, keepdims=True)
        for column in self.weights.T[~held.any(axis=0)]:
            rows = np.flatnonzero(known & (column > 0))
            table[~known] += np.outer(
                column[~known], table[rows[self.time[rows].argmax()]] if len(rows) else np.ones(len(held))
            )
        return states.finish(table)
