"""TopoVelo."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from trajbench.core import checks
from trajbench.core.priors import Priors
from trajbench.core.snapshots import Snapshots
from trajbench.estimators.base import setting
from trajbench.estimators.references import cite
from trajbench.estimators.spatial.aligning import Aligning, after
from trajbench.estimators.spatial.neighbourhoods import neighbours_in_space, on_rows, unit_speed
from trajbench.estimators.trained import in_turn
from trajbench.estimators.velocity.network import Learned, Portraits
from trajbench.estimators.velocity.velovae import Model, VeloVAE, earlier_cells
from trajbench.fits.direct import Direct
from trajbench.fits.fit import Solution
from trajbench.numerics.networks import Draws, as_array, evaluated
from trajbench.numerics.preprocessing import principal_axes
from trajbench.numerics.procrustes import moved, pose
from trajbench.numerics.sampling import spread_rows

_COMPONENTS, _KEYS, _REFRESH = 16, 16, 25
_LAGS = (0.15, 0.25)  # a shorter step is lost in the error of the cells' times


@dataclass(frozen=True, kw_only=True)
class TopoVelo(Aligning, VeloVAE):  # type: ignore[override]
    """`velovae` with attention to the neighbours in space, in the encoder and in each cell's transcription.

    A last network gives each cell's step from the positions of like cells a little before it. A wave of
    differentiation through still cells gives such steps too.

    Parameters
    ----------
    n_spatial
        The neighbours in a cell's own slice. With 0 no cell sees another.
    """

    name = "topovelo"
    citation = "Gu, Liu, Li and Welch 2024, RECOMB"
    bibtex = cite("gu2024")
    outputs = VeloVAE.outputs | {"aligned", "migration", "attention"}
    needs, own_uses = VeloVAE.needs | {"spatial"}, VeloVAE.uses

    n_spatial: int = setting(16, checks.whole(0, 200))

    @property
    def sees_time(self) -> bool:  # type: ignore[override]
        """To tell the slices apart."""
        return True

    def solve(self, data: Snapshots, priors: Priors, rng: np.random.Generator) -> Solution:
        positions, aligning = self.positions(data, priors, rng)
        found = super().solve(data.replace(spatial=positions, copy=False), priors, rng)
        parts = [Direct(aligned=positions), *found.parts]
        return replace(found, parts=parts, diagnostics=after(aligning, found.diagnostics))

    def model(self, cells: Portraits) -> Model:
        return GraphModel(cells, self)

    def learn(self, cells: Portraits) -> Learned:
        learned, draws = super().learn(cells), cells.draws
        network = learned.network
        assert isinstance(network, GraphModel)
        assert learned.time is not None
        assert cells.data.spatial is not None
        z = moved(cells.data.spatial, motion := pose(cells.data.spatial))
        time, states = learned.time / (np.ptp(learned.time) or 1.0), learned.outputs["embedding"]
        states = unit_speed(states - states.mean(axis=0))
        earlier = earlier_cells(time, np.hstack([states, z]).astype(np.float32), _LAGS)
        lags, starts = time - time[earlier].mean(axis=1), z[earlier].mean(axis=1)
        known = np.column_stack([2 * (time - time.mean()), states, starts])
        inputs, steps, gaps = map(draws.tensor, (known, unit_speed(z - starts), unit_speed(lags[:, None])))
        decoder = draws.mlp([known.shape[1], self.width, self.width // 2, z.shape[1]], last_gain=0.1)

        def loss(_: float) -> Tensor:
            rows = draws.rows(len(cells), 4 * self.batch_size)
            return (gaps[rows] * decoder(inputs[rows]) - steps[rows]).square().sum(1).mean()

        record = self.train(decoder.parameters(), loss)
        migration = unit_speed(evaluated(decoder, draws, known)) @ motion[0]
        attention = on_rows(as_array(network.near), *network.tables("attention"))
        outputs = learned.outputs | {"migration": migration, "attention": attention}
        return replace(learned, outputs=outputs, diagnostics=in_turn([learned.diagnostics, record]))


class Attention(nn.Module):
    """Brody, Alon and Yahav's weights on each cell's neighbours."""

    def __init__(self, draws: Draws, size: int) -> None:
        super().__init__()
        self.own, self.other, self.score = (
            draws.linear(size, _KEYS),
            draws.linear(size, _KEYS),
            draws.linear(_KEYS, 1, 0.1),
        )

    def forward(self, own: Tensor, others: Tensor) -> Tensor:
        """(cells, neighbours, 1), from (cells, size) and (cells, neighbours, size)."""
        return self.score(nn.functional.leaky_relu(self.own(own)[:, None] + self.other(others), 0.2)).softmax(
            1
        )


class GraphModel(Model):
    """The encoder sees its neighbours' principal components, and the decoder their recent states."""

    def __init__(self, cells: Portraits, settings: TopoVelo) -> None:
        super().__init__(cells, settings)
        draws, (n, n_genes), width, size = cells.draws, cells.u.shape, settings.width, settings.n_latent
        self.near = draws.tensor(neighbours_in_space(cells.data, settings.n_spatial))
        sample = as_array(super().features(draws.tensor(spread_rows(n, 5000)))).astype(float)
        axes = draws.tensor(principal_axes(sample, min(_COMPONENTS, *sample.shape) - 1).T)
        components = cells.u @ axes[:n_genes] + cells.s @ axes[n_genes:] - self.centre @ axes
        self.components = components / components.square().mean().sqrt().clamp(min=1e-20)
        self.states, self.steps = draws.tensor(np.zeros((n, size))), 0
        self.looking, self.listening = Attention(draws, axes.shape[1]), Attention(draws, size)
        self.encoder = draws.mlp([2 * n_genes + axes.shape[1], width, width, 2 + 2 * size], nn.LeakyReLU, 0.1)
        self.decoder = draws.mlp([2 * size, width, width, n_genes], nn.LeakyReLU)

    def features(self, rows: Any) -> Tensor:
        others = self.components[self.near[rows]]
        return torch.cat(
            [super().features(rows), (self.looking(self.components[rows], others) * others).sum(1)], 1
        )

    def rho(self, rows: Any, state: Tensor) -> Tensor:
        others = self.states[self.near[rows]]
        return self.decoder(torch.cat([state, (self.listening(state, others) * others).sum(1)], 1)).sigmoid()

    def first_loss(self, warmth: float) -> Tensor:
        if self.steps % max(_REFRESH, len(self.cells) // self.settings.batch_size) == 0:
            self._refresh()
        self.steps += 1
        return super().first_loss(warmth)

    def link_to_earlier_cells(self) -> None:
        self._refresh()
        self.listening.requires_grad_(False)
        super().link_to_earlier_cells()

    def read(self, rows: Any) -> dict[str, Tensor]:
        found = super().read(rows)
        return found | {"attention": self.listening(found["state"], self.states[self.near[rows]])[..., 0]}

    def _refresh(self) -> None:
        with torch.no_grad():
            blocks = torch.arange(len(self.cells), device=self.near.device).split(1024)
            self.states = torch.cat([self.encode(rows)[1].chunk(2, 1)[0] for rows in blocks])
