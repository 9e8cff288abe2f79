"""The chain part: a walk from cell to cell, and all that follows from it."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from trajbench.core.diagnostics import Diagnostics
from trajbench.core.errors import InputError
from trajbench.core.priors import Priors
from trajbench.core.snapshots import Snapshots
from trajbench.core.types import Array
from trajbench.fits.states import Macrostates, representatives
from trajbench.fits.terminal import TerminalStates, state_names
from trajbench.numerics.absorbing import expected_payoff
from trajbench.numerics.gpcca import gpcca
from trajbench.numerics.laplacian import Laplacian
from trajbench.numerics.multigrid import rough_visits
from trajbench.numerics.neighbours import row_normalised
from trajbench.numerics.schur import Subspace, slow_subspace

CHAIN_OUTPUTS = frozenset(
    {
        "fates",
        "pseudotime",
        "velocity",
        "transition_matrix",
        "macrostates",
        "terminal_states",
        "trapped",
        "passage_times",
    }
)
MOST_MACROSTATES = 30
_STABLE = 0.96


def mean_passage(until: Callable[..., Array], targets: Array, waits: Any = 1.0) -> Array:
    """The mean total of `waits` on the walks that reach the targets. `until` is their `expected_payoff`."""
    chances = until(targets, targets[:, None])
    totals = until(targets, np.zeros_like(chances), income=chances * waits)
    return np.divide(totals, chances, out=np.full_like(totals, np.inf), where=chances > 1e-9)[:, 0]


class Chain:
    """A Markov chain on the cells. Its velocities are only a "direction".

    Parameters
    ----------
    walk
        Sparse (cells, cells), with rows that sum to 1.
    n_macrostates
        By default ``priors.n_states``, or else the number before the widest gap in the eigenvalues.
    graph
        The symmetric graph that `walk` is a biased walk on. A direction is what the bias adds to a step.
    """

    def __init__(
        self,
        data: Snapshots,
        priors: Priors,
        walk: Any,
        rng: np.random.Generator,
        n_macrostates: int | None = None,
        graph: Any = None,
    ) -> None:
        self.data, self.priors, self.walk, self.graph = data, priors, sparse.csr_array(walk), graph
        self.n_macrostates, self._seed = n_macrostates or priors.n_states, int(rng.integers(2**63))

    def diagnostics(self, **chosen: float) -> Diagnostics:
        """With the number of macrostates, unless none was asked for and the terminal cells are known."""
        if self.n_macrostates or not self._knows_its_ends:
            chosen["n_macrostates"] = len(self._macrostates.cells)
        return Diagnostics(chosen=chosen)

    def transition_matrix(self) -> Any:
        return self.walk

    def velocity(self) -> Array:
        x = self.data.x
        return self._step(x) - (x if self.graph is None else row_normalised(self.graph) @ x)

    def pseudotime(self) -> Array:
        """1 less the time left until a terminal cell, as a share of the longest."""
        left = self.passage_times(self._stops)
        left[np.isinf(left)] = 0
        return 1 - left / (left.max() or 1.0)

    def macrostates(self, n_states: int | None) -> Macrostates:
        return self._macrostates if n_states is None else self._coarse_grained(n_states)

    def terminal_states(self) -> dict[str, Array]:
        if self.priors.terminal:
            return dict(self.priors.terminal)
        return {name: self._macrostates.cells[name] for name in self._macrostates.terminal}

    def fates(self, by_descendants: bool) -> tuple[Array, list[str]]:
        return self._states.finish(np.maximum(self._ends[:, :-1], 0))

    def trapped(self) -> Array:
        return np.clip(self._ends[:, -1], 0, 1)

    def passage_times(self, targets: Array) -> Array:
        return mean_passage(self._until, targets)

    @property
    def _knows_its_ends(self) -> bool:
        return self.priors.terminal is not None

    @cached_property
    def _states(self) -> TerminalStates:
        return TerminalStates.named(self.terminal_states(), self.data.x)

    @property
    def _stops(self) -> Array:
        return np.bincount(self._states.rows, minlength=len(self.data)) > 0

    @cached_property
    def _ends(self) -> Array:
        """The chance of each fate, and then that of being given up."""
        return self._absorbed(self._states.payoffs(len(self.data)), self._states.guesses(self.data.x))

    @cached_property
    def _macrostates(self) -> Macrostates:
        return self._coarse_grained(self.n_macrostates)

    def _coarse_grained(self, size: int | None) -> Macrostates:
        """Terminal states are the `n_states` most stable, or else the stable ones that the root is not in."""
        if size and size > min(MOST_MACROSTATES, self.walk.shape[0]):
            most = min(MOST_MACROSTATES, self.walk.shape[0])
            raise InputError(f"There can be at most {most} macrostates here, but {size} were asked for.")
        memberships, coarse = gpcca(self._subspace(size, np.random.default_rng(self._seed)))
        groups, stability = representatives(memberships, self._visits), np.diag(coarse).copy()
        initial = int(np.argmin(self._visits @ memberships))
        if self.priors.root is not None and memberships[self.priors.root].max() > 0.5:
            early = memberships[self.priors.root].argmax()
            if self._visits[groups[early]].mean() < 1e-3 * self._visits.max():
                initial, stability[early] = early, 0
        count = self.priors.n_states or max(1, int((stability >= _STABLE).sum()))
        names = state_names(groups, self.data.labels)
        terminal = [names[k] for k in np.sort(np.argsort(-stability, kind="stable")[:count])]
        return Macrostates(
            memberships, coarse, dict(zip(names, groups, strict=True)), names[initial], terminal
        )

    # A chain that has exits, or is not held as one matrix, replaces some of these.

    def _step(self, values: Array) -> Array:
        return self.walk @ values

    def _until(self, stops: Array, payoffs: Array, income: Any = 0.0, guess: Array | None = None) -> Array:
        return expected_payoff(self.walk, stops, payoffs, income=income, guess=guess)

    def _absorbed(self, payoffs: Array, guess: Array) -> Array:
        return self._until(self._stops, payoffs, guess=guess)

    def _subspace(self, size: int | None, rng: np.random.Generator) -> Subspace:
        return slow_subspace(self.walk, size, rng)

    @cached_property
    def _visits(self) -> Array:
        return rough_visits(Laplacian(self.walk, 1e-6))
