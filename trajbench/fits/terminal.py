"""The terminal states that fates are counted over."""

from dataclasses import dataclass

import numpy as np

from trajbench.core.priors import Priors
from trajbench.core.snapshots import Snapshots
from trajbench.core.types import Array
from trajbench.numerics.distances import nearest

_MOST_STATES = 8


@dataclass(frozen=True, eq=False)
class TerminalStates:
    """Named sets of cells. Any other point belongs to the state of the nearest of them."""

    names: list[str]
    rows: Array
    states: Array
    x: Array

    @classmethod
    def of(cls, data: Snapshots, priors: Priors) -> "TerminalStates":
        """``priors.terminal``; else the labels of the last snapshot; else clusters of it."""
        if priors.terminal is not None:
            names, groups = list(priors.terminal), list(priors.terminal.values())
            rows, states = np.concatenate(groups), np.repeat(range(len(groups)), [len(g) for g in groups])
            return cls(names, rows, states, data.x[rows])
        rows = data.rows_by_time[-1] if data.time is not None else np.arange(len(data))
        if data.labels is not None and priors.n_states is None:
            labels, states = np.unique(data.labels[rows], return_inverse=True)
            return cls(labels.tolist(), rows, states, data.x[rows])
        states = _clusters(data.x[rows], priors.n_states)
        return cls([f"state {k + 1}" for k in range(states.max() + 1)], rows, states, data.x[rows])

    def indicators(self, points: Array) -> Array:
        """(points, states): 1 for the state whose region holds each point."""
        return np.eye(len(self.names))[self.states[nearest(points, self.x)]]

    def finish(self, table: Array) -> tuple[Array, list[str]]:
        """A part's answer for `fates`: rows sum to 1, and terminal cells are certain of their state."""
        table[self.rows] = np.eye(len(self.names))[self.states]
        return table / table.sum(axis=1, keepdims=True), self.names


def _clusters(x: Array, n_states: int | None) -> Array:
    """k-means, with the number of clusters that has the best silhouette unless it is given."""
    from sklearn.cluster import KMeans
    from sklearn.metrics import silhouette_score

    distinct = len(np.unique(x, axis=0))
    sizes = [min(n_states, distinct)] if n_states else range(2, min(_MOST_STATES, distinct - 1) + 1) or [1]
    tries = [KMeans(k, n_init=3, random_state=0).fit_predict(x) for k in sizes]
    if len(tries) == 1:
        return tries[0]
    return max(tries, key=lambda labels: silhouette_score(x, labels, sample_size=2000, random_state=0))
