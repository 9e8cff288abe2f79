"""Splicing kinetics with constant rates: du/dt = α − βu and ds/dt = βu − γs. Arguments broadcast."""

from typing import Any

import numpy as np
from scipy.special import exprel

from trajbench.core.types import Array


def survival(beta: Any, gamma: Any, t: Any) -> tuple[Array, Array, Array]:
    """The chances that over the time `t` a molecule stays unspliced, stays spliced, or becomes spliced."""
    becomes = beta * t * np.exp(-np.minimum(beta, gamma) * t) * exprel(-np.abs(gamma - beta) * t)
    return np.exp(-beta * t), np.exp(-gamma * t), becomes


def relax(u: Array, s: Array, alpha: Any, beta: Any, gamma: Any, t: Any) -> tuple[Array, Array]:
    """Unspliced and spliced abundance after the time `t`, in closed form."""
    stays_u, stays_s, becomes = survival(beta, gamma, t)
    extra_u, extra_s = u - alpha / beta, s - alpha / gamma
    return alpha / beta + extra_u * stays_u, alpha / gamma + extra_s * stays_s + extra_u * becomes
