"""Populations that divide and die, by two routes: real branching, and single paths weighted by growth."""

from dataclasses import dataclass

import numpy as np
from scipy.special import exprel, logsumexp

from trajbench.core.errors import InputError
from trajbench.core.types import Array
from trajbench.numerics.sampling import thin

from .process import Process

MAX_POPULATION = 20_000_000
_MASS_KNOTS = 100


@dataclass(frozen=True, eq=False)
class Population:
    """Living cells and their family trees. Cell i is node ``nodes[i]``, and a founder's parent is −1."""

    cells: Array
    nodes: Array
    parents: Array
    born: Array

    def take(self, rows: Array) -> Population:
        """These cells, with only their own ancestors."""
        kept, front = np.zeros(len(self.parents), dtype=bool), self.nodes[rows]
        while len(front := front[front >= 0]):
            kept[front] = True
            front = np.unique(self.parents[front])
        renamed = np.append(np.cumsum(kept) - 1, -1)
        return Population(
            self.cells[rows], renamed[self.nodes[rows]], renamed[self.parents[kept]], self.born[kept]
        )


def grow(process: Process, t: float, n_founders: int, rng: np.random.Generator) -> Population:
    """Every living descendant of new founders at time `t`.

    Offspring are placed every few steps. Their number follows the birth-death law for the rates met along
    the path, so the expected population is exact.
    """
    cells, nodes, n_nodes = process.founders(n_founders, rng), np.arange(n_founders), n_founders
    parents, born = [np.full(n_founders, -1)], [np.zeros(n_founders)]
    if process.equation.rates is None:
        return Population(process.advance(cells, 0, t, rng)[0], nodes, parents[0], born[0])
    for start, stop in process.rounds(0, t):
        cells, totals = process.advance(cells, start, stop, rng, with_rates=True)
        sizes = _offspring(totals[:, 0], totals[:, 1], stop, rng)
        cells, nodes, new = (
            np.repeat(cells, sizes, axis=0),
            np.repeat(nodes, sizes),
            np.repeat(sizes > 1, sizes),
        )
        parents.append(nodes[new])
        born.append(np.full(len(parents[-1]), stop))
        nodes[new] = np.arange(n_nodes, n_nodes := n_nodes + len(parents[-1]))
    return Population(cells, nodes, np.concatenate(parents), np.concatenate(born))


def snapshot(process: Process, t: float, n: int, n_founders: int, rng: np.random.Generator) -> Population:
    """`n` cells taken from a population of their own. It gets more founders if it is too small."""
    while len((population := grow(process, t, n_founders, rng)).cells) < n:
        n_founders = int(n_founders * min(8, 1.3 * n / max(1, len(population.cells)))) + 1
        if n_founders > MAX_POPULATION:
            raise too_few(t)
    return population.take(rng.choice(len(population.cells), n, replace=False))


def law(process: Process, t: float, n: int, rng: np.random.Generator) -> Array:
    """`n` unrelated cells from an endless population: single paths, kept as often as they grew."""
    batches, log_weights = [], np.empty(0)
    while True:
        cells, totals = process.advance(process.founders(n, rng), 0, t, rng, with_rates=True)
        batches.append(cells)
        log_weights = np.append(log_weights, totals[:, 0] - totals[:, 1])
        weights = np.exp(log_weights - log_weights.max())
        if weights.sum() >= n or len(batches) >= 50:  # enough that no cell is drawn twice
            return np.vstack(batches)[thin(weights, n, rng)]


def log_masses(process: Process, n_paths: int) -> tuple[Array, Array]:
    """Times, and the log of the mean number of a founder's descendants at each. The same for every seed."""
    knots, rng = np.linspace(0, process.duration, _MASS_KNOTS + 1), np.random.default_rng(0)
    cells, log_weights, masses = process.founders(n_paths, rng, with_rna=False), np.zeros(n_paths), [0.0]
    for k in range(_MASS_KNOTS):
        cells, totals = process.advance(cells, knots[k], knots[k + 1], rng, with_rates=True)
        log_weights += totals[:, 0] - totals[:, 1]
        masses.append(logsumexp(log_weights) - np.log(n_paths))
    return knots, np.array(masses)


def too_many(t: float) -> InputError:
    return InputError(
        f"The population passes {MAX_POPULATION:,} cells by time {t:g}. Lower the birth rate, the duration "
        "or the number of cells."
    )


def too_few(t: float) -> InputError:
    return InputError(f"The population dies out before time {t:g}. Lower the death rate.")


def _offspring(birth: Array, death: Array, t: float, rng: np.random.Generator) -> Array:
    """Family sizes of a linear birth-death process with these integrated rates (Kendall 1948)."""
    if np.exp(np.minimum(birth - death, 50)).sum() > MAX_POPULATION:
        raise too_many(t)
    exposure = exprel(birth - death)
    mean_if_alive = 1 + birth * exposure
    survives = rng.random(len(birth)) >= death * exposure / mean_if_alive
    return survives * rng.geometric(1 / mean_if_alive)
