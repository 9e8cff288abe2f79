"""Choosing among the methods on a user's own data."""

from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

import xarray as xr

from trajbench.core import checks
from trajbench.core.errors import InputError
from trajbench.core.priors import Priors
from trajbench.core.snapshots import Snapshots
from trajbench.execution.limits import Limits
from trajbench.harness import held_out, store
from trajbench.harness.agreement import with_agreement
from trajbench.harness.all_cells import PER_CELL_OUTPUTS, AllCells
from trajbench.harness.entrants import Estimators
from trajbench.harness.lineup import Lineup
from trajbench.harness.runner import Options, Progress, Runner

_USUAL_BUDGET = 120.0


def compare(
    data: Snapshots,
    priors: Priors | None = None,
    *,
    estimators: Estimators | None = None,
    order: Any = None,
    budget: float | None = None,
    all_cells: bool = True,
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
    """Score the methods on what the data itself can test. Returns a Dataset laid out as `run`'s.

    Each inner time is predicted from the others. A fit to all the cells is held against ``data.clones`` and
    `order`, and against the other methods' fits.

    Parameters
    ----------
    estimators
        By default all that the data supports.
    order
        Labels from first to last, with a list for those that are level. Or a number for each cell.
    budget
        Seconds for the whole comparison: by default 120, or no limit if `estimators` are named.
    all_cells
        False scores only the held-out times.
    seeds
        Each splits the held-out cells, the clones and the ordered cells at random, for the intervals.
    name
        Tells this data set's results from another's in `out`. The other arguments are as in `run`.
    """
    priors, seeds = checked(data, priors), checks.count("seeds", seeds)
    held, why_not = held_out.usable_times(data)
    if not (held or all_cells):
        raise InputError(why_not)
    whole = AllCells.of(data, priors, order) if all_cells else None
    wanted = ({"marginal"} if held else set()) | (PER_CELL_OUTPUTS if whole else set())
    lineup = Lineup.of(estimators, data, whole.priors if whole else priors, wanted)
    folder, limits = store.claim(out, "measured", name, overwrite), Limits().changed(limits)
    options = Options(
        out=folder, jobs=jobs, scheduler=scheduler, retry_failed=retry_failed, progress=progress
    )
    clock = lineup.budget(budget, _USUAL_BUDGET)
    predicted, remark = held_out.sources(data, priors, held, lineup.methods, seeds, is_hurried=bool(clock))
    groups = [predicted, [whole.source(lineup.methods, seeds)] if whole else []]
    with closing(
        Runner(sources := [*groups[0], *groups[1]], lineup.methods.values(), limits, options)
    ) as runner:
        records, notes = runner.run(sources, lineup.methods, clock)
    about = {"name": name, "title": f"Methods on {name}", "source": data.source}
    about["remark"] = f"{why_not} {remark}".strip()
    results = lineup.results(groups, records, notes, kind="measured", **about)
    results = with_agreement(results, records, whole) if whole else results
    if folder:
        store.save(results, folder, overwrite)
    return results


def checked(data: Snapshots, priors: Priors | None) -> Priors:
    if not isinstance(data, Snapshots):
        raise InputError(f"data must be Snapshots, not {type(data).__name__}. See trajbench.read.")
    return (priors or Priors()).matched_to(data)
