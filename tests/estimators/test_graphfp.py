import numpy as np
import pytest
from scipy.integrate import solve_ivp
from scipy.special import softmax, xlogy

import trajbench as tb
from trajbench.numerics.graph_flow import GraphFlow


def flow(start, beta=0.0, end=1.0, steps=100):
    edges = ~np.eye(len(start), dtype=bool)
    return GraphFlow(
        np.array([start, start[::-1]]), edges, np.linspace(0, end, steps + 1), np.array([0, steps]), beta, 7.0
    )


def test_two_types_decay_exponentially():
    p, _ = flow([0.8, 0.2]).run(np.array([[1.5, 0, 0], [0, 0, 0]]))
    np.testing.assert_allclose(p[:, 0], 0.8 * np.exp(-1.5 * np.linspace(0, 1, 101)))


def test_mass_is_conserved_and_the_limit_is_boltzmanns():
    potentials = np.array([0.3, 0.0, 0.5, -0.2])
    p, _ = flow([0.7, 0.1, 0.1, 0.1], 0.4, 60, 2000).run(np.column_stack([potentials, np.zeros((4, 4))]))
    np.testing.assert_allclose(p.sum(axis=1), 1)
    np.testing.assert_allclose(p[-1], softmax(-potentials / 0.4), atol=1e-6)


def test_with_interactions_it_solves_the_equation_and_the_free_energy_falls():
    rng = np.random.default_rng(0)
    potentials, w, start = rng.normal(size=5), rng.normal(size=(5, 5)), rng.dirichlet(np.ones(5))
    w += w.T

    def change(_, p):
        rise = (energy := potentials + w @ p + 0.1 * np.log(p)) - energy[:, None]
        return (rise * np.where(rise > 0, p, p[:, None])).sum(axis=1)

    p, _ = flow(start, 0.1, steps=4000).run(np.column_stack([potentials, w]))
    np.testing.assert_allclose(
        p[-1], solve_ivp(change, (0, 1), start, rtol=1e-9, atol=1e-12).y[:, -1], atol=1e-3
    )
    assert np.all(np.diff(p @ potentials + ((p @ w) * p).sum(axis=1) / 2 + 0.1 * xlogy(p, p).sum(axis=1)) < 0)


def test_the_adjoint_is_the_gradient():
    rng = np.random.default_rng(0)
    problem, point = flow(rng.dirichlet(np.ones(4)), 0.05, steps=12), rng.normal(size=20)
    differences = [
        (problem.objective(point + d)[0] - problem.objective(point - d)[0]) / 2e-6 for d in 1e-6 * np.eye(20)
    ]
    np.testing.assert_allclose(problem.objective(point)[1], differences, atol=1e-7)


@pytest.fixture(scope="module")
def cascade():
    """Stem cells become progenitors at 0.1 an hour, and those mature at 0.05."""
    times, names = np.arange(0, 50, 8), np.array(["stem", "progenitor", "mature"])
    stem, middle = np.exp(-0.1 * times), 2 * (np.exp(-0.05 * times) - np.exp(-0.1 * times))
    counts = np.round(2000 * np.column_stack([stem, middle, 1 - stem - middle])).astype(int)
    kinds = np.concatenate([np.repeat(range(3), row) for row in counts])
    x = kinds + 0.01 * np.random.default_rng(0).normal(size=len(kinds))
    data = tb.Snapshots(x, np.repeat(times, counts.sum(axis=1)), labels=names[kinds])
    return data, tb.estimator("graphfp").fit(data, tb.Priors(transitions=[names[:2], names[1:]]), rng=0)


def test_on_the_true_graph_it_recovers_proportions_and_fluxes_between_snapshots(cascade):
    _, fit = cascade
    stem, middle = np.exp(-1.2), 2 * (np.exp(-0.6) - np.exp(-1.2))
    assert fit.proportions(12)[["stem", "progenitor"]].tolist() == pytest.approx([stem, middle], abs=0.01)
    flux = fit.flux(12)
    assert [flux.loc["stem", "progenitor"], flux.loc["progenitor", "mature"]] == pytest.approx(
        [0.1 * stem, 0.05 * middle], rel=0.1
    )
    assert flux.loc["stem", "mature"] == flux.loc["mature", "progenitor"] == 0
    assert fit.free_energy().shape == (3, 4)


def test_paths_and_fates_follow_the_same_chain(cascade):
    data, fit = cascade
    kinds = fit.paths([0, 13, 48], 20_000, rng=0)[..., 0].round().astype(int)
    names = ["stem", "progenitor", "mature"]
    assert np.bincount(kinds[:, 1]) / 20_000 == pytest.approx(fit.proportions(13)[names].values, abs=0.012)
    assert np.bincount(kinds[:, 2]) / 20_000 == pytest.approx(
        fit.fates()[names][data.time == 0].mean().values, abs=0.012
    )


@pytest.mark.parametrize(
    ("pairs", "message"), [([("stem", "matrue")], "Did you mean 'mature'"), (["stem"], "pairs")]
)
def test_bad_transitions(cascade, pairs, message):
    with pytest.raises(tb.InputError, match=message):
        tb.estimator("graphfp").fit(cascade[0], tb.Priors(transitions=pairs))
