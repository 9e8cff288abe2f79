"""The known answers of the methods for one slice."""

import numpy as np
import ot
import pytest
import torch
from scipy import sparse
from scipy.spatial.distance import cdist

import trajbench as tb
from trajbench.estimators.spatial.spatrack import self_transport
from trajbench.estimators.spatial.stt import fitted_rates
from trajbench.estimators.spatial.topovelo import GraphModel, TopoVelo
from trajbench.testing.examples import example


def two_foci(swapped):
    """Each focus has an early and a late patch. The second gene marks a focus."""
    rng = np.random.default_rng(0)
    late, side = np.repeat([0, 0, 1, 1], 60), np.repeat([-1, 1, -1, 1], 60)
    progress = late + rng.random(240)
    x = np.column_stack([progress, 0.1 * side * (1 - 2 * late * swapped)]) + 0.08 * rng.normal(size=(240, 2))
    z = np.column_stack([10 * side, 2 * late]) + rng.random((240, 2))
    return tb.Snapshots(x, spatial=z, labels=np.where(late, "late", "early")), tb.Priors(
        root=int(progress.argmin())
    )


@pytest.mark.parametrize(
    ("weight", "swapped", "crosses"), [(0.0, 0, False), (0.0, 1, False), (1.0, 0, False), (1.0, 1, True)]
)
def test_stlearn_joins_patches_by_space_or_by_expression(weight, swapped, crosses):
    fit = tb.estimator("stlearn", weight=weight).fit(*two_foci(swapped), rng=0)
    left, right, *late = fit.branches()[::60]
    parents = (right, left) if crosses else (left, right)
    assert set(fit.topology()) == {("origin", left), ("origin", right), *zip(parents, late, strict=True)}


def test_stlearns_scan_stops_between_the_two_trees():
    fit = tb.estimator("stlearn", weight="scan").fit(*two_foci(1), rng=0)
    assert 0 < fit.diagnostics.chosen["weight"] < 1


def test_stts_rates_are_exact_at_the_fixed_points():
    rng = np.random.default_rng(0)
    alpha, beta, member = rng.uniform(1, 9, (3, 5)), rng.uniform(0.5, 2, 5), rng.integers(3, size=90)
    found = fitted_rates(alpha[member] / beta, alpha[member], np.eye(3)[member], np.arange(90) < 70, 0.0)
    for value, expected in zip(found, (alpha, beta, 1), strict=True):
        assert value == pytest.approx(expected)


def two_wells():
    """Two steady states, and a thin bridge of cells between them."""
    rng = np.random.default_rng(0)
    place = np.concatenate([rng.normal(-1, 0.2, 250), rng.uniform(-1, 1, 100), rng.normal(1, 0.2, 250)])
    level = 30 + 15 * np.outer(place, rng.choice([-1, 1], 20)).clip(-1.9)
    layers = rng.poisson(level), rng.poisson(level / 2)
    x = np.column_stack([place, 0.1 * rng.normal(size=600)])
    return tb.Snapshots(x, None, *layers, spatial=x + 0.1 * rng.normal(size=(600, 2))), place


def test_stts_entropy_peaks_at_the_saddle_and_space_can_be_off():
    data, place = two_wells()
    fit = tb.estimator("stt", n_attractors=2).fit(data, rng=0)
    assert abs(place[np.argsort(fit.entropy())[-15:]].mean()) < 0.25
    assert fit.entropy()[np.abs(place) < 0.15].mean() > 3 * fit.entropy()[np.abs(place) > 0.9].mean()
    shuffled = data.replace(spatial=np.random.default_rng(0).permutation(data.spatial))
    for share, same in ((0.0, True), (0.5, False)):
        method = tb.estimator("stt", n_attractors=2, spatial_share=share)
        assert (
            np.allclose(*(method.fit(cells, rng=0).entropy() for cells in (data, shuffled)), atol=1e-6)
            == same
        )


def test_spatracks_plan_is_sinkhorns_with_the_diagonal_blocked():
    points = np.random.default_rng(0).normal(size=(60, 3))
    costs = cdist(points, points, "sqeuclidean") / 2 + 1000 * np.eye(60)
    log_u = self_transport(points, 1e-6, 500)[0]
    expected = ot.sinkhorn(np.full(60, 1 / 60), np.full(60, 1 / 60), costs, 1.0)
    assert np.exp(log_u[:, None] + log_u - costs) == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("n", [200, 2500])
