"""Outputs derived from a drift, a noise and a growth rate, against closed forms."""

from dataclasses import dataclass

import numpy as np
import pytest
from scipy.stats import norm
from support import course, gaussian_quantiles

import trajbench as tb
from trajbench.fits.dynamics import DYNAMICS_OUTPUTS, Dynamics
from trajbench.fits.fit import Solution

GRID = np.linspace(-4, 4, 401)[:, None]
DATA = course([gaussian_quantiles(200), GRID])
PRIORS = tb.Priors(terminal={"left": [200], "right": [600]})


@dataclass(frozen=True, kw_only=True)
class Given(tb.Estimator):
    """Drift −stiffness × x, unit noise, and growth tilt × x."""

    name, family, outputs = "given", "test", DYNAMICS_OUTPUTS | {"growth"}
    stiffness: float = 0.0
    tilt: float = 0.0

    def solve(self, data, priors, rng):
        growth = (lambda x, t: self.tilt * x[:, 0]) if self.tilt else None
        part = Dynamics(
            data, priors, lambda x, t: -self.stiffness * x, 1.0, growth, n_steps=100, repeats=300, rng=rng
        )
        return Solution([part], sigma=1.0)


def fitted(**settings):
    return Given(rescale=False, **settings).fit(DATA, PRIORS, rng=0)


def test_ornstein_uhlenbeck():
    fit, decay = fitted(stiffness=1.0), np.exp(-1)
    assert fit.marginal(2, 50_000, rng=0).var() == pytest.approx(0.5 + 0.5 * decay**4, rel=0.03)
    paths = fit.paths([0, 1], 50_000, rng=0)[..., 0]
    assert np.cov(paths.T)[0, 1] == pytest.approx(decay, abs=0.015)
    x = DATA.clouds[0][:, 0]
    assert x @ fit.coupling(0, 1).pull(GRID[:, 0]) == pytest.approx(decay, abs=0.015)
    np.testing.assert_allclose(fit.velocity(), -DATA.x)
    assert fit.mass(1) == 1


def test_fates_of_brownian_motion():
    fit, x = fitted(tilt=1.0), DATA.clouds[0][:, 0]
    assert np.abs(fit.fates()["right"][:200] - norm.cdf(x)).mean() < 0.025
    # Weighting by exp(∫X dt) moves the end point by a half.
    assert np.abs(fit.fates(by_descendants=True)["right"][:200] - norm.cdf(x + 0.5)).mean() < 0.025


def test_linear_growth():
    fit = fitted(tilt=0.5)
    assert fit.mass(1) == pytest.approx(np.exp(0.25 * (1 + 1 / 3) / 2), rel=0.03)
    assert fit.marginal(1, 20_000, rng=0).mean() == pytest.approx(0.5 * 1.5, abs=0.04)
    assert fit.paths([1], 20_000, rng=0).mean() == pytest.approx(0, abs=0.04)
    np.testing.assert_allclose(fit.growth(), 0.5 * DATA.x[:, 0])


def test_divergence_is_an_error():
    with np.errstate(all="ignore"), pytest.raises(tb.NotConverged, match="diverge"):
        fitted(stiffness=1e9).marginal(1, 5)
