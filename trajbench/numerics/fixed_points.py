"""Where a field is 0."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from trajbench.core.types import Array

_STEPS, _SETTLED, _SAME, _FLAT = 60, 1e-4, 1e-2, 1e-4


@dataclass(frozen=True, eq=False)
class FixedPoints:
    """(points, dim) `positions`, and the `eigenvalues` of the Jacobian at each, with rising real parts."""

    positions: Array
    eigenvalues: Array

    @property
    def kinds(self) -> list[str]:
        """ "stable", "unstable" or "saddle"; or "neutral" where the linear part does not decide."""
        real = self.eigenvalues.real / np.abs(self.eigenvalues).max(axis=1, keepdims=True).clip(1e-300)
        low, high = real[:, 0], real[:, -1]
        cases = [high < -_FLAT, low > _FLAT, (low < -_FLAT) & (high > _FLAT)]
        return np.select(cases, ["stable", "unstable", "saddle"], "neutral").tolist()


def fixed_points(
    field: Callable[[Array], Array],
    jacobian: Callable[[Array], Array],
    starts: Array,
    scale: float,
    allowed: Callable[[Array], Array],
) -> FixedPoints:
    """Those that Newton's method reaches from the `starts`, in steps of at most a quarter of `scale`."""
    x, moving = starts.copy(), np.arange(len(starts))
    speed = np.linalg.norm(field(x), axis=1).mean()
    for _ in range(_STEPS):
        f, slopes = field(x[moving]), jacobian(x[moving])
        normal = slopes.transpose(0, 2, 1) @ slopes
        normal += (1e-14 * np.einsum("iaa->i", normal)[:, None, None] + 1e-300) * np.eye(x.shape[1])
        steps = np.linalg.solve(normal, slopes.transpose(0, 2, 1) @ f[..., None])[..., 0]
        sizes = np.linalg.norm(steps, axis=1) / scale
        x[moving] -= steps / np.maximum(4 * sizes, 1)[:, None]
        if not len(moving := moving[sizes > _SETTLED]):
            break
    x = np.delete(x, moving, axis=0)
    if len(x):
        x = x[allowed(x) & (np.linalg.norm(field(x), axis=1) <= 10 * _SETTLED * speed)]
    distinct: list[Array] = []
    for point in x[np.lexsort(np.round(x.T[::-1] / scale, 2))]:
        if all(np.linalg.norm(point - other) > _SAME * scale for other in distinct):
            distinct.append(point)
    found = np.reshape(distinct, (-1, starts.shape[1]))
    return FixedPoints(
        found, np.sort(np.linalg.eigvals(jacobian(found))) if len(found) else found.astype(complex)
    )
