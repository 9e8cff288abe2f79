"""What the methods that couple each snapshot to the next by Sinkhorn have in common."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import ClassVar

import numpy as np

from trajbench.core import checks
from trajbench.core.diagnostics import Diagnostics
from trajbench.core.priors import Priors
from trajbench.core.snapshots import Snapshots
from trajbench.core.types import Array, VelocityKind
from trajbench.estimators.base import Estimator, setting
from trajbench.fits.couplings import COUPLING_OUTPUTS, Couplings
from trajbench.fits.fit import Solution
from trajbench.numerics.marginals import Resources
from trajbench.numerics.plans import Plan
from trajbench.numerics.preprocessing import principal_axes
from trajbench.numerics.sinkhorn import too_large
from trajbench.numerics.torch_sweeps import check_device


@dataclass(frozen=True, eq=False)
class Interval:
    """Two consecutive snapshots. `factors` is how much the growth prior multiplies each source."""

    x: Array
    y: Array
    gap: float
    factors: Array


@dataclass(frozen=True, kw_only=True)
class Pairwise(Estimator):
    """The settings of the shared solver.

    Parameters
    ----------
    tol, max_iter
        The L1 marginal error to reach for each pair of times, and the most iterations for it.
    memory_gb, device
        The most memory for a kernel, and a torch device such as "cuda" to hold it. See `trajbench.sinkhorn`.
    """

    family = "transport"
    outputs = COUPLING_OUTPUTS
    full_rank: ClassVar[bool] = True

    tol: float = setting(1e-4, checks.positive)
    max_iter: int = setting(10_000, checks.count)
    memory_gb: float = setting(2.0, checks.positive)
    device: str | None = setting(None, check_device)

    def why_not(self, data: Snapshots, priors: Priors) -> str | None:
        sizes = pairwise(map(len, data.rows_by_time))
        reasons = (too_large(n, m, self.device) for n, m in sizes if self.full_rank)
        return super().why_not(data, priors) or next(filter(None, reasons), None)

    @property
    def resources(self) -> Resources:
        return Resources(self.tol, self.memory_gb, self.device)


def intervals(data: Snapshots, priors: Priors, n_components: int | None = None) -> Iterator[Interval]:
    """With more features than `n_components`, each pair is given in its own principal components."""
    for i, gap in enumerate(np.diff(data.times)):
        x, y = data.clouds[i : i + 2]
        if n_components and data.dim > n_components and len(x) + len(y) > n_components + 1:
            axes = principal_axes(np.vstack([x, y]), n_components)
            x, y = x @ axes.T, y @ axes.T
        rates = np.zeros(len(x)) if priors.growth is None else priors.growth[data.rows_by_time[i]]
        yield Interval(x, y, gap, np.exp(rates * gap))


def chained(
    data: Snapshots, priors: Priors, plans: Sequence[Plan], sigma: float | None, kind: VelocityKind = "drift"
) -> Solution:
    diagnostics = Diagnostics.combine([plan.diagnostics for plan in plans])
    return Solution([Couplings(data, priors, plans, sigma or 0.0)], kind, sigma, diagnostics)
