"""Run a velocity method's own package with its defaults: ``authors.py NAME INPUT.npz OUTPUT.npz``.

The input has smoothed `u` and `s`, `x`, and for a field the velocities `v`. Imports and the neighbour search
are not timed. All but veloVI need the libraries of `make .venv-older/installed`.
"""

import os
import sys
import time
from tempfile import TemporaryDirectory
from unittest import mock

import numpy as np
import pandas as pd
import scanpy
import torch
from scipy import sparse
from scipy.spatial import KDTree


def velovi(cells):
    from velovi import VELOVI, preprocess_data

    yield
    spans = np.ptp(cells.layers["Ms"], axis=0)
    cells = preprocess_data(cells, filter_on_r2=False)
    VELOVI.setup_anndata(cells, spliced_layer="Ms", unspliced_layer="Mu")
    model = VELOVI(cells)
    model.train(enable_progress_bar=False)
    yield model.get_velocity(n_samples=25, velo_statistic="mean", return_numpy=True) * spans


def velovae(cells):
    from velovae import VAE

    yield
    model = VAE(cells, tmax=20, dim_z=5, device="cpu")
    model.train(cells, plot=False, figure_path=".", embed="umap")
    model.save_anndata(cells, "vae", ".")
    yield cells.layers["vae_velocity"]


def deepvelo(cells):
    sys.modules["dgl.contrib.sampling"] = mock.Mock(NeighborSampler=type("Unused", (), {}))
    from deepvelo import Constants, train

    yield
    settings = Constants.default_configs
    settings["n_gpu"], settings["trainer"]["tensorboard"] = 0, False
    settings["data_loader"]["args"]["num_workers"] = 0
    train(cells, settings)
    yield cells.layers["velocity"]


def celldancer(cells):
    for name in ("bezier", "datashader", "datashader.transfer_functions", "datashader.layout"):
        sys.modules[name] = mock.Mock()  # for plots
    sys.modules["datashader.bundling"] = mock.Mock()
    from celldancer import velocity
    from pytorch_lightning.utilities.enums import LightningEnum

    LightningEnum.__format__ = lambda member, _: member.value  # as before Python 3.11
    yield
    n_cells, n_genes = cells.shape
    by_gene = {"unsplice": cells.layers["Mu"].T.ravel(), "splice": cells.layers["Ms"].T.ravel()}
    by_cell = {"cellID": np.arange(n_cells), "clusters": np.zeros(n_cells)}
    by_cell |= {f"embedding{k + 1}": cells.obsm["X_umap"][:, k] for k in (0, 1)}
    table = pd.DataFrame(
        {"gene_name": np.repeat([f"g{k}" for k in range(n_genes)], n_cells), **by_gene}
        | {name: np.tile(column, n_genes) for name, column in by_cell.items()}
    )
    found = velocity(table, n_jobs=1)[1]
    rates = np.zeros(cells.shape)
    rates[found.cellIndex, found.gene_name.str[1:].astype(int)] = found.splice_predict - found.splice
    yield rates


def dynamo(cells):
    from dynamo.vectorfield.scVectorField import SparseVFC

    x, v = cells.obsm["X_pca"].astype(float), cells.obsm["velocity"]
    SparseVFC(x[:100], v[:100], None, M=10, MaxIter=1)
    yield
    speed = np.sqrt(np.square(v).sum(axis=1).mean())  # its defaults suit velocities of about 1
    yield speed * SparseVFC(x, v / speed, None, M=max(50, len(x) // 20), MaxIter=30)["V"]


def graphvelo(cells):
    from graphvelo.graph_velocity import GraphVelo

    x, v = cells.obsm["X_pca"].astype(float), cells.obsm["velocity"]
    cells.uns["neighbors"]["indices"] = KDTree(x).query(x, 30)[1][:, 1:]
    yield
    model = GraphVelo(cells, X_data=x, V_data=v, gene_subset=[], approx=False)
    with mock.patch("os.cpu_count", return_value=1):
        model.train(loss_func="linear")
    yield model.project_velocity(x)


def main(name, source, target):
    os.environ |= {"DGLBACKEND": "pytorch", "TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD": "1"}
    given = np.load(source)
    u, s, x = (given[key].astype(np.float32) for key in "usx")
    layers = {"Mu": u, "Ms": s, "unspliced": sparse.csr_matrix(u), "spliced": sparse.csr_matrix(s)}
    cells = scanpy.AnnData(s.copy(), layers=layers, obsm={"X_pca": x, "X_umap": x[:, :2].copy()})
    cells.obsm["velocity"] = given.get("v", x)
    scanpy.pp.neighbors(cells, 30)
    torch.set_num_threads(1)
    torch.manual_seed(0)
    with TemporaryDirectory() as folder:
        os.chdir(folder)
        steps = globals()[name](cells)
        next(steps)
        start = time.process_time()
        rates = next(steps)
        np.savez(target, velocity=rates, seconds=time.process_time() - start)


if __name__ == "__main__":
    main(*sys.argv[1:])
