"""The known answers that tell the neural dynamics methods apart."""

from dataclasses import replace

import numpy as np
import ot
import pytest
import torch
from scipy import stats

import trajbench as tb
from trajbench.estimators.neural import nlsb, pi_sde, udsb
from trajbench.estimators.neural.bridges import Bridges
from trajbench.estimators.neural.course import Course
from trajbench.numerics.networks import Draws
from trajbench.testing.examples import example

METHODS = [name for name in tb.estimator_names() if tb.estimator(name).family == "neural"]
slow = pytest.mark.slow


def gaussians(means, variances, times=None, n=1000):
    """Snapshots on a line, each at its law's quantiles."""
    z = stats.norm.ppf((np.arange(n) + 0.5) / n)
    x = np.concatenate(
        [mean + np.sqrt(variance) * z / z.std() for mean, variance in zip(means, variances, strict=True)]
    )
    return tb.Snapshots(x, np.repeat(np.arange(len(means)) if times is None else times, n))


def slope(function, t, around=0.0):
    x = np.linspace(-1.2, 1.2, 25)
    return np.polyfit(x, function(around + x, t)[:, 0], 1)[0]


def kinetic_energy(fit):
    return np.square(np.diff(fit.paths(np.linspace(0, 1, 21), 5000, 0), axis=1)).sum(axis=1).mean() * 20


@pytest.mark.parametrize("name", ["ot-cfm", pytest.param("trajectorynet", marks=slow)])
def test_a_flow_of_least_energy_is_the_transport_map(name):
    fit = tb.estimator(name).fit(gaussians([0, 2], [1, 4]), rng=0)
    assert fit.velocity_kind == "flow"
    assert fit.sigma is None
    assert fit.marginal(0.5, 50_000, 0).var() == pytest.approx(2.25, rel=0.04 if name == "ot-cfm" else 0.1)
    assert kinetic_energy(fit) == pytest.approx(5, rel=0.04 if name == "ot-cfm" else 0.15)
    assert slope(fit.drift, 0.5, 1.0) == pytest.approx(1 / 1.5, abs=0.05 if name == "ot-cfm" else 0.15)
    if name == "trajectorynet":
        grid = np.linspace(-10, 14, 2000)
        assert np.trapezoid(np.exp(fit.log_density(grid, 0.7)), grid) == pytest.approx(1, abs=2e-3)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("sf2m", {}),
        pytest.param("udsb", {}, marks=slow),
        pytest.param("nlsb", {"learn_noise": False, "density": 0}, marks=slow),
    ],
)
def test_the_gaussian_bridge(name, settings):
    fit = tb.estimator(name, **settings).fit(gaussians([0, 0], [1, 1]), tb.Priors(sigma=1.0), rng=0)
    paths, tolerance = fit.paths([0, 0.5, 1], 50_000, 0)[..., 0], 0.1 if name == "nlsb" else 0.04
    assert fit.velocity_kind == "drift"
    assert paths[:, 1].var() == pytest.approx(1.059, abs=tolerance)
    assert np.cov(paths[:, 0], paths[:, 2])[0, 1] == pytest.approx(0.618, abs=tolerance)
    assert slope(fit.drift, 0.5) == pytest.approx(-0.472, abs=2 * tolerance)
    if name == "sf2m":
        assert slope(fit.flow, 0.5) == pytest.approx(0, abs=0.05)


@slow
def test_sf2m_with_exact_pairs_is_not_the_bridge():
    fit = tb.estimator("sf2m", coupling="exact").fit(gaussians([0, 0], [1, 1]), tb.Priors(sigma=1.0), rng=0)
    assert fit.marginal(0.5, 50_000, 0).var() == pytest.approx(1.25, abs=0.05)


def test_a_bridges_flow_and_score_make_its_drift():
    data, priors = example()
    course, draws = Course(data, priors), Draws(np.random.default_rng(0))
    at = Bridges.between_snapshots(course, draws, 0.7).draw(draws, 500, 0.7)
    end = at.x - at.sd * at.noise + at.slope * at.gap * (1 - at.done)
    assert torch.allclose(
        at.bridge_flow - 0.7**2 / 2 * at.noise / at.sd, (end - at.x) / (at.gap * (1 - at.done)), atol=2e-3
    )


