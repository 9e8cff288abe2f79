"""Entropic transport from points to an L1 marginal error of 1e-4, on eight clusters in 30 dimensions."""

import warnings
from functools import cache

import numpy as np
import ot
import pytest
from support import clusters

import trajbench as tb

TOL, OTT_ITERATIONS = 1e-4, 1000
pytestmark = [pytest.mark.parametrize("n", [1000, 4000]), pytest.mark.parametrize("share", [0.05, 0.005])]


@cache
def problem(n, share):
    x, y = clusters(n)
    return f"sinkhorn, {n} points, epsilon {share:.1%}", x, y, share * ot.dist(x, y).mean() / 2


def marginal_error(plan):
    plan = np.asarray(plan, dtype=float)
    return sum(np.abs(plan.sum(axis=axis) - 1 / len(plan)).sum() for axis in (0, 1))


def described(plan):
    error = marginal_error(plan)
    return f"error {error:.1e}" + " (stopped short: its time is a lower bound)" * bool(error > 1.05 * TOL)


def test_trajbench(race, n, share):
    name, x, y, epsilon = problem(n, share)
    plan = race(
        name, "trajbench", lambda: tb.sinkhorn(x, y, epsilon, tol=TOL), lambda p: described(p.to_array()), 9
    )
    assert marginal_error(plan.to_array()) <= TOL


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_pot(race, n, share, dtype):
    """POT stops on an L2 error, so it is given just the iterations that this L1 error needs."""
    name, x, y, epsilon = problem(n, share)
    x, y, a = x.astype(dtype), y.astype(dtype), np.full(n, 1 / n, dtype)

    def solve(iterations):
        return ot.sinkhorn(
            a, a, ot.dist(x, y) / 2, x.dtype.type(epsilon), numItermax=iterations, stopThr=0, warn=False
        )

    with warnings.catch_warnings(action="ignore"):
        kernel, u, needed = np.exp(ot.dist(x, y) / x.dtype.type(-2 * epsilon)), a, 0
        while np.abs((v := a / (u @ kernel)) * ((u := a / (kernel @ v)) @ kernel) - a).sum() > TOL:
            needed += 1
        if not np.isfinite(u).all() or not np.isfinite(v).all():
            pytest.skip(f"POT overflows in {dtype}")
        plan = race(
            name, f"POT, {dtype}", lambda: solve(needed + 1), described, rounds=5 if needed < 500 else 1
        )
    assert marginal_error(plan) <= 1.05 * TOL


def test_ott_jax(race, n, share):
    import jax
    from ott.geometry import costs, geometry
    from ott.solvers import linear

    name, x, y, epsilon = problem(n, share)
    x, y = jax.numpy.asarray(x), jax.numpy.asarray(y)

    def solve(x, y):
        space = geometry.Geometry(costs.SqEuclidean().all_pairs(x, y) / 2, epsilon=epsilon)
        return linear.solve(space, threshold=TOL, max_iterations=OTT_ITERATIONS).matrix

    compiled = jax.jit(solve).lower(x, y).compile()
    plan = race(name, "OTT-JAX, log domain", lambda: compiled(x, y).block_until_ready(), described, rounds=1)
    assert np.isfinite(plan).all()
