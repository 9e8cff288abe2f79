"""The known answers of PBA, MuTrans and CellRank."""

from itertools import pairwise

import numpy as np
import pytest
from scipy import sparse
from scipy.optimize import approx_fprime
from scipy.stats import entropy
from support import fork, pooled_fork

import trajbench as tb
from trajbench.estimators.markov.pba import OpenChain, potential
from trajbench.numerics import attractors, reactive
from trajbench.numerics.neighbours import Neighbours, row_normalised


def test_pbas_potential_falls_by_1_along_each_edge_of_a_path():
    path, rates = (
        sparse.diags_array([1.0, 1.0], offsets=(-1, 1), shape=(9, 9), format="csr"),
        np.eye(9)[0] - np.eye(9)[8],
    )
    assert potential(path, rates) == pytest.approx(np.arange(4, -5, -1))
    assert potential(path, -rates) == pytest.approx(np.arange(-4, 5))


def test_pba_is_the_dense_computation():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(700, 3))
    rates, exits = -0.02 * x[:, 0] + 0.005, {"a": 1.0 * (x[:, 1] > 1.5), "b": 2.0 * (x[:, 1] < -1.5)}
    fit = tb.estimator("pba", diffusion=0.5).fit(tb.Snapshots(x), tb.Priors(growth=rates, exit_rates=exits))

    links = Neighbours.of(x, 11).union().toarray()
    heights = np.linalg.pinv(np.eye(700) - links / links.sum(axis=1, keepdims=True)) @ rates / 0.5
    assert fit.potential() == pytest.approx(heights, abs=1e-6)
    weights, table = (
        (links + np.eye(700)) * np.exp(heights[:, None] - heights),
        np.column_stack([*exits.values()]),
    )
    totals = weights.sum(axis=1)
    assert np.allclose(
        fit.fates(), np.linalg.solve(np.diag(totals + table.sum(axis=1)) - weights, table), atol=1e-6
    )

    steps = weights / (totals + np.maximum(-rates, 0))[:, None]
    visits = np.linalg.inv(np.eye(699) - steps[1:, 1:])
    arrives = visits @ steps[1:, 0]
    assert fit.passage_times([0])[1:] == pytest.approx(visits @ arrives / arrives, rel=1e-4)


def test_two_linked_cells_with_exits_of_their_own():
    data, priors = tb.Snapshots([0.0, 1.0]), tb.Priors(exit_rates={"a": [3.0, 0], "b": [0, 3.0]})
    chain = OpenChain(data, priors, sparse.csr_array(np.ones((2, 2))), np.zeros(2), np.random.default_rng(0))
    assert np.diag(chain.fates(False)[0]) == pytest.approx((1 + 3) / (2 + 3))


def test_pba_takes_its_sources_from_growth_or_else_from_the_root():
    data, priors, time, _ = fork()
    for given, sign in ((priors, 1), (tb.Priors(root=0), 1), (priors.replace(growth=time - 1.2), -1)):
        assert (
            sign * tb.metrics.spearman(tb.estimator("pba").fit(data, given, rng=0).pseudotime(), time) > 0.95
        )
    with pytest.raises(tb.InputError, match="needs a root, or growth rates"):
        tb.estimator("pba").fit(data, tb.Priors(growth=1.0))


def test_exit_rates_follow_their_cells_and_are_checked():
    priors = tb.Priors(exit_rates={"a": [1, 0, 2], "b": [0, 1, 0]})
    assert {k: v.tolist() for k, v in priors.subset([2, 0], 3).exit_rates.items()} == {"a": [2, 1]}
    for bad, message in (
        ({"a": [1, -1, 0]}, "non-negative"),
        ({"a": [1, 1]}, "each of 3"),
        ([1, 1, 1], "must map"),
    ):
        with pytest.raises(tb.InputError, match=message):
            tb.estimator("pba").fit(tb.Snapshots([0, 1, 2]), tb.Priors(root=0, exit_rates=bad))


def wells(centres, n=150, sd=0.3):
    return np.repeat(centres, n, axis=0) + sd * np.random.default_rng(0).normal(size=(n * len(centres), 2))


