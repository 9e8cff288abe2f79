"""A smooth law for the first snapshot."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg
from scipy.spatial.distance import cdist
from scipy.special import logsumexp

from trajbench.core.types import Array
from trajbench.numerics.sampling import spread_rows

_MOST_CELLS, _KEPT = 2000, (0.5, 0.7, 0.85, 0.93, 0.97, 0.99, 0.997)
_ODDS = 3.0  # the log of the odds on one Gaussian


@dataclass(frozen=True, eq=False)
class FirstLaw:
    """A Gaussian with the covariance ``root.T @ root`` at each of `offsets` from the `mean`."""

    mean: Array
    offsets: Array
    root: Array

    @classmethod
    def of(cls, x: Array, usual_variance: float) -> FirstLaw:
        """The cells are drawn towards their mean as the Gaussians widen, by as much as best predicts each."""
        from sklearn.covariance import oas

        x = x[spread_rows(len(x), _MOST_CELLS)]
        (n, dim), offsets = x.shape, x - x.mean(axis=0)
        own = oas(offsets)[0] * n / (n - 1) if n > 2 else 0.0
        share = 1e-4 if n > 2 else 1.0
        root = linalg.cholesky(own + share * usual_variance * np.eye(dim))
        white = offsets @ linalg.inv(root)
        distinct = np.unique(white, axis=0)  # a repeated cell would predict itself

        def held_out(kept: float) -> float:
            squares = cdist(distinct, kept * distinct, "sqeuclidean") + np.diag(
                np.full(len(distinct), np.inf)
            )
            logs = logsumexp(squares / (2 * kept**2 - 2), axis=1, b=1 / (len(distinct) - 1))
            return float((logs - dim / 2 * np.log(1 - kept**2)).sum()) - _ODDS * (kept > 0)

        kept = max((0.0, *_KEPT), key=held_out) if len(distinct) > 2 else 0.0
        return cls(x.mean(axis=0), kept * offsets, np.sqrt(1 - kept**2) * root)

    def changed(self, shift: Array, log_scales: Array) -> FirstLaw:
        scales = np.exp(log_scales)
        return replace(self, mean=self.mean + shift, offsets=self.offsets * scales, root=self.root * scales)

    def __call__(self, n: int, rng: np.random.Generator) -> Array:
        chosen = self.offsets[rng.integers(len(self.offsets), size=n)]
        return self.mean + chosen + rng.standard_normal(chosen.shape) @ self.root
