"""stVCR."""

from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Any, ClassVar

import numpy as np
import torch
from scipy import linalg
from torch import Tensor, nn
from torch.nn.functional import pad

from trajbench.core import checks
from trajbench.core.errors import InputError
from trajbench.core.priors import Priors
from trajbench.core.snapshots import Snapshots
from trajbench.core.types import Array
from trajbench.estimators.base import Presets, setting
from trajbench.estimators.neural.course import Course
from trajbench.estimators.neural.dynamics import Learned
from trajbench.estimators.neural.method import GATE, SMOKE
from trajbench.estimators.neural.unbalanced import Unbalanced, growth_network, mass_error, unsteadiness
from trajbench.estimators.references import cite
from trajbench.estimators.spatial.aligning import Aligning, after
from trajbench.estimators.spatial.tissue_priors import Companions, lineages, missing_types
from trajbench.estimators.trained import FIXED, own_default
from trajbench.fits.decoded import Coder, LinearCoder
from trajbench.fits.fit import Solution
from trajbench.fits.tissue import TISSUE_OUTPUTS, Tissue, with_positions
from trajbench.numerics.cloud_losses import transport_cost
from trajbench.numerics.integrators import midpoint, through
from trajbench.numerics.networks import Draws, as_array
from trajbench.numerics.procrustes import moved, pose, procrustes
from trajbench.numerics.time_networks import TimeNetwork

_FOLLOWING, _PAIRS, _LEAST_BATCH = 0.01, 64, 8


def _names(name: str, value: Any) -> Any:
    if not isinstance(value, list | tuple) or not all(isinstance(label, str) for label in value):
        raise InputError(f'{name} must be a list of labels, as in ["neuron"], but it is {value!r}.')
    return value


