"""scVelo's stochastic model."""

from dataclasses import dataclass

import numpy as np

from trajbench.core import checks
from trajbench.core.priors import Priors
from trajbench.core.snapshots import Snapshots
from trajbench.core.types import Array
from trajbench.estimators.base import setting
from trajbench.estimators.references import cite
from trajbench.estimators.velocity.splicing import SplicingMethod, by_gene, off_the_line, solution
from trajbench.fits.fit import Solution
from trajbench.fits.kinetics import Kinetics
from trajbench.numerics import steady_state


@dataclass(frozen=True, kw_only=True)
class Stochastic(SplicingMethod):
    """v = u − (γ/β) s, with the ratio from the first and second moments of the counts at equilibrium.

    Parameters
    ----------
    extreme
        The share of the cells whose first moments count.
    """

    name = "scvelo-stochastic"
    citation = "Bergen et al. 2020, Nature Biotechnology"
    bibtex = cite("bergen2020")
    is_steady_state = True

    extreme: float = setting(0.05, checks.between(0, 0.5))

    def solve(self, data: Snapshots, priors: Priors, rng: np.random.Generator) -> Solution:
        neighbours = self.neighbours(data)
        moments = self.moments(data, neighbours)
        columns, found = self.screened(moments, self.extreme)

        def task(part: slice, block: Array) -> None:
            u, s = moments.raw(block)
            u, s, us, ss = by_gene(moments, block, u, s, u * s, s * s)
            found["ratio"][part] = steady_state.stochastic_ratio(u, s, us, ss, self.extreme)

        moments.by_blocks(task, columns)
        spliced, rates = off_the_line(moments, columns, found)
        return solution(
            Kinetics(data, priors, moments, columns, spliced, rates, found, rng, roots=True), neighbours
        )
