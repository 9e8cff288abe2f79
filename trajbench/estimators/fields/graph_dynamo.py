"""Graph-Dynamo."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import expm_multiply

from trajbench.core import checks
from trajbench.core.diagnostics import Diagnostics
from trajbench.core.errors import InputError
from trajbench.core.priors import Priors
from trajbench.core.snapshots import Snapshots
from trajbench.core.types import Array
from trajbench.estimators.base import setting
from trajbench.estimators.fields.graphvelo import GraphVelo
from trajbench.estimators.fields.velocities import solution
from trajbench.estimators.references import cite
from trajbench.fits.chain import CHAIN_OUTPUTS, mean_passage
from trajbench.fits.fit import Solution
from trajbench.numerics.absorbing import expected_payoff, stationary_law
from trajbench.numerics.neighbours import row_normalised, sources
from trajbench.numerics.sampling import spread_rows
from trajbench.numerics.tangents import carried, jump_rates

_SHORTEST, _PECLET, _MOST_JUMPS, _MOST_DIRECT = 0.25, 20.0, 1e6, 20_000


@dataclass(frozen=True, kw_only=True)
class GraphDynamo(GraphVelo):
    """The Fokker-Planck equation as jumps between cells, whose drift comes from GraphVelo's φ.

    Parameters
    ----------
    diffusion
        D, in the velocities' unit of time. By default σ²/2 if both σ and measured velocities are given, and
        otherwise a twentieth of the usual speed times the usual step.
    dimension
        Of the sheet that the cells lie on. By default, the median participation ratio of their
        neighbourhoods.
    """

    name = "graph-dynamo"
    citation = "Zhang et al. 2023, bioRxiv"
    bibtex = cite("zhang2023graphdynamo")
    outputs = CHAIN_OUTPUTS | {"rate_matrix", "evolved"}

    agreement: float = setting(1.0, checks.between(0))
    log_error: bool = setting(True, checks.flag)
    diffusion: float | None = setting(None, checks.positive, length=2)
    dimension: int | None = setting(None, checks.count)

    def solve(self, data: Snapshots, priors: Priors, rng: np.random.Generator) -> Solution:
        given = self.velocities(data, priors, rng)
        x, lengths = given.states, given.graph.copy()
        lengths.data = np.sqrt(sum((axis[lengths.indices] - axis[sources(lengths)]) ** 2 for axis in x.T))
        lengths.data = np.maximum(lengths.data, _SHORTEST * given.step)
        known = priors.sigma**2 / 2 if priors.sigma and given.kind == "drift" else None
        diffusion = self.diffusion or known or given.speed * given.step / _PECLET
        dimension = self.dimension or _local_dimension(x, given.neighbours.rows)
        jumps = Jumps(jump_rates(self.projection(given), lengths, diffusion, dimension))
        record = Diagnostics(chosen={"diffusion": diffusion, "dimension": dimension})
        return solution(
            data, priors, given, carried(jumps.rates, x), rng, jumps, record=record, walk=jumps.walk
        )


def _local_dimension(x: Array, rows: Array) -> int:
    some = spread_rows(len(x), 500)
    steps = x[rows[some]] - x[some, None]
    gram = steps @ steps.transpose(0, 2, 1)
    return max(
        1, round(np.median(np.einsum("ikk->i", gram) ** 2 / (np.square(gram).sum(axis=(1, 2)) + 1e-300)))
    )


class Jumps:
    """A chain in continuous time."""

    def __init__(self, rates: Any) -> None:
        self.rates, self.leaving, self.walk = rates, rates.sum(axis=1), row_normalised(rates)

    def rate_matrix(self) -> Any:
        return sparse.csr_array(self.rates - sparse.diags_array(self.leaving))

    def passage_times(self, targets: Array) -> Array:
        return mean_passage(partial(expected_payoff, self.walk), targets, 1 / self.leaving[:, None])

    def evolved(self, masses: Array, t: float, growth: Array) -> Array:
        if t == np.inf:
            if growth.any() or len(masses) > _MOST_DIRECT:
                raise InputError(
                    f"The steady law needs no growth and at most {_MOST_DIRECT:,} cells. Give a finite t."
                )
            law = stationary_law(self.walk) / self.leaving
            return law * masses.sum() / law.sum()
        if t > (most := min(_MOST_JUMPS / self.leaving.max(), 500 / (np.abs(growth).max() + 1e-300))):
            raise InputError(
                f"t must be at most {most:.3g} here, or inf for the steady law, but it is {t:g}."
            )
        return np.maximum(expm_multiply(t * (self.rate_matrix().T + sparse.diags_array(growth)), masses), 0)
