"""What the networks for RNA velocity have in common."""

import math
from abc import abstractmethod
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from trajbench.core import checks
from trajbench.core.diagnostics import Diagnostics
from trajbench.core.errors import unknown_name
from trajbench.core.priors import Priors
from trajbench.core.snapshots import Snapshots
from trajbench.core.types import Array
from trajbench.estimators.base import setting
from trajbench.estimators.trained import Trained
from trajbench.estimators.velocity.splicing import SplicingMethod, off_the_line, solution
from trajbench.fits.direct import CellTables, Direct
from trajbench.fits.fit import Solution
from trajbench.fits.kinetics import Kinetics
from trajbench.numerics.neighbours import Neighbours
from trajbench.numerics.networks import Draws, as_array, one_thread
from trajbench.numerics.spectrum import diffusion_space, time_from
from trajbench.numerics.stages import starting_cell

_ENTRIES_AT_ONCE = 1 << 18


@dataclass(frozen=True, eq=False)
class Portraits:
    """What a network learns from.

    Attributes
    ----------
    u, s
        (cells, genes) moments. A method may rescale them in place.
    ratio
        Each gene's steady-state γ/β.
    order
        The cells' ranks, from 0 to 1, by diffusion distance from the root: the user's if `is_rooted`, and
        otherwise the end at which the steady-state model starts.
    """

    u: Tensor
    s: Tensor
    ratio: Tensor
    order: Tensor
    is_rooted: bool
    data: Snapshots
    neighbours: Neighbours
    draws: Draws

    def __len__(self) -> int:
        return len(self.u)

    def divided_by(self, measure: Any) -> tuple[Tensor, Tensor]:
        """Divide each gene's u and s by ``measure(table, 0)``, and return the divisors."""
        scales = [torch.maximum(measure(m, 0), 1e-4 * m.amax(0)).clamp(min=1e-20) for m in (self.u, self.s)]
        self.u.div_(scales[0])
        self.s.div_(scales[1])
        return scales[0], scales[1]

    def sample(self, size: int, n_neighbours: int) -> tuple[Tensor, Neighbours]:
        """At most `size` rows, and their neighbours among themselves."""
        rows = self.draws.rows(len(self), size).sort()[0]
        return rows, Neighbours.of(self.neighbours.x[as_array(rows)], n_neighbours)


class Network(nn.Module):
    """A model of the portraits. `read` gives (rows, genes) tables by name, "velocity" among them."""

    def __init__(self, cells: Portraits) -> None:
        super().__init__()
        self.cells, self.draws = cells, cells.draws

    def read(self, rows: Any) -> dict[str, Tensor]:
        raise NotImplementedError

    def tables(self, *names: str) -> list[Array]:
        """Some of them for all the cells."""
        n_cells, found = len(self.cells), list[Array]()
        height = max(1, _ENTRIES_AT_ONCE // self.cells.u.shape[1])
        with torch.no_grad(), one_thread():
            for start in range(0, n_cells, height):
                block = self.read(rows := slice(start, start + height))
                found = found or [np.empty((n_cells, *block[k].shape[1:]), np.float32) for k in names]
                for table, name in zip(found, names, strict=True):
                    table[rows] = as_array(block[name])
        return found


@dataclass(frozen=True, eq=False)
class Learned:
    """A network's answer.

    Attributes
    ----------
    rates, states
        The velocities, and the states that they are of if those are not the spliced moments.
    by_cell
        The names of the network's tables that are parameters of each cell and gene.
    outputs, gene_tables
        Further outputs by name. The latter have a column for each fitted gene.
    """

    network: Network
    diagnostics: Diagnostics
    rates: Array
    parameters: dict[str, Tensor] = field(default_factory=dict)
    time: Array | None = None
    states: Array | None = None
    by_cell: tuple[str, ...] = ()
    outputs: dict[str, Array] = field(default_factory=dict)
    gene_tables: dict[str, Array] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class VelocityNetwork(SplicingMethod, Trained):
    """A network on the moments.

    Parameters
    ----------
    max_epochs
        A further limit on the steps, in passes over the cells.
    """

    max_epochs: int | None = setting(None, checks.count)

    @abstractmethod
    def learn(self, cells: Portraits) -> Learned:
        """Train the network, and read it."""

    def steps_allowed(self, cells: Portraits) -> float:
        return (self.max_epochs or math.inf) * -(-len(cells) // self.batch_size)

    def solve(self, data: Snapshots, priors: Priors, rng: np.random.Generator) -> Solution:
        neighbours = self.neighbours(data)
        moments = self.moments(data, neighbours)
        columns, found = self.screened(moments)
        space = diffusion_space(moments.graph, rng)
        spliced, unspliced = off_the_line(moments, columns, found)
        root = starting_cell(space, spliced, unspliced) if priors.root is None else priors.root
        unspliced += found["ratio"].astype(np.float32) * spliced
        ranks = np.argsort(np.argsort(time_from(space, root), kind="stable")) / (len(data) - 1)
        draws = Draws(rng, self.device)
        u, s, ratio, order = map(
            draws.tensor, (np.maximum(unspliced, 0, out=unspliced), spliced.copy(), found["ratio"], ranks)
        )
        with one_thread():
            learned = self.learn(
                Portraits(u, s, ratio, order, priors.root is not None, data, neighbours, draws)
            )

        table = {name: as_array(values) for name, values in learned.parameters.items()} | {"r2": found["r2"]}
        states = spliced if learned.states is None else learned.states
        kinetics = Kinetics(
            data, priors, moments, columns, states, learned.rates, table, rng, space=space, root=root
        )
        shared = solution(kinetics, neighbours, learned.time, learned.gene_tables.get("gene_times"))
        trained = {
            k: getattr(learned.diagnostics, k) for k in ("converged", "iterations", "residual", "loss")
        }
        parts = [Direct(**learned.outputs), _Tables(learned, kinetics), *shared.parts]
        return Solution(parts, "direction", diagnostics=replace(shared.diagnostics, **trained))


@dataclass(frozen=True, eq=False)
class _Tables:
    learned: Learned
    kinetics: Kinetics

    def cell_parameters(self, name: str) -> Array:
        if name not in self.learned.by_cell:
            raise unknown_name("parameter", name, self.learned.by_cell)
        return self.kinetics.for_all_genes(*self.learned.network.tables(name))

    def portable(self) -> CellTables:
        return CellTables({name: self.cell_parameters(name) for name in self.learned.by_cell})

    def gene_velocity_sd(self) -> Array:
        return self.kinetics.for_all_genes(self.learned.gene_tables["gene_velocity_sd"])


def relaxed(start: Any, alpha: Any, beta: Tensor, gamma: Tensor, t: Tensor) -> tuple[Tensor, Tensor]:
    """`numerics.kinetics.relax`, with gradients. `start` is u and s."""
    u, s = start
    gap = gamma - beta
    gap = torch.where(gap.abs() < 1e-3 * beta, gap + (1e-3 * beta - gap).detach(), gap)
    gamma = beta + gap
    stays_u, stays_s = (-beta * t).exp(), (-gamma * t).exp()
    top_u, top_s = alpha / beta, alpha / gamma
    extra = u - top_u
    return top_u + extra * stays_u, top_s + (s - top_s) * stays_s + extra * (beta / gap) * (stays_u - stays_s)
