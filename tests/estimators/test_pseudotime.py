"""The known answers of the ordering methods."""

from itertools import permutations, product

import numpy as np
import pytest
from scipy import sparse
from scipy.sparse import csgraph
from scipy.spatial.distance import cdist
from support import fork

import trajbench as tb
from trajbench.estimators.pseudotime.paga import connectivities
from trajbench.estimators.pseudotime.slingshot import cluster_distances
from trajbench.metrics import spearman, topology_distance
from trajbench.numerics import pq_tree, waypoints
from trajbench.numerics.neighbours import Neighbours
from trajbench.numerics.principal_curves import principal_curves
from trajbench.numerics.principal_graphs import ddr_tree, simple_ppt
from trajbench.numerics.trees import edge_lengths

Y = [("start", "fork"), ("fork", "a"), ("fork", "b")]
CYCLE = [("a", "b"), ("b", "c"), ("c", "a")]
ROOT = tb.Priors(root=0)


def ring(n, noise=0.0):
    angles = np.arange(n) * 2 * np.pi / n
    return np.column_stack([np.cos(angles), np.sin(angles)]) + noise * np.random.default_rng(0).normal(
        size=(n, 2)
    )


@pytest.mark.parametrize("name", ["monocle1", "monocle2", "monocle3", "slingshot", "paga"])
def test_a_tree_method_finds_a_thin_y(name):
    data, priors, time, side = fork(noise=0.05 if name == "monocle3" else 0.02)  # UMAP tears a thinner one
    fit = tb.estimator(name).fit(data, priors, rng=0)
    assert topology_distance(fit.topology(), Y) == 0
    assert spearman(fit.pseudotime(), time) > 0.97
    up = fit.fates()["up"].to_numpy()
    assert np.abs(up[time < 0.5] - 0.5).mean() < 0.05
    assert np.abs(up - (side > 0))[time > 1.6].max() < 0.05
    assert (
        len(
            {*fit.branches()[(time > 1.6) & (side > 0)]}
            & {*fit.branches()[(side <= 0) & (np.abs(time - 1) > 0.3)]}
        )
        == 0
    )
    assert tb.metrics.cosine(fit.velocity()[time < 0.8], np.tile([1, 0], ((time < 0.8).sum(), 1))) > 0.9


def test_without_terminal_cells_the_fates_are_the_lineages_named_by_their_labels():
    data, _, time, side = fork()
    labels = np.where(time < 0.5, "stem", np.where(time < 1.3, "fork", np.where(side > 0, "ery", "neu")))
    fates = tb.estimator("slingshot").fit(data.replace(labels=labels), ROOT).fates()
    assert sorted(fates) == ["ery", "neu"]
    assert fates["ery"][(side > 0) & (time > 1.5)].min() > 0.95


def test_monocle1_takes_a_side_cell_into_the_path():
    x = np.array([*((k, 0) for k in range(7)), (3, 0.5)])
    time = tb.estimator("monocle1", whiten=False, rescale=False).fit(tb.Snapshots(x), ROOT).pseudotime()
    assert time[6] == pytest.approx(5.5 + np.sqrt(1.25))


@pytest.mark.parametrize("seed", range(5))
def test_the_pq_order_is_the_shortest_of_all_that_the_tree_allows(seed):
    points = np.random.default_rng(seed).normal(size=(12, 2))
    nodes = [[[0], [1, 2], [3, 4, 5]], [[6]], [[7], [8, 9]], [[10], [11]]]

    def ways(pieces):
        return [
            np.concatenate(way)
            for order in permutations(pieces)
            for way in product(*((p, p[::-1]) for p in order))
        ]

    def length(order):
        return np.linalg.norm(np.diff(points[order], axis=0), axis=1).sum()

    found = pq_tree._shortest_order(points, [[np.array(piece) for piece in node] for node in nodes])
    assert sorted(found) == list(range(12))
    assert length(found) == pytest.approx(
        min(length(np.concatenate(way)) for way in product(*map(ways, nodes)))
    )


def test_no_round_raises_a_principal_graphs_objective():
    x, rng = fork(dim=6, noise=0.1)[0].x, np.random.default_rng(0)
    for found in (simple_ppt(x, 40, 0.5, 0.01, 10, rng), ddr_tree(x, 2, 40, 500.0, 10.0, 0.01, 20, rng)):
        assert len(found.loss) > 3
        assert (np.diff(found.loss) <= 1e-9).all()


