"""The leaderboard, and mean ranks with their critical difference."""

from dataclasses import dataclass
from functools import cache

import numpy as np
import pandas as pd
import xarray as xr
from scipy import special

from trajbench.core.types import Array
from trajbench.harness.cases import ORACLE
from trajbench.harness.results import as_loss, by_tier, failed, tiers
from trajbench.harness.statistics import ENDS, LEVEL, resampled_weights

_COSTS = ("seconds", "cpu_seconds", "peak_mb")
COLUMNS = ("rank", "rank_low", "rank_high", "family", "wins", *_COSTS, "failures")  # beside the metrics


def leaderboard(results: xr.Dataset) -> pd.DataFrame:
    """One row for each estimator, best first.

    A contest is an informative, ranked metric on one scenario. Two estimators meet only in the contests
    that both entered; a failure on any seed loses, and a tie counts half. `wins` is the share won, averaged
    over opponents. `rank_low` and `rank_high` are the rank's 95% bootstrap interval. A column for each ranked
    metric holds the mean skill over its informative scenarios.
    """
    skills = by_tier(results, lambda tier: tier["skill"].mean("seed", skipna=False))
    results, labels = _ranked(results), results["estimator"].values.tolist()
    labels.remove(ORACLE)
    pairs = np.empty((1 + len(resampled_weights(results)), len(labels), len(labels)))
    for tier, _ in tiers(results):  # so that two methods meet on the seeds that both ran
        places = list(map(labels.index, tier["estimator"].values))
        pairs[:, np.c_[places], places] = _shares(tier)
    met = np.isfinite(pairs[0]).sum(axis=1)
    shares = pd.DataFrame(np.nansum(pairs, axis=2) / np.where(met, met, np.nan))
    ranks = shares.round(9).rank(axis=1, ascending=False, method="min")
    low, high = ranks[1:].quantile(ENDS, interpolation="nearest").values

    skills = skills.to_series().groupby(["estimator", "metric"]).mean()
    skills = skills.unstack().reindex(index=results["estimator"].values, columns=results["metric"].values)
    rank = ranks.values[0]
    head = {"rank": rank, "rank_low": np.minimum(low, rank), "rank_high": np.maximum(high, rank)}
    head |= {"family": results["family"].values, "wins": shares.values[0]}
    table = pd.DataFrame(head, index=skills.index).join(skills)
    for cost in _COSTS:
        table[cost] = results[cost].to_series().dropna().groupby("estimator").median()
    table["failures"] = failed(results).sum(["scenario", "seed"]).values
    return table.sort_values("rank", kind="stable").rename_axis(index="estimator", columns=None)


def _shares(results: xr.Dataset) -> Array:
    """(1 + resamples, estimators, opponents): the share of their contests won, or NaN without any."""
    weights = resampled_weights(results)
    losses = _losses(results).transpose("estimator", "scenario", "metric", "seed").values
    losses = losses.reshape(len(losses), -1, losses.shape[-1])
    broken, losses = np.isinf(losses).any(axis=-1), np.where(np.isinf(losses), 0, losses)
    entered = broken | ~np.isnan(losses).any(axis=-1)
    met = (entered.astype(float) @ entered.T) * (1 - np.eye(len(losses)))

    def wins(seed_weights: Array) -> Array:
        # In single precision, values that differ only by rounding are equal.
        means = np.where(broken, np.inf, losses @ seed_weights).astype(np.float32)
        beats = np.count_nonzero(means[:, None] < means[None, :], axis=2)
        return 0.5 + 0.5 * (beats - beats.T) / np.where(met, met, np.nan)

    with np.errstate(over="ignore"):
        return np.array([wins(w) for w in (np.full(weights.shape[1], 1 / weights.shape[1]), *weights)])


@dataclass(frozen=True, eq=False)
class MeanRanks:
    """Friedman's test of mean ranks over data sets, and Nemenyi's critical difference between two of them.

    `cliques` are the longest runs of `ranks`, as first and last positions, that cannot be told apart.
    """

    ranks: pd.Series
    n_data_sets: int
    p: float
    critical_difference: float
    cliques: list[tuple[int, int]]


def mean_ranks(results: xr.Dataset, metric: str) -> MeanRanks | None:
    """Among the estimators that entered all of this metric's contests. None if there is too little to rank.

    A data set is one seed of one scenario. The points of a sweep share their seeds, so together they count as
    one, and so do the random splits of a held-out time.
    """
    from scipy.stats import rankdata

    results = _ranked(results)
    losses = _losses(results).sel(metric=metric).transpose("estimator", "scenario", "seed")
    losses = losses.dropna("scenario", how="all").dropna("estimator")
    if losses.sizes["estimator"] < 2 or not losses.size:
        return None
    with np.errstate(over="ignore"):
        ranks = rankdata(losses.values.astype(np.float32), axis=0)
    bases = results["base"].sel(scenario=losses["scenario"]).values
    blocks = np.stack([ranks[:, bases == base].mean(axis=1) for base in dict.fromkeys(bases)], axis=1)
    blocks = blocks.mean(axis=2) if results.attrs["kind"] == "measured" else blocks.reshape(len(blocks), -1)
    ranks = rankdata(blocks.round(9), axis=0)
    k, n = ranks.shape
    if n < 2:
        return None
    centred = ranks - (k + 1) / 2
    p = float(special.chdtrc(k - 1, (k - 1) * (centred.sum(axis=1) ** 2).sum() / ((centred**2).sum() or 1)))
    means = pd.Series(ranks.mean(axis=1), index=losses["estimator"].values).sort_values(kind="stable")
    critical = _studentised_range(k) * np.sqrt(k * (k + 1) / (12 * n))
    reach = np.searchsorted(means.values, means.values + (critical if p < LEVEL else k), side="right") - 1
    cliques = [(i, int(j)) for i, j in enumerate(reach) if j > i and (i == 0 or j > reach[i - 1])]
    return MeanRanks(means, n, p, critical, cliques)


@cache
def _studentised_range(k: int) -> float:
    from scipy.stats import studentized_range

    return float(studentized_range.ppf(1 - LEVEL, k, np.inf))


def _ranked(results: xr.Dataset) -> xr.Dataset:
    return results.drop_sel(estimator=ORACLE).isel(metric=results["ranked"].values)


def _losses(results: xr.Dataset) -> xr.DataArray:
    """Infinite for a failure, and NaN outside the contests that an estimator entered."""
    return as_loss(results).where(~failed(results), np.inf).where(results["informative"])
