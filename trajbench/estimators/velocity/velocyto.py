"""The steady-state model of RNA velocity."""

from dataclasses import dataclass

import numpy as np

from trajbench.core import checks
from trajbench.core.priors import Priors
from trajbench.core.snapshots import Snapshots
from trajbench.estimators.base import setting
from trajbench.estimators.references import cite
from trajbench.estimators.velocity.splicing import SplicingMethod, off_the_line, solution
from trajbench.fits.fit import Solution
from trajbench.fits.kinetics import Kinetics
from trajbench.numerics.neighbours import Neighbours

_SHARPNESS = 20.0


@dataclass(frozen=True, kw_only=True)
class Velocyto(SplicingMethod):
    """v = u − (γ/β) s − offset, from a line through the cells at the two ends of each gene's phase portrait.

    scVelo's deterministic mode is ``n_neighbours=30, extreme=0.05, offset=False, top=1``.

    Parameters
    ----------
    n_neighbours
        By default 2.5% of the cells, but from 10 to 100.
    extreme
        The share of the cells at each end that are taken to be at equilibrium.
    offset
        False fits a line through 0, to the upper end alone.
    top
        Cells are ranked by u + s, each divided by this quantile of its own.
    """

    name = "velocyto"
    citation = "La Manno et al. 2018, Nature"
    bibtex = cite("lamanno2018")
    is_steady_state = True

    n_neighbours: int | None = setting(None, checks.whole(3, 1000))  # type: ignore[assignment]
    extreme: float = setting(0.02, checks.between(0, 0.5))
    offset: bool = setting(True, checks.flag)
    top: float = setting(0.999, checks.between(0.5, 1))

    def solve(self, data: Snapshots, priors: Priors, rng: np.random.Generator) -> Solution:
        neighbours = Neighbours.of(self.space(data), self.n_neighbours or min(max(len(data) // 40, 10), 100))
        moments = self.moments(data, neighbours)
        columns, found = self.screened(moments, self.extreme, self.offset, self.top)
        spliced, rates = off_the_line(moments, columns, found)
        return solution(
            Kinetics(data, priors, moments, columns, spliced, rates, found, rng, _SHARPNESS, True), neighbours
        )
