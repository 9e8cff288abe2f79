"""Cases from simulations."""

from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np

from trajbench.core.errors import InputError
from trajbench.core.snapshots import Snapshots
from trajbench.core.truth import Simulation, Truth
from trajbench.core.types import Array
from trajbench.harness.cases import Case, Trial, stream
from trajbench.harness.scores import Metric, Reference
from trajbench.harness.space import SpaceReference

_N_DRAWS, _N_PATHS, _N_TRANSPORT = 2000, 1000, 250
_SCORED_TIMES = 6


def simulated_case(
    simulate: Callable[[int], Simulation],
    seed: int,
    metrics: Mapping[str, Metric],
    families: Collection[str] | None = None,
) -> Case:
    simulation = simulate(seed)
    if not isinstance(simulation, Simulation):
        raise InputError(f"A scenario's function must return a Simulation, not {type(simulation).__name__}.")
    trial = Trial(seed, _reference(simulation, seed, metrics), _Oracle(simulation.truth, seed))
    return Case(simulation.identifies, simulation.data, simulation.priors, [trial], families)


def _reference(simulation: Simulation, seed: int, metrics: Mapping[str, Metric]) -> Reference:
    truth, times = simulation.truth, simulation.data.times
    rng = np.random.default_rng(stream(seed, "reference"))
    terminal, drift = list((simulation.priors.terminal or {}).values()), truth.velocity()
    laws, paths = {}, None
    if len(times):
        observed = times[np.unique(np.linspace(0, len(times) - 1, _SCORED_TIMES).round().astype(int))]
        for kind, scored in {"law": observed, "heldout": simulation.held_out}.items():
            laws[kind] = {t: truth.marginal(t, _N_DRAWS, rng) for t in scored}
        paths = truth.paths(times, _N_PATHS, rng)
    return Reference(
        laws=laws,
        n_draws=_N_DRAWS,
        n_transport=_N_TRANSPORT,
        path_times=times,
        paths=paths,
        fates=truth.fates(rng) if "fates" in truth.offers else None,
        scored_cells=~np.isin(np.arange(len(simulation.data)), np.concatenate(terminal or [[]])),
        fates_are_named=bool(terminal),
        # Where nothing moves, there is neither a direction nor an order to find.
        drift=drift if drift.any() else None,
        hidden_time=truth.pseudotime() if drift.any() else None,
        topology=truth.topology() if "topology" in truth.offers else None,
        gene_velocity=truth.gene_velocity() if drift.any() and "gene_velocity" in truth.offers else None,
        growth=growth if "growth" in truth.offers and (growth := truth.growth()).any() else None,
        space=_space(simulation, rng) if "aligned" in truth.offers else None,
        wanted=metrics,
    )


def _space(simulation: Simulation, rng: np.random.Generator) -> SpaceReference:
    truth, data = simulation.truth, simulation.data
    assert data.spatial is not None
    time = data.time if len(data.times) > 1 else None
    held_out = simulation.held_out if time is not None and "tissue" in truth.offers else ()
    tissues = {t: ((cells := truth.tissue(t, _N_DRAWS, rng)).x, np.asarray(cells.spatial)) for t in held_out}
    return SpaceReference(time, data.spatial, truth.aligned(), truth.migration(), tissues)


class _Oracle:
    """A second, independent run of the true process, answering as a fit would."""

    velocity_kind, saw_times = "drift", False

    def __init__(self, truth: Truth, seed: int) -> None:
        self.truth, self.rng = truth, np.random.default_rng(stream(seed, "oracle"))

    def marginal(self, t: float, n: int, rng: Any) -> Array:
        return self.truth.marginal(t, n, self.rng)

    def paths(self, times: Array, n: int, rng: Any) -> Array:
        return self.truth.paths(times, n, self.rng)

    def fates(self) -> Any:
        return self.truth.fates(self.rng)

    def tissue(self, t: float, n: int, rng: Any) -> Snapshots:
        return self.truth.tissue(t, n, self.rng)

    def __getattr__(self, name: str) -> Any:
        """The answers that need no new run, and `offers`."""
        return getattr(object.__getattribute__(self, "truth"), name)
