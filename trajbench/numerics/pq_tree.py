"""The first Monocle's ordering: a spanning tree of all cells, read as a PQ tree."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from itertools import combinations, permutations, product
from typing import Any

import numpy as np
from scipy.sparse import csgraph
from scipy.spatial import Delaunay

from trajbench.core.types import Array
from trajbench.numerics.distances import nearest
from trajbench.numerics.simd import kernel
from trajbench.numerics.trees import edge_graph, edge_lengths

_MOST_PERMUTED = 5  # more children of a P node than this keep their order


@dataclass(eq=False)
class _Backbone:
    """A Q node. Its children are its cells, each with the backbones that hang from it as a P node."""

    cells: Array
    hanging: dict[int, list[_Backbone]] = field(default_factory=dict)
    order: Any = None


def ordered_tree(points: Array, n_branches: int) -> Array:
    """(points − 1, 2): `n_branches` paths that hold all the distinct `points`, joined in a tree."""
    backbones = list(_backbones(_spanning_tree(points)))
    cut = sorted(backbones, key=lambda pair: -len(pair[0].cells))[:n_branches]
    kept_apart = {id(backbone) for backbone, _ in cut}
    for backbone, _ in reversed(backbones):
        pieces = [
            [np.array([cell]), *(b.order for b in backbone.hanging.get(cell, ()) if id(b) not in kept_apart)]
            for cell in backbone.cells.tolist()
        ]
        backbone.order = _shortest_order(points, pieces)

    placed = cut[0][0].order
    edges = [np.column_stack([backbone.order[:-1], backbone.order[1:]]) for backbone, _ in cut]
    for backbone, _ in sorted(cut[1:], key=lambda pair: pair[1]):
        ends = backbone.order[[0, -1]]
        links = np.column_stack([placed[nearest(points[ends], points[placed])], ends])
        edges.append(links[[edge_lengths(points, links).argmin()]])
        placed = np.append(placed, backbone.order)
    return np.vstack(edges)


def _spanning_tree(points: Array) -> Any:
    """The Euclidean one, whose edges are all Delaunay's."""
    if len(points) <= points.shape[1] + 2:
        edges = np.array(list(combinations(range(len(points)), 2)))
    else:
        simplices = np.sort(Delaunay(points, qhull_options="QJ Qbb").simplices).astype(np.int64)
        pairs = [
            simplices[:, a] * len(points) + simplices[:, b]
            for a, b in combinations(range(simplices.shape[1]), 2)
        ]
        edges = np.column_stack(np.divmod(np.unique(pairs), len(points)))
    tree = csgraph.minimum_spanning_tree(edge_graph(edges, edge_lengths(points, edges), len(points)))
    return (tree + tree.T).tocsr()


def _backbones(tree: Any) -> Iterator[tuple[_Backbone, int]]:
    """The longest path of the tree, then that of each part that is left, with how deep it hangs."""
    size = tree.shape[0]
    taken, came_from, reach, queue = (
        np.zeros(size, bool),
        np.empty(size, int),
        np.empty(size),
        np.empty(size, int),
    )
    waiting: list[tuple[int, list[_Backbone], int]] = [(0, [], 0)]
    for start, siblings, level in waiting:  # it grows as parts are found
        cells, links = _longest_path(
            tree.indptr, tree.indices, tree.data, start, taken, came_from, reach, queue
        )
        siblings.append(backbone := _Backbone(cells))
        waiting.extend((other, backbone.hanging.setdefault(cell, []), level + 1) for cell, other in links)
        yield backbone, level


@kernel
def _longest_path(
    starts: Array,
    columns: Array,
    lengths: Array,
    end: int,
    taken: Array,
    came_from: Array,
    reach: Array,
    queue: Array,
) -> tuple[Array, list[tuple[int, Any]]]:
    """Take the longest path of the free part that holds `end`. Also the edges from it to free cells."""
    for _ in range(2):
        queue[0], came_from[end], reach[end], head, tail = end, -1, 0.0, 0, 1
        while head < tail:
            cell, head = queue[head], head + 1
            end = cell if reach[cell] > reach[end] else end
            for k in range(starts[cell], starts[cell + 1]):
                other = columns[k]
                if not taken[other] and other != came_from[cell]:
                    came_from[other], reach[other], queue[tail], tail = (
                        cell,
                        reach[cell] + lengths[k],
                        other,
                        tail + 1,
                    )
    path = [end]
    while came_from[path[-1]] >= 0:
        path.append(came_from[path[-1]])
    cells = np.array(path)
    taken[cells] = True
    return cells, [(c, np.int64(o)) for c in path for o in columns[starts[c] : starts[c + 1]] if not taken[o]]


@cache
def _arrangements(size: int) -> Array:
    """(ways, size): each entry is 2 × piece, plus 1 if it is reversed. Piece 0 is a single cell."""
    if size > _MOST_PERMUTED:
        return 2 * np.arange(size)[None, :]
    flips = [(0, *rest) for rest in product((0, 1), repeat=size - 1)]
    return np.array(
        [[2 * k + flip[k] for k in order] for order in permutations(range(size)) for flip in flips]
    )


def _shortest_order(points: Array, nodes: list[list[Array]]) -> Array:
    """Keep the order of the nodes, and permute and reverse the pieces of each, by dynamic programming."""
    if all(len(pieces) == 1 for pieces in nodes):
        return np.concatenate([pieces[0] for pieces in nodes])
    totals, lasts, trail = np.zeros(1), np.empty(0, int), []
    for pieces in nodes:
        ends = np.array([end for piece in pieces for end in (piece[0], piece[-1])])
        totals, lasts, before = _extend(points, totals, lasts, ends, _arrangements(len(pieces)))
        trail.append(before)
    way, parts = int(totals.argmin()), list[Array]()
    for pieces, before in zip(reversed(nodes), reversed(trail), strict=True):
        parts.extend(pieces[k // 2][:: -1 if k % 2 else 1] for k in _arrangements(len(pieces))[way, ::-1])
        way = before[way]
    return np.concatenate(parts[::-1])


@kernel
def _extend(
    points: Array, totals: Array, lasts: Array, ends: Array, ways: Array
) -> tuple[Array, Array, Array]:
    """For each way: the shortest length up to its end, its last cell, and the best way before it."""

    def gap(a: int, b: int) -> float:
        square = 0.0
        for axis in range(points.shape[1]):
            square += (points[a, axis] - points[b, axis]) ** 2
        return np.sqrt(square)

    entries, choices = np.zeros(len(ends)), np.zeros(len(ends), np.int64)
    for k in range(len(ends)):
        for w in range(len(lasts)):
            option = totals[w] + gap(lasts[w], ends[k])
            if w == 0 or option < entries[k]:
                entries[k], choices[k] = option, w
    lengths, last, before = np.zeros(len(ways)), np.zeros(len(ways), np.int64), np.zeros(len(ways), np.int64)
    for w in range(len(ways)):
        lengths[w], last[w], before[w] = entries[ways[w, 0]], ends[ways[w, -1] ^ 1], choices[ways[w, 0]]
        for k in range(1, ways.shape[1]):
            lengths[w] += gap(ends[ways[w, k - 1] ^ 1], ends[ways[w, k]])
    return lengths, last, before
