"""Slingshot's simultaneous principal curves: one for each lineage, drawn together where they share cells."""

from dataclasses import dataclass

import numpy as np
from scipy import linalg
from scipy.interpolate import BSpline
from scipy.optimize import brentq

from trajbench.core.types import Array
from trajbench.numerics.threads import serial_blas
from trajbench.numerics.trees import project

_POINTS, _SPLINES, _STRETCH = 150, 24, 2.0
_KNOTS = np.arange(-3, _SPLINES + 1) / (_SPLINES - 3)
_BENDING = (lambda second: second.T @ second)(np.diff(np.eye(_SPLINES), 2, axis=0))


@dataclass(frozen=True, eq=False)
class Curve:
    """A polyline, with the pseudotime at each of its points."""

    points: Array
    arcs: Array

    def at(self, arcs: Array) -> Array:
        return np.column_stack([np.interp(arcs, self.arcs, axis) for axis in self.points.T])


@dataclass(frozen=True, eq=False)
class Curves:
    """`times`, `squares` (of the distance to the curve) and `weights` are (cells, lineages)."""

    curves: list[Curve]
    times: Array
    squares: Array
    weights: Array

    @classmethod
    def through(cls, x: Array, lines: list[Array], weights: Array, stretch: float = _STRETCH) -> Curves:
        """Project the cells on polylines whose end segments are prolonged `stretch` times."""
        curves, times, squares = [], np.empty(weights.shape), np.empty(weights.shape)
        for k, line in enumerate(lines):
            line = np.vstack(
                [line[0] + stretch * (line[0] - line[1]), line, line[-1] + stretch * (line[-1] - line[-2])]
            )
            segments, fractions, squares[:, k] = project(x, line[:-1], line[1:])
            lengths = np.linalg.norm(np.diff(line, axis=0), axis=1)
            arcs = np.append(0, np.cumsum(lengths))
            times[:, k] = arcs[segments] + fractions * lengths[segments]
            times[:, k] -= (first := times[weights[:, k] > 0, k].min())
            curves.append(Curve(line[1:-1], arcs[1:-1] - first))
        return cls(curves, times, squares, weights)

    @property
    def residual(self) -> float:
        return float(self.squares[self.weights > 0].sum())


def principal_curves(
    x: Array, centres: Array, member: Array, paths: list[list[int]], freedom: float, shrink: bool, rounds: int
) -> tuple[Curves, tuple[float, ...]]:
    """The curves for `paths` of clusters from one root, and the summed squared distance after each round."""
    weights = np.column_stack([np.isin(member, path) for path in paths]).astype(float)
    found = Curves.through(x, [centres[path] for path in paths], weights, stretch=1e3)
    loss = [found.residual]
    with serial_blas():
        for _ in range(rounds):
            weights = _reweighted(found) if len(paths) > 1 else weights
            lines = [_smoothed(x, t, w, freedom) for t, w in zip(found.times.T, weights.T, strict=True)]
            found = Curves.through(x, lines, weights)
            if shrink and len(paths) > 1:
                found = Curves.through(x, _shrunk(found, paths), weights)
            loss.append(found.residual)
            if abs(loss[-1] - loss[-2]) <= 1e-3 * loss[-2]:
                break
    return found, tuple(loss)


def _reweighted(found: Curves) -> Array:
    """A cell counts for a lineage by the rank of its distance, among all cells' distances to their own."""
    shares, order = (
        found.weights / found.weights.sum(axis=1, keepdims=True),
        np.argsort(found.squares, axis=None),
    )
    ranks = np.empty(shares.shape)
    ranks.flat[order] = np.cumsum(shares.flat[order]) / len(shares)
    weights = np.where(shares > 0, np.maximum(1 - ranks**2, 1e-12), 0)
    weights /= weights.max(axis=1, keepdims=True)
    weights[ranks < 0.5] = 1
    weights[(ranks > 0.9) & (weights < 0.1)] = 0
    return np.where(weights.any(axis=0), weights, found.weights)


def _smoothed(x: Array, times: Array, weights: Array, freedom: float) -> Array:
    """Every coordinate against pseudotime, by one penalised cubic spline with these degrees of freedom."""
    rows = np.flatnonzero(weights)
    places = (times[rows] - times[rows].min()) / (np.ptp(times[rows]) or 1.0)
    design = BSpline.design_matrix(places, _KNOTS, 3, extrapolate=True)
    weighted = design.T * weights[rows]
    gram = (weighted @ design).toarray() / weights.sum()
    # In this basis the fit is `kept` and the bending 1 − `kept`, both diagonal.
    kept, basis = linalg.eigh(gram, gram + _BENDING + 1e-12 * np.eye(_SPLINES))
    kept = np.clip(kept, 0, 1)

    def excess(log_penalty: float) -> float:
        return float((kept / (kept + np.exp(log_penalty) * (1 - kept))).sum() - freedom)

    log_penalty = -18 if excess(-18) <= 0 else 12 if excess(12) >= 0 else brentq(excess, -18, 12)
    scales = kept + np.exp(log_penalty) * (1 - kept)
    coefficients = basis / scales @ (basis.T @ (weighted @ x[rows])) / weights.sum()
    return BSpline(_KNOTS, coefficients, 3)(np.linspace(0, 1, _POINTS))


def _shrunk(found: Curves, paths: list[list[int]]) -> list[Array]:
    """Average the curves beyond each fork from the leaves, then draw each to its average from the root."""
    lines = [curve.points for curve in found.curves]

    def parted(group: list[int]) -> list[list[int]]:
        fork = next(
            k for k, step in enumerate(zip(*(paths[g] for g in group), strict=False)) if len(set(step)) > 1
        )
        return [
            [g for g in group if paths[g][fork] == way] for way in sorted({paths[g][fork] for g in group})
        ]

    def average(group: list[int]) -> Curve:
        if len(group) == 1:
            return found.curves[group[0]]
        parts = [average(part) for part in parted(group)]
        arcs = np.linspace(0, min(part.arcs[-1] for part in parts), _POINTS)
        return Curve(np.mean([part.at(arcs) for part in parts], axis=0), arcs)

    def draw(group: list[int], common: Curve) -> None:
        if len(group) == 1:
            lines[group[0]] = common.points
            return
        shared = (found.weights[:, group] > 0).all(axis=1)
        for part in parted(group):
            own = average(part)
            share = _shrinkage(own.arcs, found.times[shared][:, part].mean(axis=1))[:, None]
            draw(part, Curve(share * common.at(own.arcs) + (1 - share) * own.points, own.arcs))

    draw(everyone := list(range(len(paths))), average(everyone))
    return lines


def _shrinkage(arcs: Array, shared: Array) -> Array:
    """From 1 to 0 between the whiskers of the shared cells' times, as a cosine kernel's survival function."""
    if len(shared) == 0:
        return np.zeros(len(arcs))
    low, high = np.quantile(shared, [0.25, 0.75])
    inside = shared[np.abs(shared - (low + high) / 2) <= 2 * (high - low)]
    if len(inside) == 0 or np.ptp(inside) == 0:
        return np.zeros(len(arcs))
    place = np.clip((arcs - inside.min()) / np.ptp(inside), 0, 1)
    return 1 - place + np.sin(2 * np.pi * place) / (2 * np.pi)
