"""A chain seen as a few states."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from trajbench.core.types import Array

N_REPRESENTATIVES = 30


@dataclass(frozen=True, eq=False)
class Macrostates:
    """Soft sets of cells that a chain seldom leaves.

    Attributes
    ----------
    memberships
        (cells, states), with rows that sum to 1. They are not fates.
    coarse
        (states, states), the chain between them. GPCCA's can have small negative entries.
    cells
        For each state, the rows of up to 30 cells that stand for it.
    """

    memberships: Any
    coarse: Any
    cells: Mapping[str, Array]
    initial: str
    terminal: list[str]

    @property
    def eigenvalues(self) -> Array:
        """Of the coarse chain, by falling real part."""
        return np.sort(np.linalg.eigvals(np.asarray(self.coarse)))[::-1]


@dataclass(frozen=True, eq=False)
class TransitionPaths:
    """The walks that go from a source to a target without coming back.

    Attributes
    ----------
    committor
        For each state, the chance of reaching the target before the source.
    flux
        (states, states), the net share of all steps that such walks make from each row to each column.
    paths
        The widest routes, each with its share of the whole flux.
    """

    committor: Any
    flux: Any
    paths: list[tuple[list[str], float]]


def representatives(memberships: Array, visits: Array) -> list[Array]:
    """For each state, the cells of highest membership. Of those that are nearly equal, the most visited."""
    owners, groups = memberships.argmax(axis=1), []
    owners[memberships.argmax(axis=0)] = range(memberships.shape[1])
    for k, column in enumerate(memberships.T):
        rows = np.flatnonzero(owners == k) if k in owners else np.array([column.argmax()])
        levels = np.minimum(column[rows], 0.99 * column[rows].max())
        groups.append(rows[np.lexsort((-visits[rows], -levels))[:N_REPRESENTATIVES]])
    return groups
