"""The results of a run as one Dataset: raw values with their floor, null and skill."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import fields
from typing import Any

import numpy as np
import xarray as xr

from trajbench import __version__
from trajbench.estimators.base import Estimator
from trajbench.execution.jobs import ENDED_WELL
from trajbench.harness.cases import ORACLE
from trajbench.harness.scores import METRICS, Metric
from trajbench.harness.tasks import PICTURES, Record

FORMAT_VERSION = 2
TASK = ("scenario", "estimator", "seed")
_STANDARD_ERRORS = 3
_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")  # in the repr of a function, and new in each process
_OF_TASKS = [f.name for f in fields(Record) if f.name not in ("scores", *PICTURES)]
_PICTURE_AXES = {
    "picture": ("sample", "step", "axis"),
    "tissue_map": ("mapped_cell", "map_column"),
    "tissue_film": ("filmed_cell", "frame", "axis"),
}


def collect(
    records: Mapping[tuple[str, str, int], Record],
    estimators: Mapping[str, Estimator],
    notes: Mapping[str, str],
    sweeps: Mapping[str, tuple[str, str, str]] = {},
    tuning: Mapping[str, str] = {},
    metrics: Mapping[str, Metric] = METRICS,
    **attributes: str,
) -> xr.Dataset:
    """Lay out one record for each scenario, estimator and seed. `docs/results.md` lists the variables.

    For a scenario that is a point of a sweep, `sweeps` has its base, the setting swept and its level.
    """
    labels, seeds = [*estimators, ORACLE], sorted({seed for _, _, seed in records})
    scored = {name for record in records.values() for name in record.scores}
    names = [name for name in metrics if name in scored]
    ordered = [records[scenario, label, seed] for scenario in notes for label in labels for seed in seeds]
    shape = (len(notes), len(labels), len(seeds))
    values = np.array([[record.scores.get(name, np.nan) for name in names] for record in ordered])
    points = zip(*(sweeps.get(scenario, (scenario, "", "")) for scenario in notes), strict=True)

    def about_estimators(fact: Any, oracle: str = "") -> tuple[str, list[str]]:
        return "estimator", [*map(fact, estimators.values()), oracle]

    def about_metrics(fact: str, dtype: type) -> tuple[str, np.ndarray]:
        return "metric", np.array([getattr(metrics[metric], fact) for metric in names], dtype)

    results = xr.Dataset(
        {
            "value": ((*TASK, "metric"), values.reshape(*shape, len(names))),
            **{name: (TASK, np.reshape([getattr(r, name) for r in ordered], shape)) for name in _OF_TASKS},
            **_pictures(ordered[:: len(seeds)], shape),
            "note": ("scenario", list(notes.values())),
            **{k: ("scenario", list(v)) for k, v in zip(("base", "swept", "level"), points, strict=True)},
            "family": about_estimators(lambda estimator: estimator.family, ORACLE),
            "citation": about_estimators(lambda estimator: estimator.citation),
            "bibtex": about_estimators(lambda estimator: estimator.bibtex),
            "settings": about_estimators(lambda estimator: _ADDRESS.sub("", repr(estimator))),
            "tuning": ("estimator", [tuning.get(label, "") for label in labels]),
            "title": about_metrics("title", str),
            "ranked": about_metrics("ranked", bool),
            "higher_is_better": about_metrics("higher_is_better", bool),
        },
        coords={"scenario": list(notes), "estimator": labels, "seed": seeds, "metric": np.array(names, str)},
        attrs={
            "format_version": FORMAT_VERSION,
            "trajbench_version": __version__,
            "source": "",
            **attributes,
        },
    )
    results = _with_skill(results)
    return results.assign(skill=by_tier(results, lambda tier: tier["skill"]).transpose(*TASK, "metric"))


def migrated(results: xr.Dataset) -> xr.Dataset:
    """Format 1 as format 2. All that it held is kept, and what it lacked is empty."""
    blank = Record()
    added: dict[str, Any] = {
        name: (TASK, np.full(results["status"].shape, getattr(blank, name)))
        for name in _OF_TASKS
        if name not in results
    }
    for dim, names in {"scenario": ("swept", "level"), "estimator": ("bibtex", "tuning")}.items():
        added |= dict.fromkeys(names, (dim, [""] * results.sizes[dim]))
    name = results.attrs["title"].removeprefix("Suite ") if results.attrs["kind"] == "simulated" else ""
    results = results.assign(added | {"base": ("scenario", results["scenario"].values)})
    return results.assign_attrs(format_version=2, name=name)


def _pictures(records: Sequence[Record], shape: tuple[int, ...]) -> dict[str, Any]:
    """Each kind of picture in one array, padded with NaN. Those of tissues are left out if there are none."""
    variables = {}
    for name, axes in _PICTURE_AXES.items():
        given = {
            k: picture for k, record in enumerate(records) if (picture := getattr(record, name)) is not None
        }
        if given or name == "picture":
            size = np.max([picture.shape for picture in given.values()] or [(1, 1, 2)], axis=0)
            stack = np.full((len(records), *size), np.nan, dtype=np.float32)
            for k, picture in given.items():
                stack[k, : len(picture), : picture.shape[1]] = picture
            variables[name] = ("scenario", "estimator", *axes), stack.reshape(*shape[:2], *size)
    return variables


def failed(results: xr.Dataset) -> xr.DataArray:
    """For each task, whether it ended in a way that counts against its method."""
    return ~results["status"].isin(ENDED_WELL)


def as_loss(results: xr.Dataset) -> xr.DataArray:
    """The raw values, signed so that lower is always better."""
    return results["value"] * xr.where(results["higher_is_better"], -1, 1)


def tiers(results: xr.Dataset) -> Iterator[tuple[xr.Dataset, list[str]]]:
    """Where some methods sat out the last seeds: the results up to each one's last, fewest seeds first.

    A tier has all that ran its seeds, and comes with the labels of those that ran no more.
    """
    entered = (results["status"] != "not applicable").any("scenario").transpose("estimator", "seed").values
    counts = entered.shape[1] - entered[:, ::-1].argmax(axis=1)
    for n in np.unique(counts):
        tier = results.isel(estimator=counts >= n, seed=slice(n))
        if n < entered.shape[1] and {ORACLE, "controls"} <= set(tier["family"].values):
            tier = _with_skill(tier, results["informative"])
        yield tier, results["estimator"].values[counts == n].tolist()


def by_tier(results: xr.Dataset, summary: Callable[[xr.Dataset], Any]) -> Any:
    """A summary in which each method's part comes from its own tier."""
    parts = [summary(tier).sel(estimator=own) for tier, own in tiers(results)]
    return xr.concat(parts, "estimator", join="outer").sel(estimator=results["estimator"].values)


def _with_skill(results: xr.Dataset, informative: xr.DataArray | None = None) -> xr.Dataset:
    """Skill = (null − value) / (null − floor), where null and floor are means over seeds."""
    loss = as_loss(results)
    controls = loss.isel(estimator=(results["family"] == "controls").values)
    best = controls.mean("seed", skipna=False).fillna(np.inf).idxmin("estimator").astype(str)
    room = (controls.sel(estimator=best, drop=True) - loss.sel(estimator=ORACLE, drop=True)).drop_vars(
        "estimator", errors="ignore"
    )
    n_seeds = results.sizes["seed"]
    error = room.std("seed", ddof=1, skipna=False) / np.sqrt(n_seeds) if n_seeds > 1 else 0.0
    if informative is None:
        informative = room.mean("seed", skipna=False) > _STANDARD_ERRORS * error

    means = results["value"].mean("seed", skipna=False)
    null = means.sel(estimator=best).drop_vars("estimator")
    floor = means.sel(estimator=ORACLE, drop=True)
    skill = (null - results["value"]) / (null - floor).where(informative)
    return results.assign(
        floor=floor,
        null=null,
        best_control=best.where(null.notnull(), ""),
        informative=informative,
        skill=skill.transpose(*TASK, "metric"),
    )
