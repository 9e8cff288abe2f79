"""A process, an observation and a design, and the experiment that they make."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field, fields, replace
from functools import partial
from typing import Any

import numpy as np

from trajbench.core import checks
from trajbench.core.errors import InputError, unknown_name
from trajbench.core.snapshots import Snapshots
from trajbench.core.truth import Simulation
from trajbench.core.types import Array, Seed

from . import populations
from .design import Design
from .dimension import with_dimension
from .observation import Coordinates, Observation
from .populations import Population
from .priors import priors_for
from .process import Process
from .sample import Sample
from .slices import Slices
from .truth import SimulatedTruth

_PILOT_PATHS, _CALIBRATION_TIMES = 256, 20


@dataclass(frozen=True, eq=False)
class Scenario:
    """All that defines a simulated experiment but its seed.

    Parameters
    ----------
    process
        A process, or a function that draws a new one from a random generator for each simulation.
    summary, identifies
        What the system is, and what its snapshots can and cannot reveal.
    """

    process: Process | Callable[[np.random.Generator], Process]
    observation: Observation = field(default_factory=Coordinates)
    design: Design = field(default_factory=Design)
    slices: Slices = field(default_factory=Slices)
    _: KW_ONLY
    summary: str = ""
    identifies: str = ""

    def __post_init__(self) -> None:
        kinds = {"process": Process, "observation": Observation, "design": Design, "slices": Slices}
        for name, kind in kinds.items():
            part = getattr(self, name)
            if not isinstance(part, kind) and not (name == "process" and callable(part)):
                raise InputError(f"{name} must be a trajbench.simulators {kind.__name__}, not {part!r}.")

    def changed(self, **changes: Any) -> Scenario:
        """A copy in which each keyword replaces a whole part, or the setting of that name in one.

        `dimension` adds axes of pure noise to the process, until it has that many.
        """
        if "dimension" in changes:
            dimension = changes.pop("dimension")
            rest = self.changed(**changes)
            if getattr(rest.observation, "axes", None) is not None:
                raise InputError("dimension cannot be raised where the observation hides some axes.")
            return replace(rest, process=_altered(rest.process, partial(with_dimension, dimension=dimension)))
        whole = replace(self, **{f.name: changes.pop(f.name) for f in fields(self) if f.name in changes})
        parts = {"observation": whole.observation, "design": whole.design, "slices": whole.slices}
        owners = {f.name: name for name, part in {"process": Process, **parts}.items() for f in fields(part)}  # type: ignore[arg-type]
        settings: dict[str, dict[str, Any]] = {name: {} for name in ("process", *parts)}
        for key, value in changes.items():
            if key not in owners:
                raise unknown_name("setting of the scenario", key, [*owners, "observation", "dimension"])
            settings[owners[key]][key] = value
        if "n_times" in changes:
            settings["design"].setdefault("times", None)
        made = {name: replace(part, **settings[name]) for name, part in parts.items()}  # type: ignore[type-var]
        alter = partial(replace, **settings["process"])
        process = _altered(whole.process, alter) if settings["process"] else whole.process
        return replace(whole, process=process, **made)  # type: ignore[arg-type]

    def check(self) -> None:
        """Raise InputError for a bad setting, without running the experiment."""
        self.observation.check(self._plan(np.random.default_rng(0))[0])

    def _plan(self, rng: np.random.Generator) -> tuple[Process, Array, Array, Array]:
        """The process, the times, the number of cells at each, and the held-out times."""
        process = self.process if isinstance(self.process, Process) else self.process(rng)
        times, sizes = self.design.schedule(process.duration)
        if (
            process.equation.migration is not None
            and self.design.pooled
            and (self.slices.rotation or self.slices.shift)
        ):
            raise InputError(
                "Slices cannot be pooled while each has a frame of its own. Set rotation and shift to 0."
            )
        return process, times, sizes, self.design.held_out_times(times)

    def simulate(self, rng: Seed = None) -> Simulation:
        """Run the experiment. Rows are shuffled, and carry no names or labels."""
        rng = checks.generator(rng)
        process, times, sizes, held_out = self._plan(rng)
        spatial = process.equation.migration is not None
        self._pilot(process, times, sizes)

        taken = [self._take(process, t, n, rng) for t, n in zip(times, sizes, strict=True)]
        spots = [
            self.slices.spots(p.cells[:, process.space], rng) if spatial else np.arange(len(p.cells))
            for p in taken
        ]
        offsets = np.cumsum([0, *(numbers.max() + 1 for numbers in spots)])
        rows = rng.permutation(offsets[-1])[
            np.concatenate([s + k for s, k in zip(spots, offsets, strict=False)])
        ]
        sample = Sample.of(np.vstack([p.cells for p in taken]), np.repeat(times, sizes), rows)

        def draw(n: int) -> Array:
            each = n // _CALIBRATION_TIMES
            spread = np.linspace(times[0], times[-1], _CALIBRATION_TIMES)
            return np.vstack([populations.law(process, t, each, rng) for t in spread])

        instrument = self.observation.instrument(process, draw, rng)
        measured = sample.measure(instrument, rng, batch_effects=self.observation.batch_effect > 0)
        frames = self.slices.motions(sample.cells[:, process.space], len(times), rng) if spatial else None
        truth = SimulatedTruth(process, instrument, self.slices, sample, _joined_trees(taken, rows), frames)
        if frames is not None:
            turns, shifts = (part[np.searchsorted(times, sample.row_time)] for part in frames)
            measured["spatial"] = np.einsum("nij,nj->ni", turns, truth.aligned()) + shifts
        data = Snapshots(**measured, time=None if self.design.pooled else sample.row_time, copy=False)
        priors = priors_for(truth, self.design, rng)
        return Simulation(data, priors, truth, held_out, self.identifies)

    def _founders(self, process: Process, n: int) -> int:
        return n if process.equation.rates is None else self.design.founders or max(200, 4 * n)

    def _pilot(self, process: Process, times: Array, sizes: Array) -> None:
        """Run a few paths first, so that a scenario that would explode stops at once."""
        masses = np.interp(times, *populations.log_masses(process, _PILOT_PATHS))
        for t, n, log_mass in zip(times, sizes, masses, strict=True):
            if np.log(self._founders(process, n)) + log_mass > np.log(populations.MAX_POPULATION):
                raise populations.too_many(t)
            if np.log(n) - log_mass > np.log(populations.MAX_POPULATION):
                raise populations.too_few(t)

    def _take(self, process: Process, t: float, n: int, rng: np.random.Generator) -> Population:
        if process.equation.migration is None or self.slices.overlap == 1:
            return populations.snapshot(process, t, n, self._founders(process, n), rng)
        whole = round(n / self.slices.overlap)
        tissue = populations.snapshot(process, t, whole, self._founders(process, whole), rng)
        return tissue.take(self.slices.crop(tissue.cells[:, process.space], n, rng))


def _altered(process: Any, alter: Callable[[Process], Process]) -> Any:
    return alter(process) if isinstance(process, Process) else lambda rng: alter(process(rng))


def _joined_trees(taken: list[Population], rows: Array) -> dict[str, Array]:
    """The trees of all the snapshots as columns of one table. `rows` has the row of each cell taken."""
    offsets = np.cumsum([0, *(len(p.parents) for p in taken)])
    numbered = list(zip(taken, offsets, strict=False))
    row = np.full(offsets[-1], -1)
    row[np.concatenate([p.nodes + k for p, k in numbered])] = rows
    parent = np.concatenate([np.where(p.parents < 0, -1, p.parents + k) for p, k in numbered])
    return {"parent": parent, "born": np.concatenate([p.born for p in taken]), "row": row}
