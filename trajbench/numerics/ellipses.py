"""TFvelo's ellipse: a target y = level + amplitude × sin ψ, led by a drive that is linear in its regulators.

The drive is scaled to be sin(ψ + lead) on the curve, where tan(lead) = 2π/γ.
"""

import numpy as np

from trajbench.core.types import Array
from trajbench.numerics.simd import kernel

_FIRST_GAMMAS, _SHIFTS = (1.0, 2.5, 5.0, 7.5), (-0.4, 0.0, 0.4)
_LEADS = np.arctan(2 * np.pi / np.geomspace(0.5, 16, 21))
_RIDGE, _SWEEPS, _LEAST_SPAN = 1e-3, 10, 2 / 3


def fit_target(
    y: Array, regulators: Array, signs: Array, rising: Array | None, rounds: int, bound: float
) -> tuple[float, Array, Array]:
    """The loss; the weights; and the drive's offset, the amplitude, the level and the lead.

    `y` and the (regulators, cells) rows have mean 0 and variance 1. A weight keeps its sign where that is not
    0. `rising` says in which cells y is known to rise.
    """
    gram = regulators @ regulators.T / len(y) + _RIDGE * np.eye(len(regulators))
    weights = regulators @ y / len(y)
    weights = np.where(signs == 0, weights, signs * np.abs(weights))
    drive = weights @ regulators
    drive, height = (2 * (values - values.min()) / (np.ptp(values) or 1.0) - 1 for values in (drive, y))
    limits = np.array([np.where(signs > 0, 0, -bound), np.where(signs < 0, 0, bound)], float)
    fits = []
    for lead in np.arctan(2 * np.pi / np.array(_FIRST_GAMMAS)):
        if rising is None:
            starts = [phases(height, drive + shift, lead, 1.0) for shift in _SHIFTS]
        else:
            starts = [np.array([height, np.where(rising, 1, -1) * np.sqrt(np.maximum(1 - height**2, 0))])]
        fits += [_alternate(y, regulators, gram, limits, start, lead, rounds) for start in starts]
    return min(fits, key=lambda fit: fit[0])


@kernel
def phases(height: Array, drive: Array, lead: float, weight: float) -> Array:
    """sin ψ and cos ψ of the nearest points, where a gap in the drive counts `weight` times one in height."""
    out, along, across = np.empty((2, len(height))), np.cos(lead), np.sin(lead)
    for i in range(len(height)):
        sine, cosine = height[i], (drive[i] - along * height[i]) / across + 1e-12
        for _ in range(4):
            size = 1 / np.sqrt(sine**2 + cosine**2)
            out[0, i], out[1, i] = sine, cosine = sine * size, cosine * size
            slope = along * cosine - across * sine
            pull = (height[i] - sine) * cosine + weight * (drive[i] - along * sine - across * cosine) * slope
            turn = min(max(pull / (cosine**2 + weight * slope**2 + 0.1), -0.5), 0.5)
            sine, cosine = sine + turn * cosine, cosine - turn * sine
    return out


@kernel
def _alternate(
    y: Array, regulators: Array, gram: Array, limits: Array, places: Array, lead: float, rounds: int
) -> tuple[float, Array, Array]:
    weights, shape, loss, span = np.zeros(len(gram)), np.zeros(4), 0.0, np.ptp(y)
    for done in range(rounds):
        sine, cosine = places[0], places[1]
        amplitude = min(max(np.mean(y * sine) / (sine.var() + 1e-12), span / 4), 1.5 * span)
        level, aim = -amplitude * sine.mean(), np.cos(lead) * sine + np.sin(lead) * cosine
        products, scale = regulators @ aim / len(y), np.sin(lead) / (2 * np.pi * amplitude)
        for _ in range(_SWEEPS if done else 5 * _SWEEPS):
            for k in range(len(gram)):
                free = weights[k] + (products[k] - np.dot(gram[k], weights)) / gram[k, k]
                weights[k] = min(max(free, scale * limits[0, k]), scale * limits[1, k])
        drive = weights @ regulators + aim.mean()
        square, cross = np.mean(sine**2), np.mean(sine * cosine)
        along, across = np.cos(_LEADS), np.sin(_LEADS)
        sizes = along**2 * square + 2 * along * across * cross + across**2 * (1 - square)
        lead = _LEADS[
            np.argmin(sizes - 2 * (along * np.mean(drive * sine) + across * np.mean(drive * cosine)))
        ]
        spread, height = drive.var() + 1e-12, (y - level) / amplitude
        places = phases(height, drive, lead, 1 / (spread * amplitude**2))
        left = drive - np.cos(lead) * places[0] - np.sin(lead) * places[1]
        loss = amplitude**2 * np.mean((height - places[0]) ** 2) + np.mean(left**2) / spread
        loss += 1e3 * (np.ptp(drive) < _LEAST_SPAN)
        shape = np.array([aim.mean(), amplitude, level, lead])
    return loss, weights, shape
