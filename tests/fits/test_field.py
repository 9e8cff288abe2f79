"""The geometry of fields whose answers are known."""

import numpy as np
import pytest
from scipy import linalg

import trajbench as tb
from trajbench.fits.dynamics import DYNAMICS_OUTPUTS, Dynamics
from trajbench.fits.fit import Solution

RNG = np.random.default_rng(0)
PLANE, SPACE = RNG.uniform(-1.5, 1.5, (300, 2)), RNG.uniform(-1.5, 1.5, (300, 3))
LINE = np.linspace(-2, 2, 50)
TILTED = np.array([[-1.0, 2.0, 0.0], [0.5, -3.0, 1.0], [-4.0, 0.0, -2.0]])


def linear(matrix, cells=PLANE, sigma=None):
    return tb.Field(lambda x: x @ np.transpose(matrix), cells, sigma)


def wells(x):
    """−∇ of (x₀² − 1)²/4 + |the rest|²/2."""
    return np.column_stack([x[:, 0] - x[:, 0] ** 3, -x[:, 1:]])


@pytest.mark.parametrize("omega", [0.01, 3.0])
def test_a_rotation(omega):
    field = linear([[0, -omega], [omega, 0]])
    assert field.divergence() == pytest.approx(0, abs=1e-9)
    assert field.curl() == pytest.approx(2 * omega)
    assert field.acceleration() == pytest.approx(-(omega**2) * PLANE)
    assert field.curvature() == pytest.approx(1 / np.linalg.norm(PLANE, axis=1))
    assert field.fixed_points().kinds == ["neutral"]
    assert field.trajectories([1, 0], [0, np.pi / omega])[0] == pytest.approx(
        np.array([[1, 0], [-1, 0]]), abs=1e-4
    )


def test_a_sink_in_five_dimensions():
    rng = np.random.default_rng(1)
    field = linear(-np.eye(5), rng.normal(size=(40, 5)))
    assert field.divergence() == pytest.approx(-5)
    assert np.append(field.curvature(), field.curl()) == pytest.approx(0, abs=1e-9)
    assert field.curvature(np.zeros(5)) == 0


def test_a_field_that_is_not_symmetric():
    rng = np.random.default_rng(1)
    field = linear(TILTED, SPACE)
    assert field.jacobian() == pytest.approx(np.tile(TILTED, (300, 1, 1)), abs=1e-9)
    assert field.curl()[0] == pytest.approx([-1, 4, -1.5])
    assert field.gene_jacobian([2], [0, 1])[0, 0] == pytest.approx([-4, 0], abs=1e-9)
    found = field.fixed_points()
    assert found.eigenvalues[0] == pytest.approx(np.sort(np.linalg.eigvals(TILTED)))
    for finite in (False, True):
        assert field.perturbation({0: 0.5}, finite) == pytest.approx(
            np.outer(0.5 - SPACE[:, 0], TILTED[:, 0])
        )
    wide = linear(linalg.block_diag(TILTED, [[1.0]]), rng.normal(size=(9, 4)))
    assert wide.curl() == pytest.approx(np.linalg.norm([-1, 4, -1.5]))


def test_a_gene_acts_through_the_loadings():
    rng = np.random.default_rng(1)
    counts = rng.poisson(np.exp(2 + rng.normal(size=(200, 2)) @ rng.normal(0, 0.5, (2, 40))))
    data = tb.Snapshots(counts=counts, gene_names=[f"g{k}" for k in range(40)])
    steps, matrix = tb.numerics.preprocessing.Preprocessing.fit(counts), rng.normal(size=(30, 30))
    logged, field = tb.numerics.preprocessing.log_normalised(counts), linear(matrix, data)
    between = steps.components.T @ matrix @ steps.components
    assert field.gene_jacobian("g3", "g7")[0, 0, 0] == pytest.approx(between[3, 7])
    assert field.perturbation({"g7": 0}, in_genes=True) == pytest.approx(
        np.outer(-logged[:, 7], between[:, 7])
    )
    with pytest.raises(tb.InputError, match="Did you mean 'g7'"):
        field.perturbation({"G7": 0})
    with pytest.raises(tb.InputError, match="not linear in the genes"):
        linear(np.eye(2), data.replace(x=PLANE[:200])).perturbation({"g7": 0})


