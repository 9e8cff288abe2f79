"""Parity with scanpy, Palantir, CellRank and pyslingshot, which `make verify` installs."""

from unittest import mock

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from support import chain_of, pooled_fork

import trajbench as tb
from trajbench.estimators.peers import quietly
from trajbench.estimators.peers.cellrank import fates_of
from trajbench.estimators.peers.scanpy import with_pseudotime
from trajbench.metrics import spearman
from trajbench.numerics import transitions
from trajbench.numerics.neighbours import Neighbours
from trajbench.numerics.preprocessing import reduced

pytestmark = pytest.mark.slow
SLINGSHOT_DIFFERS = {
    "moignard": "pyslingshot does not settle: its own order still changes from 5 rounds to 10",
    "guo-30": "pyslingshot inverts the covariance of clusters smaller than the space, and gets another tree",
}


def central(x, rows):
    rows = np.flatnonzero(rows)
    return int(rows[np.linalg.norm(x[rows] - x[rows].mean(axis=0), axis=1).argmin()])


def measured(x, labels, start, ends):
    x, labels = reduced(np.asarray(x, dtype=float), 30), np.asarray(labels).astype(str)
    terminal = {end: [central(x, labels == end)] for end in ends}
    return tb.Snapshots(x, labels=labels), tb.Priors(root=central(x, labels == start), terminal=terminal)


@pytest.fixture(
    scope="module", params=["fork in 2", "fork in 30", "tree in 30", "pancreas", "guo", "moignard"]
)
def case(request):
    if " in " in request.param:
        name, dim = request.param.split(" in ")
        simulation = pooled_fork(1500, int(dim), name={"fork": "bifurcation"}.get(name, name))
        return simulation.data, simulation.priors
    folder = request.getfixturevalue("public_data")
    if request.param == "pancreas":
        with quietly():
            import rdata

            cells = rdata.read_rda(folder / "pancreas-velocity" / "pancreas.rda")["pancreas"]
        return measured(np.asarray(cells["pcs"])[:, :30], cells["clusters"], "Ductal", ["Alpha", "Beta"])
    if request.param == "guo":
        table = pd.read_csv(folder / "guo-embryo" / "GuoTrainingData.csv", index_col=0)
        return measured(table, table.index, "1", ["64 TE", "64 PE", "64 EPI"])
    table = pd.read_csv(next((folder / "moignard-blood").glob("*.csv")))
    return measured(table.iloc[:, :-1], table.iloc[:, -1], "1", ["2", "3"])


@pytest.fixture(scope="module")
def cells(case):
    return with_pseudotime(case[0].x, case[1].root, 15)


def report(name, value):
    print(f"parity {name} {value:.4g}")
    return value


def test_the_graphs_are_scanpys(case, cells):
    import scanpy

    neighbours, gauss = Neighbours.of(case[0].x, 15), cells.copy()
    assert not len(neighbours.bridges)
    assert np.quantile(np.abs((neighbours.fuzzy() - cells.obsp["connectivities"]).data), 0.999) < 1e-3
    with quietly():
        scanpy.pp.neighbors(gauss, 15, use_rep="X", method="gauss")
    assert np.quantile(np.abs((neighbours.gaussian() - gauss.obsp["connectivities"]).data), 0.99) < 1e-3


def test_dpt(case, cells):
    """scanpy's own eigenpairs are weighted here, because it drops the weight of those above 0.9994."""
    values = cells.uns["diffmap_evals"][1:].astype(float)
    space = cells.obsm["X_diffmap"][:, 1:] * values / (1 - values)
    ours = tb.estimator("dpt").fit(*case, rng=0).pseudotime()
    assert report("dpt", spearman(ours, np.linalg.norm(space - space[case[1].root], axis=1))) > 0.999
    if values.max() < 0.9994:
        assert (
            report("dpt as it is", spearman(ours, tb.estimator("peer:scanpy").fit(*case).pseudotime())) > 0.99
        )


def test_paga(case, cells):
    import scanpy

    fit, cells = tb.estimator("paga").fit(*case, rng=0), cells.copy()
    cells.obs["cluster"] = pd.Categorical(fit.branches(), fit.connectivities().index)
    with quietly():
        scanpy.tl.paga(cells, "cluster")
    theirs = cells.uns["paga"]["connectivities"].toarray()
    assert report("paga", np.abs(fit.connectivities().to_numpy() - theirs).max()) < 1e-4


def test_palantir(case):
    data, priors = case
    priors = priors.replace(
        terminal={k: [central(data.x, np.isin(range(len(data)), v))] for k, v in priors.terminal.items()}
    )
    ours = tb.estimator("palantir", published_cut=True).fit(data, priors, rng=0)
    # Where the graph is in pieces they join it by another rule, so they are given ours.
    with mock.patch(
        "palantir.core._connect_graph", lambda _, space, *__: Neighbours.of(space.to_numpy(), 30).lengths()
    ):
        theirs = tb.estimator("peer:palantir", keep_root=True).fit(data, priors, rng=0)
    assert report("palantir", spearman(ours.pseudotime(), theirs.pseudotime())) > 0.95
    if not len(Neighbours.of(ours.embedding(), 30).bridges):  # they leave the waypoints' graph in pieces
        assert report("palantir fates", tb.metrics.total_variation(ours.fates(), theirs.fates())) < 0.1


