"""Each compiled field against its formula, written again in NumPy."""

import numpy as np
import pytest
from scipy.special import expit, logsumexp
from support import process
from trajbench.simulators import gradient_flow
from trajbench.simulators.potentials import gaussian_wells

import trajbench as tb


def wells(x, *centres):
    return np.prod([((x - np.pad(c, (0, x.shape[1] - 2))) ** 2).sum(axis=1) for c in centres], axis=0)


def tree(x):
    turns = np.array([[1, 0.5], [1, -0.5], [-1, 0.5], [-1, -0.5]])
    middles = expit(3 * (x[:, :1] - [1.3, 2.8])) @ turns.T
    return -4 * x[:, 0] - 0.32 * logsumexp(-((x[:, 1:] - middles) ** 2) / (2 * 0.12**2), axis=1)


def polar(radius, angle):
    return radius * np.array([np.cos(angle), np.sin(angle)])


POTENTIALS = {
    "ou": lambda x: (x[:, 0] ** 2 + 3 * x[:, 1] ** 2) / 2,
    "tree": tree,
    "bistable": lambda x: wells(x, [1.15] * 2, [-1] * 2),
    "tristable": lambda x: 4 * wells(x, polar(0.95, np.pi / 6), polar(1.05, 5 * np.pi / 6), [0, -1]),
    "shifting": lambda x, t: (x[:, 0] ** 2 + 1.5 - 2 * t) ** 2 / 2 + 3 * (x[:, 1] - 0.8 * t) ** 2,
    "mfl-a": lambda x, t: (
        (x[:, 0] ** 2 - 2.25) ** 2 / 2 + 10 * (x[:, 1] + t) ** 2 + 10 * (x[:, 2:] ** 2).sum(1)
    ),
    "mfl-b": lambda x: 1.25 * wells(x, [1.4] * 2, [-1.25] * 2) + 10 * (x[:, 2:] ** 2).sum(1),
}


def points(n_axes):
    return np.random.default_rng(0).uniform(0, 1.5, (40, n_axes)) * np.where(np.arange(n_axes) == 0, 2, 1)


@pytest.mark.parametrize("name", POTENTIALS)
def test_the_drift_is_minus_the_gradient(name):
    x = points(process(name).n_axes) - 0.5
    np.testing.assert_allclose(
        process(name).velocity(x, 0.3), gradient_flow(POTENTIALS[name])(x, 0.3), atol=1e-5
    )


def test_gaussian_wells():
    centres, depths, widths, x = points(3)[:2], np.array([2.0, 3.0]), np.array([0.5, 0.8]), points(3)

    def potential(x):
        return 0.25 * (x**2).sum(1) - np.exp(-((x[:, None] - centres) ** 2).sum(2) / (2 * widths**2)) @ depths

    np.testing.assert_allclose(
        gaussian_wells(centres, depths, widths, 0.5)(x, 0), gradient_flow(potential)(x, 0), atol=1e-7
    )


def three_genes(a, b, c):
    shared = 1 + 0.5 * a**2 + b**2 + 10 * c**2 + 0.8
    return (0.5 * a**2 + 0.8) / shared - 0.4 * a, (b**2 + 0.8) / shared - 0.4 * b, c**2 / (1 + c**2) - 0.4 * c


def stvcr(r, g, b, x, y):
    return (
        r**4 / (1 + r**4) + 1 / (1 + g**4 + 10 * b**4) - r + np.maximum(abs(x) - 1, 0) * np.exp(-0.3),
        g**4 / (1 + g**4) + 1 / (1 + r**4 + 10 * b**4) - g + np.maximum(1 - abs(x), 0) * np.exp(-0.3),
        b**2 / (1 + b**2) - 0.4 * b,
        np.sign(x) * np.exp(-4 * b - 4 * g) * r**2 * (r - 2) ** 2,
        0 * y,
    )


def wave(a, b, x, y):
    behind = expit((-0.4 - x) / 0.15)
    return 10 * (2 * behind - a), 10 * (2 - 2 * behind - b), 0 * x, 0 * y


FORMULAS = {
    "three-gene-tigon": three_genes,
    "toggle": lambda a, b: (5 / (2 + 4 * b**2) - a, 5 / (2 + 4 * a**2) - b),
    "limit-cycle": lambda x, y: (4 * (1 - x * x - y * y) * x - 3 * y, 4 * (1 - x * x - y * y) * y + 3 * x),
    "stvcr": stvcr,
    "wave": wave,
    "crossing": lambda a, b, x, y: (0 * a, 0 * b + 0.5, 3 * a, 0 * y),
}


@pytest.mark.parametrize("name", FORMULAS)
def test_the_velocity_follows_its_formula(name):
    x = points(process(name).n_axes) - 0.4
    np.testing.assert_allclose(process(name).velocity(x, 0.3), np.transpose(FORMULAS[name](*x.T)), atol=1e-9)


def test_the_network_prior_has_the_signs_of_the_jacobian():
    simulation, x = tb.simulate("gene-network", rng=0, n_cells=2), np.full((1, 8), 0.7)
    jacobian = (simulation.truth.drift(x + 1e-6 * np.eye(8), 0) - simulation.truth.drift(x, 0)).T / 1e-6
    assert np.array_equal(np.sign((jacobian + np.eye(8)).round(3)), simulation.priors.network)


@pytest.mark.parametrize(
    ("name", "formula"),
    [
        ("bistable", lambda x: 2.5 * (1 + np.tanh(2 * x[0]))),
        ("mfl-b", lambda x: 5 * (1 + np.tanh(2 * x[0]))),
        ("three-gene", lambda x: 8 * 0.065 * x[1] ** 2 / (1 + x[1] ** 2)),
        ("stvcr", lambda x: 0.7 * x[0] ** 4 / (1 + x[0] ** 4) - 0.6 * x[1] ** 4 / (1 + x[1] ** 4)),
    ],
)
def test_growth_follows_its_formula(name, formula):
    simulation = tb.simulate(name, rng=0, n_cells=20)
    np.testing.assert_allclose(simulation.truth.growth(), formula(simulation.data.x.T), atol=1e-12)
    np.testing.assert_array_equal(simulation.priors.growth, simulation.truth.growth())