def test_the_two_hamilton_jacobi_residuals():
    x, t, sigma = torch.tensor([[0.3, -1.2]]), 0.4, 0.8
    gradient, change = -x / (1 + t), x.square().sum(1, keepdim=True) / (2 * (1 + t) ** 2)
    assert pi_sde.residual(gradient, change).item() == pytest.approx(0, abs=1e-6)
    change, bending = change + sigma**2 / (1 + t), torch.tensor(-2 * sigma**2 / (1 + t))
    assert nlsb.residual(
        gradient, change, bending, -gradient, gradient.square().sum() / 2
    ).item() == pytest.approx(0, abs=1e-6)
    assert pi_sde.residual(gradient, change).item() == pytest.approx(sigma**2 / (1 + t))


def relaxing(times):
    """dX = −X dt + 0.5 dW from N(2, 0.5)."""
    return 2 * np.exp(-times), 0.125 + 0.375 * np.exp(-2 * times)


@slow
def test_prescient_finds_a_spring_and_goes_on_past_the_last_time():
    times = np.array([0, 0.3, 1.0, 1.5])
    fit = tb.estimator("prescient").fit(gaussians(*relaxing(times), times), tb.Priors(sigma=0.5), rng=0)
    x = np.linspace(0.2, 2.5, 20)
    assert tb.metrics.relative_error(fit.drift(x, 0), -x) < 0.06
    assert np.array_equal(fit.drift(x, 0), fit.drift(x, 1.2))
    later = fit.marginal(2.5, 10_000, 0)
    assert (later.mean(), later.var()) == pytest.approx(relaxing(2.5), abs=0.06)


def test_prescients_drift_is_a_gradient_and_its_laws_carry_the_prior_growth():
    data, priors = example()
    method = tb.estimator("prescient").with_preset("smoke").with_settings(learning_rate=0.01)
    field = method.fit(data, priors, rng=0).field()
    assert np.abs(field.curl()).max() < 0.01 * np.abs(field.jacobian()).max()
    means = [
        method.fit(data, priors.replace(growth=k * data.x[:, 2]), rng=0).marginal(4, 4000, 0)[:, 2].mean()
        for k in (-2, 2)
    ]
    assert means[1] - means[0] > 0.5


@slow
def test_pi_sdes_residual_falls_as_its_penalty_rises():
    data = gaussians(*relaxing(np.arange(3.0)))
    small = tb.estimator("pi-sde").with_preset("gate")  # which alone stops before a small penalty tells
    fits = [
        replace(small, penalty=p, patience=100).fit(data, tb.Priors(sigma=0.5), rng=0)
        for p in (0, 0.005, 0.2)
    ]
    residuals = [fit.diagnostics.chosen["hjb_residual"] for fit in fits]
    assert residuals[0] > 2 * residuals[1] > 4 * residuals[2]


def arc(n=400):
    """Two snapshots on a half circle, each mostly at one end."""
    rng = np.random.default_rng(0)
    along = np.where(
        rng.random(2 * n) < 0.25,
        rng.random(2 * n),
        np.repeat([0.05, 0.95], n) + 0.04 * rng.normal(size=2 * n),
    )
    x = np.column_stack([np.cos(np.pi * along), np.sin(np.pi * along)])
    return tb.Snapshots(x + 0.03 * rng.normal(size=x.shape), np.repeat([0, 1], n))


@slow
def test_mioflow_keeps_to_an_arc_where_ot_cfm_takes_the_chord():
    radii = {
        name: np.median(np.hypot(*tb.estimator(name).fit(arc(), rng=0).marginal(0.5, 500, 0).T))
        for name in ("mioflow", "ot-cfm")
    }
    assert radii["mioflow"] > 0.85
    assert radii["ot-cfm"] < 0.7


@slow
def test_nlsbs_density_bends_paths_towards_the_cells():
    methods = [tb.estimator("nlsb", density=c).with_preset("gate") for c in (0, 30)]
    radii = [
        np.median(np.hypot(*m.fit(arc(), tb.Priors(sigma=0.1), rng=0).marginal(0.5, 500, 0).T))
        for m in methods
    ]
    assert radii[1] > radii[0] + 0.2


@slow
def test_mioflow_on_a_translation():
    cloud = np.random.default_rng(0).normal(size=(300, 2))
    fit = tb.estimator("mioflow").fit(
        tb.Snapshots(np.vstack([cloud, cloud + np.array([12, 5])]), np.repeat([0, 4], 300)), rng=0
    )
    assert tb.metrics.relative_error(fit.velocity(), np.tile([3, 1.25], (600, 1))) < 0.15


