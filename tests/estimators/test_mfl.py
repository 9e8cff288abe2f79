import numpy as np
import ot
import pytest
from scipy.spatial.distance import cdist, pdist
from scipy.special import logsumexp, xlogy
from support import course

import trajbench as tb
from trajbench.numerics.langevin import Forces, LangevinProblem, evolve


def objective(problem, particles):
    """The paper's, without its entropy term, from POT's plans."""
    total, n = 0.0, sum(map(len, problem.clouds))
    for cells, cloud in zip(problem.clouds, particles, strict=True):
        total -= logsumexp(-cdist(cells, cloud, "sqeuclidean") / (2 * problem.bandwidth**2), axis=1).sum() / n
    a = np.full(particles.shape[1], 1 / particles.shape[1])
    for x, y, gap in zip(particles, particles[1:], np.diff(problem.times), strict=False):
        cost, epsilon = cdist(x, y, "sqeuclidean") / 2, problem.sigma**2 * gap
        plan = ot.sinkhorn(a, a, cost, epsilon, numItermax=10**5, stopThr=1e-14)
        total += problem.regularisation / gap * (cost * plan + epsilon * xlogy(plan, plan / a[0] ** 2)).sum()
    return total


def test_the_force_is_the_number_of_particles_times_the_gradient():
    rng = np.random.default_rng(0)
    clouds, particles = [rng.normal(size=(n, 2)) for n in (3, 300, 1)], rng.normal(size=(3, 5, 2))
    problem = LangevinProblem(
        clouds=clouds, times=np.array([0, 0.5, 2]), sigma=1.1, regularisation=0.3, bandwidth=0.7
    )
    nudges = 1e-5 * np.eye(particles.size).reshape(-1, *particles.shape)
    gradient = [
        (objective(problem, particles + d) - objective(problem, particles - d)) / 2e-5 for d in nudges
    ]
    force, _ = Forces(problem, particles, tol=2e-6, sweeps=10_000)(particles)
    np.testing.assert_allclose(force.ravel(), 5 * np.array(gradient), atol=1e-4)


@pytest.fixture(scope="module")
def brownian():
    rng, times = np.random.default_rng(0), np.linspace(0, 1, 5)
    return course([rng.normal(0, np.sqrt(0.3 + 0.49 * t), (400, 2)) for t in times], times)


def test_on_brownian_data_a_step_has_the_variance_of_the_noise(brownian):
    paths = tb.estimator("mfl").fit(brownian, tb.Priors(sigma=0.7), rng=0).paths(brownian.times, 4000, 0)
    assert (np.diff(paths, axis=1) ** 2).sum(axis=2).mean() == pytest.approx(2 * 0.49 * 0.25, rel=0.15)


def test_without_the_noise_the_clouds_collapse_into_clumps(brownian):
    class Quiet:
        def standard_normal(self, shape, _):
            return np.zeros(shape)

    problem = LangevinProblem(
        clouds=brownian.clouds, times=brownian.times, sigma=0.7, regularisation=0.05, bandwidth=0.4
    )
    start = np.array([cloud[:60] for cloud in brownian.clouds])
    quiet, noisy = (
        evolve(problem, start, 0.4, np.ones(600), [599], rng)[0][0][2]
        for rng in (Quiet(), np.random.default_rng(0))
    )
    assert np.mean(pdist(quiet) < 0.02) > 0.05 > 10 * np.mean(pdist(noisy) < 0.02)


def test_particles_leave_the_observed_cells_and_reported_settings_reproduce_the_fit():
    simulation = tb.simulate("mfl-a", rng=0)
    data, priors, t = simulation.data, simulation.priors, simulation.data.times[4]
    fit = tb.estimator("mfl", n_steps=20).fit(data, priors, rng=0)
    assert cdist(fit.marginal(t, 200, 0), data.x).min() > 0.01
    again = tb.estimator("mfl", n_steps=20, rescale=False, **fit.diagnostics.chosen).fit(data, priors, rng=0)
    assert np.abs(again.marginal(t, 200, 0) - fit.marginal(t, 200, 0)).mean() < 0.01


@pytest.mark.parametrize("settings", [{}, {"growth_penalty": 5.0, "annealing": 3.0}])
def test_the_growth_prior_removes_the_false_drift(settings):
    simulation = tb.simulate("mfl-b", rng=0)
    data, priors, mfl = simulation.data, simulation.priors, tb.estimator("mfl", **settings)
    true, told, untold = (
        (source.paths(data.times[-1:], 4000, 0)[:, 0, 0] > 0).mean()
        for source in (
            simulation.truth,
            mfl.fit(data, priors, 0),
            mfl.fit(data, priors.replace(growth=None), 0),
        )
    )
    assert abs(told - true) < 0.5 * abs(untold - true)
