"""The known answers of the networks for RNA velocity and of TFvelo, and the loop that trains them."""

import io
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
import torch
from rich.console import Console
from scipy import sparse

import trajbench as tb
from trajbench.estimators.velocity import celldancer, deepvelo, latentvelo, veloae, velovae, velovi
from trajbench.estimators.velocity.network import Portraits, relaxed
from trajbench.metrics import gene_correlation, sign_agreement, spearman
from trajbench.numerics import steady_state
from trajbench.numerics.kinetics import relax
from trajbench.numerics.neighbours import Neighbours
from trajbench.numerics.networks import Convolution, Draws, as_array, correlations
from trajbench.testing.examples import example

NETWORKS = ["veloae", "latentvelo", "velovi", "velovae", "deepvelo", "celldancer"]


def portraits(n_cells=40, n_genes=5):
    draws = Draws(np.random.default_rng(0))
    u, s = draws.uniform(2, n_cells, n_genes)
    near = Neighbours.of(as_array(s).astype(float), 5)
    return Portraits(u, s, torch.ones(n_genes), torch.linspace(0, 1, n_cells), False, None, near, draws)


def test_the_loop_stops_at_the_minimum_or_says_that_it_did_not():
    def run(**settings):
        point = torch.zeros(2, requires_grad=True)
        return point, tb.estimator("velovi", weight_decay=0.0, **settings).train(
            [point], lambda _: 1 + (point - 1).square().sum()
        )

    point, record = run()
    assert record.converged
    assert record.iterations == len(record.loss) < 1000
    assert as_array(point) == pytest.approx(1, abs=0.01)
    assert not run(max_iter=30)[1].converged
    assert run(patience=0, max_iter=1200)[1].iterations == 1200


@pytest.mark.parametrize("name", ["velovae", "latentvelo"])
def test_divergence_is_a_clear_error(name):
    with pytest.raises(tb.NotConverged, match=f"{name} diverged at step .* Lower learning_rate"):
        tb.estimator(name, learning_rate=1e12).fit(*example(), rng=0)


def test_a_bar_shows_in_a_terminal_and_torch_is_left_as_it_was():
    state, threads = torch.get_rng_state(), torch.get_num_threads()
    for progress in (True, False):
        console = Console(file=io.StringIO(), force_terminal=True, width=100)
        with mock.patch("trajbench.estimators.trained.Console", return_value=console):
            tb.estimator("velovi", progress=progress).with_preset("smoke").fit(*example(), rng=0)
        assert ("of at most 5000, loss" in console.file.getvalue()) == progress
    assert torch.equal(state, torch.get_rng_state())
    assert torch.get_num_threads() == threads
    with pytest.raises(tb.InputError, match=r"device of velovi is 'abacus'"):
        tb.estimator("velovi", device="abacus")


@pytest.mark.parametrize("gamma", [0.5, 1.0, 1.0001, 7.0])
def test_the_kinetics_in_torch_are_those_in_numpy(gamma):
    found = relaxed((0.3, 0.8), 2.0, torch.tensor(1.0), torch.tensor(gamma), torch.tensor(1.5))
    assert found == pytest.approx(relax(0.3, 0.8, 2.0, 1.0, gamma, 1.5), rel=1e-3)


def test_correlations_and_the_graph_layer():
    cells = portraits()
    counted = (cells.u > 0.3).float()
    kept = as_array(counted[:, 0]) > 0
    expected = np.corrcoef(as_array(cells.u)[kept, 0], as_array(cells.s)[kept, 0])[0, 1]
    assert correlations(cells.u, cells.s, counted)[0] == pytest.approx(expected, abs=1e-6)
    layer, values = Convolution(cells.neighbours.union(), cells.draws), cells.u.requires_grad_()
    gradient = torch.autograd.grad((layer(values) * cells.s).sum(), values)[0]
    assert torch.allclose(gradient, layer.matrix.to_dense().T @ cells.s)


def test_velovi_moves_only_between_its_equilibria():
    model = velovi.Model(portraits(), tb.estimator("velovi"), torch.ones(5))
    with torch.no_grad():
        model.rates[:] = torch.tensor([[2.0], [1.0], [0.5]]).expm1().log()
        shares = torch.ones(2, 1, 5) / model.kinetics()[3]
        speeds = [model.velocity(state[:, None, None], shares)[0, 0].item() for state in torch.eye(4)]
    assert [speeds[k] for k in (0, 1, 3)] == pytest.approx([0.954605, 0, 0], abs=1e-5)
    concentrations = 0.1 + 3 * model.draws.uniform(4, 6)
    laws = [torch.distributions.Dirichlet(c) for c in (concentrations.T, torch.full((6, 4), 0.25))]
    assert (
        np.ptp(
            as_array(torch.distributions.kl_divergence(*laws) - velovi.dirichlet_divergence(concentrations))
        )
        < 1e-5
    )


