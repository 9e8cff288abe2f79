"""The leaderboard."""

import numpy as np
import pandas as pd
import xarray as xr

from trajbench.harness.results import as_loss
from trajbench.harness.tasks import ORACLE


def leaderboard(results: xr.Dataset) -> pd.DataFrame:
    """One row for each estimator, best first.

    A contest is an informative, ranked metric on one scenario. Two estimators meet only in the contests
    that both entered; a failure on any seed loses, and a tie counts half. `wins` is the share won, averaged
    over opponents. A column for each ranked metric holds the mean skill over its informative scenarios.
    """
    results = results.drop_sel(estimator=ORACLE).isel(metric=results["ranked"].values)
    failed = ~results["status"].isin(["ok", "not applicable"])
    loss = as_loss(results).mean("seed", skipna=False).where(~failed.any("seed"), np.inf)
    contests = loss.where(results["informative"]).transpose("estimator", ...).values
    wins = _win_shares(contests.reshape(len(contests), -1))

    table = results["skill"].mean("seed", skipna=False).to_series().groupby(["estimator", "metric"]).mean()
    table = table.unstack().reindex(index=results["estimator"].values, columns=results["metric"].values)
    table.insert(0, "wins", wins)
    table.insert(0, "family", results["family"].values)
    table.insert(0, "rank", table["wins"].round(9).rank(ascending=False, method="min"))
    table["seconds"] = results["seconds"].to_series().dropna().groupby("estimator").median()
    table["failures"] = failed.sum(["scenario", "seed"]).values
    return table.sort_values("rank", kind="stable").rename_axis(index="estimator", columns=None)


def _win_shares(losses: np.ndarray) -> np.ndarray:
    """From (estimators, contests), with NaN where an estimator did not enter."""
    ours, theirs = losses[:, None], losses[None, :]
    points = np.where(np.isclose(ours, theirs, rtol=1e-9, atol=0), 0.5, ours < theirs)
    met = ~np.isnan(ours) & ~np.isnan(theirs) & ~np.eye(len(losses), dtype=bool)[..., None]
    shares = np.ma.array(points, mask=~met).mean(axis=2).mean(axis=1)
    return np.ma.filled(shares, np.nan)
