import numpy as np
import ot
import pytest
from scipy import sparse
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

import trajbench as tb
from trajbench.numerics.exact import exact_transport
from trajbench.numerics.gibbs import Gibbs
from trajbench.numerics.plans import Composed, GibbsPlan, ProductPlan, SparsePlan

RNG = np.random.default_rng(0)
X, Y, U, V = RNG.normal(size=(5, 2)), RNG.normal(size=(7, 2)), RNG.random(5), RNG.random(7)
MATRIX = np.outer(U, V) * np.exp(-cdist(X, Y, "sqeuclidean") / 2)
THINNED = MATRIX * (np.add.outer(range(5), range(7)) % 3 == 0)
PLANS = {
    "gibbs": (GibbsPlan(Gibbs(X, Y, 1.0), np.log(U), np.log(V)), MATRIX),
    "sparse": (SparsePlan(sparse.csr_array(THINNED)), THINNED),
    "product": (ProductPlan(U, V), np.outer(U, V)),
}


@pytest.mark.parametrize(("plan", "matrix"), PLANS.values(), ids=PLANS)
def test_a_plan_acts_as_its_matrix(plan, matrix):
    steps = matrix / matrix.sum(axis=1, keepdims=True)
    np.testing.assert_allclose(plan.to_array(), matrix)
    np.testing.assert_allclose(plan.push(U), U @ matrix)
    np.testing.assert_allclose(plan.pull(Y), matrix @ Y)
    np.testing.assert_allclose(plan.expect(Y), steps @ Y)
    np.testing.assert_allclose(plan.transition().to_array(), steps)
    np.testing.assert_allclose(plan.scaled(U, V).to_array(), matrix * np.exp(np.add.outer(U, V)))
    rows = np.tile(np.arange(5), 20_000)
    counts = np.zeros((5, 7))
    np.add.at(counts, (rows, plan.draw(rows, np.random.default_rng(0))), 1)
    np.testing.assert_allclose(counts / 20_000, steps, atol=0.012)
    assert not counts[matrix == 0].any()
    with pytest.raises(tb.InputError, match="each of 5 sources"):
        plan.push(V)


def test_a_product_of_plans():
    rows, columns = np.array([2, 0, 4, 1, 3]), np.array([1, 2, 3, 4, 0])
    product = Composed([PLANS["gibbs"][0], PLANS["sparse"][0].T], rows, columns)
    matrix = (MATRIX @ THINNED.T)[np.ix_(rows, columns)]
    np.testing.assert_allclose(product.to_array(), matrix)
    np.testing.assert_allclose(product.push(U), U @ matrix)
    np.testing.assert_allclose(product.pull(X), matrix @ X)


@pytest.mark.parametrize("sizes", [(1, 7), (7, 1), (37, 61), (1400, 1500)])
@pytest.mark.parametrize("kind", ["plain", "ties", "outlier"])
def test_exact_transport_between_unequal_clouds_agrees_with_pot(sizes, kind):
    rng = np.random.default_rng(0)
    x, y = (rng.normal(size=(n, 3)).round(0 if kind == "ties" else 9) for n in sizes)
    x[0] *= 1000 if kind == "outlier" else 1
    plan, cost = exact_transport(x, y)
    assert cost == pytest.approx(ot.emd2([], [], cdist(x, y) ** 2, numItermax=10**8), rel=1e-9)
    for axis, n in zip((1, 0), sizes, strict=True):
        np.testing.assert_allclose(plan.matrix.sum(axis=axis), 1 / n)


@pytest.mark.parametrize("sizes", [(1, 7), (7, 1), (37, 61), (1400, 1500)])
@pytest.mark.parametrize("decades", [1, 30])
def test_exact_transport_with_weights_agrees_with_pot(sizes, decades):
    rng = np.random.default_rng(1)
    x, y = (rng.normal(size=(n, 3)).round(1) for n in sizes)
    a, b = (w / w.sum() for w in (10 ** rng.uniform(-decades, 0, n) for n in sizes))
    plan, cost = exact_transport(x, y, a=a, b=b)
    assert cost == pytest.approx(ot.emd2(a, b, cdist(x, y) ** 2, numItermax=10**8), rel=1e-9)
    for axis, weights in ((1, a), (0, b)):
        np.testing.assert_allclose(plan.matrix.sum(axis=axis), weights, atol=1e-14)


@pytest.mark.parametrize(("n", "dim"), [(40, 1), (40, 3), (500, 3)])
@pytest.mark.parametrize("p", [1, 2])
@pytest.mark.parametrize("scale", [1e-9, 1, 1e9])
def test_exact_transport_agrees_with_assignment(n, dim, p, scale):
    x, y = scale * np.random.default_rng(n).normal([[[0]], [[1]]], 1, size=(2, n, dim))
    cost = cdist(x, y) ** p
    assert exact_transport(x, y, p)[1] == pytest.approx(
        cost[linear_sum_assignment(cost)].mean(), rel=1e-9, abs=0
    )
