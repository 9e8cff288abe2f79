"""How a tissue is cut: each slice in a frame of its own, perhaps cropped, perhaps pooled into spots."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial.transform import Rotation

from trajbench.core import checks
from trajbench.core.types import Array
from trajbench.numerics.distances import radius


@dataclass(frozen=True, kw_only=True)
class Slices:
    """Applies to a process with migration. The first slice keeps the true frame.

    Parameters
    ----------
    rotation
        The largest turn of a slice, in degrees. At 180, every rotation is equally likely.
    shift
        The sd of a slice's shift along each axis, in units of the tissue's radius.
    overlap
        The share of the tissue that a slice covers. The rest lies beyond a cut in a random direction.
    spot_size
        The side of the grid squares or cubes whose cells are pooled into one row. 0 keeps single cells.
    """

    rotation: float = 180.0
    shift: float = 1.0
    overlap: float = 1.0
    spot_size: float = 0.0

    def __post_init__(self) -> None:
        checks.within("rotation", self.rotation, 0, 180)
        checks.within("shift", self.shift, 0)
        checks.within("overlap", self.overlap, 0.05, 1)
        checks.within("spot_size", self.spot_size, 0)

    def motions(self, positions: Array, n_slices: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """A rotation and a shift for each slice."""
        axes = positions.shape[1]
        if axes == 3:
            turns = Rotation.from_quat(rng.standard_normal((n_slices, 4))).as_rotvec()
        else:
            turns = np.outer(rng.uniform(-np.pi, np.pi, n_slices), [0, 0, 1])
        shifts = self.shift * (radius(positions) or 1.0) * rng.standard_normal((n_slices, axes))
        turns[0] = shifts[0] = 0
        return Rotation.from_rotvec(turns * self.rotation / 180).as_matrix()[:, :axes, :axes], shifts

    def crop(self, positions: Array, n: int, rng: np.random.Generator) -> Array:
        """The rows of the `n` cells on the near side of a random cut."""
        return np.sort(np.argsort(positions @ rng.standard_normal(positions.shape[1]))[:n])

    def spots(self, positions: Array, rng: np.random.Generator) -> Array:
        """For each cell, the number of the row that it is measured in."""
        if not self.spot_size:
            return np.arange(len(positions))
        axes = positions.shape[1]
        turn = np.linalg.qr(rng.standard_normal((axes, axes)))[0]  # or the grid would reveal the frame
        squares = np.floor(positions @ turn / self.spot_size + rng.random(axes))
        return np.unique(squares, axis=0, return_inverse=True)[1].ravel()
