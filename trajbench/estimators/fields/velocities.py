"""What the methods that start from velocities have in common."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from trajbench.core import checks
from trajbench.core.diagnostics import Diagnostics
from trajbench.core.errors import InputError
from trajbench.core.priors import Priors
from trajbench.core.snapshots import Snapshots
from trajbench.core.types import Array, VelocityKind
from trajbench.estimators.base import Estimator, inner_method, setting
from trajbench.estimators.snapshot import GraphMethod, joined
from trajbench.estimators.velocity.dynamical import Dynamical
from trajbench.fits.chain import CHAIN_OUTPUTS, Chain
from trajbench.fits.direct import Direct
from trajbench.fits.fit import Fit, Solution
from trajbench.fits.gene_map import LEAST_EXPLAINED, GeneMap
from trajbench.fits.kinetics import WalkOrder
from trajbench.numerics.distances import radius, usual_length
from trajbench.numerics.moments import smoothed
from trajbench.numerics.neighbours import Neighbours, local_mean
from trajbench.numerics.preprocessing import is_counts
from trajbench.numerics.spectrum import diffusion_space
from trajbench.numerics.stages import starting_cell
from trajbench.numerics.transitions import velocity_kernel

FIELD_OUTPUTS = CHAIN_OUTPUTS | {"drift", "field"}
_SHARPNESS = 10.0


@dataclass(frozen=True, eq=False)
class Velocities:
    """`vectors` in x at the cells. `states` is x, smoothed if the genes that they came from were."""

    states: Array
    vectors: Array
    kind: VelocityKind
    neighbours: Neighbours
    graph: Any
    diagnostics: Diagnostics

    @property
    def speed(self) -> float:
        """Their root mean square length."""
        return usual_length(self.vectors)

    @cached_property
    def step(self) -> float:
        """The root mean square distance from a state to that of its middle neighbour."""
        middle = self.neighbours.rows[:, self.neighbours.rows.shape[1] // 2]
        usual = usual_length(self.states[middle] - self.states)
        return float(max(usual, 1e-3 * self.neighbours.distances.mean()) or radius(self.neighbours.x))


@dataclass(frozen=True, kw_only=True)
class VelocityConsumer(GraphMethod):
    """A method that starts from a velocity for each cell.

    Parameters
    ----------
    velocity
        The estimator that gives them. By default they are ``data.velocity``, or else from `scvelo-dynamical`.
    """

    family = "fields"
    needs = frozenset()

    velocity: Estimator | None = inner_method(None, "velocity")
    n_neighbours: int = setting(30, checks.whole(3, 1000))

    @property
    def uses(self) -> frozenset[str]:  # type: ignore[override]
        inner = self.velocity or Dynamical()
        return inner.uses | inner.needs | {"velocity", "root", "terminal", "n_states", "sigma"}

    @property
    def least_cells(self) -> int:  # type: ignore[override]
        return self.n_neighbours + 1

    def source(self, data: Snapshots) -> Estimator | None:
        return self.velocity or (Dynamical() if data.velocity is None else None)

    def why_not(self, data: Snapshots, priors: Priors) -> str | None:
        if (reason := super().why_not(data, priors)) or (inner := self.source(data)) is None:
            return reason
        if inner.min_times:
            return f"needs velocities, which {inner.name} does not give without times"
        reason = inner.why_not(data, priors)
        return reason and f"needs velocities. None were given, and {inner.name} {reason}"

    def velocities(self, data: Snapshots, priors: Priors, rng: np.random.Generator) -> Velocities:
        neighbours, inner = self.neighbours(data), self.source(data)
        graph = neighbours.union()
        if inner is None:
            assert data.velocity is not None
            found = Velocities(data.x, data.velocity, "drift", neighbours, graph, joined(neighbours))
        else:
            fit = inner.fit(data, priors, rng)
            states = local_mean(graph, data.x)
            record = replace(fit.diagnostics, chosen={**fit.diagnostics.chosen, **joined(neighbours).chosen})
            found = Velocities(states, _in_x(fit, states, graph), "direction", neighbours, graph, record)
        if not found.speed:
            raise InputError(f"{self.name} needs velocities, but they are 0 for every cell.")
        return found


def _in_x(fit: Fit, states: Array, graph: Any) -> Array:
    """Gene velocities by the linear map to x, if there is a good one. Otherwise the fit's own directions."""
    data = fit.data
    if "gene_velocity" not in fit.offers or data.spliced is None:
        return fit.velocity()
    rates = fit.gene_velocity()
    genes = np.flatnonzero(rates.any(axis=0))
    levels = smoothed(data.spliced, genes, graph)
    rates = rates[:, genes]
    if is_counts(data.spliced):
        rates, levels = rates / (1 + levels), np.log1p(levels)
    linear = GeneMap.between(states, levels)
    return rates @ linear.inverse.T if linear.explained >= LEAST_EXPLAINED else fit.velocity()


def solution(
    data: Snapshots,
    priors: Priors,
    given: Velocities,
    vectors: Array,
    rng: np.random.Generator,
    *parts: object,
    record: Diagnostics | None = None,
    walk: Any = None,
) -> Solution:
    """With the chain of a walk, by default one that favours steps along the `vectors`."""
    if walk is None:
        walk = velocity_kernel(given.graph, given.states, vectors, "cosine", _SHARPNESS)
    chain = Chain(data, priors, walk, rng)
    both = Diagnostics.combine([given.diagnostics, record or Diagnostics()])
    chosen = {**given.diagnostics.chosen, **(record.chosen if record else {})}
    diagnostics = replace(
        given.diagnostics,
        **{name: getattr(both, name) for name in ("converged", "iterations", "residual")},
        loss=(record or given.diagnostics).loss,
        chosen=chain.diagnostics(**chosen).chosen,
    )
    root = priors.root
    if root is None:
        root = starting_cell(diffusion_space(given.graph, rng), given.states, vectors)
    order = WalkOrder(walk, root, rng)
    sigma = priors.sigma if given.kind == "drift" else None
    return Solution([*parts, Direct(velocity=vectors), order, chain], given.kind, sigma, diagnostics)


@dataclass(frozen=True, eq=False)
class Steady:
    """The part for a field that does not depend on time."""

    function: Any
    extrapolates = True

    def drift(self, x: Array, t: float) -> Array:
        return self.function(x)

    def field(self, t: float) -> tuple[Any, Any]:
        return getattr(self.function, "jacobian", None), None