def test_more_cells_lengthen_monocle1s_path_but_not_a_principal_graph():
    def lengths(n):
        data = fork(n, noise=0.05)[0]
        tree = simple_ppt(data.x, 30, 0.5, 0.01, 10, np.random.default_rng(0))
        path = tb.estimator("monocle1", n_branches=2).fit(data, ROOT).pseudotime().max()
        return np.array([edge_lengths(tree.centres, tree.edges).sum(), path])

    graph, path = lengths(1800) / lengths(900)
    assert graph == pytest.approx(1, abs=0.07)
    assert path > 1.25


def test_monocle3_closes_a_loop_and_monocle2_cannot():
    data = tb.Snapshots(ring(600, 0.02))
    shapes = [
        topology_distance(tb.estimator(name, **settings).fit(data, ROOT, rng=0).topology(), CYCLE)
        for name, settings in (
            ("monocle3", {"n_centres": 40}),
            ("monocle3", {"close_loops": False}),
            ("monocle2", {}),
        )
    ]
    assert shapes[0] == 0 < min(shapes[1:])


def test_monocle3_places_other_cells_at_their_landmarks():
    data, priors, time, _ = fork(1500)
    fit = tb.estimator("monocle3", n_landmarks=500).fit(data, priors, rng=0)
    assert len(np.unique(fit.embedding(), axis=0)) == 500
    assert spearman(fit.pseudotime(), time) > 0.97


@pytest.mark.parametrize("seed", range(8))
def test_monocle3_joins_pieces_at_their_nearest_ends_wherever_they_are_laid_out(seed):
    along = np.append(np.linspace(0, 1, 150), np.linspace(3, 4, 150))
    x = np.column_stack([along, 0 * along]) + 0.02 * np.random.default_rng(0).normal(size=(300, 2))
    assert spearman(tb.estimator("monocle3").fit(tb.Snapshots(x), ROOT, rng=seed).pseudotime(), along) > 0.9


def test_slingshot_gives_the_coordinate_along_a_line():
    rng = np.random.default_rng(0)
    x = np.column_stack([np.append(2, rng.uniform(2, 9, 300)), np.zeros(301)]) + 1e-4 * rng.normal(
        size=(301, 2)
    )
    for priors in (ROOT, tb.Priors(terminal={"end": [x[:, 0].argmax()]})):
        time = tb.estimator("slingshot", rescale=False).fit(tb.Snapshots(x), priors, rng=0).pseudotime()
        assert time == pytest.approx(x[:, 0] - x[:, 0].min(), abs=0.01)


def test_shrinkage_makes_the_curves_share_their_trunk():
    data, _, time, side = fork(noise=0.05)
    member = np.where(time < 1.2, time > 0.6, 2 + (side > 0))
    centres = np.array([data.x[member == k].mean(axis=0) for k in range(4)])

    def gaps(shrink):
        found, _ = principal_curves(data.x, centres, member, [[0, 1, 2], [0, 1, 3]], 5.0, shrink, 15)
        starts = [curve.at(np.zeros(1)) for curve in found.curves]
        return np.linalg.norm(starts[0] - starts[1]), np.abs(np.diff(found.times[time < 0.3])).max()

    assert (np.array(gaps(True)) < 0.2 * np.array(gaps(False))).all()


def test_a_curve_fits_a_half_circle_better_than_its_centroids():
    x = ring(600, 0.01)[:300]
    member = np.arange(300) // 100
    centres = x.reshape(3, 100, 2).mean(axis=1)
    _, loss = principal_curves(x, centres, member, [[0, 1, 2]], 5.0, True, 15)
    assert loss[-1] < loss[0] / 5


def test_slingshots_cluster_distance_is_scaled_by_covariance():
    x = np.random.default_rng(0).normal(size=(40, 3)) @ [[1, 2, 0], [0, 1, 0], [0, 0, 5]]
    for split, keep in ((20, np.ones((3, 3))), (3, np.eye(3))):
        a, b = x[:split], x[split:]
        gap = a.mean(axis=0) - b.mean(axis=0)
        true = gap @ np.linalg.solve((np.cov(a.T) + np.cov(b.T)) * keep, gap)
        assert cluster_distances(x, (np.arange(40) >= split) * 1)[0, 1] == pytest.approx(true)


