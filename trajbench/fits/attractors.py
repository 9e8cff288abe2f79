"""The part for soft attractors with a reversible chain between them."""

from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import logsumexp

from trajbench.core.errors import InputError, unknown_name
from trajbench.core.priors import Priors
from trajbench.core.snapshots import Snapshots
from trajbench.core.types import Array
from trajbench.fits.states import Macrostates, TransitionPaths, representatives
from trajbench.fits.terminal import TerminalStates, state_names
from trajbench.numerics.absorbing import expected_payoff
from trajbench.numerics.clustering import means
from trajbench.numerics.entropies import row_entropy
from trajbench.numerics.preprocessing import reduced
from trajbench.numerics.reactive import dominant_paths, jump_chain, reactive_flux
from trajbench.numerics.trees import Tree, edge_graph, spanning_edges


class Attractors:
    """`memberships` are soft and `labels` hard. `law` is the stationary law of the `coarse` chain."""

    def __init__(
        self, data: Snapshots, priors: Priors, memberships: Array, labels: Array, coarse: Array, law: Array
    ) -> None:
        self.data, self.priors, self.memberships, self.labels = data, priors, memberships, labels
        self.coarse, self.law = coarse, law
        self.centres = means(data.x, labels)
        self.groups = representatives(memberships, -np.linalg.norm(data.x - self.centres[labels], axis=1))
        self.names = state_names(self.groups, data.labels, "attractor")
        self.edges = spanning_edges(-law[:, None] * coarse)

    def entropy(self) -> Array:
        return row_entropy(self.memberships) / np.log(2)

    def topology(self) -> list[tuple[str, str]]:
        return [(self.names[a], self.names[b]) for a, b in self.edges]

    def macrostates(self, n_states: int | None) -> Macrostates:
        if n_states not in (None, len(self.law)):
            raise InputError(
                f"This fit has {len(self.law)} attractors. Fit again with n_attractors={n_states}."
            )
        initial = self.law.argmin() if self.priors.root is None else self.labels[self.priors.root]
        terminal = [self.names[k] for k in np.flatnonzero(self._payoffs.any(axis=1))]
        cells = dict(zip(self.names, self.groups, strict=True))
        return Macrostates(self.memberships, self.coarse, cells, self.names[initial], terminal)

    def terminal_states(self) -> dict[str, Array]:
        return dict(self.priors.terminal or {self.names[k]: self.groups[k] for k in self._leaves})

    def fates(self, by_descendants: bool) -> tuple[Array, list[str]]:
        """The memberships, times the coarse chain's chances of ending in each terminal attractor."""
        ends = expected_payoff(
            jump_chain(self.coarse), self._payoffs.any(axis=1), self._payoffs, guess=self._payoffs + 1
        )
        return TerminalStates.named(self.terminal_states(), self.data.x).finish(self.memberships @ ends)

    def transition_paths(self, source: Any, target: Any, share: float) -> TransitionPaths:
        import pandas as pd

        masks = self._mask(source), self._mask(target)
        if (masks[0] & masks[1]).any() or not all(mask.any() for mask in masks):
            raise InputError(
                f"source and target must be different attractors, not {source!r} and {target!r}."
            )
        committor, flux = reactive_flux(self.coarse, self.law, *masks)
        paths = [([self.names[k] for k in path], part) for path, part in dominant_paths(flux, *masks, share)]
        return TransitionPaths(
            pd.Series(committor, self.names), pd.DataFrame(flux, self.names, self.names), paths
        )

    def embedding(self) -> Array:
        """Each cell at the attractors' centres, averaged by its memberships, in the principal plane."""
        return self.memberships @ means(self._plane, self.labels)

    def potential(self) -> Array:
        """Minus the log density at `embedding` of a Gaussian for each attractor. The least is 0."""
        from scipy.stats import multivariate_normal

        plane, places, logs = self._plane, self.embedding(), []
        for k, centre in enumerate(means(plane, self.labels)):
            gaps = plane[self.labels == k] - centre
            spread = gaps.T @ gaps / len(gaps) + 1e-6 * plane.var(axis=0).sum() * np.eye(plane.shape[1])
            logs.append(np.log(self.law[k]) + multivariate_normal(centre, spread).logpdf(places))
        heights = -logsumexp(logs, axis=0)
        return heights - heights.min()

    @cached_property
    def _plane(self) -> Array:
        return reduced(self.data.x, 2)

    @cached_property
    def _leaves(self) -> Array:
        """The ends of the tree of flux as seen from the root. Without one, every attractor is an end."""
        if self.priors.root is None:
            return np.arange(len(self.law))
        return Tree.of(edge_graph(self.edges, 1.0, len(self.law)), self.labels[self.priors.root]).leaves

    @cached_property
    def _payoffs(self) -> Array:
        """(attractors, fates). A terminal state has the attractor that its cells belong to most."""
        if self.priors.terminal is None:
            return np.eye(len(self.law))[:, self._leaves]
        homes = [self.memberships[rows].sum(axis=0).argmax() for rows in self.priors.terminal.values()]
        table = np.eye(len(self.law))[:, homes]
        return table / np.maximum(table.sum(axis=1, keepdims=True), 1)

    def _mask(self, names: Any) -> Array:
        names = [names] if isinstance(names, str) or not np.iterable(names) else list(names)
        for name in names:
            if name not in self.names:
                raise unknown_name("attractor", name, self.names)
        return np.isin(self.names, names)
