"""A fit's answers in an AnnData, under the keys that scanpy, scVelo and CellRank read."""

import warnings
from functools import cache
from typing import Any

import anndata
import numpy as np
import pandas as pd
from scipy import sparse

from trajbench import __version__
from trajbench.core import checks
from trajbench.core.errors import InputError
from trajbench.core.snapshots import LAYERS, Snapshots
from trajbench.fits.fit import Fit
from trajbench.fits.states import representatives
from trajbench.numerics.moments import smoothed
from trajbench.numerics.neighbours import Neighbours
from trajbench.numerics.preprocessing import reduced
from trajbench.numerics.tangents import embedding_map

FORMAT_VERSION = 1
_NEIGHBOURS, _COMPONENTS = 30, 50
_COLUMNS = {"pseudotime": "pseudotime", "growth": "growth_rate", "entropy": "entropy", "branches": "branch"}
# What other tools derive from each output. It would be stale beside a new one.
_DERIVED = {
    "velocity": ("velocity_",),
    "gene_velocity": ("velocity_u", "variance_velocity"),
    "fates": ("lineages_fwd", "term_states_fwd", "terminal_lineage_drivers", "priming_degree_fwd"),
}


def to_anndata(fit: Fit, base: Any = None) -> Any:
    """`docs/answers.md` lists the keys."""
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # anndata's, about repeated names
        adata = annotated_cells(fit.data) if base is None else _copy(base, fit.data)
    _forget(adata, fit)
    data, written = fit.data, list[str]()

    def put(place: str, key: str, value: Any) -> None:
        getattr(adata, place)[key] = value
        written.append(f"{place}/{key}")

    is_taken = "X_pca" in adata.obsm and not np.array_equal(adata.obsm["X_pca"], data.x)
    basis = "trajbench" if is_taken else "pca"
    if f"X_{basis}" not in adata.obsm:
        put("obsm", f"X_{basis}", data.x.copy())
    search = cache(lambda: Neighbours.of(reduced(data.x, _COMPONENTS), _NEIGHBOURS))
    if "connectivities" not in adata.obsp:
        neighbours = search()
        put("obsp", "connectivities", sparse.csr_matrix(neighbours.fuzzy()))
        put("obsp", "distances", sparse.csr_matrix(neighbours.directed(neighbours.distances)))
        settings = {"n_neighbors": neighbours.rows.shape[1] + 1, "method": "umap", "use_rep": f"X_{basis}"}
        put(
            "uns",
            "neighbors",
            {"connectivities_key": "connectivities", "distances_key": "distances", "params": settings},
        )
    for output in sorted(fit.offers & set(_COLUMNS)):
        put("obs", _COLUMNS[output], getattr(fit, output)())
    if "transition_matrix" in fit.offers:
        put("obsp", "T_fwd", sparse.csr_matrix(fit.transition_matrix()))
    if "fates" in fit.offers:
        fates = fit.fates()
        put("obsm", "lineages_fwd", fates.to_numpy())
        put("obs", "term_states_fwd", _terminal_cells(fit, fates))
        put("obs", "term_states_fwd_probs", fates.to_numpy().max(axis=1))
        put("obs", "fate", pd.Categorical.from_codes(fates.to_numpy().argmax(axis=1), list(map(str, fates))))
    if "velocity" in fit.offers:
        planes = [
            key[2:] for key, value in adata.obsm.items() if key.startswith("X_") and value.shape[1:] == (2,)
        ]
        planes = [plane for plane in planes if plane != basis]
        put("obsm", f"velocity_{basis}", velocity := fit.velocity())
        if planes:
            carry = embedding_map(data.x, velocity, search())
        for plane in planes:
            put(
                "obsm",
                f"velocity_{plane}",
                carry(np.asarray(adata.obsm[f"X_{plane}"], float)),
            )
        put("uns", "velocity_params", {"embeddings": [basis, *planes], "mode": fit.name})
    if "aligned" in fit.offers:
        put("obsm", "X_aligned", fit.aligned())
    if "migration" in fit.offers:
        put("obsm", "velocity_aligned", fit.migration())
        drawn = [*adata.uns.get("velocity_params", {}).get("embeddings", ()), "aligned"]
        put("uns", "velocity_params", {"embeddings": drawn, "mode": fit.name})
    if "gene_velocity" in fit.offers and data.spliced is not None:
        for place, key, value in _gene_tables(fit, adata, search()):
            put(place, key, value)
    adata.uns["trajbench_fit"] = {
        "format_version": FORMAT_VERSION,
        "trajbench_version": __version__,
        "estimator": fit.name,
        "velocity_kind": fit.velocity_kind,
        "converged": bool(fit.diagnostics.converged),
        "priors": ", ".join(fit.priors.given),
        "source": data.source,
        "written": sorted(set(written)),
        **({} if fit.sigma is None else {"sigma": fit.sigma}),
    }
    return adata


