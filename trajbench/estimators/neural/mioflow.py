"""MIOFlow."""

from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import numpy as np
import torch
from scipy import sparse
from scipy.spatial.distance import pdist, squareform
from torch import Tensor
from torch.nn.functional import pad

from trajbench.core import checks
from trajbench.core.snapshots import Snapshots
from trajbench.core.types import Array
from trajbench.estimators.base import Presets, setting
from trajbench.estimators.neural.course import Course
from trajbench.estimators.neural.dynamics import Learned
from trajbench.estimators.neural.method import GATE, SMOKE, NeuralDynamics
from trajbench.estimators.references import cite
from trajbench.estimators.trained import FIXED, in_turn, own_default
from trajbench.fits.decoded import Coder, LinearCoder
from trajbench.numerics.absorbing import stationary_law
from trajbench.numerics.cloud_losses import manifold_hinge, squared_distances, transport_cost, usual_reach
from trajbench.numerics.integrators import integrate, midpoint, steps_for, through
from trajbench.numerics.neighbours import Neighbours, row_normalised
from trajbench.numerics.networks import Draws, as_array
from trajbench.numerics.recording import Network
from trajbench.numerics.sampling import spread_rows
from trajbench.numerics.time_networks import TimeNetwork, VectorField

_LANDMARKS, _EMBEDDED, _SCALES, _EXTRA_AXES = 1000, 400, 6, 2


@dataclass(frozen=True, kw_only=True)
class MIOFlow(NeuralDynamics):
    """A flow in an embedding whose distances are the manifold's, held to the snapshots by exact transport.

    It is trained on each interval from the observed cells, and then on the whole course from the first.

    Parameters
    ----------
    geodesic
        Whether to learn that embedding. By default, if the cells' neighbour graph is in one piece.
    energy, manifold
        The weights of ∫|v|² dt, and of the distance beyond the usual from the nearest cells, beside the mean
        squared Wasserstein distance. The course has length 1, and the cells a root mean square radius of 1.
    """

    name, kind = "mioflow", "flow"
    citation = "Huguet et al. 2022, NeurIPS"
    bibtex = cite("huguet2022")
    presets: ClassVar[Presets] = {
        "smoke": SMOKE,
        "gate": GATE | {"n_steps": 6},
        "paper": FIXED | {"width": 32, "batch_size": 60, "learning_rate": 1e-3, "max_iter": 800},
    }

    tol: float = own_default("tol", 0.01)
    geodesic: bool | None = setting(None, checks.flag)
    energy: float = setting(0.002, checks.between(0))
    manifold: float = setting(0.5, checks.between(0))

    def coder(self, data: Snapshots, draws: Draws) -> Coder | None:
        linear, cells = super().coder(data, draws), data.x[spread_rows(len(data), _EMBEDDED)]
        if not (_is_one_piece(cells) if self.geodesic is None else self.geodesic):
            return linear
        coder = Autoencoder(linear or LinearCoder(cells.mean(axis=0), np.eye(data.dim)), draws, self.width)
        cells, others = (
            draws.tensor(coder.linear.encode(x)) for x in (cells, data.x[spread_rows(len(data), 10_000)])
        )
        distances = draws.tensor(geodesic_distances(as_array(cells).astype(float)))

        def loss(draws: Draws, _: float) -> Tensor:
            rows = draws.rows(len(cells), self.batch_size)
            x = others[draws.rows(len(others), self.batch_size)]
            codes = coder.codes(cells[rows])
            stress = (
                ((squared_distances(codes, codes) + 1e-4).sqrt() - distances[rows][:, rows]).square().mean()
            )
            return stress + 10 * (coder.points(coder.codes(x)) - x).square().sum(1).mean()

        coder.diagnostics = self.optimise([coder.encoder, coder.decoder], loss, draws, floor=0.1)
        return coder

    def learn(self, course: Course, draws: Draws) -> Learned:
        flow = VectorField(draws, course.dim, self.width)
        n = self.batch_size
        cells = course.points(course.landmarks(_LANDMARKS))
        # Across a gap between the snapshots, the hinge would only hurry the cells.
        reach, on_the_way, cells = usual_reach(cells), _is_one_piece(cells), draws.tensor(cells)

        def loss(is_local: bool, draws: Draws, _: float) -> Tensor:
            ends, visited = course.some_ends(draws), []

            def slope(state: Tensor, t: Any) -> Tensor:
                visited.append(x := state[:, :-1])
                return torch.cat([v := flow(x, t), v.square().sum(1, keepdim=True)], 1)

            if is_local:
                start = torch.cat([course.batch(draws, k - 1, n) for k in ends])
                n_steps = steps_for(course.gaps.max(), self.n_steps)
                states = integrate(
                    midpoint, slope, pad(start, (0, 1)), *course.bounds(draws, ends, n), n_steps
                ).chunk(len(ends))
                energy = torch.cat(states)[:, -1].mean() * len(course.gaps)
            else:
                times = [course.times[k] for k in (0, *ends)]
                states = through(midpoint, slope, pad(course.batch(draws, 0, n), (0, 1)), times, self.n_steps)
                energy = states[-1][:, -1].mean()
            total = sum(
                transport_cost(state[:, :-1], course.batch(draws, k, n))
                for k, state in zip(ends, states, strict=True)
            )
            points = torch.cat(visited if on_the_way else [state[:, :-1] for state in states])
            hinge = manifold_hinge(points[draws.rows(len(points), 2 * n)], cells, reach).mean()
            return total / len(ends) + self.energy * energy + self.manifold * hinge

        first = self.optimise([flow], partial(loss, True), draws)
        second = self.with_settings(learning_rate=self.learning_rate / 5).optimise(
            [flow], partial(loss, False), draws
        )
        return Learned(in_turn([first, second]), flow)