@dataclass(frozen=True, kw_only=True)
class STVCR(Aligning, Unbalanced):
    """One flow of expression and position, a growth rate and each slice's rigid motion, fitted together.

    Cells are followed from the first slice or back from the last, and matched to the others by exact
    transport. With ``priors.transitions``, each set of linked types is matched by itself, as are the rest.

    Parameters
    ----------
    expression_weight
        That of expression beside position, in the matching and in the action, where each has a radius of 1.
    cohesive, cohesion
        Labels of the cells that keep their neighbours, and the weight of their squared rate of strain.
    steadiness
        As in `deepruot`.
    persistence, rest
        The weights of the squared change in migration between two times, and of a charge on speeds that are
        within the sampling noise. Without them, cells move to and fro with the luck of each slice's sample.
    """

    name, kind = "stvcr", "flow"
    citation = "Peng, Zhou and Li 2024"
    bibtex = cite("peng2024")
    outputs = TISSUE_OUTPUTS
    needs, own_uses = frozenset({"spatial"}), Unbalanced.uses | {"transitions"}
    presets: ClassVar[Presets] = {
        "smoke": SMOKE,
        "gate": GATE | {"n_steps": 8},
        "paper": FIXED
        | {"width": 128, "batch_size": 500, "learning_rate": 1e-3, "max_iter": 2000, "action": 1.0}
        | dict.fromkeys(("evenness", "steadiness", "persistence", "rest"), 0.0),
    }

    batch_size: int = own_default("batch_size", 256)
    patience: int = own_default("patience", 150)
    tol: float = own_default("tol", 0.01)
    n_components: int = setting(10, checks.count)
    expression_weight: float = setting(0.1, checks.between(0.001, 0.999))
    steadiness: float = setting(0.02, checks.between(0))
    persistence: float = setting(0.3, checks.between(0))
    rest: float = setting(2.5, checks.between(0))
    cohesive: tuple[str, ...] = setting((), _names)
    cohesion: float = setting(1.0, checks.between(0))

    def why_not(self, data: Snapshots, priors: Priors) -> str | None:
        return super().why_not(data, priors) or missing_types(data, priors, self.cohesive)

    @property
    def _scale(self) -> float:
        """Of the positions in the joint state."""
        return float(np.sqrt(1 / self.expression_weight - 1))

    def solve(self, data: Snapshots, priors: Priors, rng: np.random.Generator) -> Solution:
        positions, aligning = self.positions(data, priors, rng)
        scale = self._scale
        found = super().solve(with_positions(data, scale * positions), priors, rng)
        part: Any = found.parts[0]
        learned = part.coder.decode(part.inner.data.x)[:, data.dim :] / scale
        tissue = Tissue(part, learned if self.align else positions, scale)
        return replace(found, parts=[tissue], diagnostics=after(aligning, found.diagnostics))

    def fate_axes(self, data: Snapshots) -> slice:
        return slice(-np.asarray(data.spatial).shape[1])

    def coder(self, data: Snapshots, draws: Draws) -> Coder:
        """Expression's principal components, and then positions in a frame that ignores the given one."""
        assert data.spatial is not None
        dim = data.dim - data.spatial.shape[1]
        inner = super().coder(Snapshots(data.x[:, :dim], copy=False), draws)
        axes = inner.axes if isinstance(inner, LinearCoder) else np.eye(dim)
        return LinearCoder(data.x.mean(axis=0), linalg.block_diag(axes, pose(data.spatial)[0]))

    def learn(self, course: Course, draws: Draws) -> Learned:
        flow, growth = JointFlow(draws, course, self.width), growth_network(course, draws, self.width // 2)
        dim, last = course.dim, len(course.gaps)
        slope, frames, groups = partial(self.slope, flow, growth), Frames(course), lineages(course)
        sizes = [
            max(round(self.batch_size * len(rows) / len(course.data)), _LEAST_BATCH) for rows, _ in groups
        ]
        companions = Companions(course, self.cohesive)
        luck = self._scale / np.sqrt(len(course.data) / len(course.times))

        def batch(draws: Draws, group: int, k: int) -> Tensor:
            rows, own = groups[group]
            return draws.tensor(frames.points(rows[own.rows(draws, k, sizes[group])], k))

        def loss(draws: Draws, _: float) -> Tensor:
            order = [0, *course.some_ends(draws)]
            order = order if draws.rng.random() < 0.5 else [last - k for k in order]
            first = order[0]
            pairs = draws.tensor(frames.points(companions.draw(draws, first, _PAIRS), first))
            start = torch.cat([*(batch(draws, group, first) for group in range(len(groups))), pairs])
            start = pad(pad(start, (0, 1), value=np.log(course.masses[first])), (0, 2))
            states = [start, *through(midpoint, slope, start, [course.times[k] for k in order], self.n_steps)]
            cells = [state[: sum(sizes)] for state in states]
            total = self.effort(course, order, cells)
            for k, state in zip(order[1:], cells[1:], strict=True):
                for group, part in enumerate(state.split(sizes)):
                    own, logs = groups[group][1], part[:, dim] - np.log(course.masses[first])
                    misfit = transport_cost(part[:, :dim], batch(draws, group, k), logs.exp())
                    misfit = misfit + 10 * mass_error(own, logs + np.log(own.masses[first]), k)
                    total = total + misfit * len(part) / (len(state) * (len(order) - 1))
            if len(pairs):
                followed = [state[sum(sizes) :, frames.space] for state in states]
                total = total + self.cohesion * strain(followed, [course.times[k] for k in order])
            if self.align and torch.is_grad_enabled():
                frames.follow(order, [as_array(state) for state in cells])
            return total + self._calm(flow, growth, torch.cat(cells)[:, :dim].detach(), draws, luck)

        diagnostics = self.optimise([flow, growth], loss, draws)
        states = [frames.points(rows, k) for k, rows in enumerate(course.data.rows_by_time)]
        return Learned(diagnostics, flow, growth, x=course.data.in_row_order(states) + course.centre)

    def _calm(self, flow: JointFlow, growth: TimeNetwork, cells: Tensor, draws: Draws, luck: float) -> Tensor:
        """`luck` is about the speed that sampling alone suggests."""
        cells = cells[draws.rows(len(cells), self.batch_size)]
        now, then = (flow.migration(cells, draws.rng.random()) for _ in range(2))
        return (
            self.steadiness * unsteadiness(growth, cells, draws, len(cells))
            + self.persistence * (now - then).square().sum(1).mean()
            + self.rest * luck**2 * ((now / luck).square().sum(1) + 0.01).sqrt().log1p().mean()
        )


class JointFlow(nn.Module):
    """A network for expression and another for migration, which is often far the slower."""

    def __init__(self, draws: Draws, course: Course, width: int) -> None:
        super().__init__()
        self.dim, axes = course.dim, np.asarray(course.data.spatial).shape[1]
        self.expression = TimeNetwork(draws, self.dim, width, self.dim - axes, self.dim**-0.5)
        self.migration = TimeNetwork(draws, self.dim, width, axes, 0.3 * self.dim**-0.5)

    def forward(self, state: Tensor, t: Any) -> Tensor:
        return torch.cat([self.expression(state, t), self.migration(state, t)], 1)


class Frames:
    """Each slice's rigid motion. The first stays."""

    def __init__(self, course: Course) -> None:
        assert course.data.spatial is not None
        axes = course.data.spatial.shape[1]
        self.course, self.space = course, slice(course.dim - axes, course.dim)
        self.motions = [(np.eye(axes), np.zeros(axes))] * len(course.times)

    def points(self, rows: Array, k: int) -> Array:
        points = self.course.points(rows).astype(np.float32)  # which drops the last trace of the given frames
        points[:, self.space] = moved(points[:, self.space], self.motions[k])
        return points

    def follow(self, order: list[int], states: list[Array]) -> None:
        """Move the later slices a little against the flow's net motion, which is the way to less action."""
        for (k, before), (later, arrived) in pairwise(
            sorted(zip(order, states, strict=True), key=lambda s: s[0])
        ):
            if later == k + 1 and np.isfinite(arrived).all() and np.isfinite(before).all():
                z, weights = (
                    arrived[:, self.space].astype(float),
                    np.exp(before[:, self.course.dim], dtype=float),
                )
                turn, shift = procrustes(z, z + _FOLLOWING * (before[:, self.space] - z), weights)
                self.motions[later:] = [(turn @ r, turn @ s + shift) for r, s in self.motions[later:]]


def strain(positions: list[Tensor], times: list[float]) -> Tensor:
    """∫ |v_i − v_j|² dt for the two halves of the rows, over their mean squared distance at the start."""
    apart = torch.stack([torch.sub(*z.chunk(2)) for z in positions])
    gaps = apart.new_tensor(np.abs(np.diff(times)))
    return (apart.diff(dim=0).square().mean((1, 2)) / gaps).sum() / (apart[0].square().mean() + 1e-12)
