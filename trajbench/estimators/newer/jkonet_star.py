"""JKOnet*, in its closed form."""

import warnings
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from trajbench.core import checks
from trajbench.core.diagnostics import Diagnostics
from trajbench.core.priors import Priors
from trajbench.core.snapshots import Snapshots
from trajbench.core.types import Array
from trajbench.estimators.base import setting
from trajbench.estimators.newer.regression import Regressed, Regression
from trajbench.estimators.references import cite
from trajbench.fits.basis_dynamics import BasisDynamics
from trajbench.fits.decoded import Decoded, LinearCoder
from trajbench.fits.dynamics import DYNAMICS_OUTPUTS
from trajbench.fits.fit import Solution
from trajbench.numerics.distances import radius
from trajbench.numerics.exact import exact_transport
from trajbench.numerics.sampling import spread_rows
from trajbench.numerics.threads import serial_blas

_MOST_CELLS = 1500


@dataclass(frozen=True, kw_only=True)
class JKOnetStar(Regressed):
    """Each step is taken to descend a free energy, so ∇V(y) + β ∇log p(y) + (y − x)/Δt = 0 on exact pairs.

    That is linear in V's weights and in β = σ²/2, which is learned unless σ is given.

    Parameters
    ----------
    n_gaussians
        The most in the mixture that gives each snapshot's ∇log p. Each has at least 5 cells for each axis.
    """

    name = "jkonet-star"
    citation = "Terpin, Lanzetti, Gadea and Dörfler 2024, NeurIPS"
    bibtex = cite("terpin2024")
    outputs = DYNAMICS_OUTPUTS

    n_gaussians: int = setting(10, checks.count)

    def solve(self, data: Snapshots, priors: Priors, rng: np.random.Generator) -> Solution:
        cells = (coder := LinearCoder.principal(data.x, self.n_components)).encoded(data)
        clouds = [cloud[spread_rows(len(cloud), _MOST_CELLS)] for cloud in cells.clouds]
        steps = zip(pairwise(clouds), np.diff(cells.times), strict=True)
        velocities = np.vstack([(y - exact_transport(y, x)[0].expect(x)) / gap for (x, y), gap in steps])
        ends, floor = np.vstack(clouds[1:]), (0.01 * radius(cells.x)) ** 2
        weights = np.concatenate([np.full(len(y), 1 / len(y)) for y in clouds[1:]])
        with serial_blas():
            scores = np.vstack([self._scores(y, floor, rng) for y in clouds[1:]])
            regress = Regression(self, cells, ends, weights, False, rng)
            sigma, chosen = priors.sigma, {}
            if sigma is None:  # from what no potential explains of each
                left, other = (v - regress(v)(ends, 0.0) for v in (velocities, scores))
                beta = -(weights @ (left * scores)).sum() / ((weights @ (other * scores)).sum() + 1e-300)
                sigma = chosen["sigma"] = float(np.sqrt(2 * max(beta, 0.0)))
            drift = regress(velocities + sigma**2 / 2 * scores)
        part = BasisDynamics(cells, priors, drift, sigma, n_steps=100, repeats=64, rng=rng)
        return Solution([Decoded(part, coder)], "drift", sigma or None, Diagnostics(chosen=chosen))

    def _scores(self, y: Array, floor: float, rng: np.random.Generator) -> Array:
        """∇log p at the points. `floor` is added to each variance."""
        from sklearn.mixture import GaussianMixture

        if len(y) < 2:
            return np.zeros_like(y)
        count = int(np.clip(len(y) // (5 * y.shape[1]), 1, self.n_gaussians))
        mixture = GaussianMixture(count, reg_covar=floor, random_state=int(rng.integers(2**31)))
        with warnings.catch_warnings(action="ignore"):  # about its limit of steps, or repeated cells
            shares = mixture.fit(y).predict_proba(y)
        return np.einsum("nk,kni->ni", shares, (mixture.means_[:, None] - y) @ mixture.precisions_)
