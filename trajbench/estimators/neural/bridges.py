"""Pairs of cells from transport plans that are solved once, and points on the bridges between them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from trajbench.core.types import Array
from trajbench.estimators.neural.course import Course
from trajbench.numerics.gibbs import noise_epsilon
from trajbench.numerics.networks import Draws
from trajbench.numerics.pairs import paired

BLOCK = 1000
_MOST_BLOCKS, _PAIRS_IN_ALL, _MARGIN = 4, 80_000, 0.01


def pairs_for_each(course: Course) -> int:
    """How many pairs to keep for each interval."""
    return max(_PAIRS_IN_ALL // len(course.gaps), 500)


@dataclass(frozen=True, eq=False)
class Points:
    """Points `x` at times `t`, `done` of the way along lines with `slope`, and `noise` sds off them."""

    x: Tensor
    t: Tensor
    slope: Tensor
    done: Tensor
    gap: Tensor
    noise: Tensor
    sd: Tensor
    weights: Tensor

    @property
    def bridge_flow(self) -> Tensor:
        """The probability flow of a Brownian bridge. Its score is −noise / sd."""
        return (
            self.slope + (0.5 - self.done) / (self.done * (1 - self.done) * self.gap) * self.sd * self.noise
        )

    def error(self, found: Tensor, target: Tensor) -> Tensor:
        return ((found - target).square() * self.weights).sum() / self.weights.sum()


class Bridges:
    """For each interval, equally many (start, end) pairs, and perhaps their log weights at each end."""

    def __init__(
        self, course: Course, draws: Draws, pairs: Sequence[Sequence[Array]], log_weights: Any = None
    ) -> None:
        self.starts, self.ends = (draws.tensor(np.concatenate(side)) for side in zip(*pairs, strict=True))
        self.times, stops = course.bounds(draws, list(range(1, len(course.times))), len(pairs[0][0]))
        self.gaps = stops - self.times
        self.log_weights = draws.tensor(
            np.zeros((len(stops), 2)) if log_weights is None else np.concatenate(log_weights)
        )

    @classmethod
    def between_snapshots(cls, course: Course, draws: Draws, sigma: float) -> Bridges:
        """From plans on up to four blocks of 1,000 cells a side. They are exact if `sigma` is 0."""
        pairs, wanted = [], pairs_for_each(course)
        for k, gap in enumerate(course.gaps):
            sizes, blocks = [course.size(k), course.size(k + 1)], []
            count = min(-(-max(sizes) // BLOCK), _MOST_BLOCKS)
            for _ in range(count):
                x, y = (
                    course.points(course.rows(draws, k + j, min(size, BLOCK))) for j, size in enumerate(sizes)
                )
                rows, columns = paired(x, y, noise_epsilon(sigma, gap), -(-wanted // count), draws.rng)
                blocks.append((x[rows], y[columns]))
            pairs.append([np.concatenate(side)[:wanted] for side in zip(*blocks, strict=True)])
        return cls(course, draws, pairs)

    def draw(self, draws: Draws, n: int, sigma: float = 0.0, blur: float = 0.0) -> Points:
        """`n` points on Brownian bridges, or in tubes of one width, and their mirror images."""
        rows = draws.tensor(draws.rng.integers(len(self.starts), size=n)).repeat(2)
        done = (_MARGIN + (1 - 2 * _MARGIN) * draws.uniform(n, 1)).repeat(2, 1)
        start = self.starts[rows]
        end = self.ends[rows]
        gap = self.gaps[rows]
        noise = draws.normal(n, self.starts.shape[1])
        noise, sd = torch.cat([noise, -noise]), sigma * (done * (1 - done) * gap).sqrt() + blur
        x = torch.lerp(start, end, done) + sd * noise
        weights = torch.lerp(*self.log_weights[rows].chunk(2, 1), done)
        return Points(
            x, self.times[rows] + done * gap, (end - start) / gap, done, gap, noise, sd, weights.exp()
        )


class Regressor(nn.Module):
    """A field for regression. It reads waves in t as well, because the targets jump at each snapshot."""

    def __init__(self, course: Course, draws: Draws, width: int, size: float = 1.0, n_out: int = 0) -> None:
        super().__init__()
        self.waves = draws.tensor(np.pi * np.arange(1.0, min(len(course.gaps), 8) + 1))
        self.layers = draws.mlp(
            [course.dim + 2 * len(self.waves), width, width, width, n_out or course.dim], last_gain=0.0
        )
        self.reach, self.size = 3 * course.dim**0.5, 3 * size * course.dim**-0.5

    def forward(self, x: Tensor, t: Any) -> Tensor:
        angles = (t * self.waves).expand(len(x), -1)
        return self.size * self.layers(torch.cat([self.reach * x, angles.cos(), angles.sin()], 1))
