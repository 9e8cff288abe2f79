"""MuTrans."""

from dataclasses import dataclass, replace

import numpy as np

from trajbench.core import checks
from trajbench.core.priors import Priors
from trajbench.core.snapshots import Snapshots
from trajbench.estimators.base import setting
from trajbench.estimators.references import cite
from trajbench.estimators.snapshot import SnapshotMethod
from trajbench.fits.attractors import Attractors
from trajbench.fits.fit import Solution
from trajbench.numerics import attractors
from trajbench.numerics.clustering import best_k_means
from trajbench.numerics.threads import serial_blas

MOST_METACELLS = 5000


@dataclass(frozen=True, kw_only=True)
class MuTrans(SnapshotMethod):
    """Soft attractors, and a chain between them that reproduces a reversible walk between cells.

    `trajbench.numerics.attractors` states the objective. The walk is dense, so many cells are first merged.

    Parameters
    ----------
    n_attractors
        By default where λ_K² / λ_(K+1)² peaks. There are enough for the terminal states and the root.
    perplexity
        Of each step of the walk, as a share of the cells.
    n_metacells
        More cells than this are merged into as many, by k-means. The limit is 5,000.
    starts
        For the hard labels.
    tol, rounds
        The soft labels stop at this relative fall in the objective, or after this many steps.
    """

    name = "mutrans"
    family = "markov"
    citation = "Zhou et al. 2021, Nature Communications; Metzner, Schütte and Vanden-Eijnden 2009"
    bibtex = cite("zhou2021", "metzner2009")
    outputs = frozenset(
        {
            "fates",
            "macrostates",
            "terminal_states",
            "entropy",
            "topology",
            "transition_paths",
            "embedding",
            "potential",
        }
    )
    needs, uses = frozenset(), frozenset({"root", "terminal", "n_states"})
    least_cells = 4

    n_attractors: int | None = setting(None, checks.whole(2, 100))
    perplexity: float = setting(0.4, checks.between(0.001, 0.9))
    n_metacells: int = setting(1000, checks.whole(10, MOST_METACELLS))
    starts: int = setting(20, checks.count)
    tol: float = setting(1e-6, checks.positive)
    rounds: int = setting(1000, checks.count)

    def solve(self, data: Snapshots, priors: Priors, rng: np.random.Generator) -> Solution:
        x = self.space(data)
        points, member = (
            (x, np.arange(len(x)))
            if len(x) <= self.n_metacells
            else best_k_means(x, self.n_metacells, rng, 1)
        )
        with serial_blas():
            flux = attractors.calibrated_flux(points, max(self.perplexity * len(points), 1.5))
            ends = len(priors.terminal or ()) or priors.n_states or 1
            least = self.n_attractors or max(ends + (priors.root is not None), 2)
            values, modes = attractors.leading_modes(flux, max(least, attractors.MOST_FOUND) + 1)
            count = self.n_attractors or attractors.suggested_count(values, least)
            labels = attractors.hard_attractors(flux, modes[:, :count], self.starts, rng)
            coarse, law = attractors.coarse_chain(flux, labels)
            memberships, diagnostics = attractors.soft_attractors(flux, labels, coarse, self.tol, self.rounds)
        part = Attractors(data, priors, memberships[member], labels[member], coarse, law)
        return Solution([part], diagnostics=replace(diagnostics, chosen={"n_attractors": len(law)}))
