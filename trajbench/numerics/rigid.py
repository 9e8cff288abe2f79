"""Exact transport between two centred clouds, one of which may be turned (Cohen and Guibas 1999)."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial.transform import Rotation

from trajbench.core.diagnostics import Diagnostics
from trajbench.core.types import Array
from trajbench.numerics.bilinear import Cost
from trajbench.numerics.plans import SparsePlan
from trajbench.numerics.procrustes import degrees_between, procrustes
from trajbench.numerics.sampling import spread_rows
from trajbench.numerics.simplex import Simplex

# Cells, rounds, and the starts that are kept after each stage of the search.
_STAGES = ((64, 4, 10), (160, 6, 5), (400, 6, 4))
_SAME, _ROUGH = 15.0, 0.5  # degrees
_PARTS, _PART_SIZE, _TIE, _CLOSE = 8, 250, 3.5, 1.5


@dataclass(frozen=True, eq=False)
class Match:
    """A plan, its cost, and the rotation of the second cloud that is best for it."""

    value: float
    rotation: Array
    plan: SparsePlan


class Pair:
    """Points whose last `axes` columns are positions. Their order should spread any stride over the cloud."""

    def __init__(self, x: Array, y: Array, axes: int) -> None:
        self.x, self.y, self.axes = x.copy(), y.copy(), axes
        for cloud in (self.x, self.y):
            cloud[:, -axes:] -= cloud[:, -axes:].mean(axis=0)

    def thinned(self, most: int) -> Pair:
        x, y = (cloud[spread_rows(len(cloud), most)] for cloud in (self.x, self.y))
        return Pair(x, y, self.axes)

    def match(self, rotation: Array, simplex: Simplex | None = None) -> Match:
        """Transport at this rotation, and then Procrustes."""
        x, y, space = self.x, self.y.copy(), slice(-self.axes, None)
        y[:, space] = self.y[:, space] @ rotation.T
        simplex = simplex or Simplex.even(len(x), len(y))
        plan = simplex.solve(Cost.squared(x - x.mean(axis=0), y - y.mean(axis=0)).dense())
        pairs = plan.matrix.tocoo()
        x, y = x[pairs.row], self.y[pairs.col]
        rotation = procrustes(y[:, space], x[:, space], pairs.data)[0]
        y[:, space] = y[:, space] @ rotation.T
        return Match(float(pairs.data @ np.square(x - y).sum(axis=1)), rotation, plan)

    def descend(self, rotation: Array, tol: float, max_iter: int) -> Match:
        """Alternate until a round turns by under `tol` degrees. Turns are lengthened while that pays."""
        simplex = Simplex.even(len(self.x), len(self.y))
        best, stride = self.match(rotation, simplex), 2.0
        history, turn = [best.value], np.inf
        while turn > tol and len(history) < max_iter:
            ahead = (
                procrustes(_spokes(rotation), _spokes(rotation + stride * (best.rotation - rotation)))[0]
                @ rotation
            )
            trial = self.match(ahead, simplex)
            if trial.value < best.value or stride == 1:
                onwards = np.vdot(trial.rotation - ahead, best.rotation - rotation) > 0
                best, rotation, stride = trial, ahead, 1.5 * stride if onwards else max(stride / 2, 1.0)
            else:
                stride = 1.0
            history.append(best.value)
            turn = float(degrees_between(best.rotation, rotation))
        best.plan.diagnostics = Diagnostics(turn <= tol, len(history), turn, tuple(history))
        return best

    def search(self, given: Array, rng: np.random.Generator) -> tuple[Array, bool]:
        """A start in the best basin among all rotations, and whether the data left the choice open.

        Of basins that the cells cannot tell apart, as in a symmetric tissue, it is the nearest to `given`.
        """
        starts = list(_all_round(self.axes))
        for size, rounds, most in _STAGES:
            few, kept = self.thinned(size), list[Match]()
            for found in sorted(
                (few.descend(start, _ROUGH, rounds) for start in starts), key=lambda m: m.value
            ):
                if all(degrees_between(found.rotation, other.rotation) > _SAME for other in kept):
                    kept.append(found)
            starts = [found.rotation for found in kept[:most]]
        rivals = [found.rotation for found in kept[1:most] if found.value < _CLOSE * kept[0].value]
        tied = [starts[0], *self._tied(starts[0], rivals, rng)]
        return min(tied, key=lambda rotation: float(degrees_between(rotation, given))), len(tied) > 1

    def _tied(self, best: Array, rivals: list[Array], rng: np.random.Generator) -> list[Array]:
        """The rivals that a paired t test, on disjoint random parts of the clouds, does not find worse."""
        if not rivals or min(len(self.x), len(self.y)) < 10 * _PARTS:
            return []
        shares = (np.array_split(rng.permutation(c)[: _PARTS * _PART_SIZE], _PARTS) for c in (self.x, self.y))
        parts = [Pair(x, y, self.axes) for x, y in zip(*shares, strict=True)]
        values = np.array([[part.match(rotation).value for part in parts] for rotation in (best, *rivals)])
        excess = values[1:] - values[0]
        errors = excess.std(axis=1, ddof=1) / np.sqrt(_PARTS)
        return [rivals[k] for k in np.flatnonzero(excess.mean(axis=1) < _TIE * errors)]


def _spokes(matrix: Array) -> Array:
    """The images of the axes, in both directions."""
    return np.vstack([matrix.T, -matrix.T])


def _all_round(axes: int) -> Array:
    """Every rotation is within 15° of one of these in 2D, and within 45° in 3D."""
    return Rotation.create_group("C12" if axes == 2 else "I").as_matrix()[:, :axes, :axes]
