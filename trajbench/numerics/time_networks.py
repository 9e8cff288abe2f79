"""Networks of (x, t) with two hidden layers, whose derivatives in x are written out so that none is nested.

x is centred, with a root mean square length near 1, and t runs from 0 to 1. `t` is a number or a column.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from trajbench.numerics.networks import Draws

_SHARPNESS, _MOST_PROBES = 2.0, 10


class TimeNetwork(nn.Module):
    """`n_out` values, each about `size` and 0 at the start of training."""

    def __init__(
        self, draws: Draws, dim: int, width: int, n_out: int, size: float, timed: bool = True
    ) -> None:
        super().__init__()
        self.dim, self.size, self.reach = dim, size, _SHARPNESS * dim**0.5
        self.first, self.second = draws.linear(dim, width), draws.linear(width, width, 3**0.5)
        self.first.bias = nn.Parameter(2 * draws.uniform(width) - 1)
        self.last = draws.linear(width, n_out, 0.0)
        self.clock = nn.Parameter(draws.normal(width)) if timed else None

    def entry(self, x: Tensor, t: Any) -> Tensor:
        """The first layer before its activation."""
        bias = self.first.bias if self.clock is None else self.first.bias + (3 * t - 1.5) * self.clock
        return torch.addmm(bias, x, self.first.weight.T, alpha=self.reach)

    def hidden(self, x: Tensor, t: Any) -> tuple[Tensor, Tensor]:
        one = self.entry(x, t).tanh()
        return one, self.second(one).tanh()

    def read(self, two: Tensor) -> Tensor:
        return torch.addmm(self.last.bias, two, self.last.weight.T, beta=self.size, alpha=self.size)

    def forward(self, x: Tensor, t: Any) -> Tensor:
        return self.read(self.hidden(x, t)[1])

    def along(self, x: Tensor, t: Any, directions: Tensor) -> Tensor:
        """The Jacobian times a direction at each point."""
        one, two = self.hidden(x, t)
        inner = (directions @ self.first.weight.T * (1 - one.square())) @ self.second.weight.T
        return self.size * self.reach * (inner * (1 - two.square())) @ self.last.weight.T


class VectorField(TimeNetwork):
    def __init__(self, draws: Draws, dim: int, width: int) -> None:
        super().__init__(draws, dim, width, dim, dim**-0.5)

    def loops(self) -> Tensor:
        """The weight of each way from an axis through both layers back to it. It is the same for all x."""
        return self.size * self.reach * self.second.weight.T * (self.first.weight @ self.last.weight)

    def with_divergence(self, x: Tensor, t: Any, loops: Tensor) -> tuple[Tensor, Tensor]:
        """The field, and its exact divergence as a column, at one cost in any dimension."""
        one, two = self.hidden(x, t)
        return self.read(two), ((1 - one.square()) @ loops * (1 - two.square())).sum(1, keepdim=True)


class Potential(TimeNetwork):
    """A number at each point. Its gradient is bounded, so nothing that follows it can explode."""

    def __init__(self, draws: Draws, dim: int, width: int, size: float = 1.0, timed: bool = True) -> None:
        super().__init__(draws, dim, width, 1, size * dim**-0.5, timed)

    def hidden(self, x: Tensor, t: Any) -> tuple[Tensor, Tensor]:
        one = softplus(self.entry(x, t))
        return one, softplus(self.second(one))

    def gradient(self, x: Tensor, t: Any) -> Tensor:
        first, _, back = self._slopes(x, t)
        return (first * back) @ (self.reach * self.first.weight)

    def derivatives(self, x: Tensor, t: Any) -> tuple[Tensor, Tensor]:
        """The gradient in x, and the derivative in t as a column."""
        first, _, back = self._slopes(x, t)
        assert self.clock is not None
        inner = first * back
        return inner @ (self.reach * self.first.weight), inner @ (3 * self.clock[:, None])

    def bending(self, x: Tensor, t: Any, scales: Tensor, draws: Draws) -> Tensor:
        """Σ_i scales_i² ∂²/∂x_i², as a column. Above 10 dimensions it is estimated from random signs."""
        exact = self.dim <= _MOST_PROBES
        probes = (
            torch.eye(self.dim, device=x.device) if exact else draws.normal(_MOST_PROBES, self.dim).sign()
        )
        first, second, back = self._slopes(x, t)
        one = (probes * scales[:, None]) @ (self.reach * self.first.weight.T)
        two = (one * first[:, None]) @ self.second.weight.T
        total = (one.square().sum(1) * first * (1 - first) * back).sum(1, keepdim=True)
        total = total + (two.square().sum(1) * second * (1 - second)) @ (self.size * self.last.weight.T)
        return total if exact else total / _MOST_PROBES

    def _slopes(self, x: Tensor, t: Any) -> tuple[Tensor, Tensor, Tensor]:
        """Those of the two activations, and the value's gradient in the first layer's output."""
        entry = self.entry(x, t)
        second = self.second(softplus(entry)).sigmoid()
        return entry.sigmoid(), second, (second * (self.size * self.last.weight)) @ self.second.weight
