import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import pdist
from scipy.stats import kstest, nbinom
from trajbench.simulators.counts import negative_binomial

import trajbench as tb


@pytest.mark.parametrize(("mean", "dispersion"), [(0.3, 0.2), (5, 1.0), (150, 1e-6), (900, 0.1)])
def test_counts_follow_their_law(mean, dispersion):
    counts = negative_binomial(np.full((400, 500), float(mean)), dispersion, 0.25, np.random.default_rng(0))
    found = np.cumsum(np.bincount(counts.toarray().astype(int).ravel())) / 200_000
    expected = 0.25 + 0.75 * nbinom.cdf(np.arange(len(found)), 1 / dispersion, 1 / (1 + dispersion * mean))
    assert np.abs(found - expected).max() < 0.004


def test_library_sizes():
    data = tb.simulate("bifurcation-counts", rng=0, library_size=3000, library_spread=0.4, dropout=0.2).data
    assert sparse.issparse(data.counts)
    totals = np.log(data.counts.sum(axis=1))
    assert (totals.mean(), totals.std()) == pytest.approx((np.log(2400), 0.4), abs=0.04)


def test_a_linear_lift_keeps_distances_and_sigma():
    flat, lifted = tb.simulate("bifurcation", rng=0), tb.simulate("bifurcation-lifted", rng=0, noise=0.0)
    np.testing.assert_allclose(pdist(lifted.data.x[:50]), pdist(flat.data.x[:50]))
    assert lifted.priors.sigma == flat.priors.sigma == 0.5
    speeds = [np.linalg.norm(s.truth.velocity(), axis=1) for s in (flat, lifted)]
    np.testing.assert_allclose(*speeds)


@pytest.mark.parametrize("name", ["bifurcation-counts", "splicing"])
def test_the_expected_measurement_is_the_mean_of_many(name):
    truth = tb.simulate(name, rng=0, n_times=5, n_cells=2).truth
    signal = truth.instrument.signal(truth.sample.cells)
    measured = truth.instrument.measure(np.repeat(signal, 400, axis=0), np.random.default_rng(0))["x"]
    found = measured.reshape(10, 400, -1).mean(axis=1)
    assert tb.metrics.relative_error(truth.instrument.expected(signal), found) < 0.08


@pytest.mark.parametrize("name", ["bifurcation-curved", "bifurcation-counts"])
def test_velocity_is_the_rate_of_the_expected_measurement(name):
    """With this much noise, Itô's term is a large part of it."""
    truth = tb.simulate(name, rng=0, n_genes=60, sigma=2.0, n_times=3, n_cells=1, step=2e-4).truth
    row, dt = np.flatnonzero(truth.pseudotime() == 0.5)[0], 1e-4
    cell = truth.sample.cells[row : row + 1]
    nodes, weights = np.polynomial.hermite_e.hermegauss(9)
    jolts = np.stack(np.meshgrid(nodes, nodes), axis=-1).reshape(-1, 2) * 2.0 * np.sqrt(dt)
    moved = cell + truth.process.velocity(cell, 0.5) * dt

    def rate(cells, weights):
        means = truth.instrument.expected(truth.instrument.signal(np.vstack([cell, cells])))
        return (np.average(means[1:], axis=0, weights=weights) - means[0]) / dt

    assert (
        tb.metrics.relative_error(
            truth.velocity()[row], rate(moved + jolts, np.outer(weights, weights).ravel())
        )
        < 0.01
    )
    assert tb.metrics.relative_error(truth.velocity()[row], rate(moved, [1])) > 0.05


@pytest.mark.parametrize(
    "name", ["bifurcation-curved", "bifurcation-counts", "splicing-bursts", "spots", "spots-3d"]
)
def test_observed_cells_follow_the_true_law(name):
    changes = {"n_cells": 4000} if "spots" in name else {"n_cells": 400, "pooled": False}
    simulation = tb.simulate(name, rng=0, n_times=3, **changes)
    cells, (_, middle, last) = simulation.data.clouds[1], simulation.data.times
    same, later = (simulation.truth.marginal(t, 600, rng=1) for t in (middle, last))
    # Spots cover a tissue more evenly than random points, so their floor is below 0.
    floor = tb.metrics.energy(simulation.truth.marginal(middle, len(cells), rng=2), same)
    assert abs(tb.metrics.energy(cells, same) - floor) < 0.03 * tb.metrics.energy(cells, later)


@pytest.mark.parametrize("name", ["bifurcation", "bifurcation-counts"])
def test_a_batch_effect_moves_the_data_and_not_the_truth(name):
    clean, moved = (
        tb.simulate(name, rng=0, n_times=3, n_cells=300, batch_effect=size) for size in (0.0, 1.0)
    )
    true = moved.truth.marginal(0.5, 600, rng=1)
    np.testing.assert_array_equal(true, clean.truth.marginal(0.5, 600, rng=1))
    assert tb.metrics.energy(moved.data.clouds[1], true) > 10 * abs(
        tb.metrics.energy(clean.data.clouds[1], true)
    )


@pytest.mark.parametrize("name", ["spreading", "spots-3d", "partial-overlap"])
def test_slices_are_proper_motions_of_the_true_positions(name):
    simulation = tb.simulate(name, rng=0, n_cells=300)
    data, true = simulation.data, simulation.truth.aligned()
    turns, shifts = simulation.truth.motions()
    np.testing.assert_allclose(np.linalg.det(turns), 1)
    np.testing.assert_allclose(data.spatial[data.rows_by_time[0]], true[data.rows_by_time[0]])
    for rows, turn, shift in zip(data.rows_by_time, turns, shifts, strict=True):
        np.testing.assert_allclose(data.spatial[rows], true[rows] @ turn.T + shift)
    assert tb.metrics.rotation_error(data.spatial, true, data.time) > 20


@pytest.mark.parametrize("name", ["wave", "wave-3d"])
def test_rotations_are_uniform(name):
    turns = tb.simulate(name, rng=0, n_times=500, n_cells=1, step=0.01).truth.motions()[0][1:]
    if name == "wave":
        assert (
            kstest(np.arctan2(turns[:, 1, 0], turns[:, 0, 0]), "uniform", (-np.pi, 2 * np.pi)).pvalue > 0.01
        )
    else:
        assert all(kstest(entries, "uniform", (-1, 2)).pvalue > 0.001 for entries in turns.reshape(-1, 9).T)


def test_what_reveals_position():
    def explained(name):
        simulation = tb.simulate(name, rng=0)
        rows = simulation.data.rows_by_time[2]
        return np.abs(
            np.corrcoef(simulation.data.x[rows].T, simulation.truth.aligned()[rows].T)[:3, 3:]
        ).max()

    assert explained("shape-only") < 0.1 < 0.9 < explained("spreading")


def test_a_crop_loses_a_side_and_spots_pool_neighbours():
    whole, cropped = (tb.simulate(name, rng=0) for name in ("spreading", "partial-overlap"))
    first, part = (s.truth.aligned()[s.data.rows_by_time[0]] for s in (whole, cropped))
    assert len(part) == len(first)
    assert np.linalg.norm(part.mean(axis=0) - first.mean(axis=0)) > 0.2
    sample = tb.simulate("spots", rng=0).truth.sample
    sizes = np.diff(sample.starts)
    offsets = sample.cells[:, 3:] - np.repeat(sample.pooled(sample.cells[:, 3:]), sizes, axis=0)
    assert sizes.mean() > 5
    assert np.linalg.norm(offsets, axis=1).max() < 0.15 * np.sqrt(2)
