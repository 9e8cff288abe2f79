"""Any chain gives fates, passage times, macrostates and terminal states."""

import numpy as np
import pytest
from scipy import sparse
from support import chain_of, pooled_fork

import trajbench as tb
from trajbench.numerics.absorbing import stationary_law
from trajbench.numerics.neighbours import row_normalised


def line(n, forwards=0.5):
    """A walk on 0..n whose ends reflect."""
    ahead = np.broadcast_to(forwards, n + 1)
    return row_normalised(sparse.diags_array([1 - ahead[1:], ahead[:-1]], offsets=(-1, 1), format="csr"))


def cycle_of_blocks(size=4, leak=0.02):
    coarse = (1 - leak) * np.eye(3) + leak * np.roll(np.eye(3), 1, axis=1)
    return sparse.csr_array(np.kron(coarse, np.full((size, size), 1 / size))), coarse


@pytest.mark.parametrize("n", [10, 100])
def test_a_fair_walk(n):
    fit, i = chain_of(line(n), terminal={"start": [0], "end": [n]}), np.arange(n + 1)
    assert fit.fates()["end"].to_numpy() == pytest.approx(i / n, abs=1e-6)
    assert fit.passage_times([0, n]) == pytest.approx(i * (n - i), rel=1e-5)
    assert fit.pseudotime() == pytest.approx(1 - 4 * i * (n - i) / n**2, abs=1e-5)
    assert fit.velocity()[:, 0].tolist() == [1, *[0] * (n - 1), -1]
    assert fit.trapped().max() < 1e-5


def test_the_stationary_law_is_the_left_eigenvector():
    assert stationary_law(line(3)) == pytest.approx([1 / 6, 1 / 3, 1 / 3, 1 / 6], abs=1e-6)


@pytest.mark.parametrize("dim", [2, 30])
def test_the_multigrid_solve_is_the_dense_one(dim):
    simulation = pooled_fork(1500, dim)
    few = {name: rows[:2] for name, rows in simulation.priors.terminal.items()}
    fit = tb.estimator("cellrank-pseudotime").fit(
        simulation.data, tb.Priors(root=simulation.priors.root, terminal=few), 0
    )
    walk, ends = fit.transition_matrix().toarray(), np.zeros((1500, 2))
    for k, rows in enumerate(few.values()):
        walk[rows], ends[rows, k] = 0, 1
    assert np.abs(fit.fates() - np.linalg.solve(np.eye(1500) - walk, ends)).max().max() < 1e-5


@pytest.mark.parametrize(("pull", "stuck"), [(0.6, False), (0.95, True), (1.0, True)])
def test_a_nearly_closed_class_that_is_no_terminal_state(pull, stuck):
    """Walks are drawn to cell 12 from both sides. The true fates follow from the line's resistances."""
    forwards = np.where(np.arange(41) < 12, pull, 1 - pull)
    fit = chain_of(line(40, forwards), terminal={"near": [0], "far": [40]})
    assert np.abs(fit.fates().sum(axis=1) - 1).max() < 1e-12
    assert (fit.trapped()[12] > 0.99) == stuck
    if stuck:
        assert fit.fates()["near"][12] == pytest.approx(1, abs=1e-6)
    else:
        resistances = np.cumprod(np.append(1, (1 - forwards[1:-1]) / forwards[1:-1]))
        true = np.append(0, np.cumsum(resistances)) / resistances.sum()
        assert fit.fates()["far"].to_numpy() == pytest.approx(true, abs=1e-5)


def test_a_whole_branch_that_is_not_named_is_reported():
    simulation = pooled_fork(5000, 2)
    up, down = simulation.priors.terminal.values()
    priors = simulation.priors.replace(terminal={"a": up[:3], "b": up[3:6]})
    fit = tb.estimator("cellrank-pseudotime").fit(simulation.data, priors, rng=0)
    assert np.abs(fit.fates().sum(axis=1) - 1).max() < 1e-12
    assert fit.trapped()[down].min() > 0.99


def test_a_cell_that_cannot_reach_the_target_never_arrives():
    fit = chain_of(sparse.csr_array(np.eye(4)[[1, 2, 3, 3]]), terminal={"a": [3]})
    assert fit.passage_times([2]) == pytest.approx([2, 1, 0, np.inf])


@pytest.mark.parametrize("size", [4, 100])
def test_a_cycle_of_blocks_keeps_its_complex_pair_whole(size):
    walk, coarse = cycle_of_blocks(size)
    fit = chain_of(walk, n_states=2)
    states = fit.macrostates()
    assert fit.diagnostics.chosen["n_macrostates"] == 3
    order = states.memberships.to_numpy()[::size].argmax(axis=1)
    assert np.allclose(states.memberships.to_numpy()[:, order], np.repeat(np.eye(3), size, axis=0), atol=1e-4)
    assert np.allclose(states.coarse.to_numpy()[np.ix_(order, order)], coarse, atol=1e-5)
    assert len(states.terminal) == fit.fates().shape[1] == 2
    assert chain_of(walk).diagnostics.chosen["n_macrostates"] == 3
    assert fit.macrostates(1).memberships.shape == (3 * size, 1)


@pytest.mark.parametrize("n_states", [2, 3, 5])
def test_memberships_lie_in_the_slow_subspace(n_states):
    simulation = pooled_fork(600, 5)
    fit = tb.estimator("cellrank-pseudotime").fit(simulation.data, simulation.priors, rng=0)
    states, walk = fit.macrostates(n_states), fit.transition_matrix()
    chi, coarse = states.memberships.to_numpy(), states.coarse.to_numpy()
    assert chi.min() >= 0
    assert np.abs(walk @ chi - chi @ coarse).max() < 1e-4
    assert np.allclose(coarse, np.linalg.solve(chi.T @ chi, chi.T @ walk @ chi), atol=1e-5)
    assert np.allclose(
        states.eigenvalues, np.sort(np.linalg.eigvals(walk.toarray()))[::-1][: len(coarse)], atol=1e-4
    )


@pytest.mark.parametrize(("name", "n_fates"), [("bifurcation", 2), ("three-fates", 3)])
@pytest.mark.parametrize("method", ["cellrank-pseudotime", "palantir"])
def test_terminal_states_are_found_at_the_tips(name, n_fates, method):
    simulation = pooled_fork(2000, 30, name=name)
    fit = tb.estimator(method).fit(simulation.data, tb.Priors(root=simulation.priors.root), rng=0)
    true, time = simulation.truth.fates(repeats=10).to_numpy(), simulation.truth.pseudotime()
    groups = fit.terminal_states().values()
    assert sorted(true[rows].mean(axis=0).argmax() for rows in groups) == list(range(n_fates))
    assert min(time[rows].mean() for rows in groups) > 0.75


def test_a_slow_start_is_not_a_terminal_state():
    coarse = np.array([[0.99, 0.005, 0.005], [0, 1, 0], [0, 0, 1]])
    walk = sparse.csr_array(np.kron(coarse, np.full((5, 5), 0.2)))
    states = chain_of(walk, n_macrostates=3, root=0).macrostates()
    assert states.cells[states.initial].tolist() == [0, 1, 2, 3, 4]
    assert sorted(states.cells[name][0] for name in states.terminal) == [5, 10]


def test_too_many_macrostates_are_refused():
    with pytest.raises(tb.InputError, match="at most 11 macrostates"):
        chain_of(line(10), n_states=12)
