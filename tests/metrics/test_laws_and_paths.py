from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from scipy.stats import wasserstein_distance, wasserstein_distance_nd
from support import gaussian_quantiles

import trajbench as tb

metrics = tb.metrics


def test_energy_of_a_worked_case():
    assert metrics.energy([0, 2], [1, 5]) == pytest.approx(2 * 10 / 4 - 2 - 4)


def test_energy_between_gaussians():
    # 2 E|N(0, 5)| − E|N(0, 2)| − E|N(0, 8)|
    expected = np.sqrt(2 / np.pi) * (2 * np.sqrt(5) - np.sqrt(2) - np.sqrt(8))
    assert metrics.energy(gaussian_quantiles(4000), gaussian_quantiles(4000, sd=2)) == pytest.approx(
        expected, abs=2e-3
    )


def test_energy_is_unbiased_for_small_samples():
    rng = np.random.default_rng(0)
    values = [metrics.energy(rng.normal(size=(3, 2)), rng.normal(size=(8, 2))) for _ in range(3000)]
    assert abs(np.mean(values)) < 3 * np.std(values) / np.sqrt(3000)


def test_wasserstein_rewards_collapse_and_energy_does_not():
    truth, other = np.random.default_rng(0).normal(size=(2, 300, 50))
    assert metrics.wasserstein(other / 2, truth) < metrics.wasserstein(other, truth)
    assert metrics.energy(other / 2, truth) > metrics.energy(other, truth) + 0.3


def test_wasserstein_against_other_routes():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(15, 3)), rng.normal(size=(22, 3))
    assert metrics.wasserstein(x, y, p=1) == pytest.approx(wasserstein_distance_nd(x, y))
    assert metrics.wasserstein(x[:, 0], y[:, 0], p=1) == pytest.approx(wasserstein_distance(x[:, 0], y[:, 0]))
    assert metrics.wasserstein(gaussian_quantiles(99), gaussian_quantiles(99, 3, 5)) == pytest.approx(5)


@given(st.integers(0, 10**6), st.floats(0.01, 100))
def test_distances_respect_motions_and_units(seed, scale):
    rng = np.random.default_rng(seed)
    x, y, turn = rng.normal(size=(9, 3)), rng.normal(size=(14, 3)), np.linalg.qr(rng.normal(size=(3, 3)))[0]
    for distance in (metrics.energy, metrics.wasserstein):
        moved = distance(scale * y @ turn + 7, scale * x[::-1] @ turn + 7)
        assert moved == pytest.approx(scale * distance(x, y), rel=1e-7, abs=1e-9)


def test_path_distances_average_over_time():
    paths = np.random.default_rng(0).normal(size=(20, 7, 2))
    assert metrics.path_wasserstein(paths, paths + np.array([3, 4])) == pytest.approx(5)
    assert metrics.path_energy(0 * paths, 0 * paths + [3, 4]) == pytest.approx(10)


def test_path_distances_see_a_shuffled_pairing():
    truth = tb.simulate("tristable", rng=0).truth
    paths, other = (truth.paths(np.linspace(0, 0.4, 6), 300, seed) for seed in (0, 1))
    shuffled = np.stack([np.random.default_rng(k).permutation(other[:, k]) for k in range(6)], axis=1)
    assert metrics.path_energy(shuffled, paths) > 5 * abs(metrics.path_energy(other, paths))
    assert metrics.path_wasserstein(shuffled, paths) > 1.5 * metrics.path_wasserstein(other, paths)


@pytest.mark.parametrize(
    "distance", [metrics.wasserstein, metrics.sliced_wasserstein, metrics.sinkhorn_divergence]
)
def test_weights_act_as_repeated_points(distance):
    rng = np.random.default_rng(0)
    x, y, a, b = (
        rng.normal(size=(9, 3)),
        rng.normal(size=(12, 3)),
        rng.integers(4, size=9),
        rng.integers(4, size=12),
    )
    assert distance(x, y, a=a, b=5 * b) == pytest.approx(
        distance(np.repeat(x, a, 0), np.repeat(y, b, 0)), rel=1e-4
    )


