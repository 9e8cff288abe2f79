from dataclasses import replace

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.spatial.distance import cdist
from scipy.special import kl_div, logsumexp, softmax, xlogy
from support import global_problem

import trajbench as tb
from trajbench.estimators.peers.gwot import solved_model
from trajbench.numerics import global_transport
from trajbench.numerics.global_transport import GlobalProblem, solve_global


def tiny(growth=True, **changes):
    rng = np.random.default_rng(1)
    problem = GlobalProblem(
        clouds=[rng.normal(0.3 * k, 0.4, size=(n, 2)) for k, n in enumerate([2, 1, 3])],
        times=np.array([0, 0.4, 1.0]),
        sigma=0.6,
        rates=rng.normal(0.3, 0.5, 6) * growth,
        masses=np.array([1, 1.1, 1.4]) ** growth,
        regularisation=0.05,
        bandwidth=0.25,
        fit_weight=0.8,
    )
    return replace(problem, **changes)


@pytest.mark.parametrize(("n", "pull"), [(500, 32), (501, 16)])
def test_the_floor_on_sigma_rises_with_over_a_thousand_cells(n, pull):
    problem = tiny(clouds=[np.zeros((size, 2)) for size in (n, 250, 250)])
    weight_of_paths = global_transport.stiff_sigma(problem) ** 2 * problem.regularisation
    assert n / (n + 500) * problem.bandwidth**2 / weight_of_paths == pytest.approx(pull)


def heat(problem):
    points = np.vstack(problem.clouds)
    squares = cdist(points, points, "sqeuclidean")
    return [softmax(-squares / (2 * problem.sigma**2 * dt), axis=1) for dt in np.diff(problem.times)]


def primal(problem, first, steps, slides, later=None):
    """The paper's objective, term by term, from the first law and row-stochastic steps and slides."""
    points, gaps, m = np.vstack(problem.clouds), np.diff(problem.times), problem.masses
    n, eps_df = len(points), 2 * problem.bandwidth**2
    laws, total = [first], 0.0
    for i, (kernel, step) in enumerate(zip(heat(problem), steps, strict=True)):
        plan, reference = laws[i][:, None] * step, (laws[i][:, None] if i else 1 / n) * kernel
        total += problem.regularisation * 2 * problem.sigma**2 / m[i] * xlogy(plan, plan / reference).sum()
        laws.append(grown := np.exp(problem.rates * gaps[i]) * plan.sum(axis=0))
        if later is not None:  # soft growth, for which the laws are given
            laws[-1], weight = later[i], problem.growth_penalty / gaps[i] / m[i + 1]
            total += problem.regularisation * weight * kl_div(later[i], grown).sum()
    owner = np.repeat(range(len(m)), [len(cloud) for cloud in problem.clouds])
    for i, (law, slide) in enumerate(zip(laws, slides, strict=True)):
        eta, seen = law[:, None] * slide, owner == i
        moving = (cdist(points, points, "sqeuclidean") * eta + eps_df * (xlogy(eta, eta) - eta)).sum() / m[i]
        total += seen.mean() * (
            moving + problem.fit_weight * kl_div(seen / seen.sum(), eta.sum(axis=0) / m[i]).sum()
        )
    return total


@pytest.mark.slow
@pytest.mark.parametrize("growth", [False, True])
def test_the_certificate_brackets_a_direct_solution_of_the_primal(growth):
    problem = tiny(growth)

    def objective(logits):
        laws = softmax(logits.reshape(-1, 6), axis=1)
        return primal(problem, laws[0], laws[1:13].reshape(2, 6, 6), laws[13:].reshape(3, 6, 6))

    options = {"maxfun": 10**6, "ftol": 1e-11, "gtol": 1e-8, "maxcor": 50}
    optimum = minimize(objective, np.zeros(31 * 6), method="L-BFGS-B", options=options).fun
    for tol in (1e-1, 1e-2, 1e-3, 1e-9):
        found = solve_global(problem, tol, 1000)
        assert found.diagnostics.residual <= tol
        assert found.objective - found.diagnostics.residual - 1e-7 <= optimum <= found.objective + 3e-4
    assert found.objective == pytest.approx(optimum, abs=3e-4)