def test_the_fixed_points_of_two_wells():
    found = tb.Field(wells, PLANE).fixed_points()
    assert found.positions == pytest.approx(np.array([[-1, 0], [0, 0], [1, 0]]), abs=1e-5)
    assert found.kinds == ["stable", "saddle", "stable"]
    assert found.eigenvalues == pytest.approx(np.array([[-2, -1], [-1, 1], [-2, -1]]), abs=1e-4)
    assert tb.Field(lambda x: -wells(x), PLANE).fixed_points().kinds == ["unstable", "saddle", "unstable"]
    assert tb.Field(np.ones_like, PLANE).fixed_points().kinds == []


@pytest.mark.parametrize("duration", [0.3, 2.0])
def test_the_action_of_leaving_a_sink_in_a_given_time(duration):
    found = linear([[-1.0]], LINE, sigma=1.0).least_action([0], [1], duration=duration)
    assert found.action == pytest.approx(1 / (1 - np.exp(-2 * duration)), rel=1e-3)
    assert found.path[:, 0] == pytest.approx(np.sinh(found.times) / np.sinh(duration), abs=2e-3)


@pytest.mark.parametrize("cells", [LINE, PLANE, SPACE])
def test_the_climb_costs_twice_the_barrier_and_the_descent_nothing(cells):
    field = tb.Field(wells, cells, sigma=0.5)
    found = field.least_action(-np.eye(field.dim)[0], np.eye(field.dim)[0], n_points=41)
    assert found.actions[[20, 40]] == pytest.approx(0.5 / 0.5**2, rel=5e-3)
    assert found.rate == pytest.approx(np.exp(-2), rel=0.02)


def test_with_rotation_the_path_bends_and_the_action_stays():
    field = linear([[-1, -1.5], [1.5, -1]], sigma=1.0)
    found = field.least_action([0, 0], [1, 0], n_points=100)
    assert found.action == pytest.approx(1, rel=0.02)
    assert found.path[:, 1].min() < -0.3


@pytest.mark.parametrize(("cells", "sigma"), [(LINE, 0.06), (PLANE, 0.01), (PLANE, 1.0), (SPACE, 0.4)])
def test_a_gradient_has_its_potential_for_a_landscape(cells, sigma):
    found = tb.Field(wells, cells).landscape(
        sigma, resolution=16 if np.ndim(cells[0]) and len(cells[0]) == 3 else None
    )
    first, *rest = np.meshgrid(*found.grid, indexing="ij")
    error = found.potential - (first**2 - 1) ** 2 / 4 - sum(axis**2 for axis in rest) / 2
    assert np.ptp(error) < (0.05 if len(rest) == 2 else 2e-3)
    assert np.abs(found.flux).max() < 1e-9
    if sigma < 1:
        assert np.sort(found.minima[:, 0]) == pytest.approx([-1, 1], abs=0.15)
        assert found.barriers == pytest.approx(0.25 * (1 - np.eye(2)), abs=0.02 if len(rest) == 2 else 1e-3)
        assert len(np.unique(found.basins[first < -0.2])) == len(np.unique(found.basins[first > 0.2])) == 1


@pytest.mark.parametrize("omega", [0.5, 2.0])
def test_rotation_shows_in_the_flux_and_not_in_the_landscape(omega):
    found = linear([[-1, -omega], [omega, -1]], sigma=0.7).landscape(bounds=[(-2.5, 2.5)] * 2)
    x, y = np.meshgrid(*found.grid, indexing="ij")
    assert found(PLANE / 2) == pytest.approx(np.square(PLANE / 2).sum(axis=1) / 2, abs=0.01)
    turning = omega * found.density[..., None] * np.stack([-y, x], axis=-1)
    assert np.linalg.norm(found.flux - turning) < 0.02 * np.linalg.norm(turning)


def test_growth_shapes_the_steady_state():
    field = tb.Field(np.negative, 2 * LINE, 1.0, growth=lambda x: -1.5 * x[:, 0] ** 2)
    found = field.landscape()
    assert found(LINE) == pytest.approx(0.75 * LINE**2, abs=2e-3)
    assert found.growth_rate == pytest.approx(-0.5, abs=1e-3)
    assert field.landscape(growth=False)(LINE) == pytest.approx(0.5 * LINE**2, abs=1e-3)


