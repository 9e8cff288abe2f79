"""The known answers of the methods that couple slices."""

import anndata
import numpy as np
import ot
import pandas as pd
import pytest
from scipy import stats
from scipy.optimize import minimize
from scipy.spatial.distance import cdist
from scipy.special import rel_entr, softmax
from support import course, fused_objective, paste_problem, total_variation, two_slices

import trajbench as tb
from trajbench.estimators.spatial.stvcr import strain
from trajbench.numerics.networks import Draws
from trajbench.numerics.procrustes import degrees_between
from trajbench.numerics.rigid import Pair

PLANS = ["paste", "moscot-spatiotemporal", "dest-ot", "spatrack", "rigid-ot"]
slow = pytest.mark.slow


def turn(axes, seed=0):
    return stats.special_ortho_group.rvs(axes, random_state=seed)


def copies(axes, n=120, change=lambda z: z):
    """A slice, and the same cells turned and moved."""
    data = two_slices(n, "spreading" if axes == 2 else "spreading-3d").data
    x, z = data.clouds[0], data.spatial[data.rows_by_time[0]]
    return course([x, x], spatial=np.vstack([z, change(z) @ turn(axes).T + 3]))


def in_other_frames(data, unit=1.0, first=0):
    z = data.spatial.copy()
    for k, rows in list(enumerate(data.rows_by_time))[first:]:
        z[rows] = z[rows] @ turn(z.shape[1], k + 1).T + 50 * (k + 1)
    return data.replace(spatial=unit * z)


def worst_turn(fit, rotations):
    found = fit.motions()[0]
    return degrees_between(found, rotations).max()


@pytest.mark.parametrize("axes", [2, 3])
@pytest.mark.parametrize("name", ["paste", "rigid-ot"])
def test_a_moved_copy_gives_the_permutation_and_the_motion(name, axes):
    fit = tb.estimator(name).fit(data := copies(axes), rng=0)
    assert fit.coupling(0, 1).to_array() == pytest.approx(np.eye(120) / 120)
    rotations, shifts = fit.motions()
    assert (rotations[1], shifts[1]) == (pytest.approx(turn(axes)), pytest.approx(3))
    assert fit.aligned() == pytest.approx(np.tile(data.spatial[:120], (2, 1)))
    assert fit.migration() == pytest.approx(0, abs=1e-9)


@pytest.mark.parametrize("axes", ["", "-3d"])
@pytest.mark.parametrize("name", [*PLANS, "spateo", "isort", "stvcr"])
def test_neither_the_unit_nor_the_frames_make_a_difference(name, axes):
    simulation, estimator = two_slices(150, f"spreading{axes}"), tb.estimator(name).with_preset("smoke")
    fit, other = (
        estimator.fit(data, simulation.priors, rng=0)
        for data in (simulation.data, in_other_frames(simulation.data, 1e3))
    )
    first = turn(simulation.data.spatial.shape[1], 1)
    assert other.aligned() / 1e3 == pytest.approx(fit.aligned() @ first.T + 50, abs=1e-4)
    assert other.migration() / 1e3 == pytest.approx(fit.migration() @ first.T, abs=1e-3)


def test_paste_cannot_see_a_mirror_but_rigid_ot_can():
    data = copies(2, change=lambda z: z * [1, -1])
    fit = tb.estimator("paste").fit(data)
    assert fit.coupling(0, 1).to_array() == pytest.approx(np.eye(120) / 120)
    assert np.linalg.det(fit.motions()[0]) == pytest.approx(1)
    assert tb.estimator("rigid-ot", alpha=1.0).fit(data, rng=0).diagnostics.loss[-1] > 0.01


@pytest.mark.parametrize("seed", range(3))
def test_paste_is_as_low_as_pot(seed):
    data = two_slices(200, seed=seed).data
    matrices, plan = paste_problem(data), tb.estimator("paste").fit(data).coupling(*data.times).to_array()
    theirs = ot.gromov.fused_gromov_wasserstein(*matrices, alpha=0.5)
    assert fused_objective(plan, *matrices) < (1 + 1e-3) * fused_objective(theirs, *matrices)