@pytest.mark.parametrize("tol", [1e-1, 1e-3, 1e-8])
@pytest.mark.parametrize("penalty", [np.inf, 0.3])
def test_the_reported_objective_is_that_of_the_returned_point(tol, penalty):
    """A feasible point of the primal that meets the dual is optimal."""
    problem = tiny(growth_penalty=penalty)
    found = solve_global(problem, tol, 1000)
    exponents = -cdist(found.support, found.support, "sqeuclidean") / (2 * problem.bandwidth**2)
    slides, start = [], 0
    for readout in found.readouts:
        potential = np.full(6, -problem.fit_weight / (2 * problem.bandwidth**2))
        potential[start : (start := start + readout.shape[0])] = readout.log_u
        slides.append(softmax(exponents + potential, axis=1))
    steps = [plan.transition().to_array() for plan in found.plans]
    first, *later = np.exp(found.log_laws)
    assert primal(problem, first, steps, slides, later if penalty < np.inf else None) == pytest.approx(
        found.objective, abs=1e-6
    )


def test_growth_is_exact():
    problem = tiny()
    found = solve_global(problem, 1e-5, 1000)
    laws = np.exp(found.log_laws)
    assert laws[0].sum() == pytest.approx(1)
    for i, (plan, dt) in enumerate(zip(found.plans, np.diff(problem.times), strict=True)):
        np.testing.assert_allclose(plan.to_array().sum(axis=1), laws[i], atol=1e-6)
        np.testing.assert_allclose(
            plan.to_array().sum(axis=0) * np.exp(problem.rates * dt), laws[i + 1], atol=1e-6
        )


def test_heavy_regularisation_gives_the_reference_chain():
    problem = tiny(growth=False, regularisation=1e5)
    first, second = heat(problem)
    laws = np.exp(solve_global(problem, 1e-8, 1000).log_laws)
    np.testing.assert_allclose(laws[2], np.full(6, 1 / 6) @ first @ second, atol=1e-4)


def test_light_smoothing_gives_entropic_transport_between_the_snapshots():
    rng = np.random.default_rng(0)
    clouds = [rng.normal(size=(4, 2)), rng.normal(size=(5, 2))]
    shared = {"times": np.arange(2.0), "rates": np.zeros(9), "masses": np.ones(2), "sigma": 1.0}
    problem = tiny(clouds=clouds, regularisation=1e-4, bandwidth=0.02, **shared)
    plan = solve_global(problem, 1e-8, 5000).plans[0].to_array()
    assert np.abs(plan[:4, 4:] - tb.sinkhorn(*clouds, 1.0).to_array()).sum() < 0.005


def test_streamed_kernels_give_the_same_answer(monkeypatch):
    stored = solve_global(tiny(), 1e-9, 1000)
    monkeypatch.setattr(global_transport, "_KERNEL_BYTES", 0)
    assert solve_global(tiny(), 1e-9, 1000).objective == pytest.approx(stored.objective, abs=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "penalty"), [("bistable", np.inf), ("tristable", np.inf), ("bistable", 10.0)]
)
def test_parity_with_the_authors_package(name, penalty):
    problem = replace(
        global_problem(tb.simulate(name, rng=0, n_times=10, n_cells=12)), growth_penalty=penalty
    )
    ours, theirs = solve_global(problem, 1e-8, 5000), solved_model(problem, 1e-9, 3000)
    assert ours.objective == pytest.approx(-theirs.dual_obj().item(), abs=2e-6)
    laws = theirs.get_R().detach().numpy()
    masses = np.exp(logsumexp(ours.log_laws, axis=1))
    assert (np.abs(np.exp(ours.log_laws) - laws).sum(axis=1) / masses).max() < 0.01
