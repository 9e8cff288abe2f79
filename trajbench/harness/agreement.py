"""Where methods agree on fates and on direction, for each cell and for each two methods."""

from collections.abc import Callable
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from trajbench.core.types import Array
from trajbench.harness.all_cells import ALL_CELLS, AllCells
from trajbench.harness.cases import ORACLE
from trajbench.harness.runner import Records


def with_agreement(results: xr.Dataset, records: Records, whole: AllCells) -> xr.Dataset:
    """`docs/results.md` lists the variables that this adds. Controls have no vote."""
    data, (rows, axes) = whole.data, whole.compared
    voters = results["estimator"].values[~results["family"].isin(["controls", ORACLE]).values]
    found = {label: records[key] for label in voters if (key := (ALL_CELLS, label, 0)) in records}
    terminal = np.isin(rows, np.concatenate([[], *(whole.priors.terminal or {}).values()]))
    fates = {
        label: np.where(terminal[:, None], np.nan, record.cell_fates)
        for label, record in found.items()
        if record.cell_fates is not None
    }
    directions = {label: r.cell_directions for label, r in found.items() if r.cell_directions is not None}
    added: dict[str, Any] = {}
    for name, answers, likeness in (("fate", fates, _overlap), ("direction", directions, _cosine)):
        if len(answers) > 1:
            by_cell, by_pair = _agreement(answers, likeness, results["estimator"].values)
            added |= {
                f"{name}_agreement": ("cell", by_cell),
                f"{name}_pairs": (("estimator", "other"), by_pair),
            }
    if not added:
        return results
    added["cell_position"] = ("cell", "axis"), (data.x[rows] @ axes.T)[:, np.resize(range(len(axes))[:2], 2)]
    about = {"cell_name": data.cell_names, "cell_label": data.labels, "cell_time": data.time}
    added |= {name: ("cell", values[rows]) for name, values in about.items() if values is not None}
    return results.assign_coords(cell=rows, other=results["estimator"].values).assign(added)


def _agreement(
    answers: dict[str, Array], likeness: Callable[[Array, Array], Array], labels: Array
) -> tuple[Array, Array]:
    """Means over the pairs for each cell, and over the cells for each pair. NaN is no answer."""
    table = pd.DataFrame(
        {pair: likeness(*map(answers.__getitem__, pair)) for pair in combinations(answers, 2)}
    )
    pairs = table.mean().unstack().reindex(index=labels, columns=labels)
    return table.mean(axis=1).to_numpy(float), pairs.fillna(pairs.T).to_numpy(float)


def _overlap(fates: Array, others: Array) -> Array:
    """1 less the total variation."""
    return np.minimum(fates, others).sum(axis=1)


def _cosine(directions: Array, others: Array) -> Array:
    products = (directions * others).sum(axis=1)
    return np.where(directions.any(axis=1) & others.any(axis=1), products, np.nan)
