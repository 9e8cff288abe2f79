"""Written-out derivatives, integrators and cloud losses, each against an independent route."""

import numpy as np
import ot
import pytest
import torch
from scipy import linalg, stats
from torch.autograd.functional import hessian, jacobian

from trajbench.numerics import cloud_losses, integrators
from trajbench.numerics.networks import Draws, as_array
from trajbench.numerics.time_networks import Potential, VectorField


@pytest.fixture
def draws():
    return Draws(np.random.default_rng(0))


def trained(network, draws):
    network.last = draws.linear(*network.last.weight.shape[::-1])
    return network


@pytest.mark.parametrize("dim", [1, 3, 40])
def test_a_fields_divergence_and_jacobian(draws, dim):
    field = trained(VectorField(draws, dim, 16), draws)
    x = draws.normal(1, dim) / dim**0.5
    direction = draws.normal(1, dim)
    slopes = jacobian(lambda x: field(x, 0.3), x)[0, :, 0]
    assert field.with_divergence(x, 0.3, field.loops())[1].item() == pytest.approx(
        slopes.trace().item(), abs=1e-5
    )
    assert torch.allclose(field.along(x, 0.3, direction)[0], slopes @ direction[0], atol=1e-5)


@pytest.mark.parametrize(("dim", "tolerance"), [(1, 1e-5), (4, 1e-5), (30, 0.01)])
def test_a_potentials_derivatives(draws, dim, tolerance):
    potential = trained(Potential(draws, dim, 16), draws)
    x = draws.normal(1, dim) / dim**0.5
    t = torch.tensor([[0.3]])
    for found, expected in zip(potential.derivatives(x, t), jacobian(potential, (x, t)), strict=True):
        assert torch.allclose(found, expected[0, 0], atol=1e-6)
    assert torch.equal(potential.gradient(x, t), potential.derivatives(x, t)[0])
    scales = draws.uniform(1, dim)
    expected = hessian(lambda x: potential(x, t), x)[0, :, 0].diagonal() @ scales[0] ** 2
    found = np.mean([potential.bending(x, t, scales, draws).item() for _ in range(200)])
    assert found == pytest.approx(expected.item(), abs=tolerance)


@pytest.mark.parametrize(("rule", "order"), [("euler", 1), ("midpoint", 2), ("runge_kutta", 4)])
def test_each_rule_has_its_order_backwards_too(rule, order):
    matrix = torch.tensor([[-0.5, 2.0], [-2.0, 0.3]], dtype=torch.float64)
    start = torch.ones(1, 2, dtype=torch.float64)
    exact = np.ones(2) @ linalg.expm(-0.5 * matrix.numpy())
    errors = [
        np.linalg.norm(
            integrators.through(
                getattr(integrators, rule), lambda x, t: t * x @ matrix, start, [1.0, 0.5, 0.0], n
            )[-1].numpy()
            - exact
        )
        for n in (32, 64)
    ]
    assert np.log2(errors[0] / errors[1]) == pytest.approx(order, abs=0.15)


def test_the_guard_charges_only_steps_that_cannot_be_trusted():
    def charge(rate):
        slope = lambda state, t: torch.cat([rate * state[:, :1], torch.tensor([[-rate, 0.0]])], 1)  # noqa: E731
        state = integrators.integrate(
            integrators.guarded_runge_kutta, slope, torch.tensor([[1.0, 0, 0]]), 0, 1, 4
        )
        assert state[0, 1].item() == pytest.approx(-rate)
        return state[0, 2].item()

    assert charge(2.0) == pytest.approx(0, abs=1e-9)
    assert charge(12.0) == pytest.approx(16)


