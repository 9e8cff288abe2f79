import numpy as np
import pytest
from scipy.stats import multivariate_normal

from trajbench.numerics.basis_sde import heun_paths, sensitivities, time_grid
from trajbench.numerics.drift_basis import Basis, Design, Terms
from trajbench.numerics.evidence import Group, Likelihood, Posterior, best_scale, improved_sds, usual_sds

TIMES, KEY = np.array([0.0, 1.0]), np.uint64(7)


@pytest.fixture(scope="module")
def model():
    """Wells, a linear pull that holds paths together, a push that changes in time, and growth."""
    rng = np.random.default_rng(0)
    basis, (bumps,) = Basis.around(rng.normal(size=(200, 2)), [(2, 5, 1.0)], rng)
    parts = Terms.axial(basis, 1), Terms.wells(basis, bumps), Terms.axial(basis, 0).in_waves(1)
    terms = Terms.joined([*parts, Terms.entries(basis, bumps[:1], 2)])
    return basis, terms, np.append([-1.5, -1.0], 0.3 * rng.normal(size=len(terms) - 2))


def test_a_well_is_the_gradient_of_its_bump(model):
    basis, x, h = model[0], np.random.default_rng(1).normal(size=(9, 2)), 1e-6
    field = Terms.wells(basis, np.array([3])).field(basis, np.ones(1), TIMES)
    slopes = np.column_stack([(basis(x + h * e) - basis(x - h * e))[:, 3] / (2 * h) for e in np.eye(2)])
    np.testing.assert_allclose(field(x, 0.0), slopes / np.sqrt(basis.sharpness[0, 3]), atol=1e-7)


def test_a_regression_on_exact_values_returns_the_weights(model):
    (basis, terms, weights), rng = model, np.random.default_rng(1)
    x, done = rng.normal(size=(60, 2)), rng.random(60)
    field, design = terms.field(basis, weights, TIMES), Design(basis, terms, x, done, rows=range(3))
    values = np.vstack([field.rows(point[None], t) for point, t in zip(x, done, strict=True)])
    np.testing.assert_allclose(np.linalg.solve(design.gram(), design.sums(values)), weights, atol=1e-8)


def test_a_linear_pull_gives_the_ornstein_uhlenbeck_law(model):
    field = Terms.axial(model[0], 1).field(model[0], rates := np.array([-2.0, -0.5]), TIMES)
    ends = heun_paths(field, 0.7, np.ones((100_000, 2)), time_grid(TIMES, 0.05), KEY)[0][:, 0, :2]
    np.testing.assert_allclose(ends.mean(axis=0), np.exp(rates), atol=0.006)
    np.testing.assert_allclose(ends.var(axis=0), 0.49 * np.expm1(2 * rates) / (2 * rates), rtol=0.02)


def test_sensitivities_are_the_finite_differences(model):
    (basis, terms, weights), grid = model, time_grid(TIMES, 0.005)
    starts = np.random.default_rng(2).normal(size=(128, 2))

    def run(free):
        return heun_paths(
            terms.field(basis, free[:-1], TIMES), 0.4 * np.exp(free[-1]), starts, grid, KEY, True
        )

    free, last = np.append(weights, 0.0), np.full((128, 1), len(grid) - 1)
    found = sensitivities(
        terms.field(basis, weights, TIMES), 0.4, terms, grid, *run(free), np.zeros((128, 2, 0)), last
    )
    steps = [(run(free + h)[0] - run(free - h)[0])[:, -1] / 0.02 for h in 0.01 * np.eye(len(free))]
    np.testing.assert_allclose(found[0], np.stack(steps, axis=-1), atol=0.012)


def regression(truth, seed=0):
    rng = np.random.default_rng(seed)
    design = rng.normal(size=(40, len(truth)))
    y = design @ truth + rng.normal(size=40)
    return design, y, Likelihood(design.T @ design, y @ design)


def test_the_posterior_and_the_evidence_are_the_gaussian_ones():
    design, y, likelihood = regression(np.array([1, -1, 0.5, 2, -2, 1]))
    sds, extra = np.array([1, 2, 0.5, 0, 0, 0]), Group("extra", np.arange(3, 6), 1.0)
    posterior = Posterior(likelihood, sds)
    covariance = np.linalg.inv(likelihood.precision[:3, :3] + np.diag(sds[:3] ** -2.0))
    np.testing.assert_allclose(posterior.covariance()[:3, :3], covariance)
    np.testing.assert_allclose(posterior.mean, [*covariance @ likelihood.pull[:3], 0, 0, 0])

    scale, gain = best_scale(extra, posterior)
    without, within = (
        multivariate_normal(cov=np.eye(40) + design * s**2 @ design.T).logpdf(y)
        for s in (sds, np.append(sds[:3], [scale] * 3))
    )
    assert gain == pytest.approx(within - without - (np.log(scale) / 1.5) ** 2 / 2)


@pytest.mark.parametrize("seed", range(5))
def test_an_optional_group_joins_only_when_it_is_there(seed):
    groups = [Group(name, np.arange(3) + 3 * k, 1.0, odds=3.0 * bool(k)) for k, name in enumerate("abc")]
    likelihood = regression(np.array([1, -1, 1, 0, 0, 0, 1, 1, -1]), seed)[2]
    assert (improved_sds(likelihood, groups, usual_sds(groups))[::3] > 0).tolist() == [True, False, True]