def test_paste_without_space_is_exact_transport_by_the_divergence_of_counts():
    rng = np.random.default_rng(0)
    counts = rng.poisson(rng.gamma(2, 2, (70, 15)))
    data = course(np.split(rng.normal(size=(70, 2)), [30]), counts=counts, spatial=rng.normal(size=(70, 2)))
    shares = (counts + 0.01) / (counts + 0.01).sum(axis=1, keepdims=True)
    expected = ot.emd([], [], rel_entr(shares[:30, None], shares[30:]).sum(axis=2))
    assert tb.estimator("paste", alpha=0.0).fit(data).coupling(0, 1).to_array() == pytest.approx(expected)


def test_moscot_ignores_an_enlargement_and_paste_does_not():
    data = two_slices(150).data
    larger = data.replace(spatial=data.spatial * np.where(data.time > 0, 3, 1)[:, None])
    moscot, paste = (total_variation(*map(tb.estimator(name).fit, (data, larger))) for name in PLANS[1::-1])
    assert moscot < 2e-3
    assert paste > 0.1


def test_moscot_with_next_to_no_space_is_the_temporal_problem():
    simulation, alpha = two_slices(150), 1e-5
    spatial = tb.estimator("moscot-spatiotemporal", alpha=alpha, epsilon=0.05 * (1 - alpha) / alpha)
    fits = (
        method.fit(simulation.data, simulation.priors)
        for method in (spatial, tb.estimator("moscot", epsilon=0.05))
    )
    assert total_variation(*fits) < 5e-3  # each is within 1e-3 of its marginals


@slow
@pytest.mark.parametrize("settings", [{}, {"alpha": 0.8}, {"tau_a": 0.9}])
def test_moscot_agrees_with_its_package(settings):
    simulation, name = two_slices(300), "moscot-spatiotemporal"
    methods = (tb.estimator(label, epsilon=0.02, **settings) for label in (name, f"peer:{name}"))
    assert total_variation(*(method.fit(simulation.data, simulation.priors) for method in methods)) < 0.01


def test_spatrack_between_slices_is_pots_entropic_problem():
    data = two_slices(100).data
    cost, first, second = (matrix / matrix.max() for matrix in paste_problem(data))
    a, b = (softmax(np.log(np.exp(1 - cost).sum(axis=axis))) for axis in (1, 0))
    theirs = ot.gromov.entropic_fused_gromov_wasserstein(cost, first, second, a, b, epsilon=0.01, alpha=0.1)
    assert np.abs(tb.estimator("spatrack").fit(data).coupling(*data.times).to_array() - theirs).sum() < 0.01


def test_dest_ot_finds_the_type_that_doubled():
    rng = np.random.default_rng(0)
    doubled = np.arange(100) < 40
    x, z = (0.1 * rng.normal(size=(100, 2)) + 5 * doubled[:, None] for _ in range(2))
    data = course([x, np.vstack([x, x[doubled]])], [0, 2], spatial=np.vstack([z, z, z[doubled]]))
    counted = tb.Priors(population={0: 100, 2: 140})
    methods = tb.estimator("dest-ot", gamma=0.1), tb.estimator("dest-ot", gamma=1e4, epsilon=0.1)
    free, held = (method.fit(data, counted).growth()[:100] for method in methods)
    assert np.exp(2 * free).mean() == pytest.approx(1.4)
    assert (np.exp(2 * free[doubled]).mean(), np.exp(2 * free[~doubled]).mean()) == pytest.approx(
        (2, 1), abs=0.02
    )
    assert held == pytest.approx(np.log(1.4) / 2, abs=0.01)


