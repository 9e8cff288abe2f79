import numpy as np
import ot
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from scipy.stats import norm
from support import on_one_thread, plain_iteration

import trajbench as tb


def half_cost(x, y):
    return cdist(x, y, "sqeuclidean") / 2


def marginal_error(plan, a=None, b=None):
    matrix = plan.to_array()
    a, b = (1 / n if w is None else w for w, n in zip((a, b), matrix.shape, strict=True))
    return np.abs(matrix.sum(axis=1) - a).sum() + np.abs(matrix.sum(axis=0) - b).sum()


@pytest.mark.parametrize(("epsilon", "covariance"), [(1, 0.618034), (0.5, 0.780776), (2, 0.414214)])
def test_gaussian_bridge_covariance(epsilon, covariance):
    grid = np.linspace(-8, 8, 300)
    weights = norm.pdf(grid) / norm.pdf(grid).sum()
    plan = tb.sinkhorn(grid, grid, epsilon, weights, weights, tol=1e-10)
    assert grid @ plan.pull(grid) == pytest.approx(covariance, abs=1e-6)


@pytest.mark.parametrize("epsilon", [0.05, 1, 30])
def test_two_by_two(epsilon):
    points = [0, np.sqrt(2)]  # a cost of 1 for crossing
    assert tb.sinkhorn(points, points, epsilon).to_array()[0, 0] == pytest.approx(
        0.5 / (1 + np.exp(-1 / epsilon))
    )


@pytest.mark.parametrize("dim", [1, 3, 4, 30])
def test_agrees_with_pot(dim):
    rng = np.random.default_rng(dim)
    x, y = rng.normal(size=(37, dim)), rng.normal(1, 2, size=(301, dim))
    a, b = rng.dirichlet(np.ones(37)), rng.dirichlet(np.ones(301))
    epsilon = 0.02 * half_cost(x, y).mean()
    expected = ot.sinkhorn(a, b, half_cost(x, y), epsilon, "sinkhorn_log", 100_000, stopThr=1e-12)
    assert np.abs(tb.sinkhorn(x, y, epsilon, a, b, tol=1e-10).to_array() - expected).sum() < 1e-8


@pytest.mark.parametrize("penalties", [(1.0, 50.0), (0.3, 0.3), (2.0, None), (None, 2.0)])
def test_unbalanced_agrees_with_plain_iteration(penalties):
    rng = np.random.default_rng(0)
    x, y, a, b = rng.normal(size=(20, 2)), rng.normal(size=(30, 2)), rng.random(20), rng.random(30)
    plan = tb.sinkhorn(x, y, 0.1, a, b, 1e-11, source_penalty=penalties[0], target_penalty=penalties[1])
    np.testing.assert_allclose(plan.to_array(), plain_iteration(x, y, 0.1, a, b, penalties), atol=1e-8)


def test_unbalanced_single_pair():
    plan = tb.sinkhorn([0], [2], 0.5, [3], [5], 1e-10, source_penalty=1, target_penalty=4)
    assert np.log(plan.to_array().item()) == pytest.approx((np.log(3) + 4 * np.log(5) - 2) / 5.5)


@given(
    seed=st.integers(0, 10**6),
    n=st.integers(1, 60),
    m=st.integers(1, 60),
    dim=st.integers(1, 6),
    log_share=st.floats(-3.5, 2),
    log_scale=st.floats(-8, 8),
    offset=st.sampled_from([0, 1e5]),
    tol=st.sampled_from([1e-3, 1e-5, 1e-7]),
)
def test_the_tolerance_is_met_at_any_scale(seed, n, m, dim, log_share, log_scale, offset, tol):
    rng = np.random.default_rng(seed)
    x, y = (
        (rng.standard_t(3, (k, dim)) + 4 * rng.integers(2, size=(k, 1)) + offset) * 10**log_scale
        for k in (n, m)
    )
    a, b = rng.dirichlet(np.full(n, 0.5)), rng.dirichlet(np.full(m, 0.5))
    plan = tb.sinkhorn(x, y, 10**log_share * half_cost(x, y).mean(), a, b, tol)
    assert marginal_error(plan, a, b) <= tol * 1.01


def test_far_outliers_and_empty_points():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(50, 2)), rng.normal(size=(60, 2))
    x[0], y[0] = -300, 1000
    a = np.append(np.full(40, 1 / 40), np.zeros(10))
    plan = tb.sinkhorn(x, y, 0.1, a)
    assert marginal_error(plan, a) < 1e-4
    np.testing.assert_allclose(plan.pull(np.ones(60)), a, atol=1e-6)
    np.testing.assert_allclose(plan.push(np.ones(50)), 1 / 60, atol=1e-4)


def test_a_large_problem_is_the_same_on_any_number_of_threads():
    rng = np.random.default_rng(0)
    x, y = (rng.normal(size=(n, 5)) + 6 * (rng.random((n, 1)) < p) for n, p in ((1701, 0.3), (1603, 0.6)))
    threaded = tb.sinkhorn(x, y, 0.3)
    with on_one_thread():
        assert np.array_equal(tb.sinkhorn(x, y, 0.3).log_v, threaded.log_v)
    assert marginal_error(threaded) <= 1e-4


def test_too_few_iterations():
    x, y = np.random.default_rng(0).normal(size=(2, 50, 2))
    with pytest.raises(tb.NotConverged, match=r"residual\) of \d.*max_iter"):
        tb.sinkhorn(x, y, 0.01, max_iter=3)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"epsilon": 0}, "epsilon must be above 0"),
        ({"y": np.ones((3, 3))}, "3 features where 2"),
        ({"a": [1, -1, 1]}, "non-negative"),
        ({"a": [1, 1, 1]}, "equal totals"),
        ({"b": [1]}, "one weight for each of 3"),
        ({"x": np.zeros((10**6, 2)), "y": np.zeros((10**6, 2))}, "at most 1e.11 pairs"),
    ],
)
def test_bad_input(changes, message):
    with pytest.raises(tb.InputError, match=message):
        tb.sinkhorn(**{"x": np.eye(3, 2), "y": np.eye(3, 2), "epsilon": 1.0, **changes})
