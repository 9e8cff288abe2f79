"""The terminal states that fates are counted over."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from trajbench.core.priors import Priors
from trajbench.core.snapshots import Snapshots
from trajbench.core.types import Array
from trajbench.numerics.clustering import best_k_means
from trajbench.numerics.distances import distinct_rows, nearest

_MOST_STATES = 8


@dataclass(frozen=True, eq=False)
class TerminalStates:
    """Named sets of cells. Any other point belongs to the state of the nearest of them."""

    names: list[str]
    rows: Array
    states: Array
    x: Array
    axes: slice | None = None

    @classmethod
    def of(cls, data: Snapshots, priors: Priors, axes: slice | None = None) -> TerminalStates:
        """``priors.terminal``; else the labels of the last snapshot; else clusters of it, on `axes`."""
        if axes is not None:
            return replace(cls.of(data.replace(x=data.x[:, axes], copy=False), priors), axes=axes)
        if priors.terminal is not None:
            return cls.named(priors.terminal, data.x)
        rows = data.rows_by_time[-1] if data.time is not None else np.arange(len(data))
        if data.labels is not None and priors.n_states is None:
            labels, states = np.unique(data.labels[rows], return_inverse=True)
            return cls(labels.tolist(), rows, states, data.x[rows])
        states = _clusters(data.x[rows], priors.n_states)
        return cls([f"state {k + 1}" for k in range(states.max() + 1)], rows, states, data.x[rows])

    @classmethod
    def named(cls, groups: Mapping[str, Array], x: Array) -> TerminalStates:
        rows = np.concatenate(list(groups.values()))
        return cls(
            list(groups), rows, np.repeat(range(len(groups)), [len(g) for g in groups.values()]), x[rows]
        )

    def indicators(self, points: Array) -> Array:
        """(points, states): 1 for the state whose region holds each point."""
        return np.eye(len(self.names))[self.states[nearest(points[:, self.axes or slice(None)], self.x)]]

    def payoffs(self, n_cells: int) -> Array:
        """(cells, states + 1): what a walk gains by ending at each cell. The last column is for giving up."""
        table = np.zeros((n_cells, len(self.names) + 1))
        table[self.rows, self.states] = 1
        return table

    def guesses(self, points: Array) -> Array:
        """The same for a walk that is given up at each point."""
        return np.column_stack([self.indicators(points), np.ones(len(points))])

    def finish(self, table: Array) -> tuple[Array, list[str]]:
        """A part's answer for `fates`: rows sum to 1, and terminal cells are certain of their state."""
        table[self.rows] = np.eye(len(self.names))[self.states]
        return table / table.sum(axis=1, keepdims=True), self.names


def state_names(groups: Sequence[Array], labels: Array | None, word: str = "state") -> list[str]:
    """A name for each group of rows: its commonest label, numbered where two share one, or else a number."""
    if labels is None:
        return [f"{word} {k + 1}" for k in range(len(groups))]
    commonest = [Counter(labels[rows].tolist()).most_common(1)[0][0] for rows in groups]
    return [
        f"{label} ({commonest[:k].count(label) + 1})" if commonest.count(label) > 1 else label
        for k, label in enumerate(commonest)
    ]


def _clusters(x: Array, n_states: int | None) -> Array:
    """k-means, with the number of clusters that has the best silhouette unless it is given."""
    from sklearn.metrics import silhouette_score

    distinct = len(distinct_rows(x)[0])
    sizes = [min(n_states, distinct)] if n_states else range(2, min(_MOST_STATES, distinct - 1) + 1) or [1]
    tries = [best_k_means(x, k, np.random.default_rng(0))[1] for k in sizes]
    if len(tries) == 1:
        return tries[0]
    return max(tries, key=lambda labels: silhouette_score(x, labels, sample_size=2000, random_state=0))