@pytest.mark.slow
def test_the_sde_and_its_gradient_are_torchsdes(draws):
    torchsde = pytest.importorskip("torchsde")
    potential, start = trained(Potential(draws, 3, 16), draws), draws.normal(50, 3)
    motion = torchsde.BrownianInterval(0.0, 1.0, (50, 3), entropy=0)

    class Equation(torch.nn.Module):
        noise_type, sde_type = "diagonal", "ito"

        def f(self, t, x):
            return -potential.gradient(x, t)

        def g(self, t, x):
            return torch.full_like(x, 0.4)

    rule = integrators.maruyama(lambda x, t: 0.4 * 4 * motion(t, t + 1 / 16))
    ours = integrators.integrate(rule, lambda x, t: -potential.gradient(x, t), start, 0.0, 1.0, 16)
    theirs = torchsde.sdeint(Equation(), start, torch.tensor([0.0, 1.0]), motion, "euler", 1 / 16)[-1]
    assert torch.allclose(ours, theirs, atol=1e-5)
    gradients = [torch.autograd.grad(x.square().sum(), potential.first.weight)[0] for x in (ours, theirs)]
    assert torch.allclose(*gradients, atol=1e-4)


@pytest.mark.parametrize("weighted", [False, True])
def test_the_transport_cost_and_its_gradients_are_pots(draws, weighted):
    x, y = draws.normal(30, 2).requires_grad_(), 1 + draws.normal(30, 2)
    weights = (0.5 + draws.uniform(30) * weighted).requires_grad_()
    ours = cloud_losses.transport_cost(x, y, weights if weighted else None)
    theirs = ot.emd2(
        (weights / weights.sum()).double(), torch.full((30,), 1 / 30).double(), ot.dist(x, y).double()
    )
    assert ours.item() == pytest.approx(theirs.item(), rel=1e-5)
    for found, expected in zip(
        *(torch.autograd.grad(cost, [x, weights][: 1 + weighted]) for cost in (ours, theirs)), strict=True
    ):
        assert torch.allclose(found, expected, atol=1e-4)


@pytest.mark.parametrize(("scale", "weight"), [(1e30, 1.0), (1.0, 0.0), (1.0, np.inf)])
def test_a_transport_cost_that_overflows_is_not_solved(draws, scale, weight):
    cost = cloud_losses.transport_cost(
        scale * draws.normal(9, 2), draws.normal(9, 2), torch.full((9,), weight)
    )
    assert not cost.isfinite()


def test_the_entropic_cost_is_pots(draws):
    x = draws.normal(40, 2).requires_grad_()
    y = 1 + draws.normal(30, 2)
    a = draws.rng.dirichlet(np.full(40, 5.0))
    ours = cloud_losses.entropic_cost(x, y, 0.2, a)
    theirs = ot.solve(ot.dist(as_array(x).astype(float), as_array(y)) / 2, a, reg=0.2)
    assert ours.item() == pytest.approx(theirs.value, rel=0.02)
    pull = a[:, None] * as_array(x) - theirs.plan @ as_array(y)
    assert np.linalg.norm(as_array(torch.autograd.grad(ours, x)[0]) - pull) < 0.03 * np.linalg.norm(pull)


def test_the_divergence_does_not_reward_collapse_where_the_plain_cost_does(draws):
    def pull(loss):
        size = torch.ones(1, requires_grad=True)
        total = sum(loss(size * draws.normal(64, 10), draws.normal(32, 10)) for _ in range(200)) / 200
        return torch.autograd.grad(total, size)[0].item()

    assert abs(pull(lambda x, y: cloud_losses.sinkhorn_divergence(x, y, 0.5))) < 0.15
    assert pull(lambda x, y: cloud_losses.transport_cost(x[:32], y) / 2) > 3


def test_the_kernel_density_and_the_hinge(draws):
    centres, x = draws.normal(20, 3), 3 * draws.normal(5, 3)
    expected = np.log(
        np.mean([stats.multivariate_normal(c, 0.7**2).pdf(as_array(x)) for c in as_array(centres)], axis=0)
    )
    assert as_array(cloud_losses.kernel_log_density(x, centres, torch.tensor(0.7)))[:, 0] == pytest.approx(
        expected, rel=1e-5
    )
    line = torch.arange(9.0)[:, None]
    assert cloud_losses.manifold_hinge(torch.tensor([[4.0], [-2.0]]), line, 2.0)[
        :, 0
    ].tolist() == pytest.approx([0, 2])
