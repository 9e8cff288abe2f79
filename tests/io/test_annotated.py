import anndata
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import trajbench as tb

COUNTS = np.random.default_rng(0).poisson(2, (30, 70)).astype(np.float32)


def annotated(**parts):
    obs = pd.DataFrame({"Day": pd.Categorical(["D10", "D2", "D0"] * 10)}, index=[f"c{k}" for k in range(30)])
    return anndata.AnnData(obs=obs, **parts)


def test_a_file_and_an_object_give_the_same(tmp_path):
    adata = annotated(X=sparse.csr_matrix(COUNTS))
    adata.write_h5ad(tmp_path / "cells.h5ad")
    data = tb.read(tmp_path / "cells.h5ad", time="day")
    assert data.time[:3].tolist() == [10, 2, 0]
    assert sparse.issparse(data.counts)
    np.testing.assert_array_equal(data.x, tb.read(adata, time="Day").x)
    np.testing.assert_array_equal(adata.X.toarray(), COUNTS)


def test_raw_counts_are_preferred_and_an_embedding_can_be_chosen():
    adata = annotated(X=np.log1p(COUNTS), layers={"counts": COUNTS}, obsm={"X_pca": COUNTS[:, :3]})
    assert 'counts of 70 genes, from layers["counts"]' in tb.read(adata).source
    np.testing.assert_array_equal(tb.read(adata, embedding="X_pca").x, COUNTS[:, :3])
    np.testing.assert_array_equal(tb.read(annotated(obsm={"X_pca": COUNTS[:, :3]})).x, COUNTS[:, :3])
    with pytest.raises(tb.InputError, match="Did you mean 'X_pca'"):
        tb.read(adata, embedding="pca")


def test_damaged_files_give_one_line(tmp_path):
    annotated(X=COUNTS).write_h5ad(tmp_path / "whole.h5ad")
    whole = (tmp_path / "whole.h5ad").read_bytes()
    for name, content in {"half.h5ad": whole[: len(whole) // 2], "text.h5ad": b"time,x\n"}.items():
        (tmp_path / name).write_bytes(content)
        with pytest.raises(tb.InputError, match=f"^[^\n]*{name}: It is cut short[^\n]*$"):
            tb.read(tmp_path / name)


@pytest.mark.parametrize(("version", "n_cells"), [("0.5.0", 700), ("0.7.8", 30)])
def test_old_files_open(public_data, version, n_cells):
    assert len(tb.read(public_data / "formats" / f"anndata-v{version}" / "adata.h5ad").x) == n_cells
