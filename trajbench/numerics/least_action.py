"""The likeliest path of dX = f dt + σ dW between two points."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize

from trajbench.core.errors import NotConverged
from trajbench.core.types import Array

_EVENNESS, _MAX_ITER = 3.0, 5000


@dataclass(frozen=True, eq=False)
class LeastActionPath:
    """The `path`, and its `action` S = ∫ |dx/dt − f|² dt / (2σ²), which is `actions` so far at each point.

    `times` are those of the points. Near a fixed point the true path waits for ever, and these are finite
    only because the points are few.
    """

    path: Array
    times: Array
    actions: Array

    @property
    def action(self) -> float:
        return float(self.actions[-1])

    @property
    def rate(self) -> float:
        """exp(−S), the rate of the transition but for a factor that is not known."""
        return float(np.exp(-self.action))


def evenly_spaced(points: Array, n: int) -> Array:
    """`n` points along the line through these."""
    along = np.append(0, np.cumsum(np.linalg.norm(np.diff(points, axis=0), axis=1)))
    return np.column_stack([np.interp(np.linspace(0, along[-1], n), along, axis) for axis in points.T])


def least_action(
    field: Callable[[Array], Array],
    jacobian: Callable[[Array], Array],
    excess: Callable[[Array], Array],
    guesses: list[Array],
    sigma: float,
    duration: float | None,
) -> LeastActionPath:
    """The best of the local minima from the `guesses`. `excess` is how far points are out of bounds.

    Without a `duration` this minimises ∫ |dx||f| − dx·f, which is the least action over all durations.
    """
    ends, n = guesses[0][[0, -1]], len(guesses[0])
    length = max(np.linalg.norm(np.diff(path, axis=0), axis=1).sum() for path in guesses)
    speed = np.sqrt(np.mean([np.square(field(path)).sum(axis=1) for path in guesses])) or 1.0
    unit = length * max(speed, length / duration if duration else 0)

    def pieces(path: Array) -> tuple[Array, Array, Array, Array]:
        """For each step σ² times its action, its time, and the action's gradients in the step and in f."""
        steps, f = np.diff(path, axis=0), field((path[1:] + path[:-1]) / 2)
        if duration:
            gaps = np.full((n - 1, 1), duration / (n - 1))
        else:
            squares = [np.square(m).sum(axis=1, keepdims=True) for m in (steps, f)]
            gaps = np.sqrt((squares[0] + (1e-9 * length) ** 2) / (squares[1] + (1e-4 * speed) ** 2))
        left = steps / gaps - f
        floor = 0 if duration else (1e-4 * speed) ** 2
        return (np.square(left).sum(axis=1) + floor) * gaps[:, 0] / 2, gaps[:, 0], left, -left * gaps

    def whole(inner: Array) -> Array:
        return np.vstack([ends[0], length * inner.reshape(n - 2, -1), ends[1]])

    def objective(inner: Array) -> tuple[float, Array]:
        path = whole(inner)
        (costs, _, by_step, by_field), middles = pieces(path), (path[1:] + path[:-1]) / 2
        outside = excess(middles) / length
        value = costs.sum() + 100 * unit * np.square(outside).sum()
        by_middle = np.einsum("lab,la->lb", jacobian(middles), by_field) + 200 * unit / length * outside
        if not duration:  # the action does not depend on the spacing, which is held even
            steps = np.diff(path, axis=0) / length
            sizes = np.linalg.norm(steps, axis=1, keepdims=True) + 1e-12
            value += _EVENNESS * n * unit * np.square(sizes - sizes.mean()).sum()
            by_step = by_step + 2 * _EVENNESS * n * unit / length * (sizes - sizes.mean()) * steps / sizes
        gradient = by_step[:-1] - by_step[1:] + (by_middle[:-1] + by_middle[1:]) / 2
        return value / unit, gradient.ravel() * length / unit

    options = {"maxiter": _MAX_ITER, "maxfun": 2 * _MAX_ITER, "ftol": 1e-9, "gtol": 1e-7}
    tries = [
        minimize(objective, path[1:-1].ravel() / length, jac=True, method="L-BFGS-B", options=options)
        for path in guesses
    ]
    best = min(tries, key=lambda found: found.fun)
    if best.status == 1 or not np.isfinite(best.fun):
        raise NotConverged(f"The least-action path had not settled after {best.nit:,} steps. Lower n_points.")
    costs, gaps, _, _ = pieces(path := whole(best.x))
    return LeastActionPath(path, np.append(0, np.cumsum(gaps)), np.append(0, np.cumsum(costs)) / sigma**2)
