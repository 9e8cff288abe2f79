import numpy as np
import ot
import pytest
from scipy.spatial.distance import cdist
from support import course, gaussian_quantiles

import trajbench as tb
from trajbench.numerics.preprocessing import principal_axes


def test_exact_ot_sorts_in_one_dimension():
    x, y = np.random.default_rng(0).normal(size=(2, 30, 1))
    plan = tb.estimator("exact-ot").fit(course([x, y])).coupling(0, 1).to_array()
    assert np.array_equal(plan.argmax(axis=1)[np.argsort(x[:, 0])], np.argsort(y[:, 0]))


def test_exact_ot_recovers_a_translation():
    x = np.random.default_rng(0).normal(size=(50, 3))
    fit = tb.estimator("exact-ot").fit(course([x, x + np.array([4, 0, -2])], [0, 2]))
    np.testing.assert_allclose(fit.coupling(0, 2).to_array(), np.eye(50) / 50, atol=1e-12)
    np.testing.assert_allclose(fit.velocity(), [[2, 0, -1]] * 100, atol=1e-9)
    assert (fit.velocity_kind, fit.sigma) == ("flow", None)


def test_exact_ot_between_gaussians_has_correlation_one():
    x, y = gaussian_quantiles(400), gaussian_quantiles(300, 1, 2)
    plan = tb.estimator("exact-ot").fit(course([x, y])).coupling(0, 1)
    assert x[:, 0] @ plan.pull(y[:, 0]) == pytest.approx(2, abs=0.005)


@pytest.mark.parametrize("name", ["entropic-ot", "gwot"])
def test_an_estimated_sigma_is_recorded_in_the_users_units(name):
    data = course([gaussian_quantiles(100, sd=300), gaussian_quantiles(100, sd=300)], [0, 8])
    fit = tb.estimator(name).fit(data)
    assert fit.sigma == fit.diagnostics.chosen["sigma"] == pytest.approx(150, rel=0.01)
    assert "sigma" not in tb.estimator(name).fit(data, tb.Priors(sigma=90)).diagnostics.chosen


@pytest.mark.parametrize(
    ("name", "settings"),
    [("wot", {"source_penalty": 1e4}), ("gwot", {"regularisation": 1e-4, "bandwidth": 0.01})],
)
def test_sigma_sets_epsilon(name, settings):
    x = gaussian_quantiles(300)
    fit = tb.estimator(name, **settings).fit(course([x, x + 0.002], [0, 4]), tb.Priors(sigma=0.5))
    assert x[:, 0] @ fit.coupling(0, 4).pull(x[:, 0]) == pytest.approx(0.618, abs=0.01)


@pytest.mark.parametrize("dim", [3, 45])
def test_wot_without_sigma_solves_the_published_problem(dim):
    rng = np.random.default_rng(0)
    x, y, rates = rng.normal(size=(40, dim)), rng.normal(0.3, 1, size=(55, dim)), rng.normal(0, 0.3, 95)
    fit = tb.estimator("wot", tol=1e-9).fit(course([x, y], [0, 2]), tb.Priors(growth=rates))
    axes = np.linalg.svd(np.vstack([x, y]) - np.vstack([x, y]).mean(axis=0))[2][:30]
    cost, factors = cdist(x @ axes.T, y @ axes.T, "sqeuclidean"), np.exp(2 * rates[:40])
    expected = ot.sinkhorn_unbalanced(
        factors / 40,
        np.full(55, factors.mean() / 55),
        cost / np.median(cost),
        0.05,
        (1, 50),
        c=np.full((40, 55), 1 / 2200),
        numItermax=10**5,
        stopThr=1e-13,
    )
    assert np.abs(fit.coupling(0, 2).to_array() - expected / expected.sum()).sum() < 1e-6
    assert fit.sigma is None