def test_in_many_dimensions_the_landscape_comes_from_paths_and_not_from_the_cells():
    rng = np.random.default_rng(1)
    cells = rng.normal(size=(200, 5)) * [1.0, 0.3, 0.3, 0.3, 0.3]
    # The luck of one set of paths is about 0.02 at the barrier.
    found = [tb.Field(wells, cells).landscape(0.6, axes=[0], rng=k)(LINE[8:-8]) for k in range(4)]
    assert np.mean(found, axis=0) == pytest.approx((LINE[8:-8] ** 2 - 1) ** 2 / 4, abs=0.04)
    with pytest.raises(tb.InputError, match="no steady state"):
        linear(np.eye(5), cells).landscape(0.6)


def test_a_confined_field_is_not_trusted_away_from_its_cells():
    turn = np.linspace(0, np.pi, 200)
    arc = np.column_stack([np.cos(turn), np.sin(turn)])
    field = tb.Field(
        lambda x: 0.1 * np.exp(-50 * (np.hypot(*x.T)[:, None] - 1) ** 2) * x[:, ::-1] * [1, -1],
        arc,
        0.3,
        confined=True,
    )
    assert field.fixed_points().kinds == []
    assert np.hypot(*field.least_action(arc[0], arc[-1]).path.T).min() > 0.8
    assert field.landscape()([[0, 0]]) > 10 * 0.3**2 / 2


class Known(tb.Estimator):
    """In standard units dX = −2t X dt + 0.5 dW, with growth X₀."""

    name, family, outputs = "known", "test", DYNAMICS_OUTPUTS

    def solve(self, data, priors, rng):
        return Solution(
            [Dynamics(data, priors, lambda x, t: -2 * t * x, 0.5, lambda x, t: x[:, 0], rng=rng)], sigma=0.5
        )


def test_a_fits_field_is_in_the_users_units():
    fit = Known().fit(tb.Snapshots(1000 * PLANE, np.repeat([0, 24, 48], 100)), rng=0)
    assert fit.field(24).divergence() == pytest.approx(-2 / 48)
    assert fit.field().divergence() == pytest.approx(-4 / 48)
    length = 1000 * np.sqrt(PLANE.var(axis=0).sum())
    found = fit.field().landscape()  # a normal law, moved by σ²/(2k²), that grows at the same rate
    assert found.minima[0] / length == pytest.approx([0.25 / 8, 0], abs=0.02)
    assert found.growth_rate == pytest.approx(0.25 / 8 / 48, rel=0.02)
    with pytest.raises(tb.NotOffered):
        tb.estimator("entropic-ot").fit(fit.data).field()


def test_the_truth_has_a_field_and_landscapes():
    toggle = tb.simulate("toggle", rng=0, n_cells=20).truth.field()
    assert toggle.fixed_points().kinds == ["stable", "saddle", "stable"]
    assert (toggle.jacobian([1.0, 1.2])[0, [0, 1], [1, 0]] < 0).all()
    truth = tb.simulate("spiral", rng=0, n_cells=20).truth
    mean = 2 * np.exp(-0.6) * np.array([np.cos(4), np.sin(4)])
    variance = 0.09 * np.exp(-1.2) + 0.25**2 / 1.2 * (1 - np.exp(-1.2))
    found = truth.landscape(1.0)(mean + PLANE / 5)
    assert found == pytest.approx(0.25**2 / 4 * np.square(PLANE / 5).sum(axis=1) / variance, abs=0.012)


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda field: field.landscape(), "Give sigma"),
        (lambda field: field.landscape(1.0, resolution=5000), "resolution must be from"),
        (lambda field: field.landscape(1.0, bounds=[(0, 1)]), "each of 2 axes"),
        (lambda field: field.landscape(1.0, axes=[0, 2]), "from 0 to 1"),
        (lambda field: field.least_action([0, 0], [0, 0], 1.0), "two different points"),
        (lambda field: field.perturbation({5: 0.0}), "Unknown gene"),
        (lambda field: field.jacobian(SPACE), "3 features where 2"),
    ],
)
def test_bad_questions(ask, message):
    with pytest.raises(tb.InputError, match=message):
        ask(tb.Field(wells, PLANE))
