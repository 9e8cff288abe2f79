"""Parity with scVelo, which `make verify` installs."""

import numpy as np
import pytest

import trajbench as tb
from trajbench.estimators.peers import quietly
from trajbench.estimators.peers.scvelo import with_moments, with_velocity
from trajbench.metrics import cosine, gene_correlation
from trajbench.numerics import phase_loops

pytestmark = pytest.mark.slow
SHORT_ON_THE_FORK = pytest.mark.xfail(
    raises=AssertionError, reason="ours falls just short where genes change smoothly", strict=True
)
DETERMINISTIC = {"n_neighbours": 30, "extreme": 0.05, "offset": False, "top": 1}


@pytest.fixture(scope="module", params=["splicing", "splicing-branching", "pancreas"])
def data(request):
    if request.param != "pancreas":
        return tb.simulate(request.param, rng=0).data
    with quietly():
        import rdata

        cells = rdata.read_rda(request.getfixturevalue("public_data") / "pancreas-velocity" / "pancreas.rda")[
            "pancreas"
        ]
    spliced, unspliced = (np.asarray(cells[name]).T for name in ("spliced", "unspliced"))
    return tb.Snapshots(np.asarray(cells["pcs"])[:, :30], spliced=spliced, unspliced=unspliced)


@pytest.mark.parametrize(
    ("name", "settings", "mode"),
    [("velocyto", DETERMINISTIC, "deterministic"), ("scvelo-stochastic", {}, "stochastic")],
)
def test_velocities_from_a_line(data, name, settings, mode):
    fit = tb.estimator(name, n_genes=10_000, **settings).fit(data, rng=0)
    cells = with_velocity(with_moments(data, data.x), mode)
    cells = cells[:, cells.var["velocity_genes"].to_numpy()]
    genes = cells.var_names.astype(int)
    assert list(genes) == list(fit.gene_parameters().index)
    theirs = np.asarray(cells.layers["velocity"])
    errors = np.abs(fit.gene_velocity()[:, genes] - theirs).max(axis=0) / np.abs(theirs).max(axis=0)
    print(f"parity {name} {len(genes)} genes: {np.quantile(errors, [0.5, 0.99, 1])}")
    assert errors.max() < 1e-4


def distances(u, s, row):
    """The mean squared distance of a gene's cells from the loop with these rates, and scVelo's likelihood."""
    alpha, beta, gamma, switch, scaling = row
    used = (u > 0) & (s > 0)
    used &= (u <= np.quantile(u[used], 0.99)) & (s <= np.quantile(s[used], 0.99))
    sd_u, sd_s = u[used].std(), s[used].std()
    u, s = (u[used] / sd_u).astype(np.float32), (s[used] / sd_s).astype(np.float32)
    loop = np.log(
        [alpha / beta * scaling / sd_u, alpha / gamma / sd_s, gamma / beta, max(beta * switch, 1e-6)]
    )
    return phase_loops.on_both_branches(loop, u, s)[1].min(axis=0).mean()


def test_the_dynamical_fit_is_as_likely(data, request):
    """Both loops are held against the same cells, by their nearest points."""
    ours = tb.estimator("scvelo-dynamical", n_genes=300).fit(data, rng=0).gene_parameters()
    cells = with_moments(data, data.x)
    cells = with_velocity(cells[:, cells.var_names.astype(int).isin(ours.index)].copy(), "dynamical")
    cells = cells[:, cells.var["fit_alpha"].notna().to_numpy()]
    theirs = cells.var[["fit_alpha", "fit_beta", "fit_gamma", "fit_t_", "fit_scaling"]].astype(float)
    theirs["fit_beta"] *= theirs["fit_scaling"]  # as it is stored
    ours = ours.loc[cells.var_names.astype(int)]
    losses = [
        [
            distances(u, s, row)
            for u, s, row in zip(cells.layers["Mu"].T, cells.layers["Ms"].T, table, strict=True)
        ]
        for table in (ours.to_numpy()[:, :5], theirs.to_numpy())
    ]
    own = np.mean(ours["likelihood"].to_numpy() >= cells.var["fit_likelihood"].to_numpy())
    print(f"parity {len(ours)} genes: nearer {np.less_equal(*losses).mean()}, by their likelihood {own}")
    assert np.less_equal(*losses).mean() >= 0.95
    if "branching" in request.node.name:
        request.applymarker(SHORT_ON_THE_FORK)
    assert own >= 0.95


@pytest.mark.parametrize(
    "scenario", ["splicing", "splicing-bursts", pytest.param("splicing-branching", marks=SHORT_ON_THE_FORK)]
)
def test_the_dynamical_velocity_is_as_close_to_the_truth(scenario):
    simulation = tb.simulate(scenario, rng=0)
    true = simulation.truth.gene_velocity()
    ours, theirs = (
        tb.estimator(n).fit(simulation.data, rng=0).gene_velocity()
        for n in ("scvelo-dynamical", "peer:scvelo-dynamical")
    )
    for measure in (cosine, gene_correlation):
        print(f"parity {scenario} {measure.__name__} {measure(ours, true):.3f} {measure(theirs, true):.3f}")
    for measure in (cosine, gene_correlation):
        assert measure(ours, true) >= measure(theirs, true)
