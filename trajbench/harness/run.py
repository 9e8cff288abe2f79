"""Running a suite on simulated data."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import xarray as xr

from trajbench.core import checks, registry
from trajbench.core.errors import InputError, unknown_name
from trajbench.core.truth import Simulation, Truth
from trajbench.core.types import Array
from trajbench.harness.results import collect
from trajbench.harness.scores import Reference
from trajbench.harness.suites import SUITES
from trajbench.harness.tasks import Case, Estimators, Progress, Trial, run_cases, stream, with_controls

Scenarios: TypeAlias = str | Sequence[str] | Mapping[str, Callable[[int], Simulation]]
_N_DRAWS, _N_PATHS, _N_TRANSPORT = 2000, 1000, 250
_SCORED_TIMES = 6


def run(
    suite: str = "quick",
    *,
    estimators: Estimators | None = None,
    scenarios: Scenarios | None = None,
    seeds: int | None = None,
    progress: Progress | None = None,
) -> xr.Dataset:
    """Simulate, fit and score. Returns a Dataset over scenario, estimator, seed and metric.

    Parameters
    ----------
    suite
        The name of a suite, whose choices the next three arguments replace.
    estimators
        Names or estimators, or a dict from labels to estimators. The controls and the oracle are added.
    scenarios
        Names, or a dict from labels to functions that take a seed and return a `Simulation`.
    seeds
        How many times each scenario is simulated, with the seeds 0, 1, …
    progress
        Called before each task with its name, the number of tasks done and the number in all.
    """
    if suite not in SUITES:
        raise unknown_name("suite", suite, SUITES)
    defaults = SUITES[suite]
    methods = with_controls(defaults.estimators if estimators is None else estimators)
    makers = _makers(defaults.scenarios if scenarios is None else scenarios)
    n_seeds = checks.count("seeds", defaults.seeds if seeds is None else seeds)
    cases = (_case(label, make(seed), seed) for label, make in makers.items() for seed in range(n_seeds))
    records, notes = run_cases(cases, len(makers) * n_seeds, methods, progress)
    return collect(records, methods, notes, kind="simulated", title=f"Suite {suite}")


def _makers(scenarios: Scenarios) -> Mapping[str, Callable[[int], Simulation]]:
    if not scenarios:
        raise InputError("scenarios is empty. Name at least one.")
    if isinstance(scenarios, Mapping):
        return scenarios
    names = [scenarios] if isinstance(scenarios, str) else scenarios
    for name in names:
        if name not in registry.scenario_names():
            raise unknown_name("scenario", name, registry.scenario_names())
    return {name: partial(registry.simulate, name) for name in names}


def _case(label: str, simulation: Simulation, seed: int) -> Case:
    trial = Trial(seed, _reference(simulation, seed), _Oracle(simulation.truth, seed))
    return Case(label, simulation.identifies, simulation.data, simulation.priors, [trial])


def _reference(simulation: Simulation, seed: int) -> Reference:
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
        hidden_time=truth.pseudotime() if drift.any() and not len(times) else None,
    )


class _Oracle:
    """A second, independent run of the true process, answering as a fit would."""

    offers = frozenset({"marginal", "paths", "fates", "velocity", "pseudotime"})
    velocity_kind = "drift"

    def __init__(self, truth: Truth, seed: int) -> None:
        self.truth, self.rng = truth, np.random.default_rng(stream(seed, "oracle"))

    def marginal(self, t: float, n: int, _: Any) -> Array:
        return self.truth.marginal(t, n, self.rng)

    def paths(self, times: Array, n: int, _: Any) -> Array:
        return self.truth.paths(times, n, self.rng)

    def fates(self) -> Any:
        return self.truth.fates(self.rng)

    def pseudotime(self) -> Array:
        return self.truth.pseudotime()

    def velocity(self) -> Array:
        return self.truth.velocity()
