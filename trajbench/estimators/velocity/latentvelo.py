"""LatentVelo."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from trajbench.core import checks
from trajbench.estimators.base import Presets, setting
from trajbench.estimators.references import cite
from trajbench.estimators.trained import BRIEF, FIXED
from trajbench.estimators.velocity.network import Learned, Network, Portraits, VelocityNetwork
from trajbench.numerics.networks import correlations, normal_loss

_HIDDEN = 2  # the size of the regulatory state, and of the branch code


@dataclass(frozen=True, kw_only=True)
class LatentVelo(VelocityNetwork):
    """A variational autoencoder whose codes of u and s follow one ODE from one starting point.

    Each cell has a time on it, and a constant code that picks its branch.

    Parameters
    ----------
    n_latent
        The size of each layer's code.
    direction
        The weight of the reward for velocities that correlate with u and against s.
    warm_up
        The steps over which the KL terms come in, and during which times are drawn towards the order from the
        root.
    n_steps
        Of the midpoint rule, from time 0 to each cell's own.
    """

    name = "latentvelo"
    citation = "Farrell, Mani and Goyal 2023, Cell Reports Methods"
    bibtex = cite("farrell2023")
    outputs = VelocityNetwork.outputs | {"embedding", "latent_velocity", "branch_codes"}
    presets: ClassVar[Presets] = {
        "smoke": {**BRIEF, "warm_up": 0, "n_steps": 1},
        "gate": {"patience": 15, "warm_up": 80, "batch_size": 64, "n_steps": 3, "tol": 0.05},
        "paper": {
            **FIXED,
            "width": 25,
            "batch_size": 200,
            "max_epochs": 50,
            "max_iter": 10**9,
            "n_steps": 30,
        },
    }

    n_latent: int = setting(20, checks.whole(1, 1000))
    direction: float = setting(0.1, checks.between(0))
    warm_up: int = setting(300, checks.whole(0))
    n_steps: int = setting(6, checks.count)

    def learn(self, cells: Portraits) -> Learned:
        network = Model(cells, self)
        diagnostics = self.train(
            network.parameters(), network.loss, warm_up=self.warm_up, floor=1, most=self.steps_allowed(cells)
        )
        names = ("embedding", "latent_velocity", "branch_codes")
        rates, time, *others = network.tables("velocity", "time", *names)
        return Learned(network, diagnostics, rates, time=time, outputs=dict(zip(names, others, strict=True)))


class Model(Network):
    """A state is the code of u, that of s, and the regulatory state. u and s are in units of their spread."""

    def __init__(self, cells: Portraits, settings: LatentVelo) -> None:
        super().__init__(cells)
        self.settings, self.spread = settings, cells.divided_by(torch.std)[1]
        for table in (cells.u, cells.s):
            table -= table.mean(0)
        draws, n_genes, size, width = cells.draws, cells.u.shape[1], settings.n_latent, settings.width
        self.encoders = nn.ModuleList(draws.mlp([n_genes, width, 2 * size], nn.ELU, 0.3) for _ in "us")
        self.decoders = nn.ModuleList(draws.linear(size, n_genes) for _ in "us")
        self.clock = draws.mlp([2 * size, width, 2 + _HIDDEN], nn.ELU)
        self.transcription = draws.mlp([size + _HIDDEN, width, size], nn.ELU)
        self.splicing = draws.linear(2 * size, size)
        self.regulation = draws.mlp([size + 2 * _HIDDEN, width, _HIDDEN], nn.ELU)
        self.origin = draws.parameter(np.zeros(2 * size))
        self.log_sd = draws.parameter(np.full(n_genes, -1.0))
        self.latent_log_sd = draws.parameter(np.zeros(size))

    def slope(self, state: Tensor, branch: Tensor) -> Tensor:
        size = self.settings.n_latent
        u, s, control = state.split([size, size, _HIDDEN], 1)
        du = self.transcription(torch.cat([u, control], 1))
        dr = self.regulation(torch.cat([s, control, branch], 1))
        return torch.cat([du, self.splicing(state[:, : 2 * size]), dr], 1)

    def follow(self, time: Tensor, branch: Tensor) -> Tensor:
        """The codes that the ODE gives each cell at its own time."""
        state = nn.functional.pad(self.origin, (0, _HIDDEN)).expand(len(time), -1)
        step = 4 * time[:, None] / self.settings.n_steps
        for _ in range(self.settings.n_steps):
            state = state + step * self.slope(state + step / 2 * self.slope(state, branch), branch)
        return state[:, :-_HIDDEN]

    def encode(self, rows: Any) -> list[Tensor]:
        return [
            encoder(m[rows]) for encoder, m in zip(self.encoders, (self.cells.u, self.cells.s), strict=True)
        ]

    def gene_velocity(self, codes: Tensor) -> Tensor:
        return self.splicing(codes) @ self.decoders[1].weight.T

    def loss(self, warmth: float) -> Tensor:
        rows = self.draws.rows(len(self.cells), self.settings.batch_size)
        seen = self.cells.u[rows], self.cells.s[rows]
        drawn, costs = zip(*map(self.draws.gaussian, self.encode(rows)), strict=True)
        clock, branch = self.clock(codes := torch.cat(drawn, 1)).split([2, _HIDDEN], 1)
        logit, time_cost = self.draws.gaussian(clock)
        guide = 0.05 + 0.9 * self.cells.order[rows]
        followed = self.follow(torch.lerp(guide, logit[:, 0].sigmoid(), warmth), branch)

        total = normal_loss(codes - followed, self.latent_log_sd.clamp(min=-4).repeat(2)).sum(1)
        total = (total + warmth * (sum(costs) + 0.1 * time_cost)).mean() / len(self.log_sd)
        for source in (codes, followed):
            velocity = self.gene_velocity(source)
            for code, decoder, table, sign in zip(
                source.chunk(2, 1), self.decoders, seen, (1, -1), strict=True
            ):
                total = total + normal_loss(decoder(code) - table, self.log_sd.clamp(min=-4)).mean()
                total = total - sign * self.settings.direction * correlations(velocity, table).mean()
        return total + 10 * (1 - warmth) * (logit[:, 0].sigmoid() - guide).square().mean()

    def read(self, rows: Any) -> dict[str, Tensor]:
        codes = torch.cat([found.chunk(2, 1)[0] for found in self.encode(rows)], 1)
        clock = self.clock(codes)
        return {
            "velocity": 4 * self.gene_velocity(codes) * self.spread,
            "time": clock[:, 0].sigmoid(),
            "embedding": codes.chunk(2, 1)[1],
            "latent_velocity": 4 * self.splicing(codes),
            "branch_codes": clock[:, 2:],
        }