@slow
def test_tigon_grows_a_still_cloud_so_that_the_root_of_its_mass_is_linear():
    fit = tb.estimator("tigon").fit(gaussians([0, 0], [1, 1]), tb.Priors(population={0: 1, 1: 4}), rng=0)
    assert (fit.mass(0.5), fit.mass(1)) == pytest.approx((2.25, 4), rel=0.03)
    assert np.abs(fit.velocity()).mean() < 0.1
    grid = np.linspace(-8, 8, 1000)
    assert np.trapezoid(np.exp(fit.log_density(grid, 0.5)), grid) == pytest.approx(2.25, rel=0.04)


@slow
def test_on_brownian_data_deepruot_finds_no_drift():
    data = gaussians([0, 0, 0], [1, 2, 3])
    fit = tb.estimator("deepruot").fit(data, tb.Priors(sigma=1.0), rng=0)
    for t in (0.5, 1.5):
        assert slope(fit.flow, t) == pytest.approx(0.5 / (1 + t), abs=0.06)
    assert [slope(fit.drift, t) for t in (0.1, 0.5, 0.9, 1.5)] == pytest.approx([0] * 4, abs=0.06)
    rows = data.rows_by_time[1]
    assert np.polyfit(data.x[rows, 0] ** 2, fit.potential()[rows], 1)[0] == pytest.approx(1 / 4, abs=0.05)


@slow
def test_on_brownian_data_tigon_spreads_the_cells_along_straight_lines():
    fit = tb.estimator("tigon").fit(gaussians([0, 0, 0], [1, 2, 3]), rng=0)
    times = np.array([0.1, 0.5, 0.9])
    assert [slope(fit.drift, t) for t in times] == pytest.approx(1 / (1 / (np.sqrt(2) - 1) + times), abs=0.1)
    assert [fit.marginal(t, 20_000, 0).var() for t in (1, 2)] == pytest.approx([2, 3], rel=0.15)


@slow
def test_udsb_against_sinkhorn_with_a_coffin():
    """Cells die only above 0. The survivors' ends are those of the exact solution on a grid."""
    grid, steps = np.linspace(-5, 5, 201), 50
    step = stats.norm.pdf(grid[:, None], grid, 0.6 / np.sqrt(steps))
    step = np.exp(-1.5 * (grid > 0) / steps)[:, None] * step / step.sum(axis=1, keepdims=True)
    alive, (a, b) = np.linalg.matrix_power(step, steps), (stats.norm.pdf(grid, m) * 0.05 for m in (0, -0.2))
    costs = -np.log(np.column_stack([alive, 1 - alive.sum(axis=1)]).clip(1e-200))
    exact = (
        ot.sinkhorn(a / a.sum(), np.append(0.6 * b / b.sum(), 0.4), costs, 1.0, numItermax=10_000)[:, :-1]
        / 0.6
    )
    priors = tb.Priors(sigma=0.6, growth=lambda x: -1.5 * (x[:, 0] > 0), population={0: 1, 1: 0.6})
    fit = tb.estimator("udsb").fit(data := gaussians([0, -0.2], [1, 1]), priors, rng=0)
    assert fit.mass(1) == pytest.approx(0.6, rel=0.03)
    assert not fit.growth()[data.x[:, 0] < -0.02].any()
    ends = fit.marginal(1, 5000, 0)
    assert (ends.mean(), ends.std()) == pytest.approx((-0.2, 1), abs=0.06)
    plan, (x, y) = fit.coupling(0, 1).to_array(), (cloud[:, 0] for cloud in data.clouds)
    assert (plan.sum(axis=1) @ x, x @ plan @ y) == pytest.approx(
        (exact.sum(axis=1) @ grid, grid @ exact @ grid), abs=0.08
    )


def test_udsb_refuses_priors_that_contradict_each_other():
    data, priors = example()
    with pytest.raises(tb.InputError, match="too few births"):
        tb.estimator("udsb").with_preset("smoke").fit(data, priors.replace(growth=-priors.growth), rng=0)


@pytest.mark.parametrize("name", ["trajectorynet", "nlsb"])
def test_measured_velocities_show_a_turn_that_snapshots_hide(name):
    x = np.random.default_rng(0).normal(size=(400, 2))
    data = tb.Snapshots(x, np.repeat([0, 1], 200), velocity=x[:, ::-1] * [-1, 1])
    fit = tb.estimator(name).with_preset("gate").fit(data, tb.Priors(sigma=0.2), rng=0)
    assert tb.metrics.cosine(fit.velocity(), data.velocity) > 0.7


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("trajectorynet", {"growth": True, "jacobian": 0.1, "manifold": 0.1}),
        ("mioflow", {"geodesic": True, "n_components": 2}),
        ("deepruot", {"n_components": 2, "growth_cost": 3.0}),
    ],
)
def test_the_variants_keep_the_contract(name, settings):
    tb.testing.check_estimator(tb.estimator(name, **settings))