def _is_one_piece(x: Array) -> bool:
    return len(x) > 15 and not Neighbours.of(x, 15).pieces.any()


def geodesic_distances(x: Array) -> Array:
    """The paper's multiscale diffusion distances, scaled to the root mean square of the straight ones."""
    walk = row_normalised(Neighbours.of(x, 15).gaussian() + sparse.eye_array(len(x))).toarray()
    distances = 2 ** (-(_SCALES + 1) / 2) * pdist(stationary_law(walk)[:, None], "cityblock")
    for scale in range(_SCALES + 1):
        distances += 2 ** ((scale - _SCALES) / 2) * pdist(walk, "cityblock")
        walk = walk @ walk
    return squareform(distances * np.sqrt(np.mean(pdist(x) ** 2) / (np.mean(distances**2) or 1.0)))


class Autoencoder(Coder):
    """After a linear map. Both networks are corrections, so it starts as that map with a few more axes."""

    def __init__(self, linear: Any, draws: Draws, width: int) -> None:
        self.linear, self.dim = linear, len(linear.axes)
        size = self.dim + _EXTRA_AXES
        self.encoder = TimeNetwork(draws, self.dim, width, size, size**-0.5, timed=False)
        self.decoder = TimeNetwork(draws, size, width, self.dim, size**-0.5, timed=False)
        self.encoder.last = draws.linear(width, size, 0.1)
        self.to_codes = Network(lambda x, _: self.codes(x), self.dim, draws)
        self.to_points = Network(lambda codes, _: self.points(codes), size, draws)
        self.to_velocities = Network(lambda both, _: self._along(*both.chunk(2, 1)), 2 * size, draws)

    def codes(self, x: Tensor) -> Tensor:
        return pad(x, (0, _EXTRA_AXES)) + self.encoder(x, 0)

    def points(self, codes: Tensor) -> Tensor:
        return codes[:, : self.dim] + self.decoder(codes, 0)

    def encode(self, x: Array) -> Array:
        return self.to_codes(self.linear.encode(x))

    def decode(self, codes: Array) -> Array:
        return self.linear.decode(self.to_points(codes))

    def carry(self, codes: Array, velocities: Array) -> Array:
        return self.linear.carry(codes, self.to_velocities(np.hstack([codes, velocities])))

    def _along(self, codes: Tensor, velocities: Tensor) -> Tensor:
        return velocities[:, : self.dim] + self.decoder.along(codes, 0, velocities)
