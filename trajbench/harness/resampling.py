"""How far a method's fates depend on which cells were sampled.

Each refit is to half of the cells, drawn without replacement. That varies about the whole fit as much as the
whole does between experiments, and it repeats no cell, which would spoil a graph of neighbours.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from trajbench.core import checks, registry
from trajbench.core.errors import InputError, listing
from trajbench.core.priors import Priors
from trajbench.core.snapshots import Snapshots
from trajbench.core.types import Array, Seed
from trajbench.estimators.base import Estimator
from trajbench.fits.fit import with_intervals


def fate_intervals(
    estimator: Estimator | str,
    data: Snapshots,
    priors: Priors,
    *,
    repeats: int = 40,
    level: float = 0.9,
    rng: Seed = None,
) -> pd.DataFrame:
    """Each cell's fates, with the columns "estimate", "low" and "high" for each.

    It takes 2 × `repeats` fits to halves of the cells. The intervals cover their sampling, and not the
    method's own bias. ``priors.terminal`` must name the fates, so that they are the same in each fit.
    """
    method, priors, rng = _checked(estimator, data, priors, repeats, rng)
    tail = (1 - checks.within("level", level, 0.5, 0.99)) / 2
    whole = method.fit(data, priors, rng).fates()
    checks.require_memory(8 * repeats * whole.size, "These refits' fates", "Lower repeats.")
    found = np.empty((repeats, *whole.shape))
    for k, rows, fates in _halves(method, data, priors, repeats, rng):
        found[k, rows] = fates
    return with_intervals(whole, *np.quantile(found, [tail, 1 - tail], axis=0))


def contrast(
    estimator: Estimator | str,
    data: Snapshots,
    conditions: Any,
    priors: Priors,
    *,
    repeats: int = 20,
    rng: Seed = None,
) -> pd.DataFrame:
    """For each fate, the share of the first cells that reach it under each of two conditions.

    `conditions` has a name for each cell. Each is fitted by itself, in the same space x. The table has the
    second share less the first, its standard error, and p with its correction q for the number of fates. They
    cover the sampling of cells, and not the differences between replicates.
    """
    method, priors, rng = _checked(estimator, data, priors, repeats, rng)
    conditions, fates = np.asarray(conditions).astype(str), list(priors.terminal or {})
    if conditions.shape != (len(data),) or len(names := np.unique(conditions)) != 2:
        raise InputError(
            f"conditions must give each of the {len(data):,} cells one of two names, "
            f"but it has {listing(np.unique(conditions))}."
        )
    shares, variance = [], np.zeros(len(fates))
    for name in names:
        cells, known = _part(data, priors, np.flatnonzero(conditions == name))
        if known.terminal is None:
            raise InputError(f"No terminal cell is in the condition {str(name)!r}.")
        if priors.root is not None and known.root is None:
            known = known.replace(root=int(np.square(cells.x - data.x[priors.root]).sum(axis=1).argmin()))
        first = np.full(len(cells), True) if cells.time is None else cells.time == cells.times[0]
        table = method.fit(cells, known, rng).fates()
        shares.append(table[first].mean().reindex(fates, fill_value=0.0))
        halves = [
            found[first[rows]].mean(axis=0) for _, rows, found in _halves(method, cells, known, repeats, rng)
        ]
        variance += (
            pd.DataFrame(halves, columns=table.columns).var().reindex(fates, fill_value=0.0).to_numpy()
        )
    difference, error = shares[1] - shares[0], np.sqrt(variance)
    p = 2 * stats.t.sf(np.abs(difference) / (error + 1e-12), 2 * (repeats - 1))
    columns = {
        "difference": difference,
        "standard_error": error,
        "p": p,
        "q": stats.false_discovery_control(p),
    }
    return pd.concat(
        [pd.concat(shares, axis=1, keys=names.tolist()), pd.DataFrame(columns)], axis=1
    ).rename_axis("fate")


def _checked(
    estimator: Any, data: Snapshots, priors: Priors, repeats: int, rng: Seed
) -> tuple[Estimator, Priors, np.random.Generator]:
    checks.count("repeats", repeats, least=5)
    if not isinstance(data, Snapshots) or not isinstance(priors, Priors) or priors.terminal is None:
        raise InputError("Give Snapshots, and Priors whose terminal names the fates. See Priors.named.")
    method = estimator if isinstance(estimator, Estimator) else registry.estimator(estimator)
    return method, priors.matched_to(data), checks.generator(rng)


def _part(data: Snapshots, priors: Priors, rows: Array) -> tuple[Snapshots, Priors]:
    cells = data.subset(rows)
    return cells, priors.subset(rows, len(data), cells.labels)


def _halves(
    method: Estimator, data: Snapshots, priors: Priors, repeats: int, rng: np.random.Generator
) -> Iterator[tuple[int, Array, Array]]:
    """The repeat, the rows of each of its two halves, and their fates.

    Each time is halved. The root is in both halves, and so is one cell of a fate that a half would lack.
    """
    for k in range(repeats):
        pairs = [np.array_split(rng.permutation(rows), 2) for rows in data.slices]
        for side in (0, 1):
            rows = np.concatenate([pair[side] if len(pair[side]) else pair[0] for pair in pairs])
            needed = [
                rng.choice(cells)
                for cells in (priors.terminal or {}).values()
                if not np.isin(cells, rows).any()
            ]
            rows = np.union1d(rows, np.array([*needed, *[priors.root] * (priors.root is not None)], np.intp))
            yield k, rows, method.fit(*_part(data, priors, rows), rng).fates().to_numpy()