def test_each_row_of_mutrans_walk_has_the_perplexity():
    table = np.abs(np.subtract.outer(*[np.random.default_rng(0).normal(size=50)] * 2))
    attractors._calibrate(table, np.log(12), 0, 50)
    assert np.exp(entropy(table, axis=1)) == pytest.approx(12)


def test_mutrans_objective_is_the_weighted_norm():
    rng, flux = np.random.default_rng(0), attractors.calibrated_flux(wells([[0, 0], [2, 0]], 10), 6)
    law, labels = flux.sum(axis=1), np.arange(20) % 3
    walk, (coarse, masses) = flux / law[:, None], attractors.coarse_chain(flux, labels)
    constant, chi = (law[:, None] / law * walk**2).sum(), rng.dirichlet(np.ones(3), 20)
    value, gradient = attractors.misfit(flux, chi, coarse, law)
    assert constant + value == pytest.approx(
        (law[:, None] / law * (walk - chi @ coarse / (law @ chi) @ chi.T * law) ** 2).sum()
    )
    numeric = approx_fprime(chi.ravel(), lambda c: attractors.misfit(flux, c.reshape(20, 3), coarse, law)[0])
    assert gradient.ravel() == pytest.approx(numeric, abs=1e-6)
    hard = attractors.misfit(flux, np.eye(3)[labels], coarse, law)[0]
    assert hard == pytest.approx(-(masses[:, None] / masses * coarse**2).sum())


@pytest.mark.parametrize("n_metacells", [1000, 200])
def test_mutrans_is_undecided_at_the_saddle_of_a_double_well(n_metacells):
    x = np.vstack([wells([[-1, 0], [1, 0]], sd=0.4), [[0, 0]]])
    fit = tb.estimator("mutrans", n_metacells=n_metacells).fit(tb.Snapshots(x), rng=0)
    assert fit.diagnostics.chosen["n_attractors"] == 2
    assert np.abs(fit.macrostates().memberships.iloc[-1] - 0.5).max() < 0.2
    assert np.abs(x[fit.entropy().argmax(), 0]) < 0.2
    assert fit.entropy()[-1] > 0.9 > 0.3 > np.median(fit.entropy())
    assert fit.potential()[-1] > np.quantile(fit.potential(), 0.9)
    assert (np.diff(fit.diagnostics.loss) <= 0).all()


def test_the_flux_through_a_middle_state():
    flux = np.array([[30, 1, 0], [1, 10, 3], [0, 3, 20]]) / 68
    chain, law, (a, _, b) = flux / flux.sum(axis=1, keepdims=True), flux.sum(axis=1), np.eye(3, dtype=bool)
    committor, net = reactive.reactive_flux(chain, law, a, b)
    assert committor == pytest.approx([0, 0.75, 1])
    assert net == pytest.approx(0.75 / 68 * np.eye(3, k=1))


def test_paths_are_peeled_widest_first():
    flux = np.array([[0, 7, 2.5, 0.5], [0, 0, 1, 6], [0, 0, 0, 3.5], [0, 0, 0, 0]])
    ends = np.eye(4, dtype=bool)[[0, 3]]
    assert reactive.dominant_paths(flux, *ends, 0.9) == [
        ([0, 1, 3], 0.6),
        ([0, 2, 3], 0.25),
        ([0, 1, 2, 3], 0.1),
    ]


def test_mutrans_passes_through_the_well_between():
    data = tb.Snapshots(wells([[-2, 0], [0, 0], [2, 0]]), labels=np.repeat(["stem", "middle", "end"], 150))
    fit = tb.estimator("mutrans", n_attractors=3, perplexity=0.33).fit(data, tb.Priors(root=0), rng=0)
    found = fit.transition_paths("stem", "end")
    assert found.paths[0][0] == ["stem", "middle", "end"]
    assert found.committor["middle"] == pytest.approx(0.5, abs=0.1)
    assert (fit.macrostates().initial, list(fit.fates())) == ("stem", ["end"])
    with pytest.raises(tb.InputError, match="Did you mean 'middle'"):
        fit.transition_paths("stem", "midle")
    with pytest.raises(tb.InputError, match="must be from 10 to 5000"):
        tb.estimator("mutrans", n_metacells=100_000)