@pytest.mark.parametrize("distance", [metrics.energy, partial(metrics.mmd, bandwidth=1.0)])
def test_weights_reshape_a_law(distance):
    x, y = gaussian_quantiles(3000), gaussian_quantiles(3000, mean=0.5)
    assert abs(distance(x, y, a=np.exp(0.5 * x[:, 0]))) < 0.02 * distance(x, y)


def test_gaussian_closed_forms():
    x, y = gaussian_quantiles(3000), gaussian_quantiles(2900, mean=2)
    assert metrics.mmd(x, y, bandwidth=1) == pytest.approx(2 / np.sqrt(3) * (1 - np.exp(-4 / 6)), abs=1e-3)
    assert metrics.sinkhorn_divergence(x, y, epsilon=0.7) == pytest.approx(
        2, abs=1e-3
    )  # half the squared shift
    assert metrics.sinkhorn_divergence(x, x) == pytest.approx(0, abs=1e-9)
    cloud = np.random.default_rng(0).normal(size=(30, 4))
    assert metrics.sliced_wasserstein(cloud, cloud + 3, n_directions=20_000) == pytest.approx(3, rel=0.02)


def test_two_time_laws_see_only_their_pair():
    start = np.random.default_rng(0).normal(size=(1000, 1, 1))
    steady, flipping = np.tile(start, (1, 3, 1)), start[::-1] * [[1], [-1], [1]]
    assert abs(metrics.two_time_energy(steady, flipping, pairs=[(0, 2)])) < 0.01
    assert metrics.two_time_energy(steady, flipping, pairs=[(0, 1)]) > 0.1
    assert (
        0.05 < metrics.two_time_energy(steady, flipping) < metrics.two_time_energy(steady, flipping, [(0, 1)])
    )


def test_first_passage_times():
    times = np.arange(5.0)
    fast, slow = times[None, :, None] * [[[2]], [[1]]], times[None, :, None] * [[[1]], [[0]]]
    # They arrive at times 1 and 2, against 2 and never.
    assert metrics.first_passage_distance(fast, slow, times, lambda x: x[:, 0] >= 2) == pytest.approx(2)


@pytest.mark.parametrize(
    "call",
    [
        lambda: metrics.energy([[1, 2]], np.eye(2)),
        lambda: metrics.energy(np.eye(2), np.eye(3)),
        lambda: metrics.wasserstein([1, np.nan], [1, 2]),
        lambda: metrics.wasserstein([1], [2], p=0.5),
        lambda: metrics.path_energy(np.ones((3, 2, 4)), np.ones((3, 4, 2))),
        lambda: metrics.mmd([1, 2], [1, 2], a=[1, -1]),
        lambda: metrics.two_time_energy(np.ones((3, 2, 1)), np.ones((3, 2, 1)), [(0, 2)]),
    ],
)
def test_bad_input(call):
    with pytest.raises(tb.InputError):
        call()


@pytest.mark.parametrize("dim", [3, 80])
def test_energy_of_large_weighted_samples_with_repeated_points(dim):
    rng = np.random.default_rng(dim)
    x, y = rng.normal(size=(700, dim))[rng.integers(700, size=1100)], rng.normal(0.1, size=(901, dim))
    a, b = rng.dirichlet(np.ones(len(x))), rng.dirichlet(np.ones(len(y)))
    within = sum(w @ cdist(z, z) @ w / (1 - w @ w) for z, w in ((x, a), (y, b)))
    assert metrics.energy(x, y, a, b) == pytest.approx(2 * a @ cdist(x, y) @ b - within, abs=1e-8)


@pytest.mark.parametrize("p", [1, 2, 3.5])
def test_sliced_wasserstein_on_a_line_is_exact_for_any_two_sizes(p):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(42, 1)), rng.exponential(size=(35, 1))
    assert metrics.sliced_wasserstein(x, y, p) == pytest.approx(metrics.wasserstein(x, y, p))
