"""VeloVAE."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import torch
from scipy.spatial.distance import cdist
from torch import Tensor, nn

from trajbench.core import checks
from trajbench.core.types import Array
from trajbench.estimators.base import Presets, setting
from trajbench.estimators.references import cite
from trajbench.estimators.trained import BRIEF, FIXED, in_turn, own_default
from trajbench.estimators.velocity.network import Learned, Network, Portraits, VelocityNetwork, relaxed
from trajbench.numerics.networks import normal_loss

_END, _LAGS, _N_EARLIER, _BLOCK = 20.0, (0.03, 0.06), 10, 128


@dataclass(frozen=True, kw_only=True)
class VeloVAE(VelocityNetwork):
    """A variational autoencoder of each cell's time, and of a state that sets each gene's transcription.

    First each gene follows the closed form from its onset. Then each cell starts from the fitted values of
    like cells a little before it.

    Parameters
    ----------
    n_latent
        The size of the state.
    warm_up
        The steps during which times are drawn towards the order from the root.
    capture_times
        True shows it the capture times, if there are any, as the prior on its own.
    """

    name = "velovae"
    citation = "Gu, Blaauw and Welch 2022, ICML"
    bibtex = cite("gu2022")
    outputs = VelocityNetwork.outputs | {"cell_parameters", "uncertainty", "embedding"}
    presets: ClassVar[Presets] = {
        "smoke": {**BRIEF, "warm_up": 0},
        "gate": {"patience": 20, "warm_up": 60, "batch_size": 64, "tol": 0.03},
        "paper": {**FIXED, "width": 500, "learning_rate": 2e-4, "max_epochs": 1000, "max_iter": 10**9},
    }

    learning_rate: float = own_default("learning_rate", 0.005)
    n_latent: int = setting(5, checks.whole(1, 1000))
    warm_up: int = setting(300, checks.whole(0))
    capture_times: bool = setting(False, checks.flag)

    @property
    def sees_time(self) -> bool:  # type: ignore[override]
        return self.capture_times

    def model(self, cells: Portraits) -> Model:
        return Model(cells, self)

    def learn(self, cells: Portraits) -> Learned:
        network, most = self.model(cells), self.steps_allowed(cells)
        first = self.train(network.parameters(), network.first_loss, warm_up=self.warm_up, floor=1, most=most)
        network.link_to_earlier_cells()
        decoder = [*network.decoder.parameters(), network.log_rates, network.log_sd]
        second = self.train(decoder, network.second_loss, floor=1, most=most)
        rates, time, spread, states = network.tables("velocity", "time", "time_sd", "state")
        alpha, beta, gamma = network.log_rates.exp()
        return Learned(
            network,
            in_turn([first, second]),
            rates,
            {"alpha": alpha * network.scales[1], "beta": beta, "gamma": gamma, "scaling": network.scaling},
            time / _END,
            by_cell=("rho",),
            outputs={"embedding": states, "uncertainty": spread / _END},
        )


class Model(Network):
    """u and s are each in units of their own spread."""

    def __init__(self, cells: Portraits, settings: VeloVAE) -> None:
        super().__init__(cells)
        self.settings, self.scales = settings, cells.divided_by(torch.std)
        u, s, draws, width = cells.u, cells.s, cells.draws, settings.width
        n_genes, self.scaling = u.shape[1], self.scales[0] / self.scales[1]
        self.centre = torch.cat([u.mean(0), s.mean(0)])
        self.encoder = draws.mlp([2 * n_genes, width, width, 2 + 2 * settings.n_latent], nn.LeakyReLU, 0.1)
        self.decoder = draws.mlp([settings.n_latent, width, width, n_genes], nn.LeakyReLU)

        beta = torch.full_like(self.scaling, 0.5)
        gamma = beta * (cells.ratio / self.scaling).clamp(0.1, 10)
        self.log_rates = nn.Parameter(torch.stack([1.2 * beta * u.amax(0).clamp(min=0.1), beta, gamma]).log())
        self.log_sd = draws.parameter(np.full((2, n_genes), np.log(0.3)))
        self.onset, self.blend = draws.parameter(np.zeros(n_genes)), draws.parameter(np.zeros(n_genes))
        early = cells.order <= 0.05
        self.start = nn.Parameter(torch.stack([u[early].mean(0), s[early].mean(0)]))
        self.guide = _END * cells.order
        self.prior = self.guide if cells.is_rooted else torch.full_like(self.guide, _END / 2)
        if settings.capture_times and (time := cells.data.time) is not None and np.ptp(time):
            self.prior = self.guide = draws.tensor(_END * (time - time.min()) / np.ptp(time))
        self.earlier: Tensor | None = None

    def features(self, rows: Any) -> Tensor:
        return (torch.cat([self.cells.u[rows], self.cells.s[rows]], 1) - self.centre) / 2

    def rho(self, rows: Any, state: Tensor) -> Tensor:
        """Each gene's transcription in these cells, as a share of its highest."""
        return self.decoder(state).sigmoid()

    def encode(self, rows: Any) -> tuple[Tensor, Tensor]:
        """The mean and the log sd of the time, and those of the state."""
        found = self.encoder(self.features(rows))
        return torch.stack([_END * (0.5 + found[:, 0] / 2), found[:, 1] - 1], 1), found[:, 2:]

    def from_onset(self, time: Tensor, rho: Tensor) -> list[tuple[Tensor, Tensor]]:
        """u and s if a gene is induced from nothing, and if it starts from its learned level."""
        alpha, beta, gamma = self.log_rates.exp()
        since = nn.functional.softplus(time[:, None] - self.onset, 4.0)
        return [relaxed(start, rho * alpha, beta, gamma, since) for start in ((0.0, 0.0), self.start)]

    def misfit(self, rows: Tensor, fitted: tuple[Tensor, Tensor]) -> Tensor:
        log_sd = self.log_sd.clamp(min=-4)
        return sum(
            normal_loss(m[rows] - fitted[k], log_sd[k]) for k, m in enumerate((self.cells.u, self.cells.s))
        )

    def first_loss(self, warmth: float) -> Tensor:
        rows = self.draws.rows(len(self.cells), self.settings.batch_size)
        clock, code = self.encode(rows)
        centred = torch.stack([clock[:, 0] - self.prior[rows], clock[:, 1]], 1)
        offset, time_cost = self.draws.gaussian(centred, 0.05 * _END)
        state, state_cost = self.draws.gaussian(code)
        time = offset[:, 0] + self.prior[rows]
        time = warmth * time + (1 - warmth) * self.guide[rows]
        induced, other = (self.misfit(rows, fit) for fit in self.from_onset(time, self.rho(rows, state)))
        blended = torch.lerp(other, induced, self.blend.sigmoid())
        pull = (1 - warmth) * (clock[:, 0] - self.guide[rows]).square().mean()
        return blended.mean() + warmth * (time_cost + state_cost).mean() / len(self.blend) + pull

    def link_to_earlier_cells(self) -> None:
        """Fix each cell's time and state, and find the cells that it starts from."""
        time, state, u, s = self.tables("time", "state", "u", "s")
        self.time, self.state, self.fitted = map(self.draws.tensor, (time, state, np.stack([u, s], axis=1)))
        self.earlier = self.draws.tensor(earlier_cells(time, state))
        self.lags = (self.time - self.time[self.earlier].mean(1)).clamp(min=0)

    def from_earlier(self, rows: Any, rho: Tensor) -> tuple[Tensor, Tensor]:
        alpha, beta, gamma = self.log_rates.exp()
        assert self.earlier is not None
        start = nn.functional.embedding_bag(self.earlier[rows], self.fitted.flatten(1), mode="mean")
        return relaxed(start.chunk(2, 1), rho * alpha, beta, gamma, self.lags[rows, None])

    def second_loss(self, _: float) -> Tensor:
        rows = self.draws.rows(len(self.cells), self.settings.batch_size)
        fitted = self.from_earlier(rows, self.rho(rows, self.state[rows]))
        self.fitted[rows] = torch.stack(fitted, 1).detach()
        return self.misfit(rows, fitted).mean()

    def read(self, rows: Any) -> dict[str, Tensor]:
        clock, code = self.encode(rows)
        rho = self.rho(rows, state := code.chunk(2, 1)[0])
        if self.earlier is None:
            induced, other = self.from_onset(clock[:, 0], rho)
            u, s = (torch.lerp(b, a, self.blend.sigmoid()) for a, b in zip(induced, other, strict=True))
        else:
            u, s = self.from_earlier(rows, rho)
        _, beta, gamma = self.log_rates.exp()
        times = {"time": clock[:, 0], "time_sd": clock[:, 1].clamp(-8, 4).exp()}
        return times | {
            "velocity": (beta * u - gamma * s) * self.scales[1],
            "u": u,
            "s": s,
            "rho": rho,
            "state": state,
        }