@pytest.mark.parametrize("n_components", [3, 30])
def test_slingshot(case, n_components, request):
    for name, reason in SLINGSHOT_DIFFERS.items():
        if name in request.node.name:
            request.applymarker(pytest.mark.xfail(raises=AssertionError, reason=reason, strict=True))
    data, priors = tb.Snapshots(reduced(case[0].x, n_components)), tb.Priors(root=case[1].root)
    ours, theirs = (tb.estimator(name).fit(data, priors, 0) for name in ("slingshot", "peer:pyslingshot"))
    assert report("slingshot", spearman(ours.pseudotime(), theirs.pseudotime())) > 0.95


def annotated(graph, time, **layers):
    import anndata

    cells = anndata.AnnData(layers.get("Ms", np.zeros((len(time), 1))), layers=layers)
    cells.obs["time"], cells.obsp["connectivities"] = time, sparse.csr_matrix(graph)
    return cells


@pytest.mark.parametrize("scheme", ["hard", "soft"])
def test_cellranks_pseudotime_kernel_and_fates(case, scheme, monkeypatch):
    """On Gaussian weights: UMAP's tie at 1, and which of those the hard scheme keeps is left to chance."""
    import cellrank
    from cellrank.estimators.mixins import _fate_probabilities as theirs

    solve = theirs._solve_lin_system  # CellRank refuses a chance that rounding has left just below 0
    monkeypatch.setattr(theirs, "_solve_lin_system", lambda *a, **k: solve(*a, **k).round(12))
    data, priors = case
    graph, time = Neighbours.of(data.x, 15).gaussian(), tb.estimator("dpt").fit(*case, rng=0).pseudotime()
    with quietly():
        kernel = cellrank.kernels.PseudotimeKernel(annotated(graph, time), "time")
        kernel.compute_transition_matrix(scheme, show_progress_bar=False)
    walk = getattr(transitions, f"{scheme}_pseudotime_kernel")(graph, time)
    assert abs(walk - kernel.transition_matrix).max() < 1e-6
    fit = chain_of(walk, terminal=priors.terminal)
    if fit.trapped().max() < 1e-4:
        assert (
            report("cellrank", np.abs(fit.fates() - fates_of(kernel, priors, "direct")[0]).max().max()) < 1e-4
        )
    else:
        pytest.skip("Walks are trapped, so CellRank's system is singular.")


def test_cellrank_from_the_cells_to_the_fates(case, cells):
    import cellrank

    fit, cells = tb.estimator("cellrank-pseudotime", scheme="soft").fit(*case, rng=0), cells.copy()
    cells.obs["time"] = fit.pseudotime()
    with quietly():
        kernel = cellrank.kernels.PseudotimeKernel(cells, "time").compute_transition_matrix(
            "soft", show_progress_bar=False
        )
    assert (
        report("cellrank whole", np.abs(fit.fates() - fates_of(kernel, case[1], "direct")[0]).max().max())
        < 1e-4
    )


@pytest.mark.parametrize(
    ("ours", "theirs"), [("correlation",) * 2, ("cosine",) * 2, ("inner-product", "dot_product")]
)
def test_cellranks_velocity_and_connectivity_kernels(ours, theirs):
    import cellrank

    x, v = np.random.default_rng(0).normal(size=(2, 200, 12))
    graph = Neighbours.of(x, 10).fuzzy()
    cells = annotated(graph, x[:, 0], Ms=x, velocity=v)
    cells.uns["neighbors"] = {"params": {"n_neighbors": 10}}
    with (
        quietly(),
        mock.patch("numpy.testing.assert_array_equal"),
    ):  # it passes keywords that NumPy has dropped
        kernel = cellrank.kernels.VelocityKernel(cells).compute_transition_matrix(
            similarity=theirs, show_progress_bar=False
        )
        plain = cellrank.kernels.ConnectivityKernel(cells).compute_transition_matrix()
    assert abs(transitions.velocity_kernel(graph, x, v, ours) - kernel.transition_matrix).max() < 1e-6
    assert abs(transitions.connectivity_kernel(graph) - plain.transition_matrix).max() < 1e-6


@pytest.mark.parametrize("n_states", [2, 3])
def test_gpcca(n_states):
    import pygpcca

    simulation = pooled_fork(600, name="three-fates")
    fit = tb.estimator("cellrank-pseudotime").fit(simulation.data, simulation.priors, rng=0)
    with quietly():
        theirs = pygpcca.GPCCA(fit.transition_matrix().toarray(), z="LR", method="brandts").optimize(n_states)
    ours = fit.macrostates(n_states).memberships.to_numpy()
    order = (theirs.memberships.T @ ours).argmax(axis=1)
    assert report("gpcca", np.abs(ours[:, order] - theirs.memberships).max()) < 0.01


def test_the_peers_run_in_a_suite():
    names = [
        "peer:scanpy",
        "peer:palantir",
        tb.estimator("peer:cellrank", solver="direct"),
        "peer:pyslingshot",
    ]
    results = tb.run(scenarios={"small": lambda seed: pooled_fork(400, 10, seed)}, estimators=names, seeds=1)
    assert (results["status"][:, :4] == "ok").all(), set(results["message"].values.flat)
