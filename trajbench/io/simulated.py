"""A simulation as AnnData, for use from any tool. Every key that holds the truth starts with "true_"."""

from typing import Any

import anndata
import numpy as np
import pandas as pd
from scipy import sparse

from trajbench import __version__
from trajbench.core.truth import Simulation
from trajbench.io.annotated import add_priors


def to_anndata(simulation: Simulation, **about: Any) -> anndata.AnnData:
    """`docs/simulators.md` lists the keys. `about` is kept in ``uns["trajbench"]``."""
    data, truth = simulation.data, simulation.truth
    obs = pd.DataFrame(index=np.arange(len(data)).astype(str))
    is_x = not sparse.issparse(data.genes)  # sparse layers are counts, and x is then their embedding
    adata = anndata.AnnData(data.x if is_x else data.genes, obs)
    if data.time is not None:
        adata.obs["time"] = data.time
    if data.spliced is not None:
        adata.layers.update(spliced=data.spliced, unspliced=data.unspliced)
    if not is_x:
        adata.obsm["X_pca"] = data.x
    if data.spatial is not None:
        adata.obsm["spatial"] = data.spatial
    adata.uns["trajbench"] = {
        "format_version": 1,
        "trajbench_version": __version__,
        "x": "X" if is_x else "X_pca",
        "identifies": simulation.identifies,
        "held_out": simulation.held_out,
        **about,
    }
    add_priors(adata, simulation.priors)

    for place, outputs in (
        (adata.obs, {"pseudotime": "true_time", "growth": "true_growth"}),
        (adata.obsm, {name: f"true_{name}" for name in ("velocity", "aligned", "migration")}),
        (adata.layers, {"gene_velocity": "true_gene_velocity"}),
    ):
        for name in sorted(truth.offers & set(outputs)):
            place[outputs[name]] = getattr(truth, name)()
    if "fates" in truth.offers:
        adata.obsm["true_fates"] = truth.fates().set_axis(adata.obs_names)
    if "lineage" in truth.offers:
        adata.uns["true_lineage"] = {name: column.to_numpy() for name, column in truth.lineage().items()}
    if "topology" in truth.offers:
        adata.uns["true_topology"] = np.array(truth.topology())
    if "motions" in truth.offers:
        adata.uns["true_rotations"], adata.uns["true_shifts"] = truth.motions()
    adata.uns["true_mass"] = np.array([[t, truth.mass(t)] for t in np.unique(truth.pseudotime())])
    return adata