def test_dest_ot_ends_at_the_entropic_plan_for_its_own_gradient():
    data = two_slices(30).data
    plan = tb.estimator("dest-ot", epsilon=0.2, tol=1e-13).fit(data).coupling(*data.times).to_array()
    cost = cdist(*data.clouds) / cdist(*data.clouds).mean()
    merged = [
        cdist(data.x[rows], data.x[rows]) * cdist(data.spatial[rows], data.spatial[rows])
        for rows in data.rows_by_time
    ]

    def sized(matrix):
        return np.sqrt(np.mean(cost**2) / np.mean(matrix**2))

    first, second = (m * sized(m) / np.mean(cost**2) ** 0.25 for m in merged)
    distortion = (first**2 @ plan.sum(axis=1))[:, None] - 2 * first @ plan @ second
    triplet = 15 * (
        sized(merged[0] ** 2) * merged[0] ** 2 @ plan + sized(merged[1] ** 2) * plan @ merged[1] ** 2
    )
    gradient = 0.8 * cost + 0.1 * (triplet + distortion)

    def objective(logs):
        found = softmax(logs.reshape(30, 30), axis=0) / 30
        slope = gradient + 0.2 * np.log(found) + np.log(30 * found.sum(axis=1))[:, None]
        return (found * slope).sum(), (found * (slope - 30 * (found * slope).sum(axis=0))).ravel()

    best = minimize(objective, np.zeros(900), jac=True, method="L-BFGS-B", tol=1e-14).x
    assert np.abs(softmax(best.reshape(30, 30), axis=0) / 30 - plan).sum() < 2e-3


@pytest.mark.parametrize("axes", [2, 3])
def test_rigid_transport_never_rises(axes):
    rng = np.random.default_rng(axes)
    found = Pair(*rng.exponential(size=(2, 90, 5)), axes).descend(turn(axes), 1e-6, 200).plan.diagnostics
    assert found.converged
    assert np.diff(found.loss).max() < 1e-9 < found.loss[0] - found.loss[-1]


@pytest.mark.parametrize("name", ["shape-only", "shape-only-3d"])
@pytest.mark.parametrize("n_seeds", [1, pytest.param(40, marks=slow)])
def test_rigid_ot_finds_any_turn_from_the_shape_alone(name, n_seeds):
    simulations = (two_slices(2000, name, seed) for seed in range(n_seeds))
    errors = [
        worst_turn(tb.estimator("rigid-ot").fit(s.data, rng=0), s.truth.motions()[0]) for s in simulations
    ]
    print(name, np.sort(errors).round(2))
    assert np.mean(np.less(errors, 3)) >= 0.95


def test_a_symmetric_tissue_takes_the_smallest_turn_and_says_so():
    simulation = tb.simulate("stvcr", rng=0, n_cells=500)
    fit = tb.estimator("rigid-ot").fit(simulation.data, rng=0)
    assert fit.diagnostics.chosen["ambiguous_turns"] == 5
    assert worst_turn(fit, simulation.truth.motions()[0]) < 10


@pytest.mark.parametrize("name", PLANS)
def test_beyond_max_cells_every_cell_still_has_an_answer(name):
    simulation = two_slices(900)
    fit = tb.estimator(name, max_cells=200).fit(data := simulation.data, rng=0)
    assert worst_turn(fit, simulation.truth.motions()[0]) < 6
    plan = fit.coupling(*data.times).to_array()
    assert plan.sum() == pytest.approx(1)
    assert min(plan.sum(axis=0).min(), plan.sum(axis=1).min()) > 0
    assert tb.metrics.cosine(fit.velocity(), simulation.truth.velocity()) > 0.5


def test_spateo_recovers_an_expansion_with_any_aligner():
    data = copies(3, 400, lambda z: 1.2 * z)
    fit = tb.estimator("spateo", aligner="paste").fit(data, rng=0)
    field, z = fit.migration_field(0), data.spatial[:400]
    assert fit.migration()[:400] == pytest.approx(0.2 * (z - z.mean(axis=0)), abs=0.02)
    assert np.median(field.divergence()) == pytest.approx(0.6, abs=0.02)
    assert fit.tissue(0.5, 20_000, 0).spatial.std(axis=0) == pytest.approx(1.1 * z.std(axis=0), rel=0.03)
    with pytest.raises(tb.InputError, match="aligned"):
        tb.estimator("spateo", aligner="wot")


