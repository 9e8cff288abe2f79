"""Ranking the methods on twins of a user's time course, and what the next experiment should add."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from trajbench.core import checks, registry
from trajbench.core.errors import InputError
from trajbench.core.priors import Priors
from trajbench.core.snapshots import Snapshots
from trajbench.estimators.base import Estimator
from trajbench.execution.limits import Limits
from trajbench.harness import store
from trajbench.harness.all_cells import AllCells
from trajbench.harness.cases import Source
from trajbench.harness.compare import checked
from trajbench.harness.entrants import Estimators, labelled
from trajbench.harness.lineup import Lineup
from trajbench.harness.ranking import leaderboard
from trajbench.harness.runner import Options, Progress, Runner
from trajbench.harness.twin import Twin

DESIGNS = ("as observed", "more times", "more cells")
_USUAL_BUDGET, _METRICS = 240.0, ("fate_tv", "drift_error")


def twins(
    data: Snapshots,
    priors: Priors | None = None,
    *,
    estimators: Estimators | None = None,
    makers: Estimators | None = None,
    budget: float | None = None,
    design: bool = True,
    seeds: int = 3,
    name: str = "data",
    limits: Limits | Mapping[str, Any] | None = None,
    out: str | Path | None = None,
    overwrite: bool = False,
    jobs: int | None = None,
    scheduler: str | None = None,
    retry_failed: bool = False,
    progress: Progress | None = None,
) -> xr.Dataset:
    """Fit dynamics to a time course, simulate it again, and score the methods' fates and velocities there.

    Returns a Dataset laid out as `run`'s, with a scenario for each maker.

    Parameters
    ----------
    makers
        At least two methods that fit a drift and a noise. By default driftfit, and sf2m or with a prior of
        growth udsb. None is scored on its own twins.
    budget
        Seconds for the ranking: by default 240, or no limit if `estimators` are named.
    design
        Whether to try the best methods on twins with more times, and with as many more cells.
    seeds
        Twins from each maker. The other arguments are as in `compare`.
    """
    priors, seeds = checked(data, priors), checks.count("seeds", seeds)
    if len(data.times) < 2:
        raise InputError(f"Twins need cells from at least 2 times, but the data has {len(data.times)}.")
    makers, priors = _makers(makers, priors), AllCells.of(data, priors).priors
    seen = Snapshots(data.x, data.time, labels=data.labels)
    priors = Priors(sigma=priors.sigma, root=priors.root, terminal=priors.terminal, growth=priors.growth)
    lineup = Lineup.of(estimators, seen, priors, {"fates", "velocity"})
    folder, limits = store.claim(out, "simulated", f"twins of {name}", overwrite), Limits().changed(limits)
    options = Options(
        out=folder, jobs=jobs, scheduler=scheduler, retry_failed=retry_failed, progress=progress
    )
    made = {f"twin from {label}": Twin(maker, seen, priors) for label, maker in makers.items()}
    sizes = _designs(data)
    sources = _sources(made, sizes[DESIGNS[0]], seeds, lineup.methods)
    with closing(Runner(sources, lineup.methods.values(), limits, options)) as runner:
        records, notes = runner.run(sources, lineup.methods, lineup.budget(budget, _USUAL_BUDGET))
        about = {"kind": "simulated", "name": f"twins of {name}", "title": f"Twins of {name}"}
        results = lineup.results([sources], records, notes, source=data.source, **about)
        if design and (best := _best(results)):
            methods = {label: lineup.methods[label] for label in best.values()}
            found = [
                records,
                *(runner.run(_sources(made, sizes[k], seeds, methods), methods)[0] for k in DESIGNS[1:]),
            ]
            errors = [
                [
                    [
                        one[twin, label, seed].scores.get(metric, np.nan)
                        for twin in made
                        for seed in range(seeds)
                    ]
                    for one in found
                ]
                for metric, label in best.items()
            ]
            results = results.assign_coords(question=list(best), design=list(DESIGNS)).assign(
                design_error=(("question", "design", "twin"), errors),
                design_estimator=("question", list(best.values())),
                design_times=("design", [len(sizes[k]) for k in DESIGNS]),
                design_cells=("design", [sum(sizes[k].values()) for k in DESIGNS]),
            )
    if folder:
        store.save(results, folder, overwrite)
    return results


def _makers(given: Estimators | None, priors: Priors) -> dict[str, Estimator]:
    if given is None:  # a twin has no blur, and no growth but what the user gave
        grows, parts = priors.growth is not None, ("rotation", "time dependence")
        given = [
            registry.estimator("driftfit", parts=parts + ("growth",) * grows),
            "udsb" if grows else "sf2m",
        ]
    makers = labelled(given)
    if len({maker.name for maker in makers.values()}) < 2:
        raise InputError("Give at least two makers, or the ranking would only reflect one's assumptions.")
    for label, maker in makers.items():
        if not {"drift", "marginal"} <= maker.outputs or "sigma" not in maker.uses | maker.needs:
            raise InputError(f"{label} cannot make twins, because it does not fit a drift and a noise.")
    return makers


def _designs(data: Snapshots) -> dict[str, dict[float, int]]:
    """The cells at each time: as observed, with a time in each gap, and with as many added to those there."""
    times, sizes = data.times, np.array(list(map(len, data.rows_by_time)))
    observed, between = dict(zip(times, sizes.tolist(), strict=True)), (sizes[1:] + sizes[:-1]) // 2
    more_times = observed | dict(zip((times[1:] + times[:-1]) / 2, between.tolist(), strict=True))
    more_cells = {t: round(size * (1 + between.sum() / sizes.sum())) for t, size in observed.items()}
    return dict(zip(DESIGNS, (observed, more_times, more_cells), strict=True))


def _sources(
    made: Mapping[str, Twin], sizes: Mapping[float, int], seeds: int, methods: Mapping[str, Estimator]
) -> Sequence[Source]:
    return [
        Source(
            scenario,
            [seed],
            partial(twin.case, sizes, seed),
            heavy=True,
            barred={label: "made this twin" for label, method in methods.items() if method.name == twin.name},
        )
        for scenario, twin in made.items()
        for seed in range(seeds)
    ]


def _best(results: xr.Dataset) -> dict[str, str]:
    """For each ranked metric, the best method that is not a control."""
    boards = {m: leaderboard(results.sel(metric=[m])) for m in _METRICS if m in results["metric"].values}
    ranked = {
        m: board[(board["family"] != "controls") & board["rank"].notna()] for m, board in boards.items()
    }
    return {metric: board.index[0] for metric, board in ranked.items() if len(board)}
