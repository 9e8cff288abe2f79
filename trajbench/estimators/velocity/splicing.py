"""What the methods on spliced and unspliced RNA have in common."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from trajbench.core import checks
from trajbench.core.errors import InputError
from trajbench.core.priors import Priors
from trajbench.core.snapshots import Snapshots
from trajbench.core.types import Array
from trajbench.estimators.base import setting
from trajbench.estimators.snapshot import GraphMethod, joined
from trajbench.fits.fit import Solution
from trajbench.fits.kinetics import KINETICS_OUTPUTS, Kinetics
from trajbench.numerics import steady_state
from trajbench.numerics.moments import Moments, usable_genes
from trajbench.numerics.neighbours import Neighbours

_LEAST_RATIO, _LEAST_GENES = 0.01, 2


@dataclass(frozen=True, kw_only=True)
class SplicingMethod(GraphMethod):
    """A method on each layer's moments: its values, scaled to one total if they are counts, and averaged over
    each cell and its neighbours.

    Parameters
    ----------
    least_shared
        The counts that a gene needs in the cells that have both its spliced and its unspliced RNA.
    n_genes
        The most genes to try, by the variance of their logged spliced RNA.
    least_r2
        A gene is fitted if a line through its u and s explains this much, and its slope is above 0.01. If
        fewer than two are, the best fifth is.
    """

    family = "velocity"
    outputs = KINETICS_OUTPUTS
    needs, uses = frozenset({"spliced", "unspliced"}), frozenset({"root", "terminal", "n_states"})
    is_steady_state: ClassVar[bool] = False  # whether R² is that of the steady-state line, or of the best

    n_neighbours: int = setting(30, checks.whole(3, 1000))
    least_shared: float = setting(20.0, checks.between(0))
    n_genes: int = setting(2000, checks.whole(2))
    least_r2: float = setting(0.01, checks.number)

    def why_not(self, data: Snapshots, priors: Priors) -> str | None:
        if reason := super().why_not(data, priors):
            return reason
        least = min(layer.min() for layer in (data.spliced, data.unspliced) if layer is not None)
        return f"needs layers that are not negative, but the least value is {least:g}" if least < 0 else None

    def moments(self, data: Snapshots, neighbours: Neighbours) -> Moments:
        genes = usable_genes(data.spliced, data.unspliced, self.least_shared, self.n_genes)
        if len(genes) < _LEAST_GENES:
            raise InputError(
                f"{self.name} needs at least {_LEAST_GENES} genes with {self.least_shared:g} "
                f"counts in cells that have both spliced and unspliced RNA, but there are {len(genes)}. "
                "Lower least_shared."
            )
        return Moments(data.spliced, data.unspliced, genes, neighbours.union())

    def screened(
        self, moments: Moments, share: float = 0.05, offset: bool = False, top: float = 1.0
    ) -> tuple[Array, dict[str, Array]]:
        """The places of the genes to fit, and their steady-state "ratio", "offset" and "r2"."""
        table = np.empty((3, len(moments.genes)))

        def task(part: slice, block: Array) -> None:
            u, s = by_gene(moments, block, *moments.raw(block))
            line = steady_state.regression(u, s, steady_state.extremes(u, s, share, offset, top), offset)
            judged = line if self.is_steady_state else steady_state.regression(u, s)
            table[:, part] = *line, steady_state.explained(u, s, *judged)

        moments.by_blocks(task)
        ratios, _, r2 = table
        columns = np.flatnonzero((r2 > self.least_r2) & (ratios > _LEAST_RATIO))
        if len(columns) < _LEAST_GENES:
            columns = np.sort(np.argsort(-r2, kind="stable")[: max(len(r2) // 5, _LEAST_GENES)])
        return columns, dict(zip(("ratio", "offset", "r2"), table[:, columns], strict=True))


def by_gene(moments: Moments, block: Array, *tables: Array) -> list[Array]:
    """The means of (cells, `BLOCK`) tables over neighbours, each as (genes, cells)."""
    return [np.ascontiguousarray(moments.mean(table).T[: len(block)]) for table in tables]


def off_the_line(moments: Moments, columns: Array, parameters: dict[str, Array]) -> tuple[Array, Array]:
    """(cells, columns) smoothed s, and u − ratio × s − offset."""
    spliced, rates = np.empty((2, moments.n_cells, len(columns)), np.float32)

    def task(part: slice, block: Array) -> None:
        u, s = (moments.mean(table)[:, : len(block)] for table in moments.raw(block))
        spliced[:, part] = s
        rates[:, part] = steady_state.residuals(
            u.T, s.T, parameters["ratio"][part], parameters["offset"][part]
        ).T

    moments.by_blocks(task, columns)
    return spliced, rates


def solution(
    kinetics: Kinetics,
    neighbours: Neighbours,
    time: Array | None = None,
    gene_times: Array | None = None,
    has_unspliced: bool = True,
) -> Solution:
    """With the method's own pseudotime, and its (cells, fitted genes) times, if it has them."""
    diagnostics = kinetics.diagnostics(time, has_unspliced, **joined(neighbours).chosen)
    parts = [_OwnTimes(kinetics, time, gene_times), kinetics, kinetics.chain]
    return Solution(parts, "direction", diagnostics=diagnostics)


@dataclass(frozen=True, eq=False)
class _OwnTimes:
    kinetics: Kinetics
    time: Array | None
    by_gene: Any

    def pseudotime(self) -> Array:
        return self.kinetics.pseudotime() if self.time is None else self.time

    def gene_times(self) -> Array:
        return self.kinetics.for_all_genes(self.by_gene)
