"""The known answers of the methods that start from velocities."""

import numpy as np
import pytest
from scipy import sparse
from scipy.optimize import minimize

import trajbench as tb
from trajbench.metrics import cosine, relative_error
from trajbench.numerics import tangents
from trajbench.numerics.kernel_fields import KernelField, fit_field
from trajbench.numerics.neighbours import Neighbours

METHODS = ["dynamo", "neural-field", "graphvelo", "graph-dynamo"]
RNG = np.random.default_rng(0)
PLANE, SPIRAL = RNG.uniform(-1, 1, (800, 2)), np.array([[-0.3, -1.0], [1.0, -0.3]])
TURNING = tb.Snapshots(PLANE, velocity=PLANE @ SPIRAL.T)


def test_with_every_cell_a_centre_dynamo_is_kernel_ridge_regression():
    rng = np.random.default_rng(1)
    x, v = PLANE[:40], rng.normal(size=(40, 2))
    field, _, record = fit_field(x, v, x, 20.0, 3.0, None, 1e-10, 500)
    gram = np.exp(-20 * np.square(x[:, None] - x).sum(axis=2))
    assert field.weights == pytest.approx(
        np.linalg.solve(gram + 3 * record.loss[-1] * np.eye(40), v), abs=1e-4
    )


def test_dynamo_sets_outliers_aside():
    rng = np.random.default_rng(1)
    wild = np.arange(800) % 10 == 0
    data = TURNING.replace(
        velocity=np.where(wild[:, None], 3, 0.05) * rng.normal(size=(800, 2)) + TURNING.velocity
    )
    robust, plain = (tb.estimator("dynamo", outliers=flag).fit(data, rng=0) for flag in (True, False))
    assert robust.inliers()[wild].mean() < 0.05 < 0.95 < robust.inliers()[~wild].mean()
    errors = [relative_error(fit.velocity(), TURNING.velocity) for fit in (robust, plain)]
    assert errors[0] < min(0.05, errors[1] / 3)


def test_the_kernel_fields_jacobian_matches_differences():
    rng = np.random.default_rng(1)
    field, x = KernelField(rng.normal(size=(9, 3)), 0.7, rng.normal(size=(9, 3))), rng.normal(size=(20, 3))
    assert field.jacobian(x) == pytest.approx(tb.Field(field, x).jacobian(), abs=1e-4)


@pytest.mark.parametrize("name", ["dynamo", "neural-field"])
def test_a_fitted_field_has_the_true_geometry(name):
    data = tb.Snapshots(50 * PLANE + 1000, velocity=5 * (PLANE - PLANE**3 * [4, 0] - [0, 2] * PLANE))
    found = tb.estimator(name).fit(data, rng=0).field().fixed_points()
    assert found.kinds == ["stable", "saddle", "stable"]
    assert found.positions - 1000 == pytest.approx(np.array([[-25, 0], [0, 0], [25, 0]]), abs=1.5)
    assert found.eigenvalues.real == pytest.approx(
        np.array([[-0.2, -0.1], [-0.1, 0.1], [-0.2, -0.1]]), abs=0.035
    )


def test_the_neural_field_closes_a_circle_and_collapses_under_a_heavy_kl_term():
    data = TURNING.replace(velocity=PLANE[:, ::-1] * [-1, 1])
    field = tb.estimator("neural-field").fit(data, rng=0).field()
    assert field.jacobian(PLANE / 2).mean(axis=0) == pytest.approx(np.array([[0, -1], [1, 0]]), abs=0.03)
    assert field.trajectories([0.6, 0], [2 * np.pi])[0, 0] == pytest.approx([0.6, 0], abs=0.05)
    assert field.trajectories([0.6, 0], [1.0], snap=1)[0, 0].tolist() in PLANE.tolist()
    heavy = tb.estimator("neural-field", kl_weight=10.0).fit(data, rng=0)
    assert relative_error(heavy.velocity(), data.velocity) > 0.9


@pytest.mark.parametrize("log", [False, True])
def test_graphvelos_coefficients_are_as_good_as_a_general_optimisers(log):
    rng = np.random.default_rng(1)
    x, v = rng.normal(size=(2, 30, 12))
    rows = Neighbours.of(x, 9).rows
    for i, phi in enumerate(tangents.coefficients(x, v, rows, 1.0, 10.0, 0.7, log)):
        steps = x[rows[i]] - x[i]
        aim = steps @ v[i] / np.linalg.norm(steps, axis=1)
        aim -= aim.mean()

        def cost(phi, i=i, steps=steps, aim=aim):
            error = np.square(v[i] - phi @ steps).sum()
            return (np.log(error) if log else error) - 10 * cosine([phi], [aim]) + 0.7 * phi @ phi

        assert cost(phi) < minimize(cost, aim).fun + 1e-5


