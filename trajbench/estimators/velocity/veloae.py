"""VeloAE."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import gelu

from trajbench.core import checks
from trajbench.estimators.base import Presets, setting
from trajbench.estimators.references import cite
from trajbench.estimators.trained import BRIEF, FIXED, own_default
from trajbench.estimators.velocity.network import Learned, Network, Portraits, VelocityNetwork
from trajbench.fits.chain import CHAIN_OUTPUTS
from trajbench.numerics.networks import Convolution, as_array
from trajbench.numerics.preprocessing import reduced

_EXTREME, _KEY, _GENE_AXES = 0.05, 32, 30


@dataclass(frozen=True, kw_only=True)
class VeloAE(VelocityNetwork):
    """An autoencoder of u and s, on whose latent axes the steady-state model is fitted.

    Its velocities are of those axes, and not of genes.

    Parameters
    ----------
    batch_size
        It trains on this many cells, with a graph of their own, and then encodes all.
    n_latent
        The number of axes.
    regression
        The weight of the steady-state lines' error.
    """

    name = "veloae"
    citation = "Qiao and Huang 2021, PNAS"
    bibtex = cite("qiao2021")
    outputs = CHAIN_OUTPUTS | {"embedding", "latent_velocity"}
    presets: ClassVar[Presets] = {
        "smoke": {**BRIEF, "width": 8, "n_latent": 4},
        "gate": {"batch_size": 250, "patience": 20, "tol": 0.1},
        "paper": {**FIXED, "width": 256, "n_latent": 100, "learning_rate": 1e-5}
        | {"max_iter": 20_000, "batch_size": 10**9},
    }

    batch_size: int = own_default("batch_size", 1000)
    learning_rate: float = own_default("learning_rate", 0.003)
    tol: float = own_default("tol", 0.03)
    n_latent: int = setting(32, checks.whole(2, 1000))
    regression: float = setting(1.0, checks.between(0))

    def learn(self, cells: Portraits) -> Learned:
        network = Model(cells, self)
        diagnostics = self.train(network.parameters(), network.loss, most=self.max_epochs or np.inf)
        with torch.no_grad():
            graph = Convolution(cells.neighbours.union(), cells.draws)
            u, s = (network.encode(table, graph)[0] for table in (cells.u, cells.s))
            states, rates = as_array(s), as_array(off_the_lines(u, s)[0])
        outputs = {"embedding": states, "latent_velocity": rates}
        return Learned(network, diagnostics, rates, states=states, outputs=outputs)


def off_the_lines(u: Tensor, s: Tensor) -> tuple[Tensor, Tensor]:
    """u − g s on each axis, with g fitted through 0 to the extreme cells; and those cells' rows."""
    level = sum(m.detach() / (m.detach().amax(0) - m.detach().amin(0)).clamp(min=1e-3) for m in (u, s))
    extreme = torch.topk(level, int(np.ceil(_EXTREME * len(u))), 0)[1]
    top_u, top_s = u.gather(0, extreme), s.gather(0, extreme)
    return u - (top_u * top_s).sum(0) / (top_s.square().sum(0) + 1e-12) * s, extreme


class Model(Network):
    """s is in units of its spread, and u is scaled to equal it at the steady state."""

    def __init__(self, cells: Portraits, settings: VeloAE) -> None:
        super().__init__(cells)
        spread_u, spread_s = cells.divided_by(torch.std)
        cells.u.mul_(spread_u / (spread_s * cells.ratio).clamp(min=1e-2 * spread_u))
        levels = cells.s.mean(0).clamp(min=1)
        for table in (cells.u, cells.s):
            table /= levels
        rows, neighbours = cells.sample(settings.batch_size, settings.n_neighbours)
        draws, width, size = cells.draws, settings.width, settings.n_latent
        self.settings, self.graph = settings, Convolution(neighbours.union(), draws)
        self.seen = cells.u[rows], cells.s[rows]
        genes = draws.tensor(reduced(as_array(self.seen[1]).T.astype(float), _GENE_AXES))
        self.genes = genes / (genes.std() + 1e-12)
        self.dense = draws.mlp([len(genes), width, width], nn.GELU)
        self.first, self.second, self.last = (draws.linear(n, size) for n in (width, size, size))
        self.keys = draws.mlp([len(rows), width, _KEY], nn.GELU)
        self.queries = draws.mlp([genes.shape[1], _KEY, _KEY], nn.GELU)

    def encode(self, table: Tensor, graph: Any) -> tuple[Tensor, Tensor]:
        """The latent axes, and the layer before them."""
        raw = gelu(graph(self.second(gelu(graph(self.first(gelu(self.dense(table))))))))
        return self.last(raw), raw

    def attention(self, raw: Tensor) -> Tensor:
        """(genes, axes) weights, by a Gumbel softmax."""
        scores = self.queries(self.genes) @ self.keys(raw.T).T / _KEY**0.5
        return (scores - (-self.draws.uniform(*scores.shape).clamp(min=1e-12).log()).log()).softmax(1)

    def loss(self, _: float) -> Tensor:
        coded = [self.encode(table, self.graph) for table in self.seen]
        errors = (
            axes @ self.attention(raw).T - table for (axes, raw), table in zip(coded, self.seen, strict=True)
        )
        residuals, extreme = off_the_lines(coded[0][0], coded[1][0])
        lines = residuals.gather(0, extreme).square().mean(0).sum()
        return sum(error.square().mean() for error in errors) + self.settings.regression * lines
