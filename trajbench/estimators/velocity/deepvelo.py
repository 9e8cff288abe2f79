"""DeepVelo, the graph network of Cui et al."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from trajbench.core import checks
from trajbench.estimators.base import Presets, setting
from trajbench.estimators.references import cite
from trajbench.estimators.trained import BRIEF, FIXED, own_default
from trajbench.estimators.velocity.network import Learned, Network, Portraits, VelocityNetwork
from trajbench.numerics.neighbours import Neighbours
from trajbench.numerics.networks import Convolution, Draws, correlations


@dataclass(frozen=True, kw_only=True)
class DeepVelo(VelocityNetwork):
    """A graph network gives β and γ for each cell and gene, so that βu − γs leads to a cell's neighbours.

    Which way is forwards comes from a reward for correlating with u and against s.

    Parameters
    ----------
    batch_size
        It trains on this many cells, with a graph of their own, and then runs on all.
    direction
        The weight of that reward.
    """

    name = "deepvelo"
    citation = "Cui et al. 2024, Genome Biology"
    bibtex = cite("cui2024")
    outputs = VelocityNetwork.outputs | {"cell_parameters"}
    presets: ClassVar[Presets] = {
        "smoke": BRIEF,
        "gate": {"batch_size": 250, "patience": 10},
        "paper": {**FIXED, "learning_rate": 0.001, "dropout": 0.2, "max_iter": 100, "batch_size": 10**9},
    }

    batch_size: int = own_default("batch_size", 1000)
    patience: int = own_default("patience", 15)
    dropout: float = setting(0.0, checks.between(0, 0.9))
    direction: float = setting(18.0, checks.between(0))

    def learn(self, cells: Portraits) -> Learned:
        network = Model(cells, self)
        diagnostics = self.train(network.parameters(), network.loss, most=self.max_epochs or np.inf)
        with torch.no_grad():
            network.settled = network.hidden(
                Convolution(cells.neighbours.union(), cells.draws), cells.u, cells.s
            )
        return Learned(network, diagnostics, network.tables("velocity")[0], by_cell=("beta", "gamma"))


class Steps:
    """The steps from each cell's state to its neighbours'."""

    def __init__(self, states: Tensor, neighbours: Neighbours, draws: Draws) -> None:
        self.states, self.rows = states - states.mean(0), draws.tensor(neighbours.rows)
        self.links = draws.sparse(neighbours.directed(np.zeros(neighbours.rows.shape)))

    def targets(self, velocity: Tensor) -> tuple[Tensor, Tensor]:
        """The mean of the steps that go along each velocity, and of those that go against it."""
        ahead = torch.sparse.sampled_addmm(self.links, velocity, self.states.T).values().view_as(self.rows)
        ahead = ahead - (velocity * self.states).sum(1, keepdim=True)
        return self._mean((ahead > 0).float()), self._mean((ahead < 0).float())

    def continuity(self, velocity: Tensor) -> Tensor:
        forwards, backwards = self.targets(velocity.detach())
        return ((velocity - forwards).square().mean() + (velocity + backwards).square().mean()) / 2

    def _mean(self, chosen: Tensor) -> Tensor:
        weights = chosen / chosen.sum(1, keepdim=True).clamp(min=1)
        means = nn.functional.embedding_bag(self.rows, self.states, mode="sum", per_sample_weights=weights)
        return means - weights.sum(1, keepdim=True) * self.states


class Model(Network):
    """u and s are each in units of their own spread."""

    def __init__(self, cells: Portraits, settings: DeepVelo) -> None:
        super().__init__(cells)
        self.settings, self.scales = settings, cells.divided_by(torch.std)
        rows, neighbours = cells.sample(settings.batch_size, settings.n_neighbours)
        self.u, self.s, draws, n_genes = cells.u[rows], cells.s[rows], cells.draws, cells.u.shape[1]
        self.graph, self.steps = Convolution(neighbours.union(), draws), Steps(self.s, neighbours, draws)
        self.seen = [None if (table > 0).all() else (table > 0).float() for table in (self.u, self.s)]
        self.first = draws.linear(2 * n_genes, settings.width)
        self.second = draws.linear(settings.width, settings.width)
        self.last = draws.linear(settings.width, 2 * n_genes, 0.1)
        self.centre, self.settled = torch.cat([self.u.mean(0), self.s.mean(0)]), torch.empty(0)

    def hidden(self, graph: Convolution, u: Tensor, s: Tensor, dropout: float = 0.0) -> Tensor:
        weights = self.first.weight.T / len(self.centre) ** 0.5
        values = (
            u @ weights[: u.shape[1]] + s @ weights[u.shape[1] :] - self.centre @ weights + self.first.bias
        )
        values = self.draws.dropout(graph(values).relu(), dropout)
        return graph(self.draws.dropout(graph(self.second(values)).relu(), dropout))

    def rates(self, hidden: Tensor, u: Tensor, s: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """v, β and γ."""
        beta, gamma = self.last(hidden).chunk(2, 1)
        return beta * u - gamma * s, beta, gamma

    def loss(self, _: float) -> Tensor:
        velocity = self.rates(self.hidden(self.graph, self.u, self.s, self.settings.dropout), self.u, self.s)[
            0
        ]
        reward = (
            correlations(velocity, self.u, self.seen[0]) - correlations(velocity, self.s, self.seen[1])
        ).mean() / 2
        weight = self.settings.direction / reward.detach().clamp(0.01, 0.5)
        return self.steps.continuity(velocity) + weight * (1 - reward)

    def read(self, rows: Any) -> dict[str, Tensor]:
        velocity, beta, gamma = self.rates(self.settled[rows], self.cells.u[rows], self.cells.s[rows])
        return {
            "velocity": velocity * self.scales[1],
            "beta": beta * self.scales[1] / self.scales[0],
            "gamma": gamma,
        }
