"""The ratio of two densities from samples of them, by KLIEP (Sugiyama et al. 2008)."""

import numpy as np

from trajbench.core.types import Array
from trajbench.numerics.distances import radius
from trajbench.numerics.kernel_fields import KernelField
from trajbench.numerics.sampling import spread_rows

_CENTRES, _SAMPLE, _ROUNDS = 100, 4000, 100
_WIDTHS = (4.0, 2.0, 1.4, 1.0, 0.7, 0.5, 0.35)  # in units of the query's radius


def density_ratio(query: Array, reference: Array) -> Array:
    """Query over reference, at the reference's points, where its mean is 1.

    It is the mixture of bumps with the highest mean log on the query. Half of the query judges their width.
    """
    query, sample = (cloud[spread_rows(len(cloud), _SAMPLE)] for cloud in (query, reference))
    unit = radius(query) or radius(reference)
    tries = [_mixture(query[::2], sample, width * unit) for width in _WIDTHS]
    best = max(tries, key=lambda mixture: np.log(mixture(query[1::2])).mean())
    ratios = _mixture(query, sample, best.sharpness**-0.5)(reference)[:, 0]
    return ratios / ratios.mean()


def _mixture(query: Array, reference: Array, width: float) -> KernelField:
    """By expectation and maximisation. A bump counts as covering at least one reference point."""
    centres = query[spread_rows(len(query), _CENTRES)]
    blank = KernelField(centres, width**-2, np.empty(0))
    sizes = np.maximum(blank.bumps(reference).mean(axis=0), 1 / len(reference))
    bumps, shares = blank.bumps(query) / sizes, np.full(len(centres), 1 / len(centres))
    for _ in range(_ROUNDS):
        shares = shares * (1 / (bumps @ shares) @ bumps) / len(query)
    return KernelField(centres, blank.sharpness, (shares / sizes)[:, None])
