"""A process and the design of an experiment on it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from trajbench.core import checks
from trajbench.core.errors import InputError
from trajbench.core.priors import Priors
from trajbench.core.snapshots import Snapshots
from trajbench.core.truth import Simulation
from trajbench.core.types import Array, Seed

from .fields import Field
from .process import Process
from .truth import SimulatedTruth, nearest_centre

MAX_CELLS = 10_000_000
_MAX_HELD_OUT = 5


@dataclass(frozen=True, eq=False, kw_only=True)
class Scenario:
    """Every field is a keyword of `trajbench.simulate`.

    Parameters
    ----------
    summary, identifies
        What the system is, and what its snapshots can and cannot reveal.
    drift, sigma, birth, death
        The process. A rate of None is switched off.
    start, spread
        The mean and standard deviation of the cells at time 0.
    step
        The longest step of the integrator.
    fates
        The centre of each fate's region. A cell's fate is the nearest centre at time `duration`.
    duration, n_times, n_cells
        `n_cells` are observed at each of `n_times` evenly spaced times from 0 to `duration`.
    """

    summary: str
    identifies: str
    drift: Field
    sigma: float
    birth: Field | None = None
    death: Field | None = None
    start: Any
    spread: float
    step: float = 1e-3
    fates: Mapping[str, Any] = field(default_factory=dict)
    duration: float
    n_times: int = 11
    n_cells: int = 100

    def __post_init__(self) -> None:
        for name in ("sigma", "spread", "step", "duration"):
            checks.positive(name, getattr(self, name))
        total = checks.count("n_times", self.n_times, least=2) * checks.count("n_cells", self.n_cells)
        if total > MAX_CELLS:
            raise InputError(f"n_times × n_cells is {total:,}, and the limit is {MAX_CELLS:,}.")
        for name in ("drift", "birth", "death"):
            value = getattr(self, name)
            if not isinstance(value, Field) and (value is not None or name == "drift"):
                raise InputError(f"{name} must be a Field from trajbench.simulators.fields, not {value!r}.")
        checks.points("start", [self.start], self.drift.width)

    @property
    def process(self) -> Process:
        start = np.asarray(self.start, dtype=float)
        return Process(self.drift, self.sigma, start, self.spread, self.step, self.birth, self.death)

    def simulate(self, rng: Seed = None) -> Simulation:
        """Run the experiment. Rows are shuffled, and the priors are exact."""
        rng, process = checks.generator(rng), self.process
        times = np.linspace(0, self.duration, self.n_times)
        x = np.vstack([process.snapshot(t, self.n_cells, rng) for t in times])
        order = rng.permutation(len(x))
        data = Snapshots(x[order], np.repeat(times, self.n_cells)[order])
        truth = SimulatedTruth(process, data, self.fates)
        return Simulation(data, self._priors(data, truth), truth, _midpoints(times), self.identifies)

    def _priors(self, data: Snapshots, truth: SimulatedTruth) -> Priors:
        first, last = data.rows_by_time[0], data.rows_by_time[-1]
        root = first[np.argmin(((data.x[first] - self.start) ** 2).sum(axis=1))]
        priors = Priors(sigma=self.sigma, root=int(root))
        if self.fates:
            fate = nearest_centre(self.fates, data.x[last])
            reached = {name: last[fate == k] for k, name in enumerate(self.fates) if k in fate}
            priors = priors.replace(terminal=reached)
        if truth.process.rates:
            priors = priors.replace(growth=truth.growth(), population={t: truth.mass(t) for t in data.times})
        return priors


def _midpoints(times: Array) -> Array:
    """The middles of a few intervals, spread evenly over the course."""
    n = min(_MAX_HELD_OUT, len(times) - 1)
    intervals = ((np.arange(n) + 0.5) * (len(times) - 1) / n).astype(int)
    return (times[intervals] + times[intervals + 1]) / 2