def annotated_cells(data: Snapshots) -> Any:
    """All that was measured, as an AnnData of its own."""

    def own(matrix: Any) -> Any:
        return sparse.csr_matrix(matrix, copy=True) if sparse.issparse(matrix) else matrix.copy()

    matrix = data.x if data.genes is None else data.genes
    adata = anndata.AnnData(own(matrix))
    if data.cell_names is not None:
        adata.obs_names = data.cell_names
    if data.gene_names is not None and len(data.gene_names) == adata.n_vars:
        adata.var_names = data.gene_names
    for name in LAYERS:
        if (layer := getattr(data, name)) is not None and (layer is not matrix or name == "spliced"):
            adata.layers[name] = own(layer)
    if data.time is not None:
        adata.obs["time"] = data.time.copy()
    if data.labels is not None:
        adata.obs["clusters"] = pd.Categorical(data.labels)
    if data.clones is not None:
        adata.obs["clone"] = pd.Categorical(data.clones)
    if data.spatial is not None:
        adata.obsm["spatial"] = data.spatial.copy()
    return adata


def _copy(base: Any, data: Snapshots) -> Any:
    if not hasattr(base, "obsm"):
        raise InputError(f"adata must be an AnnData object, not {type(base).__name__}.")
    if base.n_obs != len(data) or (data.cell_names is not None and (base.obs_names != data.cell_names).any()):
        raise InputError(f"adata must hold the fit's {len(data):,} cells, in the same order.")
    return base.to_memory() if base.isbacked else base.copy()


def _forget(adata: Any, fit: Fit) -> None:
    """Remove an earlier fit's keys, and what was derived from those that are about to change."""
    for path in adata.uns.get("trajbench_fit", {}).get("written", ()):
        place, key = path.split("/", 1)
        if key in getattr(adata, place) and not key.startswith("X_pca"):
            del getattr(adata, place)[key]
    for output in fit.offers & set(_DERIVED):
        places = (
            (adata.layers,) if output == "gene_velocity" else (adata.obs, adata.obsm, adata.varm, adata.uns)
        )
        for place in places:
            for key in [key for key in place if str(key).startswith(_DERIVED[output])]:
                del place[key]


def _terminal_cells(fit: Fit, fates: pd.DataFrame) -> pd.Categorical:
    """The cells that stand for each fate: the surest, and of those the latest."""
    late = np.zeros(len(fates)) if fit.data.time is None else fit.data.time
    groups = fit.priors.terminal or dict(zip(fates, representatives(fates.to_numpy(), late), strict=True))
    codes = np.full(len(fates), -1)
    for k, name in enumerate(fates):
        codes[groups[name]] = k
    return pd.Categorical.from_codes(codes, list(map(str, fates)))


def _gene_tables(fit: Fit, adata: Any, neighbours: Neighbours) -> list[tuple[str, str, Any]]:
    """With 0 for the genes of `adata` that the fit was not given."""
    data, rates = fit.data, fit.gene_velocity()
    columns = np.arange(adata.n_vars)
    if data.gene_names is not None and not np.array_equal(adata.var_names, data.gene_names):
        columns = adata.var_names.get_indexer_for(data.gene_names)
    if len(columns) != rates.shape[1] or columns.min() < 0:
        raise InputError(f"adata must hold each of the fit's {rates.shape[1]:,} genes once.")
    checks.require_memory(
        12 * adata.n_obs * adata.n_vars, "Velocities and moments of each gene", "Keep fewer genes."
    )
    tables = {"velocity": rates}
    for key, layer in {"Ms": data.spliced, "Mu": data.unspliced}.items():
        if key not in adata.layers and layer is not None:
            tables[key] = smoothed(layer, np.arange(rates.shape[1]), neighbours.union())
    found: list[tuple[str, str, Any]] = []
    for key, table in tables.items():
        found.append(("layers", key, wide := np.zeros(adata.shape, np.float32)))
        wide[:, columns] = table
    return [*found, ("var", "velocity_genes", found[0][2].any(axis=0))]
