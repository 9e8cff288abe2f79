"""Spliced and unspliced counts in one snapshot, with the known traps for RNA velocity."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy.special import expit

from trajbench.core.types import Array

from ..counts import Counts
from ..design import Design
from ..fields import linear
from ..process import Process
from ..scenario import Scenario
from ..splicing import Kinetics, Schedule
from .landscapes import BIFURCATION

_GENES, _HOURS = 100, 20.0
SEQUENCING = Counts(n_genes=400, library_size=5000, overdispersion=0.02, dropout=0.0)
_RATIOS = (
    "A snapshot fixes each gene's rates only up to a common factor, so only signs and ratios are identified."
)


def gene_rates(rng: np.random.Generator, speed: float = 1.0) -> tuple[Array, Array, Array]:
    """Transcription, splicing and degradation for each gene."""
    alpha, beta, gamma = (speed * rng.lognormal(np.log(median), 0.3, _GENES) for median in (10, 0.6, 0.3))
    return alpha, beta, gamma


def _clock(kinetics: Kinetics, **changes: Any) -> Process:
    """A process whose one axis is the time."""
    clock = Process(
        drift=linear([[0.0]], 1.0), sigma=0.0, start=[0.0], duration=_HOURS, step=0.2, kinetics=kinetics
    )
    return replace(clock, **{"topology": [("start", "end")], **changes})


def _switches(rng: np.random.Generator, burst_size: float | None = None) -> Process:
    """Each gene comes on, and later goes off."""
    alpha, beta, gamma = gene_rates(rng)
    on = rng.uniform(0, 0.4 * _HOURS, _GENES)
    schedule = Schedule(
        np.stack([on, on + rng.uniform(0.25, 0.5, _GENES) * _HOURS]), np.outer([0.02, 1, 0.02], alpha)
    )
    return _clock(Kinetics(transcription=schedule, splicing=beta, degradation=gamma, burst_size=burst_size))


def _boost(rng: np.random.Generator) -> Process:
    """Each gene comes on at once, and late in the course its transcription rises fivefold."""
    alpha, beta, gamma = gene_rates(rng)
    switches = np.stack([np.full(_GENES, 1e-9), rng.uniform(0.8, 0.9, _GENES) * _HOURS])
    schedule = Schedule(switches, np.outer([0.02, 1, 5], alpha))
    return _clock(Kinetics(transcription=schedule, splicing=beta, degradation=gamma))


def driven_by(alpha: Array, slopes: Array, offsets: Array) -> Callable[[Array], Array]:
    """Transcription that rises from nearly 0 to `alpha` as a sigmoid of the state."""
    return lambda x: alpha * (0.02 + expit(x[:, : len(slopes)] @ slopes + offsets))


def fork(rng: np.random.Generator, regimes: bool = False) -> Process:
    """Each gene answers to one random line across the fork."""
    alpha, beta, gamma = gene_rates(rng, speed=_HOURS)
    angles, along = rng.uniform(0, 2 * np.pi, _GENES), rng.uniform(0.3, 3.2, _GENES)
    slopes = 5 * np.stack([np.cos(angles), np.sin(angles)])
    factors = 4.0 ** rng.choice([-1, 1], _GENES)

    def by_branch(x: Array) -> Array:
        return gamma * factors ** expit(10 * (x[:, 1:] - 0.4))

    transcription = driven_by(alpha, slopes, -along * slopes[0])
    kinetics = Kinetics(
        transcription=transcription, splicing=beta, degradation=by_branch if regimes else gamma
    )
    return replace(BIFURCATION, kinetics=kinetics)


def _steady(rng: np.random.Generator) -> Process:
    """Cells differ along one axis, and each stays at its equilibrium."""
    alpha, beta, gamma = gene_rates(rng)
    transcription = driven_by(alpha, rng.normal(0, 2, (1, _GENES)), rng.normal(0, 1, _GENES))
    kinetics = Kinetics(transcription=transcription, splicing=beta, degradation=gamma)
    return _clock(kinetics, drift=linear([[0.0]]), spread=1.0, topology=())


def _scenario(process: Any, summary: str, identifies: str) -> Scenario:
    design = Design(n_times=100, n_cells=15, pooled=True)
    return Scenario(process, SEQUENCING, design, summary=summary, identifies=identifies)


SCENARIOS = {
    "splicing": _scenario(
        _switches, "100 genes switch on and off, in closed form, among 300 steady ones", _RATIOS
    ),
    "splicing-bursts": _scenario(
        partial(_switches, burst_size=4.0),
        "The same with whole molecules, made in bursts",
        f"{_RATIOS} One cell's ds/dt is partly the luck of its last bursts.",
    ),
    "splicing-branching": _scenario(
        fork,
        "Transcription driven by a fork",
        f"{_RATIOS} Transcription changes smoothly, so an on-off model is only approximate.",
    ),
    "splicing-regimes": _scenario(
        partial(fork, regimes=True),
        "A trap: degradation is four times faster or slower on one branch",
        "No one set of rates fits both branches, so one steady-state line misleads on both.",
    ),
    "splicing-boost": _scenario(
        _boost,
        "A trap: transcription rises fivefold late in the course",
        "Constant rates cannot fit the boost, and read rising genes as falling.",
    ),
    "splicing-steady": _scenario(
        _steady,
        "A trap: every cell is at equilibrium",
        "Every velocity is 0 and there is no order to find. Any direction that a method reports is noise.",
    ),
}
