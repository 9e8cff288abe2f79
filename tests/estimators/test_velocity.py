"""The known answers, and the known failures, of the RNA velocity methods."""

import numpy as np
import pytest
from scipy import sparse

import trajbench as tb
from trajbench.metrics import gene_correlation, sign_agreement, spearman
from trajbench.numerics import bumps, phase_loops, steady_state
from trajbench.numerics.kinetics import relax
from trajbench.numerics.moments import Moments, usable_genes
from trajbench.numerics.neighbours import Neighbours

METHODS = ["velocyto", "scvelo-stochastic", "scvelo-dynamical", "unitvelo"]
N_GENES = 12
BETA, GAMMA = np.linspace(0.8, 1.2, N_GENES), np.linspace(0.3, 0.6, N_GENES)


def course(times, switch, noise=0.0):
    """Genes that come on at time 0 and go off at `switch`, with their true velocities."""
    t = times[:, None]
    u, s = relax(0.0, 0.0, 10.0, BETA, GAMMA, np.minimum(t, switch))
    u, s = relax(u, s, 0.0, BETA, GAMMA, np.maximum(t - switch, 0))
    seen = [np.abs(m + noise * np.random.default_rng(k).normal(size=m.shape)) for k, m in enumerate((u, s))]
    return tb.Snapshots(
        np.column_stack([times, 0 * times]), unspliced=seen[0], spliced=seen[1]
    ), BETA * u - GAMMA * s


def test_moments_are_means_of_normalised_counts_over_the_neighbourhood():
    rng = np.random.default_rng(0)
    s, u = rng.poisson(2.0, (2, 80, 50)).astype(float)
    graph, genes = Neighbours.of(rng.normal(size=(80, 3)), 6).union(), np.arange(3, 45)
    around = (graph.toarray() + np.eye(80)) / (graph.sum(axis=1) + 1)[:, None]
    expected = around @ (s * np.median(s.sum(axis=1)) / s.sum(axis=1, keepdims=True))[:, genes]
    for form in (np.array, sparse.csr_array):
        assert np.allclose(
            Moments(form(s), form(u), genes, graph).smoothed_spliced(np.arange(42)), expected, atol=1e-5
        )


def test_genes_need_counts_in_cells_that_have_both_layers():
    s, u = np.array([[9.0, 30, 1, 8], [9, 0, 30, 7]]), np.array([[1.0, 0, 1, 9], [1, 30, 9, 9]])
    assert usable_genes(s, u, 20, 10).tolist() == [0, 2, 3]
    assert usable_genes(s, u, 20, 1).tolist() == [2]


@pytest.mark.parametrize("settings", [{}, {"offset": False, "extreme": 0.05, "top": 1}])
def test_the_steady_state_model_is_right_where_cells_reach_equilibrium(settings):
    data, true = course(np.linspace(0, 80, 2000), switch=45)
    fit = tb.estimator("velocyto", n_neighbours=3, **settings).fit(data, rng=0)
    assert fit.gene_parameters()["ratio"].to_numpy() == pytest.approx(GAMMA / BETA, rel=1e-3)
    assert tb.metrics.relative_error(fit.gene_velocity(), true / BETA) < 0.02


def test_the_steady_state_model_fails_on_a_transient_population_and_the_dynamical_one_does_not():
    data, true = course(np.linspace(0, 3, 600), switch=99, noise=0.05)
    steady, dynamical = (
        tb.estimator(name, least_r2=-10).fit(data, tb.Priors(root=0), rng=0)
        for name in ("velocyto", "scvelo-dynamical")
    )
    assert (steady.gene_parameters()["ratio"] > 1.2 * GAMMA / BETA).all()
    assert true[-30:].min() > 0.5 * true.max(axis=0).min()
    assert np.abs(steady.gene_velocity()[-30:].mean(axis=0) / true[-30:].mean(axis=0)).max() < 0.1
    assert (dynamical.gene_velocity()[-30:] > 0).all()
    assert gene_correlation(dynamical.gene_velocity(), true) > gene_correlation(steady.gene_velocity(), true)


def test_the_stochastic_ratio_is_exact_on_the_moments_of_an_on_off_promoter():
    on, off, alpha, beta, gamma = 0.4, 0.7, 3.0, 1.0, 0.6
    p = on / (on + off)
    u, s = alpha * p / beta, alpha * p / gamma
    ku = (alpha * p + on * u) / (beta + on + off)  # the mean of u times the promoter's state
    ks = (beta * ku + on * s) / (gamma + on + off)
    uu = alpha * ku / beta + u
    us = (alpha * ks + beta * (uu - u)) / (beta + gamma)
    ss = (2 * beta * us + beta * u + gamma * s) / (2 * gamma)
    noise = 1 + 1e-4 * np.random.default_rng(0).normal(size=(4, 1, 100))
    moments = np.array([u, s, us, ss])[:, None, None] * noise
    assert steady_state.stochastic_ratio(*moments, 0.05) == pytest.approx(0.6, abs=1e-3)
    assert steady_state.stochastic_ratio(*moments * np.array([1, 1, 1.2, 1])[:, None, None], 0.05) > 0.62


@pytest.mark.parametrize("ratio", [0.2, 1.0, 3.0])
def test_a_loop_is_the_closed_form(ratio):
    u, s, t = phase_loops.loop_points(np.log([2.0, 2.0 / ratio, ratio, 1.5]))
    expected = relax(
        *relax(0.0, 0.0, 2.0, 1.0, ratio, np.minimum(t, 1.5)), 0.0, 1.0, ratio, np.maximum(t - 1.5, 0)
    )
    assert np.allclose([u, s], expected, atol=1e-4)


