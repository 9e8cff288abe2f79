"""What a fit's fates and order say about genes."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from trajbench.core.errors import InputError
from trajbench.core.snapshots import Snapshots
from trajbench.core.types import Array, Matrix
from trajbench.fits.gene_map import gene_columns
from trajbench.numerics.clustering import summing
from trajbench.numerics.preprocessing import log_normalised

_BANDWIDTH = 0.08


def levels_of(data: Snapshots) -> tuple[Matrix, Array]:
    """Logged, normalised genes, or else the axes of x, and their names."""
    levels = data.x if data.genes is None else log_normalised(data.genes)
    named = data.gene_names is not None and len(data.gene_names) == levels.shape[1]
    return levels, np.asarray(data.gene_names) if named else np.arange(levels.shape[1])


def drivers(data: Snapshots, fates: pd.DataFrame, used: Array) -> pd.DataFrame:
    """Pearson's correlation of each gene with each fate, within times, over the `used` cells."""
    from scipy import stats

    levels, names = levels_of(data)
    groups = np.unique(np.zeros(used.sum()) if data.time is None else data.time[used], return_inverse=True)[1]
    levels, chances, sizes = levels[used], fates.to_numpy()[used], np.bincount(groups)[:, None]
    if (freedom := len(groups) - len(sizes) - 1) < 1:
        raise InputError(f"Driver genes need at least {len(sizes) + 2} cells, but there are {len(groups)}.")
    merge = summing(groups)
    chances = chances - (merge @ chances / sizes)[groups]
    sums, squares = sparse.csr_array(merge @ levels).toarray(), (levels**2).sum(axis=0)
    left = squares - (sums**2 / sizes).sum(axis=0)
    spreads = np.outer(np.where(left > 1e-10 * squares, left, np.inf), np.square(chances).sum(axis=0))
    spreads[:, np.ptp(chances, axis=0) < 1e-9] = np.inf
    r = np.clip(levels.T @ chances / np.sqrt(np.nan_to_num(spreads, nan=np.inf, posinf=np.inf)), -1, 1)
    p = stats.beta.sf(r**2, 0.5, freedom / 2)
    columns = {"correlation": r, "p": p, "q": stats.false_discovery_control(p, axis=0)}
    tables = [
        pd.DataFrame({k: v[:, j] for k, v in columns.items()}, pd.Index(names, name="gene"))
        for j in range(r.shape[1])
    ]
    ranked = [table.sort_values("correlation", ascending=False, kind="stable") for table in tables]
    return pd.concat(ranked, keys=list(fates), names=["fate"])


def trends(data: Snapshots, genes: Any, time: Array, fates: pd.DataFrame, n_points: int) -> pd.DataFrame:
    """Local linear regression of genes on time, with each cell weighted by its chance of a fate."""
    levels, names = levels_of(data)
    columns = gene_columns(genes, names if names.dtype.kind == "U" else None, len(names))
    values, distinct = sparse.csr_array(levels[:, columns]).toarray(), np.unique(time)
    width = max(_BANDWIDTH * np.ptp(time), np.diff(distinct).max(initial=0) / 4) or 1.0
    tables = {}
    for fate, chances in fates.items():
        weights = np.maximum(chances.to_numpy(), 1e-12)
        end = time[weights >= weights.max() / 10].max()
        grid = distinct if len(distinct) <= n_points else np.linspace(time.min(), end, n_points)
        rows = [_local_line(values, (time - t) / width, weights, len(distinct) <= n_points) for t in grid]
        tables[fate] = pd.DataFrame(rows, pd.Index(grid, name="time"), names[columns])
    return pd.concat(tables, names=["fate"])


def _local_line(values: Array, lags: Array, weights: Array, only_here: bool) -> Array:
    """Its height at lag 0. With few distinct times, the mean at this one."""
    weights = weights * (lags == 0 if only_here else np.exp(-(lags**2) / 2))
    weights = weights / weights.sum()
    centred = lags - weights @ lags
    slopes = (weights * centred) @ values / (weights @ centred**2 + 1e-6)
    return weights @ values - slopes * (weights @ lags)
