"""Answers in an AnnData, as we and as other tools read them."""

from unittest import mock

import anndata
import numpy as np
import pandas as pd
import pytest

import trajbench as tb
from trajbench.cli import main
from trajbench.estimators.peers import quietly
from trajbench.testing.examples import example


@pytest.mark.parametrize("name", ["wot", "scvelo-stochastic", "paga", "paste", "stemid"])
def test_the_answers_survive_a_file(name, tmp_path):
    fit = tb.estimator(name).fit(*example(), rng=0)
    fit.to_anndata().write_h5ad(tmp_path / "a.h5ad")
    adata = anndata.read_h5ad(tmp_path / "a.h5ad")
    places = {
        "fates": adata.obsm.get("lineages_fwd"),
        "velocity": adata.obsm.get("velocity_pca"),
        "gene_velocity": adata.layers.get("velocity"),
        "pseudotime": adata.obs.get("pseudotime"),
        "growth": adata.obs.get("growth_rate"),
        "aligned": adata.obsm.get("X_aligned"),
        "migration": adata.obsm.get("velocity_aligned"),
    }
    assert {output for output, value in places.items() if value is not None} == fit.offers & set(places)
    for output in fit.offers & set(places):
        assert np.array_equal(places[output], getattr(fit, output)())
    assert np.array_equal(tb.read(adata, embedding="X_pca").x, fit.data.x)


def test_nothing_stale_stays_and_the_input_is_unchanged():
    data, priors = example()
    first = tb.estimator("velocyto").fit(data, priors, rng=0).to_anndata()
    first.obsm["X_umap"], first.uns["velocity_graph"], first.obs["mine"] = 2 * data.x[:, :2], np.eye(2), 1
    fit = tb.estimator("wot").fit(data, priors)
    second = fit.to_anndata(first)
    assert not {"velocity", "pseudotime", "T_fwd", "velocity_graph"} & {
        *second.layers,
        *second.obs,
        *second.obsp,
        *second.uns,
    }
    assert tb.metrics.cosine(second.obsm["velocity_umap"], fit.velocity()[:, :2]) > 0.95
    assert ("mine" in second.obs, "velocity" in first.layers, first.uns["trajbench_fit"]["estimator"]) == (
        True,
        True,
        "velocyto",
    )
    with pytest.raises(tb.InputError, match="in the same order"):
        fit.to_anndata(first[:5])


def test_the_command_keeps_the_files_own_columns_and_never_overwrites(tmp_path, capsys):
    data, _ = example()
    table = pd.DataFrame(data.x, columns=list("abc")).assign(
        Day=data.time, type=data.labels, batch=[None, "x"] * 51
    )
    table.to_csv(tmp_path / "cells.csv")
    words = f"fit wot {tmp_path}/cells.csv --time day --labels type --terminal up down"
    words += f" --set epsilon=0.1 --out {tmp_path}/a.h5ad"
    with pytest.raises(SystemExit, match="0"):
        main(words.split())
    adata, before = anndata.read_h5ad(tmp_path / "a.h5ad"), (tmp_path / "a.h5ad").read_bytes()
    expected = (
        tb.estimator("wot", epsilon=0.1).fit(data, tb.Priors.named(data, terminal=["up", "down"])).fates()
    )
    assert adata.obsm["lineages_fwd"] == pytest.approx(expected.to_numpy())
    assert adata.obs["batch"].isna().sum() == 51
    with pytest.raises(SystemExit, match="2"):
        main(words.split())
    assert "already exists" in capsys.readouterr().err
    assert (tmp_path / "a.h5ad").read_bytes() == before


def test_the_command_takes_a_file_for_each_time(tmp_path):
    for k, cloud in enumerate(example()[0].clouds[:2]):
        pd.DataFrame(cloud, columns=list("abc")).to_csv(tmp_path / f"{k}.csv", index=False)
    with pytest.raises(SystemExit, match="0"):
        main(f"fit exact-ot {tmp_path}/0.csv {tmp_path}/1.csv --times -1 2.5 --out {tmp_path}/a.h5ad".split())
    assert tb.read(tmp_path / "a.h5ad", "time").times.tolist() == [-1, 2.5]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["scvelo-dynamical", "wot"])
def test_scanpy_scvelo_and_cellrank_read_our_keys(name, tmp_path):
    import matplotlib

    matplotlib.use("agg")
    simulation = tb.simulate("splicing-branching", rng=0, n_times=6, n_cells=100, n_genes=120, pooled=False)
    fit = tb.estimator(name).fit(simulation.data, simulation.priors, rng=0)
    fit.to_anndata().write_h5ad(tmp_path / "a.h5ad")
    adata = anndata.read_h5ad(tmp_path / "a.h5ad")
    # CellRank passes keywords that NumPy has dropped.
    with quietly(), mock.patch("numpy.testing.assert_array_equal"):
        import cellrank
        import scanpy
        import scvelo

        scanpy.tl.diffmap(adata)
        scanpy.pl.pca(adata, color=["fate", "term_states_fwd"], show=False)
        scvelo.pl.velocity_embedding_stream(adata, basis="pca", color="fate", show=False)
        assert np.array_equal(adata.obsm["velocity_pca"], fit.velocity())
        fates = cellrank.Lineage.from_adata(adata)
        assert np.array_equal(fates[list(fit.fates())].X, fit.fates())
        cellrank.kernels.ConnectivityKernel(adata).compute_transition_matrix()
        if "gene_velocity" in fit.offers:
            scvelo.tl.velocity_graph(adata, show_progress_bar=False)
            kernels = (
                cellrank.kernels.VelocityKernel(adata),
                cellrank.kernels.PseudotimeKernel(adata, "pseudotime"),
            )
            for kernel in kernels:
                walk = kernel.compute_transition_matrix(show_progress_bar=False).transition_matrix
                assert np.mean(walk @ simulation.data.time - simulation.data.time) > 0.005
            assert (
                cellrank.kernels.PrecomputedKernel(adata, obsp_key="T_fwd").transition_matrix
                != adata.obsp["T_fwd"]
            ).nnz == 0
