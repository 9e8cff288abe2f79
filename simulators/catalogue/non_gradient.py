"""Drifts with a rotational part, which transport methods assume away."""

import numpy as np

from trajbench.core.types import Array

from ..circuits import gene_circuit, limit_cycle
from ..design import Design
from ..fields import linear
from ..process import Process
from ..scenario import Scenario
from .landscapes import star

_CYCLE_STIFFNESS, _CYCLE_SIGMA = 4.0, 0.3
PARTLY = "The drift is not a gradient. Snapshots identify only the part of it that changes the law."
_TOGGLE = np.array([[0, -4.0], [-4.0, 0]])


def _on_the_cycle(n: int, rng: np.random.Generator) -> Array:
    """The steady law, in which the squared radius is normal."""
    radii = np.sqrt(np.abs(rng.normal(1, _CYCLE_SIGMA / np.sqrt(_CYCLE_STIFFNESS), n)))
    angles = rng.uniform(0, 2 * np.pi, n)
    return radii[:, None] * np.column_stack([np.cos(angles), np.sin(angles)])


def _network() -> Array:
    """Genes 0 and 1 repress each other. Each heads a cascade, whose end represses the other cascade."""
    regulation = np.zeros((8, 8))
    for head, other, cascade in ((0, 1, (2, 3, 4)), (1, 0, (5, 6, 7))):
        regulation[head, other] = -4
        regulation[cascade, (head, *cascade[:-1])] = 0.8
        regulation[7 - cascade[0], cascade[-1]] = -1
    return regulation


SCENARIOS = {
    "limit-cycle": Scenario(
        Process(
            drift=limit_cycle(_CYCLE_STIFFNESS, turning=3.0),
            sigma=_CYCLE_SIGMA,
            start=_on_the_cycle,
            duration=1.0,
            topology=[("a", "b"), ("b", "c"), ("c", "a")],
        ),
        summary="A cycle in steady state",
        identifies="Every snapshot has the same law, so neither the speed nor the direction of the cycle "
        "can be identified. A method that finds them has guessed.",
    ),
    "spiral": Scenario(
        Process(
            drift=linear([[-0.6, -4.0], [4.0, -0.6]]),
            sigma=0.25,
            start=[2.0, 0.0],
            spread=0.3,
            duration=1.5,
            topology=[("start", "end")],
        ),
        summary="A rotating transient, with laws in closed form",
        identifies="The path of the cloud is identified. Its spin about its own centre is not, unless the "
        "drift is taken to be the same at all times.",
    ),
    "toggle": Scenario(
        Process(
            drift=gene_circuit(_TOGGLE, basal=1.0, production=5.0, decay=1.0),
            sigma=0.2,
            start=[0.1, 0.1],
            spread=0.05,
            duration=8.0,
            nonnegative=True,
            fates={"first": (2.3, 0.2), "second": (0.2, 2.3)},
            topology=star({"first": 0, "second": 0}),
            network=np.sign(_TOGGLE),
        ),
        summary="Two genes that repress each other",
        identifies=PARTLY,
    ),
    "gene-network": Scenario(
        Process(
            drift=gene_circuit(_network(), basal=(1, 1, *[0.01] * 6), production=5.0, decay=1.0),
            sigma=0.2,
            start=np.full(8, 0.1),
            spread=0.05,
            duration=10.0,
            nonnegative=True,
            fates={"first": (2.3, 0.2), "second": (0.2, 2.3)},
            topology=star({"first": 0, "second": 0}),
            network=np.sign(_network()),
        ),
        design=Design(n_cells=200),
        summary="A switch that drives two cascades: 8 genes, with the true graph as a prior",
        identifies=PARTLY,
    ),
}
