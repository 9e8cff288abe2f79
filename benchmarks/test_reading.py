"""From a file of sparse counts to 30 principal components, beside scanpy."""

import anndata
import pytest
from scipy import sparse

import trajbench as tb

pytestmark = pytest.mark.usefixtures("one_core")


@pytest.fixture(scope="module", params=[5000, 100_000])
def path(request, tmp_path_factory):
    simulation = tb.simulate(
        "bifurcation-counts",
        rng=2027,
        n_times=5,
        n_cells=request.param // 5,
        n_genes=20_000,
        library_size=1000,
    )
    path = tmp_path_factory.mktemp("cells") / f"{request.param}.h5ad"
    anndata.AnnData(sparse.csr_matrix(simulation.data.counts)).write_h5ad(path)
    return path


def by_scanpy(path):
    import scanpy

    return components_by_scanpy(scanpy.read_h5ad(path))


def components_by_scanpy(cells):
    import scanpy

    scanpy.pp.normalize_total(cells)
    scanpy.pp.log1p(cells)
    scanpy.pp.highly_variable_genes(cells, n_top_genes=2000)
    scanpy.pp.pca(cells, 30)
    return cells.obsm["X_pca"]


@pytest.mark.parametrize("ours", [True, False])
def test_reading_and_preprocessing(race, path, ours):
    race(
        f"reading and preprocessing, {path.stem} cells x 20,000 genes",
        "trajbench" if ours else "scanpy",
        lambda: tb.read(path).x if ours else by_scanpy(path),
        lambda x: f"variance kept {x.var(axis=0).sum():.1f}",
        rounds=2 if path.stem == "5000" else 1,
    )
