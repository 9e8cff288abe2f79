"""Expression that narrows as cells mature, on a known gene network: what entropy scores assume."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from trajbench.core import checks
from trajbench.core.types import Array

from .counts import CALIBRATION_CELLS, Counts, Sequencer
from .observation import Instrument
from .process import Process

_LINKS, _MOST_GENES = 3, 5000


@dataclass(frozen=True, eq=False, kw_only=True)
class Narrowing(Counts):
    """Counts of genes on a network grown by preferential attachment, which is given as a prior.

    Maturity runs from 0 to 1 along the first axis. At 0 every gene is on, and hubs most. As it rises the hubs
    lose their lead, and a programme takes over: for each gene, a random wave in the expression axes.

    Parameters
    ----------
    narrowing
        The height of the programme at maturity 1, in log expression.
    """

    n_genes: int = 300
    library_size: float = 5000
    narrowing: float = 3.0

    def check(self, process: Process) -> None:
        checks.whole(_LINKS + 2, _MOST_GENES)("n_genes", self.n_genes)
        checks.within("narrowing", self.narrowing, 0, 20)

    def instrument(
        self, process: Process, draw: Callable[[int], Array], rng: np.random.Generator
    ) -> Instrument:
        self.check(process)
        pilot, network = draw(CALIBRATION_CELLS), _attached(self.n_genes, rng)
        first, last = np.quantile(pilot[:, 0], [0, 1])
        span = last - first or 1.0
        waves = 2 * np.pi * rng.standard_normal((process.dim, self.n_genes)) / span
        phases, hubs = rng.uniform(0, 2 * np.pi, self.n_genes), 0.5 * np.log(network.sum(axis=1))

        def shares(cells: Array) -> Array:
            maturity = np.maximum(cells[:, :1] - first, 0) / span
            programme = self.narrowing * np.sqrt(maturity) * np.sin(cells[:, : process.dim] @ waves + phases)
            return softmax((1 - maturity) * hubs + programme, axis=1)

        sequencer = Sequencer(self, shares, pilot, rng)
        sequencer.network = network
        return sequencer


def _attached(n_genes: int, rng: np.random.Generator) -> Array:
    """Each new gene links to a few earlier ones, chosen by their degree."""
    network = np.zeros((n_genes, n_genes))
    network[:_LINKS, :_LINKS] = 1 - np.eye(_LINKS)
    degrees = network.sum(axis=1)
    for gene in range(_LINKS, n_genes):
        partners = rng.choice(n_genes, _LINKS, replace=False, p=degrees / degrees.sum())
        network[gene, partners] = network[partners, gene] = 1
        degrees[partners] += 1
        degrees[gene] = _LINKS
    return network