def test_cellrank_takes_any_ordering_by_name():
    data, priors, *_ = fork()
    fit = tb.estimator("cellrank-pseudotime", ordering="root-distance", scheme="soft").fit(
        data, priors, rng=0
    )
    distances = np.linalg.norm(data.x - data.x[0], axis=1)
    assert fit.pseudotime() == pytest.approx(distances / distances.max())
    with pytest.raises(tb.InputError, match="must be an estimator that gives pseudotime"):
        tb.estimator("cellrank-pseudotime", ordering="wot")
    with pytest.raises(tb.InputError, match="which paga does not give"):
        tb.estimator("cellrank-pseudotime", ordering="paga").fit(data)


@pytest.mark.slow
def test_dense_cells_do_not_make_cellranks_fates_certain():
    simulation = pooled_fork(50_000, 2)
    true = simulation.truth.fates(repeats=40)
    mixed, plain = (
        tb.metrics.total_variation(
            tb.estimator("cellrank-pseudotime", connectivity=c)
            .fit(simulation.data, simulation.priors, 0)
            .fates(),
            true,
        )
        for c in (None, 0.0)
    )
    assert mixed < 0.035 < plain


@pytest.fixture(scope="module")
def course():
    return tb.simulate("bifurcation", rng=0, n_times=4, n_cells=60)


def dense_walk(fit, inner, stay):
    """The whole matrix, with no threshold."""
    walk, layers = fit.transition_matrix().toarray(), fit.data.rows_by_time
    for k, (rows, columns) in enumerate(pairwise(layers)):
        plan = inner.coupling(*fit.data.times[k : k + 2]).to_array()
        walk[np.ix_(rows, columns)] = (1 - stay) * plan / plan.sum(axis=1, keepdims=True)
    return walk


@pytest.mark.parametrize("stay", [0.0, 0.3])
def test_the_real_time_chain_is_its_block_matrix(course, stay):
    data, inner = course.data, tb.estimator("entropic-ot", tol=1e-9)
    ends = {
        name: np.append(rows[:3], data.rows_by_time[2][k])
        for k, (name, rows) in enumerate(course.priors.terminal.items())
    }
    priors = course.priors.replace(terminal=ends)
    fit = tb.estimator("cellrank-realtime", transport=inner, connectivity=stay).fit(data, priors, rng=0)
    walk = dense_walk(fit, inner.fit(data, priors), stay)
    assert not walk[data.time[:, None] > data.time].any()
    assert np.allclose(fit.velocity() * np.ptp(data.times), walk @ data.x - data.x, atol=1e-6)
    states = fit.macrostates(3)
    assert np.allclose(walk @ states.memberships, states.memberships @ states.coarse, atol=1e-5)

    payoffs = np.zeros((len(data), 2))
    for k, rows in enumerate(ends.values()):
        walk[rows], payoffs[rows, k] = 0, 1
    assert np.allclose(fit.fates(), np.linalg.solve(np.eye(len(data)) - walk, payoffs), atol=1e-5)


def test_the_stored_real_time_matrix_loses_only_small_entries(course):
    fit = tb.estimator("cellrank-realtime", transport="entropic-ot").fit(course.data, course.priors, rng=0)
    first, second = course.data.rows_by_time[:2]
    plan = (
        tb.estimator("entropic-ot")
        .fit(course.data, course.priors)
        .coupling(*course.data.times[:2])
        .to_array()
    )
    kept = row_normalised(sparse.csr_array(plan * (plan >= plan.max(axis=1).min())))
    assert np.allclose(fit.transition_matrix()[first][:, second].toarray(), kept.toarray(), atol=1e-3)


def test_an_inner_methods_settings_keep_their_units():
    inner = tb.estimator("unbalanced-ot", source_penalty=2.0, target_penalty=9.0, tol=1e-9)
    data, priors = tb.testing.examples.example()
    data = data.replace(x=7 * data.x, time=3 * data.time)
    priors = tb.Priors(sigma=2.0, terminal=priors.terminal)
    fit = tb.estimator("cellrank-realtime", transport=inner).fit(data, priors, rng=0)
    walk, early = dense_walk(fit, inner.fit(data, priors), 0), data.time < data.times[-1]
    assert np.allclose(fit.velocity()[early] * np.ptp(data.times), (walk @ data.x - data.x)[early], atol=1e-5)