def test_the_torsion_of_a_helix_and_of_a_straight_flow():
    points = np.random.default_rng(0).normal(size=(50, 3))
    helix = tb.Field(lambda z: np.column_stack([-z[:, 1], z[:, 0], np.full(len(z), 0.7)]), points)
    radii = np.linalg.norm(points[:, :2], axis=1)
    assert helix.torsion().filled(np.nan) == pytest.approx(0.7 / (radii**2 + 0.49))
    assert helix.curvature() == pytest.approx(radii / (radii**2 + 0.49))
    assert tb.Field(lambda z: 2 * z, points).torsion().mask.all()


@pytest.mark.parametrize("name", [*PLANS, "spateo", "stvcr"])
def test_slices_that_cannot_be_placed_are_refused(name):
    data = two_slices(20).data
    with pytest.raises(tb.InputError, match=r"slice at time 0\.25 are in one place"):
        tb.estimator(name).fit(data.replace(spatial=data.spatial * (data.time == 0)[:, None]))


def quick_stvcr(**settings):
    return tb.estimator("stvcr", **settings).with_preset("gate")


@slow
def test_stvcr_leaves_moved_copies_still_unless_it_may_not_align():
    data = copies(2)
    fit = quick_stvcr().fit(data, rng=0)
    assert worst_turn(fit, np.stack([np.eye(2), turn(2)])) < 2
    assert np.abs(fit.migration()).mean() < 0.05
    assert np.abs(quick_stvcr(align=False).fit(data, rng=0).migration()).mean() > 1


@slow
def test_stvcr_with_the_papers_weight_goes_half_way():
    rng = np.random.default_rng(0)
    x, z = rng.normal(size=(2, 200, 2))
    data = course([x, x], spatial=np.vstack([z, z + np.array([2, 0])]))
    fit = tb.estimator("stvcr", align=False, action=1.0, rest=0.0, growth_cost=1e4).fit(data, rng=0)
    assert fit.tissue(1, 5000, 0).spatial.mean(axis=0) - z.mean(axis=0) == pytest.approx([1, 0], abs=0.15)


def passing_types():
    """Two types that look alike and change places."""
    rng = np.random.default_rng(0)
    side = np.repeat([-1, 1, 1, -1], 100)
    z = 0.2 * rng.normal(size=(400, 2)) + np.column_stack([side, np.tile(np.repeat([-0.5, 0.5], 100), 2)])
    labels = np.repeat(["a", "b", "late a", "b"], 100)
    return course(rng.normal(size=(2, 200, 2)), spatial=z, labels=labels)


def test_the_type_prior_decides_who_goes_where():
    data, estimator = passing_types(), quick_stvcr(align=False)
    told = estimator.fit(data, tb.Priors(transitions=[("a", "late a")]), rng=0)
    for fit, expected in ((told, [2, 0]), (estimator.fit(data, rng=0), [0, 1])):
        ends = fit.coupling(0, 1).to_array()[:100].sum(axis=0)
        assert ends @ data.spatial[200:] / ends.sum() - data.spatial[:100].mean(axis=0) == pytest.approx(
            expected, abs=0.3
        )


def test_priors_that_do_not_fit_the_slices_are_refused():
    with pytest.raises(tb.InputError, match=r"that of 'a' has none at"):
        quick_stvcr().fit(passing_types(), tb.Priors(transitions=[("a", "a")]))
    with pytest.raises(tb.InputError, match="cohesive type"):
        quick_stvcr(cohesive=["c"]).fit(passing_types())
    with pytest.raises(tb.InputError, match="list of labels"):
        quick_stvcr(cohesive="a")


def test_the_structure_prior_resists_strain_and_not_translation():
    z = Draws(np.random.default_rng(0)).normal(20, 2)
    assert strain([z, z + 4], [0, 1]).item() == pytest.approx(0, abs=1e-9)
    assert strain([z, 1.5 * z], [0, 0.5]).item() == pytest.approx(0.5)
    data = copies(2, 200, lambda z: 1.5 * z).replace(labels=["skin"] * 400)
    free, held = (
        quick_stvcr(cohesive=c, cohesion=100.0).fit(data, rng=0).migration().std() for c in ([], ["skin"])
    )
    assert held < 0.3 * free


