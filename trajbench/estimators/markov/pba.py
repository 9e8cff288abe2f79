"""Population balance analysis."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from trajbench.core import checks
from trajbench.core.priors import Priors
from trajbench.core.snapshots import Snapshots
from trajbench.core.types import Array
from trajbench.estimators.base import setting
from trajbench.estimators.references import cite
from trajbench.estimators.snapshot import GraphMethod, joined
from trajbench.fits.chain import CHAIN_OUTPUTS, MOST_MACROSTATES, Chain
from trajbench.fits.direct import Direct
from trajbench.fits.fit import Solution
from trajbench.fits.terminal import TerminalStates
from trajbench.numerics.absorbing import expected_payoff
from trajbench.numerics.laplacian import Laplacian
from trajbench.numerics.multigrid import Multigrid
from trajbench.numerics.neighbours import rescaled, row_normalised, sources

_STEEPNESS, _LARGEST_EXPONENT = 10.0, 400


@dataclass(frozen=True, kw_only=True)
class PBA(GraphMethod):
    """The potential that holds the population steady, given where cells enter and leave, and a walk down it.

    V = L⁺ R for the random-walk Laplacian L, and the walk's weights are exp((V_i − V_j) / D). The net rate R
    is ``priors.growth`` if that has both signs. Otherwise cells enter around the root, and leave by the exit
    rates or at the terminal cells.

    Parameters
    ----------
    diffusion
        D, in the units of R. By default a tenth of V's interquartile range.
    n_macrostates
        As in `cellrank-pseudotime`, for when neither terminal cells nor exit rates are given.
    """

    name = "pba"
    family = "markov"
    citation = "Weinreb et al. 2018, PNAS"
    bibtex = cite("weinreb2018")
    outputs = CHAIN_OUTPUTS | {"potential"}
    needs, uses = frozenset(), frozenset({"growth", "root", "terminal", "exit_rates", "n_states"})

    n_neighbours: int = setting(11, checks.whole(3, 1000))
    diffusion: float | None = setting(None, checks.positive, time=-1)
    n_macrostates: int | None = setting(None, checks.whole(1, MOST_MACROSTATES))

    def offers(self, data: Snapshots, priors: Priors) -> frozenset[str]:
        return self.outputs - {"terminal_states"} if priors.exit_rates else self.outputs

    def why_not(self, data: Snapshots, priors: Priors) -> str | None:
        if priors.root is None and not _is_net(priors.matched_to(data).growth):
            return "needs a root, or growth rates that are positive at sources and negative at sinks"
        return super().why_not(data, priors)

    def solve(self, data: Snapshots, priors: Priors, rng: np.random.Generator) -> Solution:
        neighbours = self.neighbours(data)
        graph = neighbours.union()
        rates = priors.growth if _is_net(priors.growth) else _through_flow(graph, priors)
        heights = potential(graph, rates)
        spread = np.subtract(*np.quantile(heights, [0.75, 0.25])) or np.ptp(heights) or 1.0
        heights /= (diffusion := self.diffusion or spread / _STEEPNESS)
        slopes = np.clip(
            heights[sources(graph)] - heights[graph.indices], -_LARGEST_EXPONENT, _LARGEST_EXPONENT
        )
        loops = sparse.eye_array(len(data))
        weights = sparse.csr_array((np.exp(slopes), graph.indices, graph.indptr), graph.shape) + loops
        losses = np.maximum(-rates, 0) if _is_net(priors.growth) and self.diffusion else np.zeros(len(data))
        chain = OpenChain(data, priors, weights, losses, rng, self.n_macrostates, graph + loops)
        direct = Direct(potential=heights, pseudotime=(heights.max() - heights) / (np.ptp(heights) or 1.0))
        diagnostics = chain.diagnostics(**joined(neighbours, diffusion=diffusion).chosen)
        return Solution([direct, chain], "direction", diagnostics=diagnostics)


def potential(graph: Any, rates: Array) -> Array:
    """L⁺ R, by a sparse solve: R loses its part along the degrees, and V is centred."""
    degrees = graph.sum(axis=1)
    balanced = rates - degrees * (degrees @ rates) / (degrees @ degrees)
    # Any exit fixes V's constant, and none is taken, because the sources and the sinks balance.
    exits = (np.arange(len(rates)) == degrees.argmax()).astype(float)
    heights = Multigrid(Laplacian(row_normalised(graph), exits), degrees).solve(balanced[:, None])[:, 0]
    return heights - heights.mean()


def _is_net(growth: Any) -> bool:
    return growth is not None and growth.min() < 0 < growth.max()


def _through_flow(graph: Any, priors: Priors) -> Array:
    """In around the root. Out by the exits, or equally at each terminal state, or else everywhere."""
    degrees, root = graph.sum(axis=1), (np.arange(graph.shape[0]) == priors.root).astype(float)
    sinks = sum((priors.exit_rates or {}).values(), np.zeros(len(root)))
    for rows in () if sinks.any() else (priors.terminal or {}).values():
        sinks[rows] = 1 / degrees[rows].sum()
    entering, leaving = root + graph @ root, sinks if sinks.any() else np.ones(len(root))
    return degrees.mean() * (entering / (degrees @ entering) - leaving / (degrees @ leaving))


class OpenChain(Chain):
    """A chain with `weights` for its edges, beside which ``priors.exit_rates`` lead to fates.

    For passage times the walks leave by the `losses` instead.
    """

    def __init__(self, data: Snapshots, priors: Priors, weights: Any, losses: Array, *rest: Any) -> None:
        super().__init__(data, priors, row_normalised(weights), *rest)
        self._totals, self._losses = weights.sum(axis=1), losses

    @property
    def _knows_its_ends(self) -> bool:
        return bool(self.priors.terminal or self.priors.exit_rates)

    @cached_property
    def _states(self) -> TerminalStates:
        """For a walk that is given up, the cell that exits fastest stands for its fate."""
        if not self.priors.exit_rates:
            return super()._states
        fastest = {name: np.array([rates.argmax()]) for name, rates in self.priors.exit_rates.items()}
        return TerminalStates.named({**fastest, **(self.priors.terminal or {})}, self.data.x)

    def fates(self, by_descendants: bool) -> tuple[Array, list[str]]:
        table = np.maximum(self._ends[:, :-1], 0)
        return table / table.sum(axis=1, keepdims=True), self._states.names

    def _absorbed(self, payoffs: Array, guess: Array) -> Array:
        if not self.priors.exit_rates:
            return self._leaving(np.zeros(len(self.data)), self._stops, payoffs, 0.0, guess)
        exits, stops = np.zeros_like(payoffs), np.zeros(len(self.data), dtype=bool)
        for k, name in enumerate(self._states.names):
            exits[:, k] = self.priors.exit_rates.get(name, 0.0)
            stops[rows := (self.priors.terminal or {}).get(name, [])] = True
            payoffs[rows] = np.eye(payoffs.shape[1])[k]
        total = exits.sum(axis=1)
        return self._leaving(total, stops, payoffs, exits / (self._totals + total)[:, None], guess)

    def _until(self, stops: Array, payoffs: Array, income: Any = 0.0, guess: Array | None = None) -> Array:
        return self._leaving(self._losses, stops, payoffs, income, guess)

    def _leaving(self, exits: Array, stops: Array, payoffs: Array, income: Any, guess: Array | None) -> Array:
        totals = self._totals + exits
        return expected_payoff(
            rescaled(self.walk, self._totals / totals), stops, payoffs, exits / totals, income, guess
        )
