"""The standard row order and units in which every method works."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from trajbench.core.errors import InputError
from trajbench.core.priors import Priors
from trajbench.core.snapshots import Snapshots
from trajbench.core.types import Array
from trajbench.numerics.distances import radius


@dataclass(frozen=True, eq=False)
class Frame:
    """Standard row k is the user's row ``order[k]``. The three scalars are standard units, in the user's."""

    order: Array
    length: float = 1.0
    duration: float = 1.0
    position: float = 1.0

    @classmethod
    def of(cls, data: Snapshots, priors: Priors, rescale: bool = True) -> Frame:
        """Rows sorted by content; cells at a root mean square distance of 1; a course of length 1."""
        order = _content_order(data, priors)
        length = radius(data.x[order])
        if length == 0:
            raise InputError(
                f"At least 2 cells that differ in x are needed, but all {len(data)} are the same."
            )
        if not rescale:
            return cls(order)
        duration = float(np.ptp(data.times)) if len(data.times) > 1 else 1.0
        position = 1.0 if data.spatial is None else _slice_radius(data.spatial, data, order) or 1.0
        return cls(order, length, duration, position)

    def unit(self, length: float = 0, time: float = 0) -> float:
        """The standard unit, in the user's, of a quantity with these powers of length and time."""
        return self.length**length * self.duration**time

    def standard_data(self, data: Snapshots, without: Iterable[str] = ()) -> Snapshots:
        velocity = None if data.velocity is None else data.velocity[self.order] / self.unit(1, -1)
        return data.subset(
            self.order,
            x=data.x[self.order] / self.length,
            time=None if data.time is None else data.time[self.order] / self.duration,
            spatial=None if data.spatial is None else data.spatial[self.order] / self.position,
            **{"velocity": velocity, "clones": None} | dict.fromkeys(without),
        )

    def standard_priors(self, priors: Priors) -> Priors:
        priors = priors.subset(self.order, len(self.order))
        sizes = priors.population
        return priors.replace(
            # Rounded, because σ's unit holds a square root whose last digits differ between units of time.
            sigma=None if priors.sigma is None else float(f"{priors.sigma / self.unit(1, -0.5):.12g}"),
            growth=None if priors.growth is None else priors.growth * self.duration,
            population=None if sizes is None else {t / self.duration: size for t, size in sizes.items()},
        )

    def user_rows(self, values: Array) -> Array:
        """Values for each cell, back in the user's order."""
        out = np.empty_like(values)
        out[self.order] = values
        return out


def _slice_radius(positions: Array, data: Snapshots, order: Array) -> float:
    """The root mean square distance of a cell from its own slice's centre, which no frame changes."""
    slices = np.split(order, np.cumsum([len(rows) for rows in data.rows_by_time[:-1]], dtype=int))
    return float(
        np.hypot.reduce([radius(positions[rows]) * np.sqrt(len(rows) / len(order)) for rows in slices])
    )


def _content_order(data: Snapshots, priors: Priors) -> Array:
    """By time, then by x. Cells that tie are told apart by whatever else is known about them."""
    role = np.zeros(len(data))
    for k, rows in enumerate((priors.terminal or {}).values()):
        role[rows] = k + 1
    if priors.root is not None:
        role[priors.root] += 0.5
    positions = () if data.spatial is None else data.spatial.T
    keys = [data.time, *data.x.T, *positions, role, priors.growth, data.labels, data.cell_names]
    keys += (priors.exit_rates or {}).values()
    present = [key for key in keys if key is not None]
    # Two keys settle nearly all data, and sorting by thousands of columns is slow.
    order = np.lexsort(present[1::-1])
    if np.any((np.diff(present[0][order]) == 0) & (np.diff(present[1][order]) == 0)):
        return np.lexsort(present[::-1])
    return order
