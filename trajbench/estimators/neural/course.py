"""The snapshots as a network sees them: centred, from time 0, and a batch at a time."""

from functools import cached_property
from itertools import pairwise

import numpy as np
from scipy.spatial import KDTree
from torch import Tensor

from trajbench.core.priors import Priors
from trajbench.core.snapshots import Snapshots
from trajbench.core.types import Array
from trajbench.fits.masses import Masses
from trajbench.numerics.networks import Draws
from trajbench.numerics.noise import within_variance
from trajbench.numerics.sampling import spread_rows
from trajbench.numerics.search import leaf_order

_MOST_AT_ONCE, _SORTED_AXES, _STRATA = 6, 8, 128


class Course:
    """Time is divided by the length of the course, which is already 1 unless `rescale` is false."""

    def __init__(self, data: Snapshots, priors: Priors) -> None:
        self.data, self.priors, self.dim = data, priors, data.dim
        self.duration, self.centre = float(np.ptp(data.times)), data.x.mean(axis=0)
        self.times: list[float] = ((data.times - data.times[0]) / self.duration).tolist()
        self.gaps, self.masses = np.diff(self.times), Masses.of(data, priors).sizes
        self.sigma = (priors.sigma or 0.0) * self.duration**0.5
        axes = np.argsort(-data.x[spread_rows(len(data), 1000)].var(axis=0), kind="stable")[:_SORTED_AXES]
        self._rows = [
            rows[leaf_order(data.x[rows, axes[:, None]], max(1, len(rows) // _STRATA))]
            for rows in data.rows_by_time
        ]

    def rows(self, draws: Draws, k: int, n: int) -> Array:
        """`n` cells of snapshot k, one from each of as many equal boxes. They repeat if there are fewer."""
        rows = self._rows[k]
        places = np.arange(n) + draws.rng.random(n if len(rows) > 2 * n else 1)
        return rows[(places * len(rows) / n).astype(np.intp)]

    def points(self, rows: Array) -> Array:
        return self.data.x[rows] - self.centre

    def batch(self, draws: Draws, k: int, n: int) -> Tensor:
        return draws.tensor(self.points(self.rows(draws, k, n)))

    def size(self, k: int) -> int:
        return len(self._rows[k])

    def spread_out(self, k: int, most: int) -> Array:
        """The rows of all the cells of snapshot k, or of `most` that stand for them."""
        return self._rows[k][spread_rows(self.size(k), most)]

    def landmarks(self, most: int) -> Array:
        """The same for all the cells."""
        return np.concatenate(self._rows)[spread_rows(len(self.data), most)]

    def some_ends(self, draws: Draws) -> list[int]:
        """The snapshots after the first, or a random few of them, in order."""
        count = len(self.gaps)
        return sorted((1 + draws.rng.permutation(count)[:_MOST_AT_ONCE]).tolist())

    def bounds(self, draws: Draws, ends: list[int], n: int) -> tuple[Tensor, Tensor]:
        """The start and the end of the intervals before these snapshots, as columns with `n` rows each."""
        starts, stops = (np.repeat([self.times[k - back] for k in ends], n)[:, None] for back in (1, 0))
        return draws.tensor(starts), draws.tensor(stops)

    @cached_property
    def _clouds(self) -> list[Array]:
        return [self.points(self.spread_out(k, 1000)) for k in range(len(self.times))]

    @cached_property
    def spread(self) -> float:
        """The root mean square distance of a cell from its snapshot's mean, kept above 0."""
        steps = [np.square(b.mean(axis=0) - a.mean(axis=0)).sum() for a, b in pairwise(self._clouds)]
        return float(np.sqrt(within_variance(self._clouds) or np.mean(steps) / 4))

    @cached_property
    def tube(self) -> float:
        """An sd on each axis for noise around paths between cells, so that few paths still fill the cloud.

        A flow that is regressed in narrower tubes is unknown between them, and runs away there.
        """
        gaps = [np.median(KDTree(x).query(x, 2)[0][:, 1]) for x in self._clouds if len(x) > 1]
        return max(0.1 * self.spread, 0.6 * float(np.mean(gaps or [0]))) / self.dim**0.5
