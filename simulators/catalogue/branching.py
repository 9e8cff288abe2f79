"""Cells that divide and die at rates that depend on their state."""

from dataclasses import replace

import numpy as np

from trajbench.core.types import Array

from ..circuits import gene_circuit
from ..design import Design
from ..fields import hill_rate, switched_rate
from ..observation import Coordinates
from ..potentials import product_wells
from ..process import Process
from ..scenario import Scenario
from .landscapes import BIFURCATION, DENSE, GRADIENT, SPARSE, star

_TRADE = "Growth trades against drift: without the growth prior, division looks like movement."
_THREE_GENES = np.array([[0.5, -1, -10], [-0.5, 1, -10], [0, 0, 1]])


def _two_wells(
    dim: int, growing: float, resting: float, depth: float, stiffness: float, **rest: float
) -> Process:
    wells = np.outer([growing, resting], np.arange(dim) < 2)
    fates = dict(zip(("growing", "resting"), wells, strict=True))
    return Process(
        drift=product_wells(wells, depth, stiffness),
        sigma=rest["sigma"],
        birth=switched_rate(0.0, rest["birth"]),
        start=np.zeros(dim),
        spread=0.1,
        duration=rest["duration"],
        step=1e-3,
        fates=fates,
        topology=star(fates),
    )


def _moving_and_quiet(n: int, rng: np.random.Generator) -> Array:
    return np.array([[2, 0.2, 0], [0, 0, 2]])[rng.integers(2, size=n)]


def _three_gene(signal: float, division: float, unit: float, duration: float) -> Process:
    """`unit` is the length of one unit of time on the equations' own clock."""
    return Process(
        drift=gene_circuit(_THREE_GENES, basal=(signal, signal, 0), production=unit, decay=0.4 * unit),
        sigma=np.array([0.05, 0.05, 0.01]) * np.sqrt(unit),
        birth=hill_rate(division * unit, axis=1),
        start=_moving_and_quiet,
        spread=0.1,
        duration=duration,
        nonnegative=True,
        fates={"dividing": (0.4, 2, 0), "quiescent": (0, 0, 2)},
        network=np.sign(_THREE_GENES),
    )


_BISTABLE = Scenario(
    _two_wells(4, 1.15, -1.0, depth=1.0, stiffness=0.0, sigma=0.5, birth=5.0, duration=0.75),
    summary="Two wells in 4 dimensions, with division on one side (Lavenant et al. 2024)",
    identifies=f"{GRADIENT} {_TRADE}",
)
_NOT_GRADIENT = f"The drift is not a gradient, and the quiescent cluster does not feed the other. {_TRADE}"

SCENARIOS = {
    "bistable": _BISTABLE,
    "bistable-sparse": _BISTABLE.changed(design=SPARSE, summary="bistable, 50 times × 20 cells"),
    "bistable-dense": _BISTABLE.changed(design=DENSE, summary="bistable, 6 times × 500 cells"),
    "mfl-b": Scenario(
        _two_wells(10, 1.4, -1.25, depth=1.25, stiffness=20.0, sigma=1.0, birth=10.0, duration=0.5),
        design=Design(n_times=10, n_cells=50),
        summary="Simulation B of Chizat et al. (2022): two wells in 10 dimensions, with growth",
        identifies=f"{GRADIENT} {_TRADE}",
    ),
    "birth-death": Scenario(
        replace(BIFURCATION, birth=switched_rate(1.5, 3.5, axis=1), death=switched_rate(2.5, 0.5, axis=1)),
        design=Design(n_cells=200, founders=200),
        summary="A fork with birth and death, and few founders, so that cells have relatives",
        identifies=f"{GRADIENT} {_TRADE} Only birth minus death shows in the laws.",
    ),
    "three-gene": Scenario(
        _three_gene(signal=1.0, division=0.065, unit=8.0, duration=4.0),
        Coordinates(axes=(0, 1)),
        Design(n_times=5, n_cells=(400, 442, 530, 690, 969)),
        summary="The three-gene circuit as DeepRUOT has it (Zhang et al. 2025), with the third gene hidden",
        identifies=f"{_NOT_GRADIENT} The two genes shown are not exactly Markov.",
    ),
    "three-gene-tigon": Scenario(
        _three_gene(signal=0.8, division=0.05, unit=1.0, duration=40.0),
        design=Design(n_times=5, n_cells=(400, 433, 518, 682, 914)),
        summary="The three-gene circuit as TIGON has it (Sha et al. 2024)",
        identifies=_NOT_GRADIENT,
    ),
}
