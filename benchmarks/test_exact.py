"""Exact transport for the squared cost, from points to plan."""

import numpy as np
import ot
import pytest

from trajbench.numerics.exact import exact_transport

pytestmark = pytest.mark.parametrize(("n", "dim"), [(500, 4), (3000, 30)])


def problem(n, dim):
    rng = np.random.default_rng(2027)
    return f"exact transport, {n} points", rng.normal(size=(n, dim)), rng.normal(0.5, 1.2, size=(n + 17, dim))


def test_trajbench(race, n, dim):
    name, x, y = problem(n, dim)
    cost = race(name, "trajbench", lambda: exact_transport(x, y)[1], "cost {:.9f}".format)
    assert cost == pytest.approx(ot.emd2([], [], ot.dist(x, y), numItermax=10**8))


def test_pot(race, n, dim):
    name, x, y = problem(n, dim)
    assert (
        race(name, "POT", lambda: ot.emd2([], [], ot.dist(x, y), numItermax=10**8), "cost {:.9f}".format) > 0
    )
