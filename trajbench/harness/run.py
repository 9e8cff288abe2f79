"""Running a suite on simulated data."""

from collections.abc import Iterator, Mapping
from contextlib import closing
from itertools import product
from pathlib import Path
from typing import Any

import xarray as xr

from trajbench.execution.limits import Limits
from trajbench.harness import store
from trajbench.harness.cases import ORACLE
from trajbench.harness.entrants import Estimators, with_controls
from trajbench.harness.results import collect
from trajbench.harness.runner import Options, Progress, Runner
from trajbench.harness.suite import Scenarios, Suite, plan
from trajbench.harness.tuning import RANKED


def run(
    suite: str | Path = "quick",
    *,
    estimators: Estimators | None = None,
    scenarios: Scenarios | None = None,
    seeds: int | None = None,
    limits: Limits | Mapping[str, Any] | None = None,
    out: str | Path | None = None,
    overwrite: bool = False,
    jobs: int | None = None,
    scheduler: str | None = None,
    retry_failed: bool = False,
    progress: Progress | None = None,
) -> xr.Dataset:
    """Simulate, fit and score. Returns a Dataset over scenario, estimator, seed and metric.

    Parameters
    ----------
    suite
        The name of a built-in suite, or a TOML file. The next four arguments replace its choices.
    estimators
        Names or estimators, or a dict from labels to estimators. The controls and the oracle are added.
    scenarios
        Names, or a dict from labels to scenarios, or to functions from a seed to a `Simulation`.
    seeds
        How many times each scenario is simulated, with the seeds 0, 1, …
    limits
        Each task's time, memory and threads: `Limits`, or a dict of those to change.
    out
        A folder that keeps each finished task, so that the next run there resumes, and then the results.
    overwrite
        Whether to discard results that are in `out` already, even those of another suite.
    jobs
        The number of worker processes; by default one for each core. 0 runs in this process, without limits.
    scheduler
        The address of a Dask scheduler, whose workers then run the tasks.
    retry_failed
        Whether to run again the stored tasks that failed, timed out or ran out of memory.
    progress
        Called before each task with its name, the number of tasks done and the number in all.
    """
    planned = plan(suite, estimators, scenarios, seeds, limits)
    folder = store.claim(out, "simulated", planned.name, overwrite)
    options = Options(
        out=folder, jobs=jobs, scheduler=scheduler, retry_failed=retry_failed, progress=progress
    )
    methods, sources = with_controls(planned.estimators), planned.sources(range(planned.seeds))
    with closing(
        Runner(sources, methods.values(), planned.limits, options, planned.slow.time_factor)
    ) as runner:
        tuning = planned.tuning
        tuned, said = tuning.choose(runner, planned.sources(tuning.seeds, RANKED), planned.estimators)
        records, notes = runner.run(sources, methods | tuned)
    sweeps = {label: variant.point for label, variant in planned.scenarios.items()}
    about: dict[str, Any] = {"kind": "simulated", "name": planned.name, "title": planned.title}
    results = collect(records, methods | tuned, notes, sweeps, said, planned.metrics, **about)
    if folder:
        store.save(results, folder, overwrite)
    return results


def tasks_of(suite: Suite) -> Iterator[tuple[str, str, int]]:
    """The scenario, estimator and seed of each task, those of tuning first."""
    tries = [name for changes in suite.tuning.candidates().values() for name in changes]
    scored = [*with_controls(suite.estimators), ORACLE]
    for labels, seeds in ((tries, suite.tuning.seeds), (scored, range(suite.seeds))):
        for scenario, (k, seed) in product(suite.scenarios, enumerate(seeds)):
            barred = suite.barred(scenario, k)
            yield from ((scenario, label, seed) for label in labels if label not in barred)
