"""Neighbours, their weights, the diffusion spectrum, trees and CellRank's kernels."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import linalg, sparse
from scipy.sparse import csgraph
from scipy.spatial.distance import cdist
from scipy.special import iv

from trajbench.numerics import search, transitions
from trajbench.numerics.neighbours import Neighbours, density_normalised, gaussian_weight, row_normalised
from trajbench.numerics.spectrum import diffusion_spectrum
from trajbench.numerics.trees import Tree, edge_graph, project, spanning_edges


def exact_distances(x, k, groups=None):
    groups = np.arange(len(x)) if groups is None else groups
    return np.sort(np.where(groups[:, None] == groups, np.inf, cdist(x, x)), axis=1)[:, :k]


@given(
    n=st.integers(2, 400),
    dim=st.integers(1, 40) | st.just(230),
    k=st.integers(1, 30),
    seed=st.integers(0, 99),
)
def test_the_search_is_exact(n, dim, k, seed):
    rng, k = np.random.default_rng(seed), min(k, n - 1)
    x = 1e3 + rng.normal(size=(n, dim)).round(seed % 3) * rng.lognormal(0, 1, dim)  # with ties and repeats
    rows, distances = search.nearest_others(x, k)
    assert np.allclose(distances, exact_distances(x, k), rtol=1e-4, atol=1e-9)
    assert np.allclose(np.linalg.norm(x[rows] - x[:, None], axis=2), distances)
    assert all(len({i, *row}) == k + 1 for i, row in enumerate(rows.tolist()))


def test_a_far_outlier_changes_no_other_edge():
    x = np.random.default_rng(0).normal(size=(200, 3))
    with_it, without = (Neighbours.of(points, 10).exponential() for points in (np.vstack([x, [1e9] * 3]), x))
    assert abs(with_it[:200, :200] - without).max() < 1e-9


def test_the_search_among_other_groups():
    x = np.random.default_rng(0).normal(size=(700, 3))
    groups = (x[:, 0] > 0) + 2 * (x[:, 1] > 1)
    assert np.allclose(search.nearest_others(x, 1, groups)[1], exact_distances(x, 1, groups))


@pytest.mark.slow
def test_a_search_that_is_cut_short_still_finds_most_neighbours():
    x = np.random.default_rng(0).normal(size=(100_000, 20))
    rows, true = search.nearest_others(x, 14)[0], np.argsort(cdist(x[:100], x), axis=1)[:, 1:15]
    assert 0.9 < np.mean([np.isin(a, b).mean() for a, b in zip(rows, true, strict=False)]) <= 1


def test_pieces_are_joined_by_their_spanning_tree():
    rng = np.random.default_rng(0)
    x = np.vstack([rng.normal(size=(20, 2)) + 300 * rng.normal(size=2) for _ in range(9)])
    neighbours = Neighbours.of(x, 8)
    tree = csgraph.minimum_spanning_tree(cdist(x, x)).tocoo()
    between = {tuple(sorted(e)) for e in zip(tree.row, tree.col, strict=True) if e[0] // 20 != e[1] // 20}
    assert set(map(tuple, neighbours.bridges)) == between
    for weights in ("lengths", "union", "gaussian", "exponential", "fuzzy"):
        graph = getattr(neighbours, weights)()
        assert csgraph.connected_components(graph)[0] == 1
        assert abs(graph - graph.T).max() < 1e-15


def test_edge_weights():
    assert gaussian_weight(0.0, 1.0, 2.0) == pytest.approx(np.sqrt(0.8))
    # On a ring the two nearest have weight 1, and the next two share the rest of log2(5) = 2.32.
    angles = np.arange(40) * np.pi / 20
    row = Neighbours.of(np.column_stack([np.cos(angles), np.sin(angles)]), 5).fuzzy().toarray()[0]
    one_way = (np.log2(5) - 2) / 2
    assert row[[1, 2, 3, -1, -2]] == pytest.approx([1, 2 * one_way - one_way**2, 0, 1, row[2]], abs=1e-5)


def test_diffusion_distance_on_a_lazy_ring():
    ring = sparse.csr_array(linalg.circulant([2, 1, *[0] * 9, 1]).astype(float))
    spectrum = diffusion_spectrum(ring, 12, np.random.default_rng(0))
    space = spectrum.multiscale(spectrum.symmetric)
    assert np.square(space[0] - space[3]).sum() == pytest.approx(71)


def test_all_modes_give_the_dense_inverse():
    graph = density_normalised(Neighbours.of(np.random.default_rng(0).normal(size=(60, 3)), 6).gaussian())
    roots = np.sqrt(graph.sum(axis=1))
    first = roots / np.linalg.norm(roots)
    inverse = np.linalg.inv(np.eye(60) - graph.toarray() / np.outer(roots, roots) + np.outer(first, first))
    spectrum = diffusion_spectrum(graph, 60, np.random.default_rng(0))
    space, rows = spectrum.multiscale(spectrum.symmetric), inverse - np.eye(60)
    assert np.allclose(cdist(space, space), cdist(rows, rows))


@pytest.mark.parametrize("shape", ["cloud", "thread", "ring", "pieces"])
def test_the_iterated_spectrum_is_the_dense_one(shape):
    rng, along = np.random.default_rng(0), np.arange(1200) / 1200
    x = {
        "cloud": rng.normal(size=(1200, 8)),
        "thread": along[:, None] + 1e-4 * rng.normal(size=(1200, 1)),
        "ring": np.column_stack([np.cos(2 * np.pi * along), np.sin(2 * np.pi * along)]),  # repeated rates
        "pieces": rng.normal(size=(1200, 2)) + 50 * (along[:, None] // 0.34),
    }[shape]
    graph = Neighbours.of(x, 7).union()
    found, degrees = diffusion_spectrum(graph, 9, rng), np.diag(graph.sum(axis=1))
    rates, modes = linalg.eigh(degrees - graph.toarray(), degrees, subset_by_index=(0, 8))
    assert found.rates[1:] == pytest.approx(rates[1:], rel=2e-3)
    ours, true = found.multiscale(found.modes), modes[:, 1:] * (1 / rates[1:] - 1)
    assert np.abs(cdist(ours[:5], ours) - cdist(true[:5], true)).max() < 0.03 * cdist(true[:5], true).max()


@given(n=st.integers(2, 30), seed=st.integers(0, 99))
def test_the_spanning_tree_is_scipys(n, seed):
    lengths = cdist(*[np.random.default_rng(seed).normal(size=(n, 2))] * 2)
    total = lengths[tuple(spanning_edges(lengths).T)].sum()
    assert total == pytest.approx(csgraph.minimum_spanning_tree(lengths).sum())


def test_a_rooted_tree():
    tree = Tree.of(edge_graph(np.array([(0, 1), (1, 2), (1, 3), (3, 4)]), [1, 0, 2, 1], 5), 0)
    assert tree.depths == pytest.approx([0, 1, 1, 3, 4])
    assert tree.lineages().T.tolist() == [[1, 1, 1, 0, 0], [1, 1, 0, 1, 1]]
    assert tree.segments().tolist() == [0, 0, 1, 2, 2]


def test_projection_on_segments():
    line, x = np.array([[0.0, 0], [2, 0], [2, 2]]), np.array([[0.5, -1], [3, 1.5], [-2, 0]])
    assert np.allclose(project(x, line[:-1], line[1:]), [[0, 1, 0], [0.25, 0.75, 0], [1, 1, 4]])


def star(points):
    """Cell 0 is a neighbour of all the others."""
    edges = np.column_stack([np.zeros(len(points) - 1, int), np.arange(1, len(points))])
    return edge_graph(edges, 1.0, len(points))


def test_the_cosine_kernel_steps_along_the_velocity_by_a_bessel_ratio():
    angles = np.arange(12) * np.pi / 6
    x = np.vstack([[0, 0], np.column_stack([np.cos(angles), np.sin(angles)])])
    walk = transitions.velocity_kernel(star(x), x, np.tile([3.0, 4.0], (13, 1)), "cosine", 1.0)
    assert (walk @ x)[0] == pytest.approx(iv(1, 1) / iv(0, 1) * np.array([0.6, 0.8]), abs=1e-6)


@pytest.mark.parametrize(
    ("similarity", "ignores_speed", "ignores_offset"),
    [("cosine", True, False), ("correlation", True, True), ("inner-product", False, False)],
)
def test_what_each_velocity_kernel_ignores(similarity, ignores_speed, ignores_offset):
    x, v = np.random.default_rng(0).normal(size=(2, 30, 6))
    graph = Neighbours.of(x, 5).union()
    plain, doubled, offset = (
        transitions.velocity_kernel(graph, x, each, similarity, 1.0).toarray() for each in (v, 2 * v, v + 1)
    )
    assert (np.allclose(plain, doubled), np.allclose(plain, offset)) == (ignores_speed, ignores_offset)
    still = transitions.velocity_kernel(graph, x, 0 * v, similarity)
    assert np.allclose(still.toarray(), row_normalised(graph).toarray())


def test_the_default_sharpness_makes_the_median_similarity_1():
    x, v = np.random.default_rng(0).normal(size=(2, 30, 6))
    graph = Neighbours.of(x, 5).union()
    found = [np.corrcoef(x[j] - x[i], v[i])[0, 1] for i, j in zip(*graph.nonzero(), strict=True)]
    walks = (
        transitions.velocity_kernel(graph, x, v, sharpness=a) for a in (None, 1 / np.median(np.abs(found)))
    )
    assert np.allclose(*(walk.toarray() for walk in walks))


def test_pseudotime_kernels():
    time = np.array([0.5, 0.4, 0.6])
    row = transitions.soft_pseudotime_kernel(star(time), time).toarray()[0]
    assert row[1] / row[2] == pytest.approx(0.14466, abs=1e-5)

    # Of ten edges the three strongest stay, and of the others those that lead forwards.
    graph = edge_graph(np.column_stack([np.zeros(10, int), np.arange(1, 11)]), np.arange(1.0, 11), 11)
    walk = transitions.hard_pseudotime_kernel(graph, np.array([0.5, 1, *[0] * 9])).toarray()
    assert walk[0] * 28 == pytest.approx([0, 1, 0, 0, 0, 0, 0, 0, 8, 9, 10])
    assert walk[1, 1] == 1
    for kernel in (transitions.hard_pseudotime_kernel, transitions.soft_pseudotime_kernel):
        assert np.allclose(kernel(graph, np.zeros(11)).toarray(), row_normalised(graph).toarray())


def test_the_connectivity_kernel_is_reversible():
    graph = Neighbours.of(np.random.default_rng(0).normal(size=(30, 2)), 5).fuzzy()
    flux = density_normalised(graph).sum(axis=1)[:, None] * transitions.connectivity_kernel(graph).toarray()
    assert np.allclose(flux, flux.T)
