"""Cells that roll down a potential, without growth."""

from collections.abc import Mapping, Sequence

import numpy as np

from ..design import Design
from ..fields import linear
from ..potentials import double_well, gaussian_wells, product_wells, valleys
from ..process import Process
from ..scenario import Scenario

GRADIENT = "The drift is a gradient, so with σ given the snapshots identify it wherever cells go."
SPARSE, DENSE = Design(n_times=50, n_cells=20), Design(n_times=6, n_cells=500)


def star(fates: Mapping[str, object]) -> list[tuple[str, str]]:
    """The topology of fates that part at one point."""
    return [("start", "fork"), *(("fork", name) for name in fates)]


def tree(
    offsets: Mapping[str, Sequence[float]],
    weights: Sequence[float] | None = None,
    topology: Sequence[tuple[str, str]] | None = None,
) -> Process:
    """Cells run from 0 to about 4 along the first axis, and each fate's valley turns aside at two forks."""
    shares, table = np.ones(len(offsets)) if weights is None else weights, list(offsets.values())
    return Process(
        drift=valleys(2, table, shares, forks=(1.3, 2.8), speed=4.0, width=0.12, depth=0.32),
        sigma=0.5,
        start=np.zeros(2),
        spread=0.1,
        duration=1.0,
        fates={name: (4.0, sum(turns)) for name, turns in offsets.items()} if len(offsets) > 1 else {},
        topology=topology or star(offsets),
    )


def random_landscape(rng: np.random.Generator) -> Process:
    """Two to four wells of random depth and width, in 2 to 5 dimensions."""
    dim, n_wells = int(rng.integers(2, 6)), int(rng.integers(2, 5))
    while True:
        wells = rng.standard_normal((n_wells, dim))
        wells *= rng.uniform(1.1, 1.5, (n_wells, 1)) / np.linalg.norm(wells, axis=1, keepdims=True)
        if (np.linalg.norm(wells[:, None] - wells, axis=2) + 9 * np.eye(n_wells)).min() > 1.6:
            break
    fates = {f"well {k + 1}": well for k, well in enumerate(wells)}
    return Process(
        drift=gaussian_wells(wells, rng.uniform(2.5, 3.2, n_wells), rng.uniform(0.5, 0.6, n_wells), 0.5),
        sigma=rng.uniform(0.4, 0.6),
        start=wells.mean(axis=0) / 2,
        spread=0.2,
        duration=1.2,
        fates=fates,
        topology=star(fates),
    )


BIFURCATION = tree({"up": (1, 0), "down": (-1, 0)})
_TWO_LEVELS = {"up up": (1, 0.5), "up down": (1, -0.5), "down up": (-1, 0.5), "down down": (-1, -0.5)}
_TWO_LEVEL_EDGES = [*star({"up": 0, "down": 0}), *((name.split()[0], name) for name in _TWO_LEVELS)]

# After Lavenant, Zhang, Kim and Schiebinger (2024), but these constants are our own.
_ANGLES, _RADII = np.pi * np.array([1 / 6, 5 / 6, -1 / 2]), np.array([0.95, 1.05, 1.0])
_WELLS = np.column_stack([_RADII * np.cos(_ANGLES), _RADII * np.sin(_ANGLES), np.zeros((3, 2))])
_WELL_FATES = dict(zip(("right", "left", "down"), _WELLS, strict=True))
_TRISTABLE = Scenario(
    Process(
        drift=product_wells(_WELLS, depth=4.0),
        sigma=0.5,
        start=np.zeros(4),
        spread=0.15,
        duration=0.4,
        step=1e-3,
        fates=_WELL_FATES,
        topology=star(_WELL_FATES),
    ),
    summary="Three wells in 4 dimensions",
    identifies=GRADIENT,
)

SCENARIOS = {
    "ou": Scenario(
        Process(drift=linear(-np.diag([1.0, 3.0])), sigma=0.5, start=[2.0, 1.0], spread=0.4, duration=1.0),
        summary="A cloud relaxes into one well (Ornstein-Uhlenbeck), with laws in closed form",
        identifies=f"{GRADIENT} There are no fates.",
    ),
    "line": Scenario(
        tree({"end": (1, -1)}, topology=[("start", "end")]),
        summary="One curved valley",
        identifies=f"{GRADIENT} There are no fates.",
    ),
    "bifurcation": Scenario(BIFURCATION, summary="A valley that forks", identifies=GRADIENT),
    "three-fates": Scenario(
        tree({"up": (1.2, 0), "middle": (0, 0), "down": (-1.2, 0)}, weights=(1, 0.3, 1)),
        summary="A valley that splits in three",
        identifies=GRADIENT,
    ),
    "tree": Scenario(
        tree(_TWO_LEVELS, topology=_TWO_LEVEL_EDGES),
        design=Design(n_cells=200),
        summary="Two levels of forks, and four fates",
        identifies=GRADIENT,
    ),
    "rare-fate": Scenario(
        tree({"common": (0.3, 0), "rare": (-1, 0)}, weights=(1, 0.2)),
        design=Design(n_cells=400),
        summary="A fork whose side branch takes 2% of the cells",
        identifies=f"{GRADIENT} The rare branch has about 8 cells at each time, so its share is uncertain.",
    ),
    "shifting": Scenario(
        Process(
            drift=double_well(2, square=-1.5, widening=2.0, slide=-0.8, stiffness=6.0),
            sigma=0.5,
            start=[0.0, 0.0],
            spread=0.2,
            duration=2.0,
            fates={"left": [-1.0], "right": [1.0]},
            topology=star({"left": 0, "right": 0}),
        ),
        summary="A landscape that changes in time: one well slides, and splits in two",
        identifies=f"{GRADIENT} It holds only at each time, so one drift for all times is wrong.",
    ),
    "tristable": _TRISTABLE,
    "tristable-sparse": _TRISTABLE.changed(design=SPARSE, summary="tristable, 50 times × 20 cells"),
    "tristable-dense": _TRISTABLE.changed(design=DENSE, summary="tristable, 6 times × 500 cells"),
    "mfl-a": Scenario(
        Process(
            drift=double_well(10, square=2.25, widening=0.0, slide=1.0, stiffness=20.0),
            sigma=0.5,
            start=np.zeros(10),
            spread=0.1,
            duration=1.25,
            fates={"left": [-1.5], "right": [1.5]},
            topology=star({"left": 0, "right": 0}),
        ),
        design=Design(n_times=10, n_cells=[64, *[8] * 8, 64]),
        summary="Simulation A of Chizat et al. (2022): two sliding wells in 10 dimensions; few inner cells",
        identifies=f"{GRADIENT} The landscape moves, so one drift for all times is wrong.",
    ),
    "random-landscape": Scenario(
        random_landscape,
        summary="A new landscape for each seed: 2 to 4 wells in 2 to 5 dimensions",
        identifies=GRADIENT,
    ),
}