def two_clusters():
    """1:1, then 3:1. The median cost is that within a cluster plus half that across."""
    rng = np.random.default_rng(0)
    sides = np.repeat([0.0, 1, 0, 1], [40, 40, 60, 20])
    return tb.Snapshots(sides + 1e-3 * rng.normal(size=160), np.repeat([0, 1], 80)), sides


@pytest.mark.parametrize(
    ("true_prior", "penalty", "crossing"), [(True, 1e4, 0), (False, 1e4, 0.25), (False, 1, 0)]
)
def test_wot_trades_growth_against_movement(true_prior, penalty, crossing):
    data, sides = two_clusters()
    priors = tb.Priors(growth=np.log(3) * (1 - sides) * true_prior)
    fit = tb.estimator("wot", epsilon=0.01, source_penalty=penalty, target_penalty=1e4).fit(data, priors)
    plan = fit.coupling(0, 1).to_array()
    assert plan[sides[:80, None] != sides[80:]].sum() == pytest.approx(crossing, abs=0.002)
    ratio = np.exp(fit.growth()[:40].mean() - fit.growth()[40:80].mean())
    assert ratio == pytest.approx(1 if crossing else 3, rel=0.01)


@pytest.mark.parametrize(
    ("first", "second", "key"), [(10, 10.5, "10_105"), (10.5, 11, "105_11"), (10, 11, "10_11")]
)
def test_wot_reproduces_the_reference_couplings(public_data, first, second, key):
    import anndata

    adata = anndata.read_h5ad(public_data / "reprogramming" / "moscot_temporal_tests.h5ad")
    x, y = (adata.X[(adata.obs["day"] == day).to_numpy()].toarray().astype(float) for day in (first, second))
    axes = principal_axes(np.vstack([x, y]), 50)
    cost = cdist(x @ axes.T, y @ axes.T, "sqeuclidean")
    ratio = cost.mean() / np.median(cost)  # the reference divides its cost by the mean
    wot = tb.estimator(
        "wot", epsilon=0.5 * ratio, source_penalty=ratio, target_penalty=10 * ratio, n_components=50
    )
    plan, expected = wot.fit(course([x, y])).coupling(0, 1).to_array(), adata.uns[f"tmap_{key}"]
    assert np.abs(plan - expected / expected.sum()).sum() < 1e-4


def test_growth_iterations_forget_a_wrong_prior():
    data, sides = two_clusters()
    priors = tb.Priors(growth=np.log(3) * sides)  # the wrong cluster

    def crossing(iterations):
        wot = tb.estimator(
            "wot", epsilon=0.01, source_penalty=3, target_penalty=1e4, growth_iterations=iterations
        )
        return wot.fit(data, priors).coupling(0, 1).to_array()[sides[:80, None] != sides[80:]].sum()

    assert crossing(1) > crossing(2) + 0.05 > 0.1
    assert crossing(6) < 0.002


def test_soft_growth_learns_what_the_prior_lacks():
    rng = np.random.default_rng(0)
    sides = [np.repeat([0.0, 4], [n, 60 - n]) for n in (20, 30, 40)]  # the odds double in each interval
    data = course([side[:, None] + 0.2 * rng.normal(size=(60, 1)) for side in sides])
    priors, first = tb.Priors(sigma=0.3), np.concatenate(sides) == 0
    fit = tb.estimator("gwot", growth_penalty=0.3).fit(data, priors)
    assert fit.growth()[first].mean() - fit.growth()[~first].mean() == pytest.approx(np.log(2), abs=0.15)
    for found, share in ((fit, 2 / 3), (tb.estimator("gwot").fit(data, priors), 1 / 2)):
        assert np.mean(found.marginal(2, 5000, 0) < 2) == pytest.approx(share, abs=0.03)


