"""The named scenarios."""

from dataclasses import replace

import numpy as np

from .fields import product_wells, quadratic_well, switched_rate
from .scenario import Scenario

_GRADIENT = "The drift is a gradient, so with σ given the snapshots identify it wherever cells go."

_OU = Scenario(
    summary="A cloud relaxes into one well (Ornstein-Uhlenbeck), with laws in closed form",
    identifies=f"{_GRADIENT} There are no fates.",
    drift=quadratic_well(centre=[0.0, 0.0], stiffness=[1.0, 3.0]),
    sigma=0.5,
    start=[2.0, 1.0],
    spread=0.4,
    duration=1.0,
)

# The system of Lavenant, Zhang, Kim and Schiebinger (2024).
_TWO_WELLS = np.array([[1.15, 1.15, 0, 0], [-1, -1, 0, 0]])
_BISTABLE = Scenario(
    summary="Two wells in 4 dimensions; cells divide on one side only",
    identifies=f"{_GRADIENT} Growth trades against drift: without the growth prior, division looks like "
    "movement towards the growing well.",
    drift=product_wells(_TWO_WELLS, depth=1.0),
    sigma=0.5,
    birth=switched_rate(0.0, 5.0),
    start=np.zeros(4),
    spread=0.1,
    fates=dict(zip(("growing", "resting"), _TWO_WELLS, strict=True)),
    duration=0.75,
)

# After the same paper, but these constants are our own.
_ANGLES, _RADII = np.pi * np.array([1 / 6, 5 / 6, -1 / 2]), np.array([0.95, 1.05, 1.0])
_THREE_WELLS = np.column_stack([_RADII * np.cos(_ANGLES), _RADII * np.sin(_ANGLES), np.zeros((3, 2))])
_TRISTABLE = Scenario(
    summary="Three wells in 4 dimensions, without growth",
    identifies=_GRADIENT,
    drift=product_wells(_THREE_WELLS, depth=4.0),
    sigma=0.5,
    start=np.zeros(4),
    spread=0.15,
    fates=dict(zip(("right", "left", "down"), _THREE_WELLS, strict=True)),
    duration=0.4,
)

SCENARIOS = {
    "ou": _OU,
    "bistable": _BISTABLE,
    "bistable-sparse": replace(_BISTABLE, n_times=50, n_cells=20),
    "bistable-dense": replace(_BISTABLE, n_times=6, n_cells=500),
    "tristable": _TRISTABLE,
    "tristable-sparse": replace(_TRISTABLE, n_times=50, n_cells=20),
    "tristable-dense": replace(_TRISTABLE, n_times=6, n_cells=500),
}
