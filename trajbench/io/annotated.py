"""AnnData objects and .h5ad files."""

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from trajbench.core.errors import InputError
from trajbench.core.priors import Priors
from trajbench.io.columns import measurements, position
from trajbench.numerics.preprocessing import is_counts


def open_h5ad(path: Path) -> Any:
    import anndata

    try:
        with warnings.catch_warnings(action="ignore"):  # about old layouts, which it reads well
            return anndata.read_h5ad(path)
    except MemoryError:
        raise
    except Exception as error:  # h5py and anndata raise many kinds for a damaged file
        cause = " ".join(str(error).split())
        raise InputError(f"It is cut short, damaged or not an .h5ad file ({cause}).") from error


def from_anndata(
    adata: Any,
    origin: str,
    time: str | None,
    labels: str | None,
    features: Sequence[str] | None,
    embedding: str | None,
) -> dict[str, Any]:
    """Arguments of `Snapshots`. Raw counts are preferred to X, and X to a stored PCA."""
    if adata.n_obs == 0:
        raise InputError("It holds no cells.")
    adata = adata.to_memory() if adata.isbacked else adata
    if features is not None:
        adata = adata[:, [position(name, list(adata.var_names), "gene") for name in features]]
    arguments = {name: adata.layers[name] for name in ("spliced", "unspliced") if name in adata.layers}
    arguments |= {"spatial": adata.obsm.get("spatial"), "cell_names": adata.obs_names}
    for name, column in {"time": time, "labels": labels}.items():
        if column is not None:
            arguments[name] = adata.obs.iloc[:, position(column, list(adata.obs.columns))].to_numpy()

    where, matrix = (
        ('layers["counts"]', adata.layers["counts"]) if "counts" in adata.layers else ("X", adata.X)
    )
    # A simulation's truth is in one space, so its file names that space.
    declared = adata.uns.get("trajbench", {}).get("x") if features is None else None
    embedding = embedding or (declared if declared in adata.obsm else None)
    if embedding is None and declared == "X":
        found, what = {"x": matrix}, f"{adata.n_vars:,} features used as they are"
    elif embedding is None and matrix is not None and adata.n_vars:
        found, what = measurements(matrix, list(adata.var_names))
    elif embedding is not None or "X_pca" in adata.obsm:
        key = list(adata.obsm)[position(embedding or "X_pca", list(adata.obsm), "embedding")]
        found, where = {"x": adata.obsm[key]}, f'obsm["{key}"]'
        if matrix is not None and is_counts(matrix):
            found["counts"] = matrix
        what = f"{adata.obsm[key].shape[-1]} features used as they are"
    else:
        raise InputError(f"It has no X. Name an embedding: obsm holds {list(adata.obsm)}.")
    return {**arguments, **found, "source": f"{origin}: {adata.n_obs:,} cells; {what}, from {where}."}


def add_priors(adata: Any, priors: Priors) -> None:
    """Write the priors as obs["prior_growth"], obs["prior_terminal"] and uns["priors"]."""
    stored = {name: getattr(priors, name) for name in priors.given}
    if priors.growth is not None:
        adata.obs["prior_growth"] = stored.pop("growth")
    if priors.terminal is not None:
        codes = np.full(adata.n_obs, -1)
        for k, rows in enumerate(stored.pop("terminal").values()):
            codes[rows] = k
        adata.obs["prior_terminal"] = pd.Categorical.from_codes(codes, list(priors.terminal))
    if priors.population is not None:
        stored["population"] = np.array(list(priors.population.items()))
    adata.uns["priors"] = stored
