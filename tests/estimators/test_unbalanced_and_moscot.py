import numpy as np
import ot
import pytest
from scipy.spatial.distance import cdist
from support import clusters, course, total_variation, transport_cost

import trajbench as tb
from trajbench.numerics.distances import mean_cost


def coupling(name, data, priors=None, **settings):
    return tb.estimator(name, **settings).fit(data, priors, rng=0).coupling(0, 1)


@pytest.mark.parametrize("reference", ["product", "uniform", "counting"])
def test_unbalanced_ot_agrees_with_pot_under_each_reference(reference):
    rng = np.random.default_rng(0)
    x, y, rates = rng.normal(size=(30, 2)), rng.normal(0.5, 1, (45, 2)), rng.normal(0, 1, 75)
    a, b = 2 * np.exp(rates[:30]) / np.exp(rates[:30]).sum(), np.full(45, 2 / 45)
    measure = {
        "product": np.outer(a, b),
        "uniform": np.full((30, 45), 1 / 1350),
        "counting": np.ones((30, 45)),
    }
    expected = ot.sinkhorn_unbalanced(
        a,
        b,
        cdist(x, y, "sqeuclidean") / 2,
        0.25,
        (0.6, 4),
        c=measure[reference],
        numItermax=10**5,
        stopThr=1e-13,
    )
    priors = tb.Priors(sigma=0.5, growth=rates, population={0: 1, 1: 2})
    settings = {"source_penalty": 0.6, "target_penalty": 4.0, "reference": reference, "tol": 1e-9}
    found = coupling("unbalanced-ot", course([x, y]), priors, **settings).to_array()
    assert np.abs(found - expected / expected.sum()).sum() < 1e-6


def test_unbalanced_ot_becomes_entropic_ot_under_heavy_penalties():
    data, priors = course(clusters(60, dim=3)), tb.Priors(sigma=0.8)
    heavy = tb.estimator("unbalanced-ot", source_penalty=1e6, target_penalty=1e6).fit(data, priors)
    balanced = tb.estimator("entropic-ot").fit(data, priors)
    assert total_variation(heavy, balanced) < 1e-3
    assert total_variation(tb.estimator("unbalanced-ot").fit(data, priors), balanced) > 0.1


def test_unbalanced_ot_learns_the_growth_of_each_cluster_from_population_sizes():
    """One cluster triples and the other stays, so the population doubles."""
    sides = np.repeat([0.0, 9, 0, 9], [40, 40, 90, 30])
    data = tb.Snapshots(sides + 0.1 * np.random.default_rng(0).normal(size=200), np.repeat([0, 2], [80, 120]))
    fit = tb.estimator("unbalanced-ot").fit(data, tb.Priors(sigma=0.1, population={0: 1, 2: 2}))
    np.testing.assert_allclose(fit.growth()[:80], np.log(3) / 2 * (sides[:80] == 0), atol=0.01)


def test_moscot_is_entropic_ot_with_epsilon_times_the_mean_cost():
    x, y = clusters(80, dim=5)
    priors = tb.Priors(sigma=np.sqrt(0.02 * mean_cost(x, y)))
    fits = [
        tb.estimator("moscot", epsilon=0.02, tol=1e-7).fit(course([x, y])),
        tb.estimator("moscot", epsilon=0.02, tol=1e-7, memory_gb=1e-9).fit(course([x, y])),
        tb.estimator("entropic-ot", tol=1e-7).fit(course([x, y]), priors),
    ]
    assert max(total_variation(fits[0], other) for other in fits[1:]) < 1e-5


def test_moscots_taus_are_exponents_and_its_growth_is_the_prior_at_tau_1():
    (x, y), rates = clusters(40, dim=3), np.random.default_rng(0).normal(size=80)
    data, priors = course([x, y]), tb.Priors(growth=rates)
    kernel, v = np.exp(-cdist(x, y, "sqeuclidean") / 2 / (0.05 * mean_cost(x, y))), np.ones(40)
    for _ in range(2000):
        u = (np.exp(rates[:40]) / np.exp(rates[:40]).sum() / (kernel @ v)) ** 0.8
        v = (1 / 40 / (u @ kernel)) ** 0.95
    expected = u[:, None] * kernel * v
    found = coupling("moscot", data, priors, epsilon=0.05, tau_a=0.8, tau_b=0.95, tol=1e-9).to_array()
    assert np.abs(found - expected / expected.sum()).sum() < 1e-6
    assert np.ptp(tb.estimator("moscot").fit(data, priors).growth()[:40] - rates[:40]) < 1e-4


def test_rank_one_is_the_product_of_the_marginals():
    rates = np.random.default_rng(0).normal(size=60)
    found = coupling(
        "moscot-lowrank", course(clusters(30)), tb.Priors(growth=rates), rank=1, tol=1e-9
    ).to_array()
    np.testing.assert_allclose(
        found, np.outer(np.exp(rates[:30]) / np.exp(rates[:30]).sum(), np.full(30, 1 / 30))
    )


def test_rank_k_gives_uniform_blocks_on_k_matching_clusters():
    rng, kinds = np.random.default_rng(0), np.repeat(range(4), [10, 20, 30, 40])
    x, y = (20 * np.eye(4)[k] + rng.normal(size=(len(k), 4)) for k in (kinds, np.tile(kinds, 2)))
    blocks = kinds[:, None] == np.tile(kinds, 2)
    expected = blocks / blocks.sum(axis=1, keepdims=True) / 100
    assert np.abs(coupling("moscot-lowrank", course([x, y + 3]), rank=4).to_array() - expected).sum() < 2e-3


def test_low_rank_meets_its_marginals_and_approaches_exact_transport():
    x, y = clusters(300, dim=3)
    costs = []
    for rank in (3, 12, 60):
        plan = coupling("moscot-lowrank", course([x, y[:250]]), rank=rank, tol=1e-5)
        matrix = plan.to_array()
        assert np.linalg.matrix_rank(matrix) <= rank
        assert np.abs(matrix.sum(axis=1) - 1 / 300).sum() + np.abs(matrix.sum(axis=0) - 1 / 250).sum() < 1e-5
        np.testing.assert_allclose(plan.push(x), matrix.T @ x, atol=1e-12)
        costs.append(transport_cost(plan, x, y[:250]))
    exact = tb.metrics.wasserstein(x, y[:250]) ** 2
    assert costs[0] > costs[1] > costs[2] > exact > costs[2] - 0.05 * 2 * mean_cost(x, y)


def test_low_rank_paths_follow_its_coupling():
    x, y = clusters(12, dim=2)
    fit = tb.estimator("moscot-lowrank", rank=3).fit(course([x, y]), rng=0)
    starts, ends = (
        cdist(at, cloud).argmin(axis=1)
        for at, cloud in zip(fit.paths([0, 1], 50_000, 0).swapaxes(0, 1), (x, y), strict=True)
    )
    counted = np.bincount(12 * starts + ends, minlength=144).reshape(12, 12) / 50_000
    assert np.abs(counted - fit.coupling(0, 1).to_array()).sum() < 0.05


def test_full_rank_refuses_a_million_cells_at_once_and_low_rank_does_not():
    data = course(np.random.default_rng(0).normal(size=(2, 400_000, 1)))
    with pytest.raises(tb.InputError, match="moscot-lowrank takes more"):
        tb.estimator("moscot").fit(data)
    assert tb.estimator("moscot-lowrank").why_not(data, tb.Priors()) is None