def test_slingshot_makes_given_ends_leaves():
    x = np.repeat(np.arange(4.0), 20)[:, None] + 0.2 * np.random.default_rng(0).normal(size=(80, 2))
    data, priors = (
        tb.Snapshots(x, labels=np.repeat(list("abcd"), 20)),
        tb.Priors(root=0, terminal={"c": [45]}),
    )
    assert sorted(tb.estimator("slingshot").fit(data, priors).topology()) == [
        ("a", "b"),
        ("b", "c"),
        ("b", "d"),
    ]


@pytest.mark.parametrize("settings", [{}, {"kernel": "gaussian"}, {"symmetric": False}])
def test_dpt_orders_a_y_and_finds_its_branches(settings):
    data, priors, time, side = fork(noise=0.04)
    fit = tb.estimator("dpt", **settings).fit(data, priors, rng=0)
    assert spearman(fit.pseudotime(), time) > 0.97
    arms = [{*fit.branches()[(np.abs(time - 1) > 0.6) & (side == k)]} for k in (0, 1, -1)]
    assert arms[0] == {"branch 1"}
    assert sorted(map(sorted, arms[1:])) == [["branch 2"], ["branch 3"]]


def test_dpt_keeps_its_slowest_mode_on_a_long_thread():
    x = np.linspace(0, 1, 20_000)[:, None] + [0, 0.002] * np.random.default_rng(0).normal(size=(20_000, 2))
    assert spearman(tb.estimator("dpt").fit(tb.Snapshots(x), ROOT, rng=0).pseudotime(), x[:, 0]) > 0.99


def test_paga_on_a_ring_keeps_the_cycle():
    data = tb.Snapshots(ring(40), labels=np.repeat(list("abcd"), 10))
    fit = tb.estimator("paga", n_neighbours=3, threshold=0.1).fit(data)
    assert fit.connectivities().loc["a"].tolist() == pytest.approx([0, 0.195, 0, 0.195])
    assert topology_distance(fit.topology(), CYCLE) == 0
    assert len(tb.estimator("paga", n_neighbours=3).fit(data).topology()) == 3


def test_paga_links_random_labels_fully():
    rng = np.random.default_rng(0)
    neighbours = Neighbours.of(rng.normal(size=(2000, 3)), 15)
    links = connectivities(neighbours.directed(np.ones((2000, 14))), rng.integers(3, size=2000))
    assert links[np.triu_indices(3, 1)].min() > 0.95


def test_palantirs_time_on_a_line_is_the_coordinate():
    x = np.sort(np.random.default_rng(0).random(400))[:, None]
    views = waypoints.Views.of(Neighbours.of(x, 30).lengths(), np.arange(0, 400, 7))
    time, rounds = views.pseudotime()
    assert time == pytest.approx(x[:, 0] - x[0, 0])
    assert rounds == 1


def test_searches_that_are_cut_off_give_the_whole_weights():
    graph, chosen = Neighbours.of(fork()[0].x, 15).lengths(), np.arange(0, 900, 10)
    views, whole = waypoints.Views.of(graph, chosen), csgraph.dijkstra(graph, indices=chosen)
    found = sparse.csr_array((views.distances, views.weights.indices, views.weights.indptr)).tocoo()
    assert found.data == pytest.approx(whole[found.row, found.col])
    assert found.nnz < whole.size / 2
    true = np.exp(-0.5 * (whole / (1.06 * whole.std() * whole.size**-0.2)) ** 2)
    assert np.abs(views.weights.toarray() - true / true.sum(axis=0)).max() < 0.03


def test_waypoints_are_those_of_plain_max_min_sampling():
    values, chosen = np.sort(np.random.default_rng(0).normal(size=500)), [123]
    for _ in range(59):
        chosen.append(cdist(values[:, None], values[chosen, None]).min(axis=1).argmax())
    assert waypoints._max_min(values, 123, 60).tolist() == chosen


def test_palantir_on_a_symmetric_y():
    data, priors, time, side = fork(1800, noise=0.05)
    fit = tb.estimator("palantir").fit(data, priors, rng=0)
    assert np.abs(fit.fates()["up"][time < 0.4] - 0.5).max() < 0.15
    assert fit.entropy()[time < 0.4] == pytest.approx(np.log(2), abs=0.05)
    assert fit.entropy()[time > 1.7].max() < 0.02
    assert fit.fates()["up"][(time > 1.7) & (side > 0)].min() > 0.99


def test_palantir_starts_at_the_root_wherever_it_is():
    data, _, time, _ = fork()
    assert tb.estimator("palantir").fit(data, tb.Priors(root=150), rng=0).pseudotime()[150] < 0.05 < time[150]
