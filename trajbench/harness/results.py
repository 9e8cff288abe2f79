"""The results of a run as one Dataset: raw values with their floor, null and skill."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from trajbench import __version__
from trajbench.estimators.base import Estimator
from trajbench.harness.scores import METRICS
from trajbench.harness.tasks import ORACLE, Record

FORMAT_VERSION = 1
TASK = ("scenario", "estimator", "seed")
_STANDARD_ERRORS = 3


def collect(
    records: Sequence[Record],
    estimators: Mapping[str, Estimator],
    notes: Mapping[str, str],
    **attributes: str,
) -> xr.Dataset:
    """Lay out one record for each scenario, estimator and seed. `docs/results.md` lists the variables."""
    labels, seeds = [*estimators, ORACLE], sorted({record.seed for record in records})
    names = [name for name in METRICS if any(name in record.scores for record in records)]
    by_task = {(record.scenario, record.estimator, record.seed): record for record in records}
    ordered = [by_task[scenario, label, seed] for scenario in notes for label in labels for seed in seeds]
    shape = (len(notes), len(labels), len(seeds))
    values = np.array([[record.scores.get(name, np.nan) for name in names] for record in ordered])

    def about_estimators(fact: Any, oracle: str = "") -> tuple[str, list[str]]:
        return "estimator", [*map(fact, estimators.values()), oracle]

    results = xr.Dataset(
        {
            "value": ((*TASK, "metric"), values.reshape(*shape, -1)),
            **{
                name: (TASK, np.reshape([getattr(record, name) for record in ordered], shape))
                for name in ("status", "message", "seconds", "priors")
            },
            "picture": (
                ("scenario", "estimator", "sample", "step", "axis"),
                _pictures(ordered[:: len(seeds)], shape),
            ),
            "note": ("scenario", list(notes.values())),
            "family": about_estimators(lambda estimator: estimator.family, ORACLE),
            "citation": about_estimators(lambda estimator: estimator.citation),
            "settings": about_estimators(repr),
            **{
                name: ("metric", [getattr(METRICS[metric], name) for metric in names])
                for name in ("title", "ranked", "higher_is_better")
            },
        },
        coords={"scenario": list(notes), "estimator": labels, "seed": seeds, "metric": names},
        attrs={
            "format_version": FORMAT_VERSION,
            "trajbench_version": __version__,
            "source": "",
            **attributes,
        },
    )
    return _with_skill(results)


def _pictures(records: Sequence[Record], shape: tuple[int, ...]) -> np.ndarray:
    """The records' pictures in one array, padded with NaN."""
    size = np.max([(1, 1, 2), *(r.picture.shape for r in records if r.picture is not None)], axis=0)
    pictures = np.full((len(records), *size), np.nan, dtype=np.float32)
    for slot, record in zip(pictures, records, strict=True):
        if record.picture is not None:
            slot[: len(record.picture), : record.picture.shape[1]] = record.picture
    return pictures.reshape(*shape[:2], *size)


def as_loss(results: xr.Dataset) -> xr.DataArray:
    """The raw values, signed so that lower is always better."""
    return results["value"] * xr.where(results["higher_is_better"], -1, 1)


def _with_skill(results: xr.Dataset) -> xr.Dataset:
    """Skill = (null − value) / (null − floor), where null and floor are means over seeds."""
    loss = as_loss(results)
    controls = loss.isel(estimator=(results["family"] == "controls").values)
    best = controls.mean("seed", skipna=False).fillna(np.inf).idxmin("estimator").astype(str)
    room = (controls.sel(estimator=best, drop=True) - loss.sel(estimator=ORACLE, drop=True)).drop_vars(
        "estimator", errors="ignore"
    )
    n_seeds = results.sizes["seed"]
    error = room.std("seed", ddof=1, skipna=False) / np.sqrt(n_seeds) if n_seeds > 1 else 0.0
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
