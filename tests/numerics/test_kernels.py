import numpy as np
import pytest
from scipy import stats
from scipy.spatial.distance import cdist
from scipy.special import logsumexp

from trajbench.numerics import simd
from trajbench.numerics.distances import nearest, total_distance
from trajbench.numerics.gibbs import Gibbs
from trajbench.numerics.noise import estimate_sigma
from trajbench.numerics.normals import fill_normal
from trajbench.numerics.sampling import thin
from trajbench.numerics.simd import exp_above, log_positive
from trajbench.numerics.stored_gibbs import StoredGibbs


def test_exp_and_log():
    z = np.linspace(-690, 690, 4001)
    np.testing.assert_allclose([exp_above(v, -699.0) for v in z], np.exp(z), rtol=2e-13)
    np.testing.assert_allclose([log_positive(v) for v in np.exp(z)], z, rtol=1e-13, atol=1e-13)
    assert exp_above(-np.inf, -60.0) == exp_above(-61.0, -60.0) == 0


@pytest.mark.parametrize("kind", [Gibbs, StoredGibbs])
@pytest.mark.parametrize(("epsilon", "spread"), [(1.0, 1.0), (1e-3, 1.0), (1e-3, 3000.0)])
def test_log_sums_at_any_range(kind, epsilon, spread):
    rng = np.random.default_rng(0)
    x, y, logs = rng.normal(size=(70, 5)), rng.normal(size=(531, 5)), spread * rng.normal(size=531)
    logs[::7] = -np.inf
    expected = logsumexp(logs - cdist(x, y, "sqeuclidean") / (2 * epsilon), axis=1)
    np.testing.assert_allclose(kind(x, y, epsilon).log_sums(logs), expected, rtol=0, atol=1e-6)


@pytest.mark.parametrize("n", [1, 3, 70, 2303])
def test_a_symmetric_kernel_gives_the_same_sums(n):
    rng = np.random.default_rng(0)
    x, logs = rng.normal(size=(n, 3)), 100 * rng.normal(size=n)
    np.testing.assert_allclose(
        StoredGibbs(x, x, 0.01).log_sums(logs), Gibbs(x, x, 0.01).log_sums(logs), atol=1e-6
    )


def test_normals_are_normal_and_independent():
    draws = np.empty((3, 1_000_000))
    for out, (key, draw) in zip(draws, [(5, 0), (5, 1), (987654321, 0)], strict=True):
        fill_normal(out, np.uint64(key), draw)
    assert stats.kstest(draws.ravel(), "norm").pvalue > 0.01
    assert (np.abs(draws) > 4).sum() == pytest.approx(draws.size * 2 * stats.norm.sf(4), rel=0.25)
    # Halves share a radius, and neighbours share most of a counter.
    series = [*draws.reshape(6, -1), np.roll(draws[0, :500_000], 1)]
    for power in (1, 2):
        assert np.abs(np.corrcoef(np.power(series, power)) - np.eye(7)).max() < 0.006


@pytest.mark.parametrize("dim", [2, 15, 100])
def test_distances(dim):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(900, dim)), rng.normal(size=(700, dim))
    a, b = rng.random(900), rng.random(700)
    assert total_distance(x, y, a, b) == pytest.approx(a @ cdist(x, y) @ b)
    assert np.array_equal(nearest(x, y), cdist(x, y).argmin(axis=1))


def test_thinning_keeps_each_row_in_proportion():
    weights = np.array([0.0, 1, 2, 7])
    assert np.bincount(thin(weights, 100, np.random.default_rng(0))).tolist() == [0, 10, 20, 70]


def test_sigma_of_brownian_motion_from_a_point():
    rng, times = np.random.default_rng(0), np.linspace(3, 7, 5)
    clouds = [2 * t + 0.7 * np.sqrt(t - 3) * rng.normal(size=(3000, 3)) for t in times]
    assert estimate_sigma(clouds, times) == pytest.approx(0.7, rel=0.02)


def test_sigma_of_one_brownian_path():
    times = np.linspace(0, 4, 2001)
    path = np.cumsum(0.7 * np.sqrt(0.002) * np.random.default_rng(0).normal(size=(2001, 1, 3)), axis=0)
    assert estimate_sigma(list(path), times) == pytest.approx(0.7, rel=0.03)


def test_a_cached_kernel_is_stale_once_a_shared_file_changes(monkeypatch):
    def twice(x):
        return 2 * x

    def compilations():
        compiled = simd.kernel(twice)
        compiled(1.0)
        return len(compiled.stats.cache_misses)

    compilations()
    assert compilations() == 0
    monkeypatch.setattr(simd, "_SHARED_STAMP", "edited")
    assert compilations() == 1
