"""The neural vector field of Chen et al., who call it DeepVelo too."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from torch import Tensor, nn

from trajbench.core import checks
from trajbench.core.priors import Priors
from trajbench.core.snapshots import Snapshots
from trajbench.core.types import Array
from trajbench.estimators.base import Presets, setting
from trajbench.estimators.fields.velocities import FIELD_OUTPUTS, Steady, VelocityConsumer, solution
from trajbench.estimators.references import cite
from trajbench.estimators.trained import BRIEF, FIXED, Trained, own_default
from trajbench.fits.fit import Solution
from trajbench.numerics.distances import radius
from trajbench.numerics.networks import Draws
from trajbench.numerics.recording import Network

_MOST_HELD_OUT = 2000


@dataclass(frozen=True, kw_only=True)
class NeuralField(VelocityConsumer, Trained):
    """A variational encoder of the state, and a decoder of its velocity. Held-out cells judge when to stop.

    Parameters
    ----------
    n_latent
        The size of the code.
    kl_weight
        Of the code's KL term, beside the squared error of velocities whose root mean square length is 1.
    jitter
        The noise added to the states in training, as a share of their spread.
    """

    name = "neural-field"
    citation = "Chen, King, Hwang, Gerstein and Zhang 2022, Science Advances"
    bibtex = cite("chen2022")
    outputs = FIELD_OUTPUTS
    presets: ClassVar[Presets] = {
        "smoke": BRIEF,
        "gate": {"patience": 30},
        "paper": {**FIXED, "learning_rate": 5e-5, "max_iter": 100_000, "batch_size": 4},
    }

    learning_rate: float = own_default("learning_rate", 0.005)
    patience: int = own_default("patience", 150)
    max_iter: int = own_default("max_iter", 20_000)
    n_latent: int = setting(16, checks.whole(1, 1000))
    kl_weight: float = setting(1e-4, checks.between(0))
    jitter: float = setting(0.01, checks.between(0))

    def solve(self, data: Snapshots, priors: Priors, rng: np.random.Generator) -> Solution:
        given, draws = self.velocities(data, priors, rng), Draws(rng, self.device)
        network = Model(draws, self, data.dim)
        trained = Network(lambda x, _: network(x), data.dim, draws)
        field = NetworkField(trained, data.x.mean(axis=0), radius(data.x), given.speed)
        x, v = draws.tensor(field.standard(data.x)), draws.tensor(given.vectors / given.speed)
        held, kept = map(
            draws.tensor, np.split(rng.permutation(len(x)), [min(-(-len(x) // 10), _MOST_HELD_OUT)])
        )

        def loss(_: float) -> Tensor:
            rows = kept[draws.rows(len(kept), self.batch_size)]
            noisy = x[rows] + self.jitter * data.dim**-0.5 * draws.normal(len(rows), data.dim)
            codes, cost = draws.gaussian(network.encode(noisy))
            return (network.decoder(codes) - v[rows]).square().sum(1).mean() + self.kl_weight * cost.mean()

        record = self.train(
            network.parameters(),
            loss,
            floor=0.01,
            judge=lambda: (network(x[held]) - v[held]).square().sum(1).mean(),
        )
        return solution(data, priors, given, field(data.x), rng, Steady(field), record=record)


class Model(nn.Module):
    def __init__(self, draws: Draws, settings: NeuralField, dim: int) -> None:
        super().__init__()
        size, width = settings.n_latent, settings.width
        self.encoder, self.decoder = draws.mlp([dim, width, 2 * size]), draws.mlp([size, size, width, dim])
        self.sharp = draws.tensor(np.repeat([0.0, -3.0], size))

    def encode(self, x: Tensor) -> Tensor:
        return self.encoder(2 * x) + self.sharp

    def forward(self, x: Tensor) -> Tensor:
        return self.decoder(self.encode(x).chunk(2, 1)[0])


@dataclass(frozen=True, eq=False)
class NetworkField:
    network: Any
    centre: Array
    length: float
    speed: float

    def standard(self, x: Array) -> Array:
        return (x - self.centre) / self.length

    def __call__(self, x: Array) -> Array:
        return self.speed * self.network(self.standard(x))