def test_gwot_puts_mass_on_the_cells_of_other_times():
    simulation = tb.simulate("tristable", rng=0, n_times=25, n_cells=12)
    data = simulation.data
    fit = tb.estimator("gwot").fit(data, simulation.priors)
    drawn = fit.marginal(data.times[12], 1000, rng=0)
    source = data.time[cdist(drawn, data.x).argmin(axis=1)]
    assert (source != data.times[12]).mean() > 0.5
    assert fit.diagnostics.residual <= 1e-5
    assert np.all(np.diff(fit.diagnostics.loss) < 1e-7)


def test_gwot_reports_settings_that_reproduce_its_fit():
    simulation = tb.simulate("bistable", rng=0, n_times=6, n_cells=20)
    fit = tb.estimator("gwot", tol=1e-9).fit(simulation.data, simulation.priors)
    again = tb.estimator("gwot", tol=1e-9, rescale=False, **fit.diagnostics.chosen)
    again = again.fit(simulation.data, simulation.priors)
    assert tb.metrics.relative_error(again.velocity(), fit.velocity()) < 1e-3


def test_gwot_smooths_less_as_snapshots_grow():
    rng, times = np.random.default_rng(0), np.linspace(0, 1, 6)
    courses = [course([rng.normal(3 * t, 1, (n, 2)) for t in times], times) for n in (2, 20, 200)]
    chosen = [tb.estimator("gwot").fit(data).diagnostics.chosen["regularisation"] for data in courses]
    assert np.all(np.diff(chosen) < 0)


def test_gwot_keeps_the_structure_of_tight_clouds_that_move_far():
    rng = np.random.default_rng(0)
    clouds = [rng.normal(50 * k, 1, (100, 3)) for k in range(4)]
    fit = tb.estimator("gwot").fit(course(clouds), tb.Priors(sigma=0.5))
    np.testing.assert_allclose(fit.velocity().mean(axis=0), 50, rtol=0.01)
    assert np.corrcoef(clouds[0][:, 0], fit.coupling(0, 1).pull(clouds[1][:, 0] - 50))[0, 1] > 0.8


def test_gwot_works_with_one_cell_at_each_time():
    simulation = tb.simulate("ou", rng=0, n_times=150, n_cells=1)
    laws = {t: simulation.truth.marginal(t, 1000, 1) for t in simulation.data.times[::15]}
    errors = {}
    for name in ("gwot", "stationary"):
        fit = tb.estimator(name).fit(simulation.data, simulation.priors)
        errors[name] = np.mean([tb.metrics.energy(fit.marginal(t, 1000, 0), law) for t, law in laws.items()])
    assert errors["gwot"] < 0.5 * errors["stationary"]


def test_gwot_refuses_too_many_cells_at_once():
    with pytest.raises(tb.InputError, match="at most 20,000 cells"):
        tb.estimator("gwot").fit(course(np.random.default_rng(0).normal(size=(2, 100_000, 2))))


def test_growth_factors_mistaken_for_rates_are_refused():
    with pytest.raises(tb.InputError, match="rates per unit"):
        tb.estimator("wot").fit(course(np.eye(2)[:, None], [0, 48]), tb.Priors(growth=2.0))


def test_gwot_with_almost_no_noise_is_near_the_solution_of_the_problem_as_it_stands():
    simulation = tb.simulate("line", rng=0, n_times=4, n_cells=25)
    data, sigma = simulation.data, simulation.priors.sigma
    fit = tb.estimator("gwot").fit(data, tb.Priors(sigma=sigma / 1000))
    least = fit.diagnostics.chosen["least_sigma"]
    assert sigma / 1000 < least < sigma
    exact = tb.estimator("gwot", least_sigma=0, max_iter=50_000).fit(data, tb.Priors(sigma=least / 2))
    assert exact.diagnostics.iterations > fit.diagnostics.iterations
    assert tb.metrics.relative_error(fit.velocity(), exact.velocity()) < 0.1
    assert "least_sigma" not in tb.estimator("gwot").fit(data, simulation.priors).diagnostics.chosen
