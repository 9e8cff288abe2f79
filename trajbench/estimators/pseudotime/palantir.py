"""Palantir."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from trajbench.core import checks
from trajbench.core.diagnostics import Diagnostics
from trajbench.core.priors import Priors
from trajbench.core.snapshots import Snapshots
from trajbench.core.types import Array
from trajbench.estimators.base import setting
from trajbench.estimators.references import cite
from trajbench.estimators.snapshot import GraphMethod, joined
from trajbench.fits.direct import Direct
from trajbench.fits.fit import Solution
from trajbench.fits.ordering import ORDERING_OUTPUTS, Ordering
from trajbench.fits.terminal import TerminalStates, state_names
from trajbench.numerics.absorbing import expected_payoff, stationary_law
from trajbench.numerics.distances import nearest
from trajbench.numerics.entropies import row_entropy
from trajbench.numerics.neighbours import Neighbours, row_normalised
from trajbench.numerics.sampling import spread_rows
from trajbench.numerics.spectrum import diffusion_spectrum
from trajbench.numerics.waypoints import Views, spread_waypoints

_OUTLIER = 3.719  # median absolute deviations: the normal quantile of 0.9999
_TERMINAL_WAYPOINTS = 30


@dataclass(frozen=True, kw_only=True)
class Palantir(GraphMethod):
    """Shortest paths in diffusion space, refined from waypoints; fates from a chain on the waypoints.

    Parameters
    ----------
    n_modes
        The most diffusion eigenpairs. They are cut at the widest gap, but at least 3 are kept.
    n_waypoints
        About how many cells carry the chain.
    published_cut
        The chain loses the edges that go back in pseudotime by more than a local distance. True first
        rescales pseudotime to end at 1, as published. That mixes two units, and on a long path cuts almost
        nothing.
    """

    name = "palantir"
    citation = "Setty et al. 2019, Nature Biotechnology"
    bibtex = cite("setty2019")
    outputs = ORDERING_OUTPUTS | {"fates", "entropy", "terminal_states", "trapped", "embedding"}
    uses = frozenset({"terminal"})
    least_cells = 4

    n_neighbours: int = setting(30, checks.whole(3, 1000))
    n_modes: int = setting(10, checks.whole(3, 200))
    n_waypoints: int = setting(1200, checks.whole(3, 20_000))
    published_cut: bool = setting(False, checks.flag)

    def solve(self, data: Snapshots, priors: Priors, rng: np.random.Generator) -> Solution:
        neighbours = self.neighbours(data)
        graph, record = neighbours.exponential(), joined(neighbours)
        del neighbours
        space = _multiscale(graph, self.n_modes, rng)
        del graph
        parts, rounds = self._on_space(space, data, priors, rng)
        chosen = {**record.chosen, "n_modes": space.shape[1] + 1}
        return Solution(parts, "direction", diagnostics=Diagnostics(iterations=rounds, chosen=chosen))

    def _on_space(
        self, space: Array, data: Snapshots, priors: Priors, rng: np.random.Generator
    ) -> tuple[list[object], int]:
        """The parts of a fit from the cells' rescaled diffusion coordinates, and the rounds of refinement."""
        boundary = np.union1d(space.argmin(axis=0), space.argmax(axis=0))
        given = [
            rows[spread_rows(len(rows), _TERMINAL_WAYPOINTS)] for rows in (priors.terminal or {}).values()
        ]
        others = np.concatenate([spread_waypoints(space, self.n_waypoints, rng), boundary, *given])
        waypoints = np.append(priors.root, np.setdiff1d(others, priors.root))  # type: ignore[arg-type]
        views = Views.of(Neighbours.of(space, self.n_neighbours).lengths(), waypoints)
        reach, rounds = views.pseudotime()
        time = reach / reach.max()

        progress = (time if self.published_cut else reach)[waypoints]
        walk = _waypoint_walk(Neighbours.of(space[waypoints], self.n_neighbours), progress)
        terminal = priors.terminal
        if terminal is None:
            ends = waypoints[_found_ends(walk, time[waypoints])]
            boundary = np.setdiff1d(boundary, priors.root)  # type: ignore[arg-type]
            groups = list(np.unique(boundary[nearest(space[ends], space[boundary])])[:, None])
            terminal = dict(zip(state_names(groups, data.labels), groups, strict=True))
        states = TerminalStates.named(terminal, space)
        payoffs, guess = states.payoffs(len(data))[waypoints], states.guesses(space[waypoints])
        table = views.weights.T @ expected_payoff(walk, np.isin(waypoints, states.rows), payoffs, guess=guess)
        fates = states.finish(np.maximum(table[:, :-1], 0))
        direct = Direct(
            fates=fates,
            entropy=row_entropy(fates[0]),
            terminal_states=terminal,
            trapped=np.clip(table[:, -1], 0, 1),
            embedding=space,
        )
        return [Ordering(data, time), direct], rounds


def _multiscale(graph: Any, n_modes: int, rng: np.random.Generator) -> Array:
    """Each component runs from 0 to 1, which cancels the weights λ / (1 − λ)."""
    spectrum = diffusion_spectrum(graph, n_modes, rng)
    by_gap = np.argsort(np.diff(spectrum.rates))[::-1] + 1
    modes = spectrum.modes[:, 1 : next((kept for kept in by_gap[:2] if kept >= 3), 3)]
    return (modes - modes.min(axis=0)) / np.ptp(modes, axis=0)


def _waypoint_walk(neighbours: Neighbours, time: Array) -> Any:
    """Edges that go back by more than a waypoint's own scale are cut. One left without any stays put."""
    rows, distances = neighbours.rows, neighbours.distances
    scales = neighbours.floored(distances[:, max(min((rows.shape[1] + 1) // 3 - 2, 29), 0)])
    logs = -0.5 * distances**2 * (1 / scales[:, None] ** 2 + 1 / scales[rows] ** 2)
    weights = np.where(time[rows] >= (time - scales)[:, None], np.exp(np.maximum(logs, -600)), 0)
    graph = neighbours.directed(weights) + sparse.diags_array((~weights.any(axis=1)).astype(float))
    if len(neighbours.bridges):
        forwards = np.take_along_axis(
            neighbours.bridges, np.argsort(time[neighbours.bridges], axis=1), axis=1
        )
        graph += sparse.csr_array(
            (np.median(graph.data).repeat(len(forwards)), tuple(forwards.T)), graph.shape
        )
    return row_normalised(graph)


def _found_ends(walk: Any, time: Array) -> list[int]:
    """The latest waypoint of each connected group in which the walk spends unusually long."""
    law = stationary_law(walk)
    usual = np.median(law)
    # Where the walk never comes back, the median is 0 but for rounding, and so sets no scale.
    rows = np.flatnonzero(law > max(usual + _OUTLIER * np.median(np.abs(law - usual)), 1e-3 / len(law)))
    n_groups, groups = connected_components(walk[rows][:, rows], directed=False)
    return [rows[groups == k][time[rows[groups == k]].argmax()] for k in range(n_groups)] or [
        int(time.argmax())
    ]