def test_spatrack_runs_along_a_line_from_either_end(n):
    place = np.linspace(0, 1, n)
    data = tb.Snapshots(place, spatial=np.column_stack([place, np.zeros(n)]))
    for root, sign in ((0, 1), (n - 1, -1)):
        fit = tb.estimator("spatrack").fit(data, tb.Priors(root=root))
        assert fit.pseudotime()[root] == 0
        assert tb.metrics.spearman(fit.pseudotime(), sign * place) > 0.999
        assert (sign * fit.migration()[:, 0] > 0).all()


def test_spatrack_starts_where_expression_is_broadest_without_a_root():
    place = np.linspace(0, 1, 200)
    counts = np.random.default_rng(0).poisson(200 * np.exp(-np.outer(place, np.arange(20))))
    fit = tb.estimator("spatrack").fit(
        tb.Snapshots(place, counts=counts, spatial=np.column_stack([place, place])), rng=0
    )
    assert tb.metrics.spearman(fit.pseudotime(), place) > 0.95


def test_isort_carries_velocities_by_the_maps_jacobian():
    rng = np.random.default_rng(0)
    x, v, matrix = rng.normal(size=(600, 3)), rng.normal(size=(600, 3)), rng.normal(size=(2, 3))
    fit = tb.estimator("isort").fit(tb.Snapshots(x, spatial=x @ matrix.T + 7, velocity=v))
    assert fit.migration() == pytest.approx(v @ matrix.T, abs=1e-4)
    assert fit.positions_of(v) == pytest.approx(v @ matrix.T + 7, abs=1e-4)
    curved = tb.estimator("isort").fit(tb.Snapshots(x, spatial=np.sin(x[:, :2]), velocity=v))
    assert tb.metrics.relative_error(curved.migration(), (np.cos(x) * v)[:, :2]) < 0.2


def test_isort_fits_best_where_the_query_lies():
    x = np.linspace(-3, 3, 900)[:, None]
    data = tb.Snapshots(x, spatial=np.hstack([x, np.abs(x)]), velocity=np.ones_like(x))
    fit, query = tb.estimator("isort", penalty=10.0).fit(data), x[x[:, 0] > 1.5]
    one_by_one = np.vstack([fit.positions_of(point[None]) for point in query[::10]])
    assert np.abs(fit.positions_of(query) - query).mean() < 0.2 * np.abs(one_by_one - query[::10]).mean()


@pytest.mark.parametrize("n_spatial", [0, 4])
def test_in_topovelo_a_cell_hears_only_its_neighbours_in_its_own_slice(n_spatial, monkeypatch):
    models, (data, priors) = [], example()
    monkeypatch.setattr(
        TopoVelo, "model", lambda self, cells: models.append(GraphModel(cells, self)) or models[0]
    )
    attention = (
        tb.estimator("topovelo", n_spatial=n_spatial)
        .with_preset("smoke")
        .fit(data, priors, rng=0)
        .attention()
    )
    assert attention.sum(axis=1) == pytest.approx(min(n_spatial, 1))
    rows, columns = sparse.coo_array(attention).coords
    assert (data.time[rows] == data.time[columns]).all()
    (model,) = models
    model.states.requires_grad_(True)
    heard = torch.autograd.grad(model.rho([5], torch.ones(1, 5)).sum(), model.states)[0].any(1).nonzero()
    assert sorted(heard.ravel().tolist()) == sorted(model.near[5].tolist())


@pytest.mark.slow
def test_topovelo_gains_from_the_true_graph_where_neighbours_drive_transcription():
    """Transcription is a smooth pattern in space, and a cell's own few counts say little of it."""
    rng = np.random.default_rng(0)
    z = rng.random((1500, 2))
    level = np.exp(0.7 * np.sin(z @ rng.normal(0, 4, (2, 30)) + rng.uniform(0, 6, 30)))
    data = tb.Snapshots(rng.normal(size=(1500, 5)), None, rng.poisson(level), rng.poisson(level), spatial=z)
    method, scores = tb.estimator("topovelo", n_neighbours=3, least_r2=-1e9), []
    for positions in (z, rng.permutation(z)):
        rho = method.fit(data.replace(spatial=positions), rng=0).cell_parameters("rho")
        scores.append(tb.metrics.gene_correlation(rho, level))
    print(scores)
    assert scores[0] > scores[1] + 0.1