@pytest.mark.parametrize("switch", [2.0, 6.0])
def test_the_dynamical_model_recovers_a_full_loop_even_short_of_equilibrium(switch):
    data, true = course(np.linspace(0, 16, 1500), switch)
    fit = tb.estimator("scvelo-dynamical", n_neighbours=3, restraint=0).fit(data, tb.Priors(root=0), rng=0)
    found = fit.gene_parameters()
    assert (found["gamma"] / found["beta"]).to_numpy() == pytest.approx(GAMMA / BETA, rel=0.15)
    assert (found["alpha"] / found["beta"] * found["scaling"]).to_numpy() == pytest.approx(10 / BETA, rel=0.1)
    assert (found["beta"] * found["switch"]).to_numpy() == pytest.approx(BETA * switch, rel=0.15)
    assert gene_correlation(fit.gene_velocity(), true) > 0.99
    assert spearman(fit.gene_times()[:, 0], data.x[:, 0]) > 0.99
    assert spearman(fit.pseudotime(), data.x[:, 0]) > 0.99


@pytest.mark.parametrize("name", [*METHODS, "cellrank-velocity"])
@pytest.mark.parametrize(
    "times", [np.linspace(0, 5, 400), np.linspace(30, 36, 400)], ids=["induced", "repressed"]
)
def test_time_runs_forwards_from_a_root_when_genes_move_one_way(name, times):
    data, true = course(times, switch=30, noise=0.1)
    fit = tb.estimator(name).fit(data, tb.Priors(root=0), rng=0)
    assert spearman(fit.pseudotime(), times) > 0.9
    assert not fit.diagnostics.weak_direction
    if name == "scvelo-dynamical":
        every_gene = tb.estimator(name, least_r2=-10).fit(data, tb.Priors(root=0), rng=0)
        assert sign_agreement(every_gene.gene_velocity(), true) > 0.95


@pytest.mark.parametrize("name", METHODS)
def test_without_a_root_the_direction_is_right_or_is_called_weak(name):
    for times in (np.linspace(0, 5, 400), np.linspace(30, 36, 400), np.linspace(34, 36, 400)):
        fit = tb.estimator(name).fit(course(times, switch=30, noise=0.1)[0], rng=0)
        assert spearman(fit.pseudotime(), times) > 0.8 or fit.diagnostics.weak_direction
    for scenario, weak in (("splicing", False), ("splicing-steady", True)):
        simulation = tb.simulate(scenario, rng=0, n_cells=6)
        fit = tb.estimator(name).fit(simulation.data, rng=0)
        # That course comes back to its start, which one shared bump time cannot follow.
        assert fit.diagnostics.weak_direction == (weak or name == "unitvelo")
        assert (
            fit.diagnostics.weak_direction or spearman(fit.pseudotime(), simulation.truth.pseudotime()) > 0.9
        )


@pytest.mark.parametrize("name", METHODS)
def test_unfitted_genes_are_listed_and_have_no_velocity(name):
    data = tb.simulate("splicing", rng=0, n_cells=3).data
    names = np.char.add("g", np.arange(400).astype(str))
    fit = tb.estimator(name).fit(data.replace(gene_names=names), rng=0)
    assert set(fit.diagnostics.unfitted_genes) == set(names[~fit.gene_velocity().any(axis=0)])
    assert sorted([*fit.diagnostics.unfitted_genes, *fit.gene_parameters().index]) == sorted(names)
    with pytest.raises(tb.InputError, match="at least 2 genes with 20 counts"):
        tb.estimator(name).fit(data.replace(unspliced=0 * data.unspliced))


def test_constant_rates_fail_under_a_boost_and_under_two_regimes():
    def right(scenario, cells):
        simulation = tb.simulate(scenario, rng=0, n_cells=8)
        chosen, true = cells(simulation.truth.pseudotime()), simulation.truth.gene_velocity()[:, :100]
        fits = (tb.estimator(name).fit(simulation.data, simulation.priors, rng=0) for name in METHODS[:3])
        return np.array([sign_agreement(fit.gene_velocity()[chosen, :100], true[chosen]) for fit in fits])

    assert (right("splicing-boost", lambda t: t > 0) < right("splicing", lambda t: t > 0) - 0.1).all()
    assert (
        right("splicing-regimes", lambda t: t > 0.5) < right("splicing-branching", lambda t: t > 0.5) - 0.03
    ).all()


def test_a_bump_and_its_slope():
    height, slope = bumps.bump(4.0, 0.5, 1.0)
    assert (2 * height + 1, 2 * slope) == pytest.approx((1.735759, -2.943036))


@pytest.mark.parametrize("unified", [True, False])
def test_unitvelo_recovers_its_own_curves(unified):
    times, peaks = np.linspace(0, 1, 500), np.linspace(-0.2, 1.2, 15) if unified else np.full(15, 0.5)
    height, slope = bumps.bump(np.linspace(3, 5, 15) * (1 if unified else 4), peaks, times[:, None])
    data = tb.Snapshots(times, spliced=10 * height + unified, unspliced=slope + 25 * height + unified)
    fit = tb.estimator("unitvelo", unified=unified).fit(data, rng=0)
    assert tb.metrics.cosine(fit.gene_velocity().T, slope.T) > 0.95
    assert spearman(fit.pseudotime(), times) > 0.98
    if unified:
        ahead = fit.gene_parameters()["peak"].to_numpy() - fit.gene_times()
        assert (fit.gene_times() == fit.gene_times()[:, :1]).all()
        assert (fit.gene_velocity() * ahead >= 0).all()
