"""When cells are taken, how many, and what the methods are told."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from trajbench.core import checks
from trajbench.core.errors import InputError, unknown_name
from trajbench.core.types import Array

MAX_CELLS = 10_000_000
PRIOR_QUALITIES = ("exact", "noisy", "wrong", "absent")
_MAX_HELD_OUT = 5


@dataclass(frozen=True, eq=False, kw_only=True)
class Design:
    """The plan of an experiment. Each snapshot is taken from a population of its own.

    Parameters
    ----------
    n_times, times
        `n_times` even times from 0 to the process's duration, unless `times` lists them.
    n_cells
        Cells at each time: one number, or one for each time.
    held_out
        Unobserved times at which laws are scored. By default, up to five midpoints between snapshots.
    pooled
        True hides the times, which leaves one snapshot of cells at every stage.
    founders
        The size at time 0 of each population that divides or dies. By default four for each cell taken, so
        that few are relatives.
    priors
        "exact", "noisy", "wrong" or "absent".
    sigma_factor, growth_factor
        What the σ and the growth rates that methods are told are then multiplied by. The population's sizes
        follow the rates.
    """

    n_times: int = 11
    times: Sequence[float] | None = None
    n_cells: int | Sequence[int] = 100
    held_out: Sequence[float] | None = None
    pooled: bool = False
    founders: int | None = None
    priors: str = "exact"
    sigma_factor: float = 1.0
    growth_factor: float = 1.0

    def __post_init__(self) -> None:
        checks.flag("pooled", self.pooled)
        if self.priors not in PRIOR_QUALITIES:
            raise unknown_name("quality of priors", self.priors, PRIOR_QUALITIES)
        checks.positive("sigma_factor", self.sigma_factor)
        checks.within("growth_factor", self.growth_factor, -10, 10)
        if self.founders is not None:
            checks.count("founders", self.founders)

    def schedule(self, duration: float) -> tuple[Array, Array]:
        """The times, and the number of cells at each."""
        given = None if self.times is None else checks.increasing("times", self.times)
        n_times = checks.count("n_times", self.n_times if given is None else len(given), least=2)
        if np.ndim(self.n_cells) and np.size(self.n_cells) != n_times:
            raise InputError(f"n_cells has {np.size(self.n_cells)} entries, but there are {n_times} times.")
        sizes = [checks.count("n_cells", n) for n in np.ravel(self.n_cells).tolist()]
        if (total := sum(sizes) * n_times // len(sizes)) > MAX_CELLS:
            raise InputError(f"The design has {total:,} cells, and the limit is {MAX_CELLS:,}.")
        if given is not None and not (given[0] >= 0 and np.isclose(given[-1], duration, rtol=1e-9, atol=0)):
            raise InputError(f"times must start from 0 or later, and end at the duration, {duration:g}.")
        return np.linspace(0, duration, n_times) if given is None else given, np.resize(sizes, n_times)

    def held_out_times(self, times: Array) -> Array:
        if self.pooled:
            return np.empty(0)
        if self.held_out is None:
            n = min(_MAX_HELD_OUT, len(times) - 1)
            intervals = ((np.arange(n) + 0.5) * (len(times) - 1) / n).astype(int)
            return (times[intervals] + times[intervals + 1]) / 2
        held = checks.increasing("held_out", self.held_out)
        if (
            held[0] < times[0]
            or held[-1] > times[-1]
            or np.isclose(held[:, None], times, rtol=1e-9, atol=0).any()
        ):
            raise InputError(f"held_out must lie between the observed times {times}, but it is {held}.")
        return held
