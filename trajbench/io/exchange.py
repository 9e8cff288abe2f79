"""The two .h5ad files of an external command: the question that it reads and the answer that it writes."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from trajbench.core import checks
from trajbench.core.errors import BadAnswer, InputError, listing
from trajbench.core.priors import Priors
from trajbench.core.snapshots import LAYERS, Snapshots
from trajbench.core.types import Array, VelocityKind
from trajbench.fits.couplings import COUPLING_OUTPUTS, Couplings
from trajbench.fits.direct import Direct
from trajbench.fits.fit import Solution
from trajbench.fits.sampled import SampledPaths
from trajbench.io.annotated import add_priors
from trajbench.io.formats import open_h5ad
from trajbench.numerics.plans import SparsePlan

FORMAT_VERSION = 1
OFFERS = {
    **{name: frozenset({name}) for name in ("pseudotime", "velocity", "growth", "fates")},
    "paths": frozenset({"marginal", "paths"}),
    "coupling": COUPLING_OUTPUTS,
}


def write_question(
    path: Path, data: Snapshots, priors: Priors, seed: int, settings: Mapping[str, Any]
) -> None:
    """X is `x`. Gene matrices have a width of their own, so they go in obsm."""
    import anndata

    adata = anndata.AnnData(data.x.copy())
    for name in ("time", "labels"):
        if (column := getattr(data, name)) is not None:
            adata.obs[name] = column
    for name in ("spatial", "velocity", *LAYERS):
        if (matrix := getattr(data, name)) is not None:
            adata.obsm["measured_velocity" if name == "velocity" else name] = matrix
    if data.gene_names is not None:
        adata.uns["gene_names"] = data.gene_names
    add_priors(adata, priors)
    adata.uns.update(format_version=FORMAT_VERSION, seed=seed, settings=dict(settings))
    adata.write_h5ad(path)


def read_answer(
    path: Path, data: Snapshots, priors: Priors, writes: Sequence[str], velocity_kind: VelocityKind
) -> Solution:
    """Rows are matched by name, so the command may have reordered them."""
    try:
        adata, names = open_h5ad(path), np.arange(len(data)).astype(str)
        if sorted(adata.obs_names) != sorted(names):
            raise InputError(f"It must have the input's {len(data)} cells by name, but it has {adata.n_obs}.")
        adata, direct = adata[names], dict[str, Any]()
        for name in {"pseudotime", "growth"} & set(writes):
            direct[name] = _array(adata, "obs", name, (len(data),))
        if "velocity" in writes:
            direct["velocity"] = _array(adata, "obsm", "velocity", data.x.shape)
        if "fates" in writes:
            direct["fates"] = _fates(adata, priors)
        parts: list[object] = [Direct(**direct)]
        sigma = checks.within('uns["sigma"]', np.ravel(adata.uns.get("sigma", 0.0))[0], 0)
        if "paths" in writes:
            parts.append(_paths(adata, data))
        if "coupling" in writes:
            parts.append(Couplings(data, priors, _plans(adata, data), sigma))
            if "velocity" not in writes:
                velocity_kind = "drift" if sigma else "flow"
    except InputError as error:
        cause = str(error).removesuffix(" Remove or replace them.")
        raise BadAnswer(f"The command's answer cannot be used. {cause}") from None
    return Solution(parts, velocity_kind, sigma or None)


def _part(adata: Any, place: str, key: str) -> Any:
    if key not in getattr(adata, place):
        raise InputError(f'It has no {place}["{key}"].')
    return getattr(adata, place)[key]


def _array(adata: Any, place: str, key: str, shape: tuple[int | None, ...]) -> Array:
    """None in `shape` stands for any length."""
    array = np.array(checks.finite(f'{place}["{key}"]', _part(adata, place, key)))
    fits = array.ndim == len(shape) and all(n in (None, m) for n, m in zip(shape, array.shape, strict=True))
    if not fits or not array.size:
        wanted = ", ".join("any" if n is None else str(n) for n in shape)
        raise InputError(f'{place}["{key}"] has shape {array.shape}, where ({wanted}) is needed.')
    return array


def _fates(adata: Any, priors: Priors) -> tuple[Array, list[str]]:
    table = _array(adata, "obsm", "fates", (adata.n_obs, None))
    given = getattr(adata.obsm["fates"], "columns", None)
    if priors.terminal is None:
        return table, [str(name) for name in (range(table.shape[1]) if given is None else given)]
    wanted = list(priors.terminal)
    names = wanted if given is None else list(given)
    if len(wanted) != table.shape[1] or sorted(map(str, names)) != sorted(wanted):
        raise InputError(f'obsm["fates"] must have a column for each of {listing(wanted)}, and no other.')
    return table[:, [names.index(name) for name in wanted]], wanted


def _paths(adata: Any, data: Snapshots) -> SampledPaths:
    times = checks.increasing('uns["path_times"]', _part(adata, "uns", "path_times"))
    slack = 1e-6 * np.ptp(data.times)
    if times[0] > data.times[0] + slack or times[-1] < data.times[-1] - slack:
        raise InputError(f'uns["path_times"] must cover the times {data.times[0]:g} to {data.times[-1]:g}.')
    points = _array(adata, "uns", "paths", (None, len(times), data.dim))
    weights = np.ones(points.shape[:2])
    if "path_weights" in adata.uns:
        weights = _array(adata, "uns", "path_weights", points.shape[:2])
        if weights.min() < 0 or not weights.sum(axis=0).all():
            raise InputError('uns["path_weights"] must be non-negative, and not all 0 at any time.')
    return SampledPaths(times, points, weights)


def _plans(adata: Any, data: Snapshots) -> list[SparsePlan]:
    matrix, plans = sparse.csr_array(checks.layer('obsp["coupling"]', _part(adata, "obsp", "coupling"))), []
    for t, (rows, columns) in zip(data.times, pairwise(data.rows_by_time), strict=False):
        block = matrix[rows][:, columns].astype(float)
        if block.min() < 0 or not block.sum(axis=1).all():
            raise InputError(
                f'obsp["coupling"] must give each cell of time {t:g} mass at the next, and none < 0.'
            )
        block.eliminate_zeros()
        plans.append(SparsePlan(block / block.sum()))
    return plans
