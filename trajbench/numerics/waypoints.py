"""Palantir's waypoints, and the pseudotime on which their views of the graph agree."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from trajbench.core.types import Array
from trajbench.numerics.sampling import spread_rows
from trajbench.numerics.simd import dot, kernel
from trajbench.numerics.threads import n_pieces, run_pieces

_FULL_SEARCHES, _MOST_ROUNDS = 8, 24
_REACH = 4.0  # in bandwidths beyond a cell's nearest waypoint; a weight is then below 3e-4 of that one's


def spread_waypoints(space: Array, n_waypoints: int, rng: np.random.Generator) -> Array:
    """Along each axis in turn, cells that are each as far as can be from those before."""
    each, found = max(n_waypoints // space.shape[1], 1), []
    for axis in space.T:
        order = np.argsort(axis)
        found.append(order[_max_min(axis[order], int(rng.integers(len(axis))), each)])
    return np.unique(np.concatenate(found))


@dataclass(frozen=True, eq=False)
class Views:
    """Sparse (waypoints, cells) `weights`, whose columns sum to 1, and the `distances` of its entries."""

    waypoints: Array
    weights: Any
    distances: Array
    from_start: Array

    @classmethod
    def of(cls, graph: Any, waypoints: Array) -> Views:
        """The first waypoint is the start. The bandwidth is Silverman's, from a few whole searches."""
        n, arrays = graph.shape[0], (graph.indptr, graph.indices.astype(np.uint32), graph.data)
        everywhere = np.full(n, np.inf)
        sources = [waypoints, *waypoints[spread_rows(len(waypoints), _FULL_SEARCHES), None]]
        whole = np.empty((len(sources), n))

        def search_whole(_: int, lo: int, hi: int) -> None:
            for k in range(lo, hi):
                cells, distances, _ = _searches(*arrays, sources[k][None, :], everywhere)
                whole[k, cells] = distances

        run_pieces(search_whole, len(sources), 10 * graph.nnz)
        nearest, bandwidth = whole[0], 1.06 * whole[1:].std() * (n * len(waypoints)) ** -0.2
        limits, work = np.hypot(nearest, _REACH * bandwidth), graph.nnz
        parts: list[Any] = [None] * n_pieces(len(waypoints), work)

        def search_near(piece: int, lo: int, hi: int) -> None:
            parts[piece] = _searches(*arrays, waypoints[lo:hi, None].copy(), limits)

        run_pieces(search_near, len(waypoints), work)
        cells, distances, counts = map(np.concatenate, zip(*parts, strict=True))
        parts.clear()
        values = np.exp((nearest[cells] ** 2 - distances**2) / (2 * bandwidth**2))
        values /= np.bincount(cells, values)[cells]
        weights = sparse.csr_array((values, cells, np.append(0, np.cumsum(counts))), (len(waypoints), n))
        return cls(waypoints, weights, distances, whole[1].copy())

    def pseudotime(self) -> tuple[Array, int]:
        """As a distance, and the rounds of t_i ← Σ_w V_wi (t_w ± D_wi) until two correlate above 0.9999."""
        time, weights = self.from_start, self.weights
        for rounds in range(1, _MOST_ROUNDS + 1):  # noqa: B007
            before = time - time.mean()
            time = _refined(
                weights.indptr, weights.indices, weights.data, self.distances, self.waypoints, time
            )
            after = time - time.mean()
            if dot(before, after) > 0.9999 * np.sqrt(dot(before, before) * dot(after, after)):
                break
        return time - time.min(), rounds


@kernel
def _max_min(values: Array, first: int, count: int) -> Array:
    """Of sorted values. Each gap between chosen ones keeps its best candidate, so a choice costs no pass."""
    last = len(values) - 1
    chosen = [first]
    gaps = [(values[first] - values[0], -1, 0, first), (values[last] - values[first], first, last, last + 1)]
    while len(chosen) < count:
        widest = 0
        for k in range(len(gaps)):
            widest = k if gaps[k][0] > gaps[widest][0] else widest
        width, left, middle, right = gaps.pop(widest)
        if width == 0:
            break
        chosen.append(middle)
        for lo, hi in ((left, middle), (middle, right)):
            if lo >= 0 and hi <= last:
                above = min(max(np.searchsorted(values, (values[lo] + values[hi]) / 2), lo + 1), hi)
                below_width, above_width = values[above - 1] - values[lo], values[hi] - values[above]
                gaps.append((max(below_width, above_width), lo, above - (below_width > above_width), hi))
    return np.array(chosen)


@kernel
def _searches(
    starts: Array, columns: Array, lengths: Array, sources: Array, limits: Array
) -> tuple[Array, Array, Array]:
    """Dijkstra's search from each row of `sources`, to the cells that are within their own limit.

    The cells and distances of all the searches, and how many belong to each.
    """
    n = len(limits)
    best, heap, places = limits.copy(), np.empty(n, np.uint32), np.full(n, -1, np.int32)
    cells, distances, counts, filled = np.empty(n, np.int32), np.empty(n), np.zeros(len(sources), np.int64), 0
    for search in range(len(sources)):
        if filled + n > len(cells):
            cells, distances = np.concatenate((cells, cells)), np.concatenate((distances, distances))
        size, first = 0, filled
        for source in sources[search]:
            best[source], heap[size], places[source], size = 0.0, source, size, size + 1
        while size:
            cell, size = heap[0], size - 1
            _sink(heap, places, best, size)
            here, places[cell] = best[cell], -1
            cells[filled], distances[filled], filled = cell, here, filled + 1
            for k in range(np.uint64(starts[cell]), np.uint64(starts[cell + 1])):
                other = columns[k]
                if here + lengths[k] < best[other]:
                    best[other] = here + lengths[k]
                    if places[other] < 0:
                        places[other], size = size, size + 1
                    _rise(heap, places, best, other)
        counts[search] = filled - first
        for cell in cells[first:filled]:
            best[cell] = limits[cell]
    return cells[:filled].copy(), distances[:filled].copy(), counts


@kernel
def _rise(heap: Array, places: Array, keys: Array, cell: int) -> None:
    place, key = np.int64(places[cell]), keys[cell]
    while place > 0:
        parent = heap[np.uint64((place - 1) >> 1)]
        if keys[parent] <= key:
            break
        heap[np.uint64(place)], places[parent], place = parent, place, (place - 1) >> 1
    heap[np.uint64(place)], places[cell] = cell, place


@kernel
def _sink(heap: Array, places: Array, keys: Array, size: int) -> None:
    """Put the entry that lies just past the heap's `size` at the top, and let it down."""
    cell, place, child = heap[size], 0, 1
    key = keys[cell]
    while child < size:
        child += keys[heap[np.uint64(child + 1)]] < keys[heap[np.uint64(child)]]
        lower = heap[np.uint64(child)]
        if keys[lower] >= key:
            break
        heap[np.uint64(place)], places[lower], place, child = lower, place, child, 2 * child + 1
    heap[np.uint64(place)], places[cell] = cell, place


@kernel
def _refined(
    starts: Array, cells: Array, weights: Array, distances: Array, waypoints: Array, time: Array
) -> Array:
    out = np.zeros(len(time))
    for w in range(len(waypoints)):
        own = time[waypoints[w]] if w else 0.0
        threshold = own if w else -np.inf  # every cell comes after the start
        for k in range(np.uint64(starts[w]), np.uint64(starts[w + 1])):
            cell = np.uint64(cells[k])
            out[cell] += weights[k] * (own + (-distances[k] if time[cell] < threshold else distances[k]))
    return out
