"""The shared parts of the spatial methods, against POT and against their definitions."""

import numpy as np
import ot
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.spatial.distance import cdist
from scipy.special import rel_entr

from trajbench.numerics.bilinear import Cost
from trajbench.numerics.density_ratio import density_ratio
from trajbench.numerics.gromov import Structure, fused_gromov
from trajbench.numerics.plans import DensePlan
from trajbench.numerics.procrustes import degrees_between, moved, pose, procrustes
from trajbench.numerics.simplex import Simplex

seeds = st.integers(0, 10**6)


@given(seeds, st.integers(1, 40), st.integers(1, 40), st.booleans())
def test_the_simplex_finds_pots_cost_for_each_of_a_sequence(seed, n, m, with_ties):
    rng, simplex = np.random.default_rng(seed), Simplex.even(n, m)
    for _ in range(3):
        costs = (rng.integers(3, size=(n, m)) if with_ties else rng.random((n, m))).astype(np.float32)
        plan = simplex.solve(costs).to_array()
        assert plan.sum(axis=1) == pytest.approx(1 / n)
        assert plan.sum(axis=0) == pytest.approx(1 / m)
        assert (plan * costs).sum() == pytest.approx(ot.emd2([], [], costs.astype(float)), abs=1e-8)


@given(seeds, st.integers(2, 12), st.integers(1, 20))
def test_factored_costs_are_what_they_are_named(seed, n, dim):
    rng = np.random.default_rng(seed)
    p, q = rng.dirichlet(np.ones(dim), n), rng.dirichlet(np.ones(dim), 7)
    cost = Cost.squared(p, q) * 3.0 + Cost.divergence(q, p).T
    expected = 3 * cdist(p, q, "sqeuclidean") + rel_entr(q[None], p[:, None]).sum(axis=2)
    assert cost.mean() == pytest.approx(expected.mean())
    assert cost.dense() == pytest.approx(expected, abs=1e-4)
    assert cost.balanced().dense() == pytest.approx(expected, abs=1e-4)


def test_the_linearised_distortion_is_the_four_index_sum():
    rng, seen = np.random.default_rng(0), []
    z, w, plan = rng.normal(size=(6, 2)), rng.normal(size=(5, 3)), rng.dirichlet(np.ones(30)).reshape(6, 5)
    first, second = Structure.squared(z), Structure.of(lambda rows: cdist(w[rows], w), 5, np.arange(5))
    fused_gromov(
        first, second, lambda cost: seen.append(cost) or DensePlan(plan), DensePlan(2 * plan), 1e-9, 5
    )
    gaps = cdist(z, z, "sqeuclidean")[:, None, :, None] - cdist(w, w)[None, :, None, :]
    assert len(seen) == 1
    assert seen[0].dense() == pytest.approx((gaps**2 * plan).sum(axis=(2, 3)), rel=1e-5)


@given(seeds, st.sampled_from([2, 3]))
def test_procrustes_never_mirrors_and_the_pose_ignores_the_frame(seed, axes):
    rng = np.random.default_rng(seed)
    points, turn = rng.normal(size=(20, axes)), stats.special_ortho_group.rvs(axes, random_state=seed)
    copy, weights = points @ turn.T + 5, np.append(np.zeros(5), rng.random(15))
    spoiled = np.vstack([rng.normal(size=(5, axes)), copy[5:]])
    assert degrees_between(procrustes(points, spoiled, weights)[0], turn) < 1e-6
    assert np.linalg.det(procrustes(points, points * [-1, 1, 1][:axes])[0]) == pytest.approx(1)
    assert moved(copy, pose(copy)) == pytest.approx(moved(points, pose(points)), abs=1e-8)


def test_the_density_ratio_of_two_normals():
    reference = stats.norm.ppf((np.arange(2000) + 0.5) / 2000)[:, None]
    ratios, x = density_ratio(reference + 0.5, reference), reference[:, 0]
    inside = np.abs(x) < 1.5
    assert np.log(ratios[inside]) == pytest.approx(0.5 * x[inside] - 0.125, abs=0.15)
