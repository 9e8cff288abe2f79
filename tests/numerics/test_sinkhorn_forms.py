"""Dense, sparse, streamed, batched and on a torch device: one answer."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist
from support import clusters, on_one_thread, plain_iteration

import trajbench as tb
from trajbench.numerics import batched, marginals, torch_sweeps
from trajbench.numerics.batched import Problem, solve_all
from trajbench.numerics.distances import mean_cost, median_cost
from trajbench.numerics.marginals import Resources
from trajbench.numerics.sinkhorn import Side, solve

CUDA = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.fixture
def forms(monkeypatch):
    """The forms that the kernel has taken, in order."""
    seen, hold = [], marginals.Marginals._hold

    def spy(self, log_v):
        seen.append(type(held := hold(self, log_v)).__name__)
        return held

    monkeypatch.setattr(marginals.Marginals, "_hold", spy)
    return seen


@pytest.mark.parametrize("penalties", [(None, None), (30.0, None), (None, 30.0), (20.0, 200.0)])
@pytest.mark.parametrize("tol", [1e-4, 1e-9])
@pytest.mark.parametrize(
    ("form", "options"),
    [
        ("Dense", {}),
        ("Streamed", {"memory_gb": 1e-9}),
        ("OnDevice", {"device": "cpu"}),
        ("OnDevice", {"device": "cpu", "memory_gb": 1e-9}),
        pytest.param("OnDevice", {"device": "cuda"}, marks=CUDA),
    ],
)
def test_each_form_agrees_with_plain_iteration(forms, monkeypatch, form, options, tol, penalties):
    monkeypatch.setattr(torch_sweeps, "_BLOCK", 2000)
    (x, y), rng = clusters(90, dim=6), np.random.default_rng(0)
    x, a, b = x[:53], rng.dirichlet(np.ones(53)), rng.dirichlet(np.ones(90))
    plan = tb.sinkhorn(
        x, y, 2.0, a, b, tol, source_penalty=penalties[0], target_penalty=penalties[1], **options
    )
    assert set(forms) == {form}
    assert np.abs(plan.to_array() - plain_iteration(x, y, 2.0, a, b, penalties)).sum() < 30 * tol


@pytest.mark.parametrize("penalty", [None, 50.0])
def test_a_peaked_kernel_is_truncated_without_loss(forms, monkeypatch, penalty):
    x, y = clusters(600)
    sparse = tb.sinkhorn(x, y, 0.1, tol=1e-8, source_penalty=penalty).to_array()
    assert forms[-1] == "Sparse"
    monkeypatch.setattr(marginals, "_SPARSE_FROM", np.inf)
    assert np.abs(tb.sinkhorn(x, y, 0.1, tol=1e-8, source_penalty=penalty).to_array() - sparse).sum() < 1e-5
    assert forms[-1] == "Dense"
    assert np.abs(sparse.sum(axis=0) - 1 / 600).sum() <= 1e-8


@pytest.mark.parametrize("options", [{"epsilon": 0.2}, {"epsilon": 8.0, "memory_gb": 1e-3}])
def test_sparse_and_streamed_are_the_same_on_any_number_of_threads(options):
    x, y = clusters(1400)
    threaded = tb.sinkhorn(x, y, **options)
    with on_one_thread():
        assert np.array_equal(tb.sinkhorn(x, y, **options).log_v, threaded.log_v)


@given(
    seed=st.integers(0, 10**6),
    n=st.integers(1, 250),
    m=st.integers(1, 250),
    dim=st.sampled_from([1, 2, 30]),
    log_share=st.floats(-7, -3),
    tol=st.sampled_from([1e-4, 1e-6]),
)
def test_the_tolerance_is_met_however_small_epsilon_is(seed, n, m, dim, log_share, tol):
    rng = np.random.default_rng(seed)
    x, y = (rng.standard_t(4, (k, dim)) + 9 * rng.integers(3, size=(k, 1)) for k in (n, m))
    a, b = rng.dirichlet(np.ones(n)), rng.dirichlet(np.ones(m))
    plan = tb.sinkhorn(x, y, 10**log_share * mean_cost(x, y), a, b, tol).to_array()
    assert np.abs(plan.sum(axis=1) - a).sum() + np.abs(plan.sum(axis=0) - b).sum() <= tol


def test_a_tiny_epsilon_gives_the_assignment_and_a_tinier_one_is_refused():
    x, y = clusters(200)
    best = linear_sum_assignment(cdist(x, y, "sqeuclidean"))
    assert tb.sinkhorn(x, y, 1e-8 * mean_cost(x, y)).to_array()[best].sum() == pytest.approx(1, abs=1e-3)
    with pytest.raises(tb.InputError, match="too small beside the distances"):
        tb.sinkhorn(x, y, 1e-15 * mean_cost(x, y))


@pytest.mark.parametrize("penalties", [(None, None), (0.7, None), (0.7, 3.0)])
def test_a_batch_agrees_with_plain_iteration_and_needs_no_general_solver(monkeypatch, penalties):
    monkeypatch.setattr(batched, "solve", None)
    rng, problems, expected = np.random.default_rng(0), [], []
    for sizes in [(1, 1), (1, 7), (30, 3), (41, 50), (150, 120)]:
        points = [rng.normal(k, 1, (size, 3)) for k, size in enumerate(sizes)]
        masses, references = ([rng.dirichlet(np.ones(size)) for size in sizes] for _ in range(2))
        sides = map(
            Side, points, masses, [tau or np.inf for tau in penalties], map(np.log, references), strict=True
        )
        problems.append(Problem(*sides, 0.3))
        expected.append(plain_iteration(*points, 0.3, *masses, penalties, references))
        general = solve(problems[-1].source, problems[-1].target, 0.3, Resources(1e-9), 1000)
        assert np.abs(general.to_array() - expected[-1]).sum() < 1e-7
    for plan, matrix in zip(solve_all(problems, Resources(1e-5), 1000), expected, strict=True):
        assert np.abs(plan.to_array() - matrix).sum() < 2e-4 * matrix.sum()


@given(st.integers(0, 10**6), st.floats(-6, 1), st.floats(-6, 6))
def test_a_batch_never_returns_an_unconverged_plan(seed, log_share, log_scale):
    x, y = (cloud * 10**log_scale for cloud in clusters(25, dim=3, seed=seed))
    problem = Problem(Side.uniform(x), Side.uniform(y[:20]), 10**log_share * mean_cost(x, y))
    plan = solve_all([problem], Resources(1e-4), 10_000)[0].to_array()
    assert np.abs(plan.sum(axis=1) - 1 / 25).sum() + np.abs(plan.sum(axis=0) - 1 / 20).sum() <= 1e-4


@pytest.mark.parametrize("sizes", [(1, 1), (5, 7), (40, 31)])
def test_mean_and_median_cost(sizes):
    x, y = (cloud[:size] + 1e6 for cloud, size in zip(clusters(40), sizes, strict=True))
    costs = cdist(x, y, "sqeuclidean") / 2
    assert (mean_cost(x, y), median_cost(x, y)) == pytest.approx((costs.mean(), np.median(costs)))


def test_a_device_that_is_not_there_is_named():
    with pytest.raises(tb.InputError, match="device of wot is 'gpu9', which cannot be used"):
        tb.estimator("wot", device="gpu9")
