"""Euler-Maruyama for 100,000 cells and 200 steps, and a million cells of sparse counts."""

from dataclasses import replace

import numba
import numpy as np
import pytest

import trajbench as tb

N_CELLS, N_STEPS = 100_000, 200
names = pytest.mark.parametrize("name", ["ou", "bistable", "tree", "three-gene-tigon"])


def torch_drift(name):
    """The same drifts, with their gradients worked out by hand."""
    import torch

    rates, p, q = torch.tensor([1.0, 3.0]), torch.tensor([1.15, 1.15, 0, 0]), torch.tensor([-1.0, -1, 0, 0])
    turns, forks = torch.tensor([[1, 0.5], [1, -0.5], [-1, 0.5], [-1, -0.5]]).T, torch.tensor([1.3, 2.8])
    on = torch.diag(torch.tensor([0.5, 1, 1]))
    total, basal = torch.tensor([[0.5, 1, 10], [0.5, 1, 10], [0, 0, 1]]).T, torch.tensor([0.8, 0.8, 0])

    def bistable(x):
        to_p, to_q = p - x, q - x
        return 2 * (to_p * to_q.square().sum(1, True) + to_q * to_p.square().sum(1, True))

    def tree(x):
        passed = torch.sigmoid(3 * (x[:, :1] - forks))
        gaps = x[:, 1:] - passed @ turns
        pulls = torch.softmax(gaps.square() * (-0.5 / 0.12**2), dim=1) * gaps * (0.32 / 0.12**2)
        return torch.stack([4 + (pulls * ((3 * passed * (1 - passed)) @ turns)).sum(1), -pulls.sum(1)], dim=1)

    def circuit(x):
        squares = x.square()
        return (basal + squares @ on) / (1 + basal + squares @ total) - 0.4 * x

    return {"ou": lambda x: -rates * x, "bistable": bistable, "tree": tree, "three-gene-tigon": circuit}[name]


def problem(name):
    process = tb.simulate(name, rng=0, n_cells=2).truth.process
    process = replace(process, step=process.duration / N_STEPS, nonnegative=False)
    return f"simulate {name}", process, process.founders(N_CELLS, np.random.default_rng(2027))


def spread(x):
    return f"final variance {np.asarray(x, dtype=float).var(axis=0).sum():.3f}"


@names
def test_trajbench(race, name):
    title, process, x = problem(name)
    rng = np.random.default_rng(0)
    assert np.isfinite(
        race(title, "trajbench", lambda: process.advance(x, 0, process.duration, rng)[0], spread)
    ).all()


@names
def test_torchsde(race, name):
    import torch
    import torchsde

    torch.set_num_threads(numba.get_num_threads())
    (title, process, x), drift = problem(name), torch_drift(name)
    start, sigma = (
        torch.tensor(x, dtype=torch.float32),
        torch.tensor(process.equation.sigma, dtype=torch.float32),
    )
    np.testing.assert_allclose(drift(start[:99]), process.velocity(x[:99], 0), atol=1e-4)

    class Same:
        noise_type, sde_type = "diagonal", "ito"

        def f(self, t, x):
            return drift(x)

        def g(self, t, x):
            return sigma.expand_as(x)

    def solve():
        # Telling the Brownian motion the step is torchsde's fastest setting.
        noise = torchsde.BrownianInterval(0.0, process.duration, start.shape, torch.float32, dt=process.step)
        with torch.no_grad():
            return torchsde.sdeint(Same(), start, [0.0, process.duration], noise, "euler", process.step)[-1]

    assert race(title, "torchsde, float32", solve, spread, rounds=3).isfinite().all()


def test_a_million_cells_of_counts(race):
    simulation = race(
        "simulate 1,000,000 cells x 2,000 genes",
        "trajbench",
        lambda: tb.simulate("bifurcation-counts", rng=0, n_times=10, n_cells=100_000),
        lambda simulation: f"{simulation.data.counts.nnz:,} non-zero counts",
        rounds=1,
    )
    assert simulation.data.counts.shape == (1_000_000, 2000)
