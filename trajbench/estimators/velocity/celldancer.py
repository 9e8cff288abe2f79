"""cellDancer."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from trajbench.core import checks
from trajbench.core.types import Array
from trajbench.estimators.base import Presets, setting
from trajbench.estimators.references import cite
from trajbench.estimators.trained import BRIEF, FIXED, in_turn, own_default
from trajbench.estimators.velocity.network import Learned, Network, Portraits, VelocityNetwork
from trajbench.numerics.kinetics import relax
from trajbench.numerics.networks import Draws

_FOLDS, _CORNER, _CROWD, _LESSON = 8, 0.9, 0.001, 128


@dataclass(frozen=True, kw_only=True)
class CellDancer(VelocityNetwork):
    """For each gene a small network maps (u, s) to α, β and γ, so that each cell heads for some neighbour.

    The networks start from one of two that are first trained on simulated kinetics: a loop, for a gene with
    cells near both maxima, and otherwise two rising branches.

    Parameters
    ----------
    batch_size
        Each step takes one of eight samples of this many cells, whose neighbours are among themselves.
    shrinkage
        Each gene's loss has half of this times the sum of its squared weights.
    """

    name = "celldancer"
    citation = "Li et al. 2024, Nature Biotechnology"
    bibtex = cite("li2024celldancer")
    outputs = VelocityNetwork.outputs | {"cell_parameters"}
    presets: ClassVar[Presets] = {
        "smoke": {**BRIEF, "width": 8},
        "gate": {"width": 16, "batch_size": 100, "patience": 16},
        "paper": {**FIXED, "width": 100, "max_iter": 200},
    }

    width: int = own_default("width", 32)
    batch_size: int = own_default("batch_size", 250)
    learning_rate: float = own_default("learning_rate", 0.001)
    shrinkage: float = setting(0.004, checks.between(0))
    tol: float = own_default("tol", 0.1)
    patience: int = own_default("patience", 24)

    def learn(self, cells: Portraits) -> Learned:
        starts, (points, rates) = Stack(cells.draws, 2, self.width), map(cells.draws.tensor, lessons())
        tutor = self.with_settings(learning_rate=0.01)
        first = tutor.train(starts.parameters(), lambda _: (starts(points) - rates).square().mean(), floor=1)
        network = Model(cells, self, starts)
        second = self.train(network.stack.parameters(), network.loss, most=self.steps_allowed(cells))
        diagnostics = in_turn([first, second])
        return Learned(
            network, diagnostics, network.tables("velocity")[0], by_cell=("alpha", "beta", "gamma")
        )


class Stack(nn.Module):
    """Many networks side by side, from (networks, 2, cells) u and s to (networks, 3, cells) α, β and γ."""

    def __init__(self, draws: Draws, count: int, width: int) -> None:
        super().__init__()
        sizes = list(pairwise([2, width, width, 3]))
        self.weights = nn.ParameterList(draws.normal(count, b, a) / a**0.5 for a, b in sizes)
        self.biases = nn.ParameterList(0.3 * draws.normal(count, b, 1) for _, b in sizes)
        self.tops = draws.tensor([[2.0], [1.0], [1.0]])

    def forward(self, points: Tensor) -> Tensor:
        values = 2 * points - 1
        for depth, (weight, bias) in enumerate(zip(self.weights, self.biases, strict=True)):
            values = torch.baddbmm(bias, weight, nn.functional.leaky_relu(values) if depth else values)
        return values.sigmoid() * self.tops

    def copy_out(self, choices: Tensor) -> None:
        """Become one network for each choice among the present ones."""
        self.weights, self.biases = (
            nn.ParameterList(part.detach()[choices] for part in parts)
            for parts in (self.weights, self.biases)
        )


def lessons() -> tuple[Array, Array]:
    """The points and the rates of two rising branches, and of a loop, with u and s scaled to at most 1."""
    t = np.linspace(0, 3, _LESSON // 2) ** 2
    courses: Any = [
        [(0.0, 0.0, 0.5, 0.5, 0.9), (0.0, 0.0, 0.25, 0.5, 0.2)],
        [(0.0, 0.0, 0.5, 0.5, 0.5), (1.0, 1.0, 0.0, 0.5, 0.5)],
    ]
    points = [np.hstack([relax(u, s, a, b, g, t) for u, s, a, b, g in pair]) for pair in courses]
    rates = [np.hstack([np.outer(course[2:], np.ones_like(t)) for course in pair]) for pair in courses]
    return np.array(points), np.array(rates)


def heading(points: Tensor, rates: Tensor) -> Tensor:
    """(genes, 2, cells): du/dt and ds/dt."""
    (u, s), (alpha, beta, gamma) = points.unbind(1), rates.unbind(1)
    return torch.stack([alpha - beta * u, beta * u - gamma * s], 1)


def mismatch(points: Tensor, headings: Tensor, neighbours: Tensor) -> Tensor:
    """The mean of 1 less the cosine to the best of each cell's neighbours, in each gene's own plane."""
    by_cell = points.permute(1, 2, 0).contiguous()
    headings = headings * (headings.square().sum(1, keepdim=True) + 1e-12).rsqrt()
    with torch.no_grad():
        aims, best, steps = headings.permute(1, 2, 0).contiguous(), torch.tensor(-2.0), torch.tensor(0.0)
        for others in neighbours.T:
            step = by_cell[:, others] - by_cell
            step *= (step[0].square() + step[1].square() + 1e-20).rsqrt()
            cosine = step[0] * aims[0] + step[1] * aims[1]
            steps, best = torch.where(cosine > best, step, steps), torch.maximum(cosine, best)
    return 1 - (headings * steps.permute(2, 0, 1)).sum(1).mean()


class Model(Network):
    """u and s are each divided by their maximum."""

    def __init__(self, cells: Portraits, settings: CellDancer, starts: Stack) -> None:
        super().__init__(cells)
        self.scales, self.stack, self.steps = cells.divided_by(torch.amax), starts, 0
        self.shrinkage = settings.shrinkage
        starts.copy_out((((cells.u > _CORNER) & (cells.s > _CORNER)).sum(0) > _CROWD * len(cells)).long())
        n_folds = min(_FOLDS, -(-len(cells) // settings.batch_size))
        folds = [cells.sample(settings.batch_size, settings.n_neighbours) for _ in range(n_folds)]
        self.folds = [(self.points(rows), self.draws.tensor(near.rows)) for rows, near in folds]

    def points(self, rows: Any) -> Tensor:
        return torch.stack([self.cells.u[rows].T, self.cells.s[rows].T], 1)

    def loss(self, _: float) -> Tensor:
        self.steps += 1
        points, neighbours = self.folds[self.steps % len(self.folds)]
        size = sum(part.square().sum() for part in self.stack.parameters()) / len(points)
        return mismatch(points, heading(points, self.stack(points)), neighbours) + self.shrinkage / 2 * size

    def read(self, rows: Any) -> dict[str, Tensor]:
        rates = self.stack(points := self.points(rows))
        (alpha, beta, gamma), (top_u, top_s) = rates.permute(1, 2, 0), self.scales
        velocity = heading(points, rates)[:, 1].T * top_s
        return {"velocity": velocity, "alpha": alpha * top_s, "beta": beta * top_s / top_u, "gamma": gamma}