def test_velovae_starts_each_cell_from_like_cells_just_before_it():
    rng = np.random.default_rng(0)
    time, state = rng.random(700), rng.normal(size=(700, 2))
    for i, found in enumerate(velovae.earlier_cells(time, state)):
        lags = (time[i] - time) / np.ptp(time)
        before = np.flatnonzero((lags > 0.03) & (lags <= 0.06))
        assert set(found) == (set(before[np.argsort(np.hypot(*(state[before] - state[i]).T))[:10]]) or {i})


def test_deepvelos_continuity_does_not_choose_the_direction():
    x, draws = np.array([[0.0], [1], [3], [-2]]), Draws(np.random.default_rng(0))
    steps = deepvelo.Steps(draws.tensor(x), Neighbours.of(x, 4), draws)
    assert [side[0].item() for side in steps.targets(torch.ones(4, 1))] == [2, -2]
    velocity = draws.normal(4, 1)
    assert steps.continuity(velocity) == pytest.approx(steps.continuity(-velocity))


def test_celldancers_step_and_loss():
    step = celldancer.heading(torch.tensor([[[2.0], [2.0]]]), torch.tensor([[[5.0], [2.0], [0.5]]]))
    assert (0.5 * step).ravel().tolist() == [0.5, 1.5]
    draws = Draws(np.random.default_rng(0))
    points = draws.uniform(3, 2, 9)
    headings = draws.normal(3, 2, 9)
    rows = (torch.arange(9)[:, None] + torch.arange(1, 4)) % 9
    cosines = torch.cosine_similarity(points[:, :, rows] - points[..., None], headings[..., None], 1)
    for factor in (1, 7):
        assert celldancer.mismatch(points, factor * headings, rows) == pytest.approx(
            1 - cosines.amax(2).mean().item(), abs=1e-6
        )


def test_veloae_on_the_genes_themselves_is_the_steady_state_model():
    cells = portraits(200)
    u, s = (as_array(table - table.amin(0)).T.copy() for table in (cells.u, cells.s))
    slopes = steady_state.regression(u, s, steady_state.extremes(u, s, 0.05, False))[0]
    found = veloae.off_the_lines(torch.tensor(u.T), torch.tensor(s.T))[0]
    assert pytest.approx(u - slopes[:, None] * s, abs=1e-5) == as_array(found).T
    assert veloae.off_the_lines(cells.s, cells.s)[0].abs().max() < 1e-6
    model = veloae.Model(cells, tb.estimator("veloae"))
    assert as_array(model.attention(model.encode(model.seen[1], model.graph)[1]).sum(1)) == pytest.approx(1)


def test_latentvelos_structure():
    model = latentvelo.Model(portraits(), tb.estimator("latentvelo", n_latent=3))
    slopes = torch.autograd.functional.jacobian(lambda z: model.slope(z, torch.ones(1, 2)), torch.ones(1, 8))[
        0, :, 0
    ]
    acts = [[bool(block.any()) for block in rows.split([3, 3, 2], 1)] for rows in slopes.split([3, 3, 2])]
    assert acts == [[True, False, True], [True, True, False], [False, True, True]]
    ends = model.follow(torch.tensor([0.5, 0.5, 0.5, 0.0]), torch.tensor([[1.0, 0], [1, 0], [0, 1], [0, 1]]))
    assert torch.equal(ends[0], ends[1])
    assert not torch.equal(ends[0], ends[2])
    assert torch.equal(ends[3], model.origin)


@pytest.fixture(scope="module")
def fork():
    simulation = tb.simulate("splicing-branching", rng=3, n_cells=6, n_genes=100)
    return simulation, simulation.truth.sample.cells[:, 1], simulation.truth.pseudotime() > 0.7


def test_latentvelos_code_tells_the_branches_apart(fork):
    simulation, side, late = fork
    codes = tb.estimator("latentvelo").fit(simulation.data, simulation.priors, rng=0).branch_codes()[late]
    up = side[late] > 0
    axis = codes[up].mean(axis=0) - codes[~up].mean(axis=0)
    assert np.mean(((codes - (codes[up].mean(axis=0) - axis / 2)) @ axis > 0) == up) > 0.95


def test_velovaes_transcription_differs_between_the_branches(fork):
    simulation, side, late = fork
    fit = tb.estimator("velovae").fit(simulation.data, simulation.priors, rng=0)
    true = simulation.truth.process.kinetics.transcription(simulation.truth.sample.cells[:, :2])
    gaps = [
        (m[late & (side > 0)].mean(axis=0) - m[late & (side < 0)].mean(axis=0)) / (m.max(axis=0) + 1e-9)
        for m in (fit.cell_parameters("rho"), true)
    ]
    assert np.corrcoef(*gaps)[0, 1] > 0.9
    with pytest.raises(tb.InputError, match="Choose from 'rho'"):
        fit.cell_parameters("beta")


