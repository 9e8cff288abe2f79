"""Ranking estimators on a user's time course, by leaving out each inner time in turn."""

from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from trajbench.core import checks, registry
from trajbench.core.errors import InputError, listing
from trajbench.core.priors import Priors
from trajbench.core.snapshots import Snapshots
from trajbench.core.types import Array
from trajbench.execution.limits import Limits
from trajbench.harness import store
from trajbench.harness.cases import Case, Source, Trial, stream
from trajbench.harness.entrants import Estimators, labelled, with_controls
from trajbench.harness.results import collect
from trajbench.harness.runner import Options, Progress, Runner
from trajbench.harness.scores import Reference
from trajbench.numerics.preprocessing import Preprocessing, out_of_sample_scale

_LEAST_CELLS = 4  # two halves, each with a pair for the energy distance
_N_DRAWS, _N_TRANSPORT, _MOST_REFERENCE = 2000, 500, 5000


def compare(
    data: Snapshots,
    priors: Priors | None = None,
    *,
    estimators: Estimators | None = None,
    seeds: int = 10,
    name: str = "data",
    limits: Limits | Mapping[str, Any] | None = None,
    out: str | Path | None = None,
    overwrite: bool = False,
    jobs: int | None = None,
    scheduler: str | None = None,
    retry_failed: bool = False,
    progress: Progress | None = None,
) -> xr.Dataset:
    """Predict each inner snapshot from the others. Returns a Dataset laid out as `run`'s.

    Each estimator is fitted once for each held-out time, and so is the standard preprocessing if the data
    needs it. Each of `seeds` then splits the held-out cells in two: one half is the reference, and the
    other is the oracle's answer. By default all estimators that give laws run, but for the slow ones. `name`
    tells this data set's results from another's in `out`, and the other arguments are as in `run`.
    """
    if not isinstance(data, Snapshots):
        raise InputError(f"data must be Snapshots, not {type(data).__name__}. See trajbench.read.")
    named = {} if estimators is None else labelled(estimators)
    methods = with_controls(registry.estimator_names() if estimators is None else named)
    seeds = checks.count("seeds", seeds)
    if len(data.times) < 3:
        raise InputError(
            f"Leaving out an inner time needs at least 3 times, but the data has {len(data.times)}: "
            f"{listing(data.times)}."
        )
    inner = range(1, len(data.times) - 1)
    usable = [k for k in inner if len(data.rows_by_time[k]) >= _LEAST_CELLS]
    if not usable:
        raise InputError(
            f"A held-out time needs at least {_LEAST_CELLS} cells, and none of the {len(inner)} inner times "
            "has that many. The time must be the time of capture, which many cells share."
        )
    priors = (priors or Priors()).matched_to(data)
    usual = {k for k, e in methods.items() if "marginal" in e.offers(data, priors) and not e.is_slow}
    usual -= {k for k, e in methods.items() if "spatial" in e.needs and data.spatial is None}
    methods = {k: e for k, e in methods.items() if k in named or k in usual}
    sources = [
        Source(f"time {data.times[k]:.10g}", range(seeds), partial(_case, data, priors, k, seeds), heavy=True)
        for k in usable
    ]
    folder, limits = store.claim(out, "measured", name, overwrite), Limits().changed(limits)
    options = Options(
        out=folder, jobs=jobs, scheduler=scheduler, retry_failed=retry_failed, progress=progress
    )
    with closing(Runner(sources, methods.values(), limits, options)) as runner:
        records, notes = runner.run(sources, methods)
    source = data.source
    if small := [data.times[k] for k in inner if k not in usable]:
        source += f" Not held out, having under {_LEAST_CELLS} cells: time {listing(small)}."
    about: dict[str, Any] = {
        "kind": "measured",
        "name": name,
        "title": "Held-out times",
        "source": source.strip(),
    }
    results = collect(records, methods, notes, **about)
    if folder:
        store.save(results, folder, overwrite)
    return results


def _case(data: Snapshots, priors: Priors, k: int, seeds: int) -> Case:
    t, held = data.times[k], data.rows_by_time[k]
    kept = np.flatnonzero(data.time != t)
    note = f"{len(held):,} cells held out, and {len(kept):,} shown."
    if data.x_is_given:
        x = data.x
    else:
        genes: Any = data.genes
        names = np.arange(len(data)).astype(str) if data.cell_names is None else data.cell_names
        steps = Preprocessing.fit(genes[kept], names[kept])
        x = steps.transform(genes, names)
        x[kept] *= out_of_sample_scale(genes[kept], x[kept])
        note += f" Preprocessing, fitted on the cells shown: {steps.describe()}."
    cells = x[held][np.lexsort(x[held].T[::-1])]  # sorted, so that the splits ignore the file's row order
    trials = [_trial(t, cells, seed) for seed in range(seeds)]
    shown = data.subset(kept, x=x[kept])
    return Case(note, shown, priors.subset(kept, len(data), shown.labels), trials)


def _trial(t: float, cells: Array, seed: int) -> Trial:
    cells = np.random.default_rng(stream(seed, "reference")).permutation(cells)
    size = min(len(cells) // 2, _MOST_REFERENCE)
    laws = {"heldout": {t: cells[:size]}}
    reference = Reference(laws=laws, n_draws=_N_DRAWS, n_transport=min(size, _N_TRANSPORT))
    return Trial(seed, reference, _OtherHalf(cells[size:]))


@dataclass(frozen=True, eq=False)
class _OtherHalf:
    cells: Array
    offers = frozenset({"marginal"})

    def marginal(self, t: float, n: int, _: Any) -> Array:
        return self.cells[:n]
