"""Intervals and paired tests over seeds. `docs/statistics.md` gives the reasons for each choice."""

import numpy as np
import pandas as pd
import xarray as xr
from scipy import special

from trajbench.core.types import Array
from trajbench.harness.cases import ORACLE
from trajbench.harness.results import as_loss, by_tier, failed, tiers

LEVEL = 0.05
ENDS = (LEVEL / 2, 1 - LEVEL / 2)
_RESAMPLES = 1000


def independent_seeds(results: xr.Dataset) -> int:
    """What the variance over seeds is divided by, to give the variance of their mean.

    Random halves of one snapshot vary as much as the whole would between experiments, so more of them do not
    make it any more certain.
    """
    return results.sizes["seed"] if results.attrs["kind"] == "simulated" else 1


def resampled_weights(results: xr.Dataset) -> Array:
    """(resamples, seeds): bootstrap weights for a mean, the same for every score. None for one seed.

    With few seeds the plain bootstrap is too narrow, so its spread is widened to that of Student's t.
    """
    n = results.sizes["seed"]
    if n == 1:
        return np.empty((0, 1))
    plain = np.random.default_rng(0).multinomial(n, np.full(n, 1 / n), _RESAMPLES) / n
    widening = np.sqrt(n**2 / (n - 1) / independent_seeds(results))
    return 1 / n + (plain - 1 / n) * widening * special.stdtrit(n - 1, ENDS[1]) / special.ndtri(ENDS[1])


def intervals(results: xr.Dataset) -> xr.Dataset:
    """The means over seeds of `value` and `skill`, with 95% bootstrap intervals such as `skill_low`.

    Null and floor are resampled too. With one seed the intervals are NaN.
    """
    found: xr.Dataset = by_tier(results, _intervals)
    return found


def _intervals(results: xr.Dataset) -> xr.Dataset:
    weights, labels = resampled_weights(results), results["estimator"].values.tolist()
    values = results["value"].transpose("scenario", "estimator", "metric", "seed")
    ends = np.empty((2, 2, *values.shape[:3]))
    for k, controls in enumerate(results["best_control"].transpose("scenario", "metric").values):
        means = values.values[k] @ weights.T
        null = means[[labels.index(name or ORACLE) for name in controls], range(len(controls))]
        with np.errstate(divide="ignore", invalid="ignore"):
            skills = (null - means) / (null - means[labels.index(ORACLE)])
            ends[:, :, k] = (
                np.quantile([means, skills], ENDS, axis=-1).swapaxes(0, 1) if means.size else np.nan
            )
    found = results[["value", "skill"]].mean("seed", skipna=False).transpose(*values.dims[:3])
    for name, pair in zip(("value", "skill"), ends, strict=True):
        for end, array in zip(("low", "high"), pair, strict=True):
            found[f"{name}_{end}"] = found[name].copy(data=array).where(found[name].notnull())
    return found


def paired(results: xr.Dataset) -> pd.DataFrame:
    """A row for each two estimators that both entered an informative, ranked score.

    `difference` is the first's mean value minus the second's, and `low` and `high` are its 95% interval.
    `p` is from the paired t test over seeds, and `p_holm` is corrected for all the pairs in that score.
    `better` is the winner's label, or empty for a tie. A method that failed on any seed loses without a test.
    """
    tables = [(_tests(tier), own) for tier, own in tiers(results.drop_sel(estimator=ORACLE))]
    table = pd.concat(
        [t[t["first"].isin(own) | t["second"].isin(own)] for t, own in tables], ignore_index=True
    )
    table["p_holm"] = table.groupby(["scenario", "metric"])["p"].transform(holm)
    decided = table.pop("forfeit") | (table["p_holm"] < LEVEL)
    table["better"] = table.pop("leader").where(decided, "")
    return table


def _tests(results: xr.Dataset) -> pd.DataFrame:
    labels, n = results["estimator"].values, results.sizes["seed"]
    losses = as_loss(results).transpose("scenario", "metric", "estimator", "seed").values
    broken = failed(results).any("seed").transpose("scenario", "estimator").values
    entered = ~np.isnan(losses).any(axis=-1) | broken[:, None]
    contests = (results["informative"] & results["ranked"]).transpose("scenario", "metric").values
    pairs = entered[..., :, None] & entered[..., None, :] & contests[..., None, None]
    scenario, metric, first, second = np.nonzero(np.triu(pairs, 1))

    gaps = losses[scenario, metric, first] - losses[scenario, metric, second]
    gaps[np.abs(gaps) <= 1e-7 * np.abs(losses[scenario, metric, first])] = 0  # equal but for rounding
    mean = gaps.mean(axis=1)
    error = gaps.std(axis=1, ddof=1) / np.sqrt(independent_seeds(results)) if n > 1 else mean * np.nan
    with np.errstate(divide="ignore", invalid="ignore"):
        p = np.where(mean == 0, 1.0, 2 * special.stdtr(n - 1, -np.abs(mean / error)))
    difference = np.where(results["higher_is_better"].values[metric], -mean, mean)
    reach = special.stdtrit(n - 1, ENDS[1]) * error
    first_failed, second_failed = broken[scenario, first], broken[scenario, second]
    return pd.DataFrame(
        {
            "scenario": results["scenario"].values[scenario],
            "metric": results["metric"].values[metric],
            "first": labels[first],
            "second": labels[second],
            "difference": difference,
            "low": difference - reach,
            "high": difference + reach,
            "p": p,
            "forfeit": first_failed != second_failed,
            "leader": labels[np.where(second_failed | (mean < 0), first, second)],
        }
    )


def holm(p: Array) -> Array:
    """Holm's step-down correction. NaN stays NaN, and is not counted as a test."""
    p = np.asarray(p)
    order, corrected = np.argsort(p), np.empty(len(p))
    corrected[order] = np.maximum.accumulate(p[order] * (np.sum(~np.isnan(p)) - np.arange(len(p))))
    return np.minimum(corrected, 1)
