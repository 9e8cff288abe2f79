"""A scenario is a process, an observation of it and a design. `docs/simulators.md` shows how to make one."""

from .counts import Counts
from .design import Design
from .fields import gradient_flow
from .observation import Coordinates, Lift
from .potency import Narrowing
from .process import Process
from .scenario import Scenario
from .slices import Slices
from .splicing import Kinetics, Schedule

__all__ = [
    "Coordinates",
    "Counts",
    "Design",
    "Kinetics",
    "Lift",
    "Narrowing",
    "Process",
    "Scenario",
    "Schedule",
    "Slices",
    "gradient_flow",
]
