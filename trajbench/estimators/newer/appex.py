"""APPEX."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from scipy import linalg

from trajbench.core import checks
from trajbench.core.diagnostics import Diagnostics
from trajbench.core.priors import Priors
from trajbench.core.snapshots import Snapshots
from trajbench.core.types import Array
from trajbench.estimators.base import Presets, setting
from trajbench.estimators.newer.regression import Regressed, Regression
from trajbench.estimators.references import cite
from trajbench.fits.couplings import COUPLING_OUTPUTS, Couplings
from trajbench.fits.decoded import Decoded, LinearCoder
from trajbench.fits.dynamics import Dynamics
from trajbench.fits.fit import Solution
from trajbench.numerics.marginals import Resources
from trajbench.numerics.noise import estimate_sigma
from trajbench.numerics.plans import GibbsPlan
from trajbench.numerics.sampling import spread_rows
from trajbench.numerics.sinkhorn import Side, solve
from trajbench.numerics.threads import serial_blas

_MOST_CELLS, _LEAST_NOISE = 1000, 0.01


@dataclass(frozen=True, kw_only=True)
class APPEX(Regressed):
    """In turn: entropic plans under the present SDE, and the SDE that is most likely under those plans.

    The drift is linear, unless `n_bumps` adds wells. The diffusion is a matrix, unless σ is given.

    Parameters
    ----------
    n_rounds
        Of the two steps.
    """

    name = "appex"
    citation = "Guan, Janssen, Rahmani, Warren, Zhang, Robeva and Schiebinger 2024, arXiv 2410.22729"
    bibtex = cite("guan2024")
    outputs = COUPLING_OUTPUTS | {"field"}
    presets: ClassVar[Presets] = {"smoke": {"n_rounds": 2}}

    n_bumps: int = setting(0, checks.whole(0, 1000))
    n_rounds: int = setting(30, checks.count)

    def solve(self, data: Snapshots, priors: Priors, rng: np.random.Generator) -> Solution:
        cells = (coder := LinearCoder.principal(data.x, self.n_components)).encoded(data)
        clouds, gaps = [c[spread_rows(len(c), _MOST_CELLS)] for c in cells.clouds], np.diff(cells.times)
        weights = np.concatenate(
            [np.full(len(x), gap / len(x)) for x, gap in zip(clouds, gaps, strict=False)]
        )
        first = (priors.sigma or estimate_sigma(clouds, cells.times)) ** 2 * np.eye(cells.dim)
        diffusion, moved = first, clouds[:-1]
        with serial_blas():
            regress = Regression(self, cells, np.vstack(clouds[:-1]), weights, True, rng)
            for _ in range(self.n_rounds):
                plans = _plans(moved, clouds[1:], gaps, diffusion)
                means = [plan.expect(y) for plan, y in zip(plans, clouds[1:], strict=True)]
                drift = regress(
                    np.vstack([(m - x) / gap for m, x, gap in zip(means, clouds, gaps, strict=False)])
                )
                moved = [x + gap * drift(x, 0.0) for x, gap in zip(clouds, gaps, strict=False)]
                if priors.sigma is None:
                    scatters = map(_scatter, plans, moved, means, clouds[1:], strict=True)
                    diffusion = sum(scatters) / gaps.sum() + _LEAST_NOISE**2 * first
            moved = [x + gap * drift(x, 0.0) for x, gap in zip(cells.clouds, gaps, strict=False)]
            plans = _plans(moved, cells.clouds[1:], gaps, diffusion)
        sigma = float(np.sqrt(np.diag(diffusion).mean()))
        record = Diagnostics(iterations=self.n_rounds, chosen={} if priors.sigma else {"sigma": sigma})
        fitted = _Field(Decoded(Dynamics(cells, priors, drift, rng=rng), coder))
        return Solution([fitted, Couplings(data, priors, plans, sigma)], "drift", sigma, record)


class _Field:
    """The outputs that come from the fitted drift. The plans give the others."""

    def __init__(self, dynamics: Decoded) -> None:
        self.dynamics = dynamics

    def __getattr__(self, name: str) -> object:
        return getattr(self.dynamics if name in ("velocity", "drift", "field") else super(), name)


def _plans(moved: list[Array], ends: list[Array], gaps: Array, diffusion: Array) -> list[GibbsPlan]:
    """Where the noise is white, the kernel of a Gaussian step is the usual one."""
    whiten = linalg.inv(linalg.cholesky(diffusion))
    return [
        solve(Side.uniform(x @ whiten), Side.uniform(y @ whiten), gap, Resources(1e-3), 10_000)
        for x, y, gap in zip(moved, ends, gaps, strict=True)
    ]


def _scatter(plan: GibbsPlan, moved: Array, means: Array, y: Array) -> Array:
    """The mean of (y − moved)(y − moved)ᵀ under the plan. `means` is each source's mean y."""
    arriving, misses = np.exp(plan.T.log_row_mass), means - moved
    return (y.T * arriving) @ y + (misses.T @ misses - means.T @ means) / len(means)
