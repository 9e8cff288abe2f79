"""From an AnnData to `Snapshots`, and priors the other way."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from trajbench.core.errors import InputError
from trajbench.core.priors import Priors
from trajbench.core.snapshots import Snapshots
from trajbench.io.columns import measurements, plain, position
from trajbench.io.joins import Opened
from trajbench.numerics.preprocessing import is_counts

_SPLICING = ("spliced", "unspliced")


@dataclass(frozen=True)
class Choices:
    """What a user has named. See `trajbench.read`."""

    time: str | None = None
    labels: str | None = None
    features: Sequence[str] | None = None
    embedding: str | None = None
    layer: str | None = None
    splicing_layers: Sequence[str] | None = None
    spatial: str | Sequence[str] | None = None
    velocity: str | None = None
    time_map: Mapping[Any, float] | None = None
    clones: str | None = None

    @property
    def position_columns(self) -> Sequence[str]:
        return () if self.spatial is None or isinstance(self.spatial, str) else self.spatial


def from_anndata(opened: Opened, choices: Choices) -> Snapshots:
    adata = opened.adata
    if adata.n_obs == 0:
        raise InputError("It holds no cells.")
    if choices.features is not None and not opened.is_table:
        adata = adata[:, [position(name, list(adata.var_names), "gene") for name in choices.features]]
    arguments, what = _measured(adata, choices, opened.is_table)
    arguments |= splicing_of(adata, choices.splicing_layers)
    if adata.n_vars and arguments.keys() & {"counts", *_SPLICING}:
        arguments["gene_names"] = adata.var_names
    for name, column in {"time": choices.time, "labels": choices.labels}.items():
        arguments[name] = None if column is None else _column(adata, column)
    if choices.position_columns:
        arguments["spatial"] = np.column_stack([_column(adata, name) for name in choices.position_columns])
    else:
        arguments["spatial"] = (
            adata.obsm.get("spatial")
            if choices.spatial is None
            else _entry(adata.obsm, choices.spatial, "key of obsm")[1]
        )
    if choices.clones is not None:
        is_matrix = plain(choices.clones) in map(plain, adata.obsm)
        arguments["clones"] = (
            _entry(adata.obsm, choices.clones, "key")[1] if is_matrix else _column(adata, choices.clones)
        )
    if choices.velocity is not None:
        arguments["velocity"] = _entry(adata.obsm, choices.velocity, "key of obsm")[1]
    source = " ".join([f"{opened.origin}: {adata.n_obs:,} cells; {what}.", *opened.remarks])
    names = adata.obs_names if opened.has_names else None
    return Snapshots(
        **arguments, cell_names=names, source=source, time_map=choices.time_map, copy=opened.is_borrowed
    )


def splicing_of(adata: Any, names: Sequence[str] | None) -> dict[str, Any]:
    """The layers that are named, or else those with the usual names."""
    if names is None:
        return {
            name: _entry(adata.layers, name, "layer")[1]
            for name in _SPLICING
            if name in map(plain, adata.layers)
        }
    if isinstance(names, str) or len(names) != 2:
        raise InputError(
            f"splicing_layers must name the spliced layer and then the unspliced one, not {names!r}."
        )
    return {role: _entry(adata.layers, name, "layer")[1] for role, name in zip(_SPLICING, names, strict=True)}


def _measured(adata: Any, choices: Choices, is_table: bool) -> tuple[dict[str, Any], str]:
    """Raw counts are preferred to X, and X to a stored PCA."""
    where, matrix = "X", adata.X
    if choices.layer is not None or "counts" in adata.layers:
        key, matrix = _entry(adata.layers, choices.layer or "counts", "layer")
        where = f'layers["{key}"]'
    # A simulation's truth is in one space, so its file names that space.
    is_whole = choices.features is None and choices.layer is None
    declared = adata.uns.get("trajbench", {}).get("x") if is_whole else None
    embedding = choices.embedding or (declared if declared in adata.obsm else None)
    if embedding is None and declared == "X":
        found, what = {"x": matrix}, f"{adata.n_vars:,} features used as they are"
    elif embedding is None and matrix is not None and adata.n_vars:
        found, what = measurements(matrix, list(adata.var_names))
    elif embedding is not None or "X_pca" in adata.obsm:
        key, x = _entry(adata.obsm, embedding or "X_pca", "embedding")
        found, what, where = {"x": x}, f"{x.shape[-1]} features used as they are", f'obsm["{key}"]'
        if matrix is not None and adata.n_vars and np.isfinite(matrix.sum()):
            found |= {"counts" if is_counts(matrix) else "expression": matrix, "gene_names": adata.var_names}
    else:
        raise InputError(f"It has no X. Name an embedding: obsm holds {list(adata.obsm)}.")
    return found, what if is_table else f"{what}, from {where}"


def _entry(place: Any, name: Any, kind: str) -> tuple[str, Any]:
    keys = named(place)
    key = keys[position(name, keys, kind)]
    return key, place[key]


def named(place: Any) -> list[str]:
    """Its keys. Among the layers, None stands for X."""
    return [key for key in place if key is not None]


def _column(adata: Any, name: str) -> np.ndarray:
    return adata.obs.iloc[:, position(name, list(adata.obs.columns))].to_numpy()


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