@slow
@pytest.mark.parametrize("name", ["shape-only", "shape-only-3d"])
@pytest.mark.parametrize("seed", range(5))
def test_stvcr_finds_any_turn_from_the_shape_alone(name, seed):
    simulation = two_slices(2000, name, seed)
    error = worst_turn(tb.estimator("stvcr").fit(simulation.data, rng=0), simulation.truth.motions()[0])
    print(name, seed, error)
    assert error < 3


def cosine_where_cells_move(found, true):
    speeds = np.linalg.norm(true, axis=1)
    moving = speeds > np.sqrt(np.mean(speeds**2))
    return tb.metrics.cosine(found[moving], true[moving])


@pytest.fixture(scope="module")
def resampled():
    """stVCR's system with new cells in each slice, and a fit to it."""
    simulation = tb.simulate("stvcr", rng=0)
    return simulation.truth, tb.estimator("stvcr").fit(simulation.data, simulation.priors, rng=0)


@slow
def test_stvcr_finds_the_growth_of_its_own_system(resampled):
    truth, fit = resampled
    assert tb.metrics.growth_correlation(fit.growth(), truth.growth()) > 0.9


@slow
@pytest.mark.xfail(
    raises=AssertionError,
    strict=True,
    reason="The luck of each slice's sample moves a band half as fast as it migrates.",
)
def test_stvcr_finds_the_migration_of_its_own_system(resampled):
    truth, fit = resampled
    assert cosine_where_cells_move(fit.migration(), truth.migration()) > 0.9


@slow
def test_stvcr_recovers_the_angles_and_the_migration_of_its_authors_simulation(public_data):
    data = tb.dataset("stvcr-simulation")
    places = anndata.read_h5ad(public_data / "simulated" / "sim_data_rectangle.h5ad").obsm["spatial_gt"]
    counted = tb.Priors(population=dict(zip(data.times, map(len, data.clouds), strict=True)))
    fit, (red, green, blue) = tb.estimator("stvcr").fit(data, counted, rng=0), data.x.T
    true = np.outer(np.sign(places[:, 0]) * np.exp(-4 * blue - 4 * green) * (red * (red - 2)) ** 2, [1, 0])
    angles = degrees_between(fit.motions()[0], np.eye(2))
    whole = tb.metrics.migration_cosine(fit.migration(), true, fit.aligned(), places, data.time)
    print(angles, whole, cosine := cosine_where_cells_move(fit.migration(), true))
    assert angles == pytest.approx(np.arange(6) * 8, abs=3)
    assert cosine > 0.9


@pytest.mark.parametrize("name", [*PLANS, "spateo", "isort", pytest.param("stvcr", marks=slow)])
def test_the_zebrafish_gives_one_answer_however_a_slice_lies(name, public_data):
    table = pd.read_csv(public_data / "zebrafish-spatial" / "zebrafish.csv").to_numpy()
    data = tb.Snapshots(table[:, 3:], table[:, 0], spatial=table[:, 1:3])
    fit, other = (tb.estimator(name).fit(cells, rng=0) for cells in (data, in_other_frames(data, first=1)))
    assert other.aligned() == pytest.approx(fit.aligned(), abs=1e-3)
    assert other.migration() == pytest.approx(fit.migration(), abs=1e-3)


def test_spateo_matches_by_counts_whatever_its_aligner():
    data = copies(2, 60)
    counts = np.random.default_rng(0).poisson(5, (60, 30))
    counted = data.replace(x=np.random.default_rng(1).normal(size=(120, 2)), counts=np.vstack([counts] * 2))
    speeds = [
        np.abs(tb.estimator("spateo", aligner=aligner, align=False).fit(counted, rng=0).migration())
        for aligner in (None, "paste")
    ]
    np.testing.assert_allclose(*speeds)
