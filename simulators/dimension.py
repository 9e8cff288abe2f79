"""Raising the dimension of a process without changing what its cells do."""

from dataclasses import replace

import numpy as np

from trajbench.core import checks
from trajbench.core.errors import InputError
from trajbench.core.types import Array

from .process import Process

_RELAXATIONS = 4  # how many times over the new axes forget their past during the course
_CLEARANCE = 8  # standard deviations between their centre and 0, where expression cannot be negative


def with_dimension(process: Process, dimension: int) -> Process:
    """Append stationary Ornstein-Uhlenbeck axes that have the process's own noise."""
    dim, equation = process.dim, process.equation
    extra = checks.count("dimension", dimension, least=dim) - dim
    if not extra:
        return process
    if equation.migration or process.kinetics:
        raise InputError("dimension cannot be raised for a process with positions or splicing.")
    sigma, rate = float(np.sqrt(np.mean(equation.sigma**2))), _RELAXATIONS / process.duration
    spread = sigma / np.sqrt(2 * rate)
    centre = _CLEARANCE * spread * process.nonnegative

    def start(n: int, rng: np.random.Generator) -> Array:
        return np.hstack([process.first_states(n, rng), rng.normal(centre, spread, (n, extra))])

    def drift(x: Array, t: float) -> Array:
        return np.hstack([process.equation.drift(x[:, :dim], t), rate * (centre - x[:, dim:])])

    def rate_of(which: int) -> object:
        return (lambda x, t: rates[which](x[:, :dim], t)) if (rates := equation.rates) else None

    return replace(
        process,
        drift=drift,
        sigma=np.append(equation.sigma, np.full(extra, sigma)),
        start=start,
        spread=0.0,
        birth=rate_of(0),
        death=rate_of(1),
        network=None if process.network is None else np.pad(process.network, (0, extra)),
    )