def test_graphvelo_keeps_the_part_along_the_cells_and_carries_it_over():
    rng = np.random.default_rng(1)
    x = np.column_stack([PLANE, np.zeros(800)])
    data = tb.Snapshots(x, velocity=np.column_stack([TURNING.velocity, rng.normal(size=800)]))
    method, mixing = tb.estimator("graphvelo", agreement=0.0, ridge=1e-8), rng.normal(size=(3, 5))
    fit = method.fit(data, rng=0)
    assert fit.velocity() == pytest.approx(data.velocity * [1, 1, 0], abs=1e-6)
    assert fit.velocity_of(x @ mixing) == pytest.approx(fit.velocity() @ mixing)
    assert relative_error(fit.velocity_of(x[:, 0] ** 2), 2 * x[:, 0] * data.velocity[:, 0]) < 0.1


def test_jumps_on_a_line_have_the_drift_and_the_spread_that_they_should():
    x, h = np.arange(400.0) / 10, 0.1
    phi = sparse.diags_array([-1 / (2 * h), 1 / (2 * h)], offsets=[-1, 1], shape=(400, 400), format="csr")
    drifting = tangents.jump_rates(3 * phi, abs(phi) * 2 * h**2, 0.5, 1)
    assert tangents.carried(drifting, x[:, None])[2:-2] == pytest.approx(3)
    still = tangents.jump_rates(0 * phi, abs(phi) * 2 * h**2, 0.5, 1)
    assert (still @ x**2 - still.sum(axis=1) * x**2)[2:-2] == pytest.approx(2 * 0.5)


def test_graph_dynamo_moves_mass_at_the_given_speed():
    x, start = np.arange(400.0) / 10, np.eye(400)[100]
    for speed in (1.0, 2.0):
        fit = tb.estimator("graph-dynamo", n_neighbours=3).fit(
            tb.Snapshots(x, velocity=np.full(400, speed)), tb.Priors(sigma=0.4), rng=0
        )
        later = fit.evolved(start, 5.0)
        assert (later.sum(), later @ x) == pytest.approx((1, 10 + 5 * speed), rel=1e-3)
        assert fit.evolved(start, 5.0, growth=0.2).sum() == pytest.approx(np.e)
        assert fit.passage_times([300])[100] == pytest.approx(20 / speed, rel=1e-2)
        assert fit.evolved(start, np.inf)[-10:].sum() > 0.99
        assert fit.rate_matrix().sum(axis=1) == pytest.approx(0, abs=1e-9)
    with pytest.raises(tb.InputError, match="t must be at most"):
        fit.evolved(start, 1e9)


@pytest.mark.parametrize("name", METHODS)
def test_measured_velocities_keep_their_units_and_their_direction(name):
    method = tb.estimator(name).with_preset("gate")
    fit = method.fit(TURNING, rng=0)
    assert fit.velocity_kind == "drift"
    assert relative_error(fit.velocity(), TURNING.velocity) < (0.6 if name == "graph-dynamo" else 0.3)
    other = method.fit(tb.Snapshots(1024 * PLANE[::-1], velocity=8 * TURNING.velocity[::-1]), rng=0)
    assert other.velocity()[::-1] == pytest.approx(8 * fit.velocity(), rel=1e-6)
    assert (
        cosine(method.fit(TURNING.replace(velocity=-TURNING.velocity), rng=0).velocity(), TURNING.velocity)
        < -0.8
    )


def test_velocities_must_be_there_and_be_of_x():
    with pytest.raises(tb.InputError, match="None were given, and scvelo-dynamical needs spliced"):
        tb.estimator("dynamo").fit(tb.Snapshots(PLANE))
    with pytest.raises(tb.InputError, match="0 for every cell"):
        tb.estimator("dynamo").fit(TURNING.replace(velocity=0 * PLANE))
    with pytest.raises(tb.InputError, match=r"x has \(800, 2\)"):
        tb.Snapshots(PLANE, velocity=PLANE[:, :1])
    with pytest.raises(tb.InputError, match="no x was given"):
        tb.Snapshots(expression=PLANE, velocity=PLANE)
