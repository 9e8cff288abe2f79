"""veloVI."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from trajbench.core import checks
from trajbench.estimators.base import Presets, setting
from trajbench.estimators.references import cite
from trajbench.estimators.trained import BRIEF, FIXED, own_default
from trajbench.estimators.velocity.network import Learned, Network, Portraits, VelocityNetwork, relaxed

STATES = ("induction", "high", "repression", "low")
_END, _PRIOR, _FASTEST = 20.0, 0.25, 50.0


@dataclass(frozen=True, kw_only=True)
class VeloVI(VelocityNetwork):
    """A variational autoencoder whose one code for a cell gives each gene's state and time on its loop.

    Parameters
    ----------
    n_latent
        The size of the code.
    warm_up
        The steps over which the code's KL term comes in, and the pull on the switch point goes.
    n_draws
        From the posterior, for the mean velocity and its uncertainty.
    """

    name = "velovi"
    citation = "Gayoso et al. 2024, Nature Methods"
    bibtex = cite("gayoso2024")
    outputs = VelocityNetwork.outputs | {
        "gene_times",
        "cell_parameters",
        "gene_velocity_sd",
        "uncertainty",
        "embedding",
    }
    presets: ClassVar[Presets] = {
        "smoke": {**BRIEF, "warm_up": 0, "n_draws": 3},
        "gate": {"patience": 20, "warm_up": 60, "batch_size": 32, "tol": 0.05},
        "paper": {**FIXED, "width": 256, "batch_size": 256, "dropout": 0.1, "warm_up": 3000}
        | {"max_epochs": 500, "max_iter": 10**9, "learning_rate": 0.01},
    }

    batch_size: int = own_default("batch_size", 64)
    weight_decay: float = own_default("weight_decay", 0.01)
    n_latent: int = setting(10, checks.whole(1, 1000))
    dropout: float = setting(0.0, checks.between(0, 0.9))
    warm_up: int = setting(300, checks.whole(0))
    n_draws: int = setting(25, checks.whole(2))

    def learn(self, cells: Portraits) -> Learned:
        for table in (cells.u, cells.s):
            table -= table.amin(0)
        network = Model(cells, self, cells.divided_by(torch.amax)[1])
        diagnostics = self.train(
            network.parameters(), network.loss, warm_up=self.warm_up, floor=1, most=self.steps_allowed(cells)
        )
        times, codes = network.tables("time", "code")
        network.n_draws = self.n_draws
        rates, spreads, uncertainty = network.tables("velocity", "sd", "uncertainty")
        network.n_draws = 0
        return Learned(
            network,
            diagnostics,
            rates,
            dict(zip(("alpha", "beta", "gamma", "switch"), network.kinetics(), strict=True)),
            by_cell=STATES,
            outputs={"embedding": codes, "uncertainty": uncertainty},
            gene_tables={"gene_velocity_sd": spreads, "gene_times": times},
        )


class Model(Network):
    def __init__(self, cells: Portraits, settings: VeloVI, spans: Tensor) -> None:
        super().__init__(cells)
        n_genes, draws = cells.u.shape[1], cells.draws
        self.settings, self.spans, self.n_draws = settings, spans, 0
        self.centre = torch.cat([cells.u.mean(0), cells.s.mean(0)])
        self.encoder = draws.mlp([2 * n_genes, settings.width, 2 * settings.n_latent], nn.ReLU)
        self.hidden = draws.mlp([settings.n_latent, settings.width], nn.ReLU)
        self.heads = draws.linear(settings.width, 6 * n_genes)
        self.rates = draws.parameter(np.outer([0.0, 0.1, -0.1], np.ones(n_genes)))
        self.switch = draws.parameter(np.full(n_genes, -0.5))
        self.log_sd = draws.parameter(np.full((2, n_genes), np.log(0.2)))
        self.narrowing = draws.tensor(np.log([1, 1, 1, 0.1]))[:, None, None]
        top = cells.u.topk(max(1, len(cells) // 100), 0)[1]
        self.target = torch.stack([table.gather(0, top).median(0)[0] for table in (cells.u, cells.s)])

    def kinetics(self) -> tuple[Tensor, ...]:
        """α, β, γ and the time of the switch."""
        return *softplus(self.rates).clamp(1e-3, _FASTEST), _END * self.switch.sigmoid()

    def encode(self, rows: Any) -> Tensor:
        return self.encoder(torch.cat([self.cells.u[rows], self.cells.s[rows]], 1) - self.centre)

    def decode(self, codes: Tensor, dropout: float = 0.0) -> tuple[Tensor, Tensor]:
        """(4, cells, genes) concentrations, and (2, cells, genes) shares of the two phases."""
        hidden = self.draws.dropout(
            nn.functional.layer_norm(h := self.hidden(codes), h.shape[1:]).relu(), dropout
        )
        heads = self.heads(hidden).view(len(codes), 6, -1).transpose(0, 1)
        return softplus(heads[:4]).clamp(min=1e-2), heads[4:].sigmoid()

    def curves(self, shares: Tensor) -> tuple[Any, Any, Any]:
        """u and s during induction, at the switch, and during repression."""
        alpha, beta, gamma, switch = self.kinetics()
        turn = relaxed((0.0, 0.0), alpha, beta, gamma, switch)
        rising = relaxed((0.0, 0.0), alpha, beta, gamma, switch * shares[0])
        return rising, turn, relaxed(turn, 0.0, beta, gamma, (_END - switch) * shares[1])

    def draw_states(self, concentrations: Tensor) -> Tensor:
        """torch's own Dirichlet law takes no generator."""
        weights = torch._standard_gamma(concentrations, self.draws.generator).clamp(min=1e-12)
        return weights / weights.sum(0)

    def loss(self, warmth: float) -> Tensor:
        rows = self.draws.rows(len(self.cells), self.settings.batch_size)
        codes, code_cost = self.draws.gaussian(self.encode(rows))
        concentrations, shares = self.decode(codes, self.settings.dropout)
        weights = self.draw_states(concentrations)
        (rising, turn, falling), (alpha, *others, _) = self.curves(shares), self.kinetics()
        total = warmth * code_cost.sum() + dirichlet_divergence(concentrations).sum()
        for k, seen in enumerate((self.cells.u[rows], self.cells.s[rows])):
            errors = torch.stack([seen - rising[k], seen - alpha / others[k], seen - falling[k], seen])
            log_sd = self.log_sd[k].clamp(min=-5) + self.narrowing
            logs = -log_sd - (errors * (-log_sd).exp() * 0.5**0.5).square()
            top = logs.detach().amax(0)
            total = total - ((weights * (logs - top).clamp(min=-40).exp()).sum(0).log() + top).sum()
        pull = 0.2 * (1 - warmth) * (torch.stack(turn) - self.target).square().sum()
        return (total / len(rows) + pull) / len(alpha)

    def velocity(self, weights: Tensor, shares: Tensor) -> Tensor:
        (_, beta, gamma, _), (rising, _, falling) = self.kinetics(), self.curves(shares)
        return sum(w * (beta * u - gamma * s) for w, (u, s) in ((weights[0], rising), (weights[2], falling)))

    def read(self, rows: Any) -> dict[str, Tensor]:
        """At the mean code, or else over `n_draws` of the code and the state."""
        posterior = self.encode(rows)
        if not self.n_draws:
            concentrations, shares = self.decode(code := posterior.chunk(2, 1)[0])
            weights, switch = concentrations / concentrations.sum(0), self.kinetics()[3]
            times = weights[0] * switch * shares[0] + (weights[1] + weights[2]) * switch
            times += weights[2] * (_END - switch) * shares[1]
            return {"code": code, "time": times, **dict(zip(STATES, weights, strict=True))}
        samples, mean, floor = list[Tensor](), 0.0, -self.cells.s[rows]
        for _ in range(self.n_draws):
            concentrations, shares = self.decode(self.draws.gaussian(posterior)[0])
            weights = torch.stack(
                [concentrations / concentrations.sum(0), self.draw_states(concentrations)], 1
            )
            expected, drawn = torch.maximum(self.velocity(weights, shares), floor)
            samples, mean = [*samples, drawn], mean + expected / self.n_draws
        agreement = nn.functional.cosine_similarity(stack := torch.stack(samples), mean, -1).mean(0)
        return {"velocity": mean * self.spans, "sd": stack.std(0) * self.spans, "uncertainty": 1 - agreement}


def dirichlet_divergence(concentrations: Tensor) -> Tensor:
    """From the prior, without a constant. The states are the first axis."""
    total = concentrations.sum(0)
    each = (concentrations - _PRIOR) * concentrations.digamma() - concentrations.lgamma()
    return each.sum(0) + total.lgamma() - (total - len(concentrations) * _PRIOR) * total.digamma()
