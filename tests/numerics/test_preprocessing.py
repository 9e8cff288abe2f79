import numpy as np
import pytest
from scipy import sparse

import trajbench as tb
from trajbench.numerics.preprocessing import Preprocessing, out_of_sample_scale


def counts(n=60, genes=90, seed=0):
    rng = np.random.default_rng(seed)
    rates = np.exp(
        0.6 * rng.normal(size=(n, 3)) @ rng.normal(size=(3, genes)) / 2 + rng.normal(size=(n, 1)) / 3
    )
    return rng.poisson(rates) * (np.arange(genes) != 7)  # one gene is never seen


def logged(matrix):
    totals = matrix.sum(axis=1, keepdims=True)
    return np.log1p(matrix / totals * np.median(totals))


@pytest.mark.parametrize("shape", [(60, 90), (400, 350), (12, 90)])
def test_agrees_with_the_steps_written_out(shape):
    centred = logged(counts(*shape)) - logged(counts(*shape)).mean(axis=0)
    left, values, _ = np.linalg.svd(centred, full_matrices=False)
    expected = (left * values)[:, : min(30, shape[0] - 1)]
    np.testing.assert_allclose(np.abs(tb.Snapshots(counts=counts(*shape)).x), np.abs(expected), atol=1e-7)


@pytest.mark.parametrize("shape", [(60, 90), (400, 350)])
@pytest.mark.parametrize("form", [sparse.csr_matrix, sparse.csc_array, np.float32, np.asfortranarray, logged])
def test_the_form_of_the_matrix_makes_no_difference(shape, form):
    np.testing.assert_allclose(
        tb.Snapshots(counts=form(counts(*shape))).x, tb.Snapshots(counts=counts(*shape)).x, atol=1e-7
    )


@pytest.mark.parametrize("total", [30, 1e4])
def test_normalised_values_are_still_logged(total):
    matrix = counts() / counts().sum(axis=1, keepdims=True) * total
    assert Preprocessing.fit(matrix).depth == pytest.approx(total)
    assert "already" in Preprocessing.fit(np.log1p(matrix)).describe()


def test_large_matrices_keep_their_strong_axes_and_nearly_all_the_variance():
    matrix = counts(2100, 1100)
    found = tb.Snapshots(counts=sparse.csr_array(matrix)).x
    centred = logged(matrix) - logged(matrix).mean(axis=0)
    exact = centred @ np.linalg.eigh(centred.T @ centred)[1][:, :-31:-1]
    np.testing.assert_allclose(np.abs(found[:, :3]), np.abs(exact[:, :3]), atol=1e-4)
    assert found.var(axis=0).sum() > 0.998 * exact.var(axis=0).sum()
    np.testing.assert_allclose(tb.Snapshots(counts=matrix).x, found, atol=1e-3)


def test_the_most_variable_genes_are_kept():
    matrix = np.random.default_rng(0).normal(size=(40, 2500)) * np.where(np.arange(2500) % 5, 1, 0.1)
    assert np.array_equal(Preprocessing.fit(matrix).genes, np.flatnonzero(np.arange(2500) % 5))


def test_an_empty_cell_is_named():
    matrix = counts()
    matrix[3] = 0
    with pytest.raises(tb.InputError, match="'cell3' has no counts"):
        _ = tb.Snapshots(counts=matrix, cell_names=[f"cell{k}" for k in range(60)]).x


def test_fitted_cells_are_shrunk_to_the_spread_of_new_ones():
    matrix = counts(700, 600)
    steps = Preprocessing.fit(matrix[:200])
    fitted, new = steps.transform(matrix[:200]), steps.transform(matrix[200:])
    assert np.median(fitted.std(axis=0) / new.std(axis=0)) > 2
    corrected = fitted * out_of_sample_scale(matrix[:200], fitted)
    np.testing.assert_allclose(corrected.std(axis=0), new.std(axis=0), rtol=0.25)
