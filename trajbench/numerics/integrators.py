"""Fixed steps through an ODE or an SDE in torch, which gradients pass through.

A state is (points, axes), and may have further columns for log weights, log densities or running costs.
Times are numbers, or columns if each point has its own.
"""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

from torch import Tensor
from torch.nn.functional import pad

Slope = Callable[[Tensor, Any], Tensor]


def euler(slope: Slope, state: Tensor, t: Any, step: Any) -> Tensor:
    return state + step * slope(state, t)


def midpoint(slope: Slope, state: Tensor, t: Any, step: Any) -> Tensor:
    return state + step * slope(euler(slope, state, t, step / 2), t + step / 2)


def runge_kutta(slope: Slope, state: Tensor, t: Any, step: Any) -> Tensor:
    half = step / 2
    second = slope(state + half * (first := slope(state, t)), t + half)
    third = slope(state + half * second, t + half)
    return state + step / 6 * (first + 2 * (second + third) + slope(state + step * third, t + step))


def guarded_runge_kutta(slope: Slope, state: Tensor, t: Any, step: Any) -> Tensor:
    """For a state that ends with a log density and a cost, to which a charge for the former's error is added.

    A flow that is trained on its likelihood otherwise learns to gain from the integrator's errors.
    """
    stages: list[Tensor] = []

    def watched(state: Tensor, t: Any) -> Tensor:
        stages.append(slope(state, t))
        return stages[-1]

    moved = runge_kutta(watched, state, t, step)
    gain = (moved - state)[:, -2:-1]
    charge = 10 * (gain - step * stages[1][:, -2:-1]).square() + (gain.abs() - 1).relu().square()
    return moved + pad(math.copysign(1, step) * charge, (state.shape[1] - 1, 0))


def maruyama(kick: Slope) -> Callable[[Slope, Tensor, Any, Any], Tensor]:
    """Euler's rule with noise. `kick` draws σ times a standard normal, for the first columns of the state."""

    def rule(slope: Slope, state: Tensor, t: Any, step: Any) -> Tensor:
        noise = kick(state, t) * abs(step) ** 0.5
        return euler(slope, state, t, step) + pad(noise, (0, state.shape[1] - noise.shape[1]))

    return rule


def integrate(rule: Any, slope: Slope, state: Tensor, start: Any, stop: Any, n_steps: int) -> Tensor:
    """`stop` may come before `start`."""
    step = (stop - start) / n_steps
    for k in range(n_steps):
        state = rule(slope, state, start + k * step, step)
    return state


def steps_for(gap: float, steps_in_all: int) -> int:
    """For a gap in a course of length 1."""
    return max(1, math.ceil(abs(gap) * steps_in_all - 1e-6))


def through(
    rule: Any, slope: Slope, state: Tensor, times: Sequence[float], steps_in_all: int
) -> list[Tensor]:
    """The states at all the times after the first."""
    states = [state]
    for start, stop in pairwise(times):
        states.append(integrate(rule, slope, states[-1], start, stop, steps_for(stop - start, steps_in_all)))
    return states[1:]