def earlier_cells(time: Array, state: Array, lags: tuple[float, float] = _LAGS) -> Array:
    """(cells, 10): the nearest in state of those `lags` of the range before each, or else it itself."""
    order = np.argsort(time, kind="stable")
    time, state = time[order], state[order]
    ends, starts = (np.searchsorted(time, time - lag * np.ptp(time)) for lag in lags)
    found = np.empty((len(time), _N_EARLIER), np.intp)
    for lo in range(0, len(time), _BLOCK):
        rows = np.arange(lo, min(lo + _BLOCK, len(time)))
        others = np.arange(starts[lo], max(ends[rows[-1]], starts[lo] + 1))
        inside = (others >= starts[rows, None]) & (others < ends[rows, None])
        gaps = np.where(inside, cdist(state[rows], state[others]), np.inf)
        last = min(_N_EARLIER, len(others)) - 1
        gaps[gaps > np.partition(gaps, last, axis=1)[:, last, None]] = np.inf  # which is quick to sort
        nearest = np.argsort(gaps, axis=1, kind="stable")[:, :_N_EARLIER]
        counts = inside.sum(axis=1, keepdims=True)
        repeated = np.take_along_axis(nearest, np.arange(_N_EARLIER) % np.maximum(counts, 1), axis=1)
        found[order[rows]] = order[np.where(counts > 0, others[repeated], rows[:, None])]
    return found
