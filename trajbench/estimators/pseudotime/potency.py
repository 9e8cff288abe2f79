"""What the entropy scores have in common."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from trajbench.core.diagnostics import Diagnostics
from trajbench.core.errors import listing
from trajbench.core.priors import Priors
from trajbench.core.snapshots import Snapshots
from trajbench.core.types import Array, Matrix
from trajbench.estimators.base import Estimator
from trajbench.fits.direct import Direct
from trajbench.fits.fit import Solution
from trajbench.fits.ordering import ORDERING_OUTPUTS, Ordering
from trajbench.numerics.entropies import by_blocks
from trajbench.numerics.preprocessing import needs_log

_LARGEST_UNLOGGED, _OFFSET = 100, 1.1


@dataclass(frozen=True, kw_only=True)
class Potency(Estimator):
    """A score for each cell from its genes alone. High is early, so pseudotime is 1 less the score."""

    family = "pseudotime"
    outputs = ORDERING_OUTPUTS | {"entropy"}
    min_times, sees_time = 0, False
    uses = frozenset({"counts", "expression", "spliced"})

    def scored(self, data: Snapshots, scores: Array, *parts: object, **chosen: float) -> Solution:
        every = [Ordering(data, 1 - scores), Direct(entropy=scores), *parts]
        return Solution(every, "direction", diagnostics=Diagnostics(chosen=chosen))


def undirected(network: Matrix) -> Any:
    """1 where either gene acts on the other."""
    links = abs(sparse.csr_array(network))
    return ((links + links.T) > 0).astype(float)


def unusable(data: Snapshots, matrix: Matrix) -> str | None:
    if matrix.shape[1] < 2:
        return "needs at least 2 genes"
    if matrix.min() < 0:
        return f"needs expression that is not negative, but the least is {matrix.min():g}"
    if len(empty := np.flatnonzero(matrix.sum(axis=1) == 0)):
        which = f"at row {listing(empty)}" if data.cell_names is None else listing(data.cell_names[empty])
        return f"needs some expression in every cell, but the cell {which} has none"
    return None


@dataclass(frozen=True, kw_only=True)
class NetworkPotency(Potency):
    """A score on ``priors.network``, without its signs and directions. Without a gene matrix, x is one."""

    needs = frozenset({"network"})

    def why_not(self, data: Snapshots, priors: Priors) -> str | None:
        if reason := super().why_not(data, priors):
            return reason
        matrix = data.x if data.genes is None else data.genes
        if (size := priors.network.shape[0]) != matrix.shape[1]:
            return f"needs a network of the data's {matrix.shape[1]} genes, but it has {size}"
        return unusable(data, matrix) or (
            None if abs(priors.network).sum() else "needs a network with an edge"
        )


@dataclass(frozen=True, eq=False)
class OnNetwork:
    """The genes of a network's largest connected piece, and their expression.

    Counts with a zero or a value above 100 are scaled to the median total, and become log2(x + 1.1).
    """

    genes: Array
    links: Any
    matrix: Matrix
    is_logged_here: bool

    @classmethod
    def of(cls, data: Snapshots, priors: Priors) -> OnNetwork:
        links = undirected(priors.network)
        pieces = connected_components(links, directed=False)[1]
        genes = np.flatnonzero(pieces == np.bincount(pieces, links.sum(axis=1)).argmax())
        matrix = data.x if data.genes is None else data.genes
        logs = (
            data.genes is not None
            and needs_log(matrix)
            and not 0 < matrix.min() <= matrix.max() <= _LARGEST_UNLOGGED
        )
        if logs:
            totals = matrix.sum(axis=1, dtype=float)
            matrix = sparse.diags_array(np.median(totals) / totals) @ matrix
        return cls(genes, links[genes][:, genes], matrix[:, genes], logs)

    def by_cell(self, function: Any, *width: int) -> Array:
        """``function(x)`` for (genes, cells) blocks of expression."""
        out = np.empty((self.matrix.shape[0], *width))
        return by_blocks(
            lambda x: function(np.log2(x + _OFFSET) if self.is_logged_here else x), self.matrix, out
        )