def test_velovae_can_be_shown_the_capture_times(fork):
    simulation = fork[0]
    days = -np.round(4 * simulation.truth.pseudotime())
    method = tb.estimator("velovae", capture_times=True).with_preset("gate")
    assert spearman(method.fit(simulation.data.replace(time=days), rng=0).pseudotime(), days) > 0.8


def test_velovi_is_less_sure_where_nothing_moves():
    fits = [
        tb.estimator("velovi")
        .with_preset("gate")
        .fit(tb.simulate(name, rng=3, n_cells=5, n_genes=100).data, rng=0)
        for name in ("splicing", "splicing-steady")
    ]
    assert np.median(fits[1].uncertainty()) > 2 * np.median(fits[0].uncertainty()) > 0
    assert np.array_equal(fits[0].gene_velocity_sd().any(axis=0), fits[0].gene_velocity().any(axis=0))
    assert sum(map(fits[0].cell_parameters, velovi.STATES)).max(axis=1) == pytest.approx(1)


@pytest.mark.parametrize("name", ["deepvelo", "celldancer"])
def test_each_cells_rates_give_its_velocity(name):
    data, _ = example()
    data = data.replace(spliced=data.spliced + 0.5, unspliced=data.unspliced + 0.5)
    fit = tb.estimator(name, n_neighbours=1000).with_preset("smoke").fit(data, rng=0)
    expected = fit.cell_parameters("beta") * data.unspliced.mean(axis=0) - fit.cell_parameters(
        "gamma"
    ) * data.spliced.mean(axis=0)
    assert fit.gene_velocity() == pytest.approx(expected, abs=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("name", NETWORKS)
@pytest.mark.parametrize("levels", [(0.0, 10.0), (10.0, 0.0)])
def test_with_a_root_time_runs_forwards_where_genes_only_rise_or_only_fall(name, levels):
    t, beta = np.linspace(0, 5, 600)[:, None], np.linspace(0.8, 1.2, 20)
    u, s = np.abs(
        relax(levels[0] / beta, 2 * levels[0] / beta, levels[1], beta, beta / 2, t)
        + 0.1 * np.random.default_rng(0).normal(size=(2, 600, 20))
    )
    fit = tb.estimator(name).fit(tb.Snapshots(s, spliced=s, unspliced=u), tb.Priors(root=0), rng=0)
    assert spearman(fit.pseudotime(), t[:, 0]) > 0.9


def waves(lead, n_cells=600):
    """Four targets, each a sine that lags its one regulator, and their true velocities."""
    angles = 2 * np.pi * (np.arange(n_cells)[:, None] / n_cells + np.arange(4) / 7)
    levels = np.hstack([3 + 2 * np.sin(angles), 2.5 + np.sin(angles + lead)])
    return levels, 4 * np.pi * np.cos(angles), tb.Priors(network=np.eye(8, k=4))


@pytest.mark.parametrize("gamma", [2.5, 2 * np.pi])
def test_tfvelo_on_its_own_curve(gamma):
    levels, true, priors = waves(np.arctan(2 * np.pi / gamma))
    fit = tb.estimator("tfvelo", n_neighbours=3).fit(tb.Snapshots(levels, expression=levels), priors, rng=0)
    assert tb.metrics.relative_error(fit.gene_velocity()[:, :4], true) < 0.1
    found = fit.gene_parameters()
    assert found["gamma"].to_numpy() == pytest.approx(gamma, rel=0.1)
    rebuilt = (
        (fit.regulation() @ levels.T).T[:, :4]
        + found["intercept"].to_numpy()
        - found["gamma"].to_numpy() * levels[:, :4]
    )
    assert rebuilt == pytest.approx(fit.gene_velocity()[:, :4], abs=0.02)
    assert np.median(np.diff(fit.gene_times()[:, :4], axis=0)) == pytest.approx(1 / 600, rel=0.1)
    assert fit.diagnostics.unfitted_genes == (4, 5, 6, 7)
    assert fit.diagnostics.weak_direction


def test_tfvelo_reads_only_totals_and_follows_the_networks_signs():
    levels, true, priors = waves(np.pi / 4)
    share, method = np.random.default_rng(0).random(levels.shape), tb.estimator("tfvelo", signed=True)
    whole, split = (
        method.fit(tb.Snapshots(levels, spliced=p * levels, unspliced=(1 - p) * levels), priors, rng=0)
        for p in (0.5, share)
    )
    assert split.gene_velocity() == pytest.approx(whole.gene_velocity(), abs=1e-2)
    assert sign_agreement(whole.gene_velocity()[:, :4], true) > 0.99
    mirrored = np.hstack([levels[:, :4], 5 - levels[:, 4:]])
    fit = method.fit(
        tb.Snapshots(mirrored), replace(priors, network=sparse.csr_array(-priors.network)), rng=0
    )
    assert gene_correlation(fit.gene_velocity()[:, :4], true) > 0.99
    assert fit.regulation().max() == 0
    assert fit.gene_parameters()["level"].to_numpy() == pytest.approx(3, abs=0.05)