def test_many_features_are_reduced_and_come_back():
    rng = np.random.default_rng(0)
    axes, x = np.linalg.qr(rng.normal(size=(80, 2)))[0].T, rng.normal(size=(200, 2))
    data = tb.Snapshots(5 + np.vstack([x, x + np.array([6, 0])]) @ axes, np.repeat([0, 2], 200))
    fit = tb.estimator("ot-cfm", n_components=2).with_preset("gate").fit(data, rng=0)
    assert tb.metrics.relative_error(fit.velocity(), np.tile(3 * axes[0], (400, 1))) < 0.05
    assert fit.marginal(1, 2000, 0).mean(axis=0) == pytest.approx(data.x.mean(axis=0), abs=0.05)


@slow
@pytest.mark.parametrize("name", ["tigon", "deepruot", "ot-cfm", "sf2m"])
def test_only_the_methods_with_growth_leave_the_quiescent_cluster_in_place(name):
    simulation = tb.simulate("three-gene", rng=0)
    fit, truth = tb.estimator(name).fit(simulation.data, simulation.priors, rng=0), simulation.truth
    paths = fit.paths([0, 4], 2000, 0)
    leaving = np.mean(np.hypot(*np.diff(paths[paths[:, 0, 0] < 1], axis=1)[:, 0].T) > 0.5)
    if "growth" in fit.offers:
        errors = [fit.mass(t) / truth.mass(t) - 1 for t in simulation.data.times]
        correlation = np.corrcoef(fit.growth(), truth.growth())[0, 1]
        print(f"{name}: {leaving=:.3f}, {correlation=:.3f}, mass error {np.abs(errors).max():.3f}")
        assert (leaving < 0.02, np.abs(errors).max() < 0.05, correlation > 0.9) == (True, True, True)
    else:
        assert leaving > 0.3


@slow
@pytest.mark.parametrize("name", METHODS)
def test_no_seed_of_ten_diverges_on_three_unlike_scenarios(name):
    assert (tb.run("neural", estimators=[name])["status"].sel(estimator=name) == "ok").all()


@pytest.mark.parametrize(("name", "reaches_back"), [("tigon", True), ("deepruot", False)])
def test_only_deepruots_gradients_stop_at_each_snapshot(name, reaches_back):
    course = Course(gaussians([0, 0, 0], [1, 1, 1], n=10), tb.Priors(sigma=1.0))
    early = torch.ones(1, requires_grad=True)

    def slope(state, t):
        return early * float(t < course.times[1]) + torch.zeros_like(state)

    states = tb.estimator(name).pushed(course, Draws(np.random.default_rng(0), "cpu"), slope, [1, 2], 4)
    (gradient,) = torch.autograd.grad(states[-1][:, 0].mean(), early)
    assert gradient.item() == pytest.approx(course.gaps[0] * reaches_back)


def test_udsb_comes_as_near_as_it_can_to_a_fall_that_its_prior_cannot_give():
    data = gaussians([0, 0], [1, 1], n=10)
    priors = tb.Priors(sigma=1.0, growth=np.ones(20), population={0: 1.0, 1: 0.5})
    ferryman = udsb.Ferryman(Course(data, priors), Draws(np.random.default_rng(0), "cpu"))
    with pytest.raises(tb.InputError, match="too few deaths"):
        ferryman.balance(np.ones(10), np.zeros(10), 0)
    assert ferryman.grown(1.0, 0.0, 0) == pytest.approx(0, abs=1e-3)


@slow
def test_prescient_is_not_stopped_by_noise_before_it_beats_the_controls_on_its_own_model():
    results = tb.run(
        scenarios={"it": lambda seed: tb.simulate("bifurcation", rng=100)}, estimators=["prescient"], seeds=1
    )
    assert results["skill"].sel(estimator="prescient", metric="heldout_energy").item() > 0


@slow
@pytest.mark.parametrize("name", ["ot-cfm", "wfr-fm"])
def test_a_flow_stays_among_few_cells_in_many_dimensions(name):
    data = tb.Snapshots(np.random.default_rng(0).normal(size=(400, 30)), np.arange(400) // 50)
    last = tb.estimator(name).fit(data, rng=0).marginal(7, 200, 0)
    assert 0.6 < np.sqrt(np.square(last).mean()) < 2  # 1 is right, and a blur of 0.1 gives 14
