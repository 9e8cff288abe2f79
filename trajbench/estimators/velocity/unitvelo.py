"""UniTVelo."""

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
from trajbench.numerics.bumps import TIMES, Bumps, indices, mean_rank
from trajbench.numerics.spectrum import diffusion_space, time_from
from trajbench.numerics.stages import starting_cell
from trajbench.numerics.threads import serial_blas


@dataclass(frozen=True, kw_only=True)
class UniTVelo(SplicingMethod):
    """Each gene's spliced RNA is a Gaussian bump in one time that all genes share, and velocity is its slope.

    The curves and the cells' times are fitted in turn. Time starts as the diffusion order from the root, or
    else from the end at which the steady-state model starts.

    Parameters
    ----------
    unified
        False gives each gene a time of its own, on a bump that peaks half way and has no offsets.
    rounds
        Of fitting the times.
    """

    name = "unitvelo"
    citation = "Gao, Qiao and Huang 2022, Nature Communications"
    bibtex = cite("gao2022")
    outputs = SplicingMethod.outputs | {"gene_times"}

    unified: bool = setting(True, checks.flag)
    rounds: int = setting(15, checks.count)

    def solve(self, data: Snapshots, priors: Priors, rng: np.random.Generator) -> Solution:
        neighbours = self.neighbours(data)
        moments = self.moments(data, neighbours)
        columns, found = self.screened(moments)
        space, (spliced, rates) = diffusion_space(moments.graph, rng), off_the_line(moments, columns, found)
        root = starting_cell(space, spliced, rates) if priors.root is None else priors.root
        if self.unified:
            times = indices(mean_rank(indices(time_from(space, root))[None]))
        else:  # up the bump while u is ahead of s, and then down
            times = indices(
                0.5 - 0.5 * np.sign(rates) * (1 - spliced / (spliced.max(axis=0) + 1e-20))
            ).T.copy()
        u, s = (rates + found["ratio"].astype(np.float32) * spliced).T.copy(), spliced.T.copy()
        del rates
        spreads = [np.maximum(table.std(axis=1, keepdims=True), 1e-20) for table in (u, s)]
        u /= spreads[0]
        s /= spreads[1]
        with serial_blas():
            for _ in range(self.rounds):
                times = Bumps.fit(u, s, times, self.unified).nearest_times(u, s)
                if self.unified:
                    times = indices(shared := mean_rank(times))
            bumps = Bumps.fit(u, s, times, self.unified)
        del u, s

        lead = np.maximum(bumps.lead, 1e-3 * (bumps.height + bumps.level) + 1e-20)
        values = {
            "height": bumps.height * spreads[1],
            "width": bumps.width,
            "peak": bumps.peak,
            "floor": bumps.floor * spreads[1],
            "beta": bumps.height * spreads[1] / (lead * spreads[0]),
            "gamma": bumps.level / lead,
        }
        rates = (bumps.velocity(times) * spreads[1]).T.copy()
        table = {name: column[:, 0] for name, column in values.items()} | {"r2": found["r2"]}
        kinetics = Kinetics(
            data, priors, moments, columns, spliced, rates, table, rng, space=space, root=root
        )
        clocks = np.atleast_2d(TIMES.astype(np.float32)[times]).T
        return solution(kinetics, neighbours, shared if self.unified else None, clocks)
