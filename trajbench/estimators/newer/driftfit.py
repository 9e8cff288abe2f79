"""driftfit, trajbench's own method."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from trajbench.core import checks
from trajbench.core.errors import InputError, unknown_name
from trajbench.core.priors import Priors
from trajbench.core.snapshots import Snapshots
from trajbench.estimators.base import OWN_METHOD, Estimator, Presets, setting
from trajbench.estimators.newer.family import ODDS, Family
from trajbench.estimators.newer.fitted import Measured, MinorAxes, SDEDynamics, unblurred
from trajbench.estimators.newer.search import Search, bridges
from trajbench.fits.decoded import LinearCoder
from trajbench.fits.dynamics import DYNAMICS_OUTPUTS
from trajbench.fits.fit import Solution
from trajbench.numerics.noise import estimate_sigma
from trajbench.numerics.sampling import spread_rows
from trajbench.numerics.threads import serial_blas

_MOST_COMPONENTS = 200


def _parts(name: str, value: Any) -> None:
    if not isinstance(value, list | tuple):
        raise InputError(f"{name} must be a list of names, but it is {value!r}.")
    for part in value:
        if part not in ODDS:
            raise unknown_name("part of driftfit", part, ODDS)


@dataclass(frozen=True, kw_only=True)
class DriftFit(Estimator):
    """One SDE for all the snapshots, as rich as they support. `docs/newer.md` explains it.

    Parameters
    ----------
    learn_sigma
        True ignores ``priors.sigma``.
    parts
        Those that it may add to a steady landscape.
    n_components
        The principal axes that the SDE couples. Each further one has a Gaussian law of its own.
    n_paths, n_steps
        The paths that are simulated for each step of the search, and their steps over the course. By default
        there are three for each cell of a stage, from 2,048 to 6,144.
    tol, max_iter
        The search has settled when a step is below `tol` times the posterior's spread, in squares.
    repeats, n_draws
        The paths from each cell for its fates, and the SDEs that are drawn for their intervals.
    """

    name, family = "driftfit", "newer"
    is_slow, usual_seconds = True, 6.0
    citation = OWN_METHOD
    outputs = DYNAMICS_OUTPUTS | {"growth", "fate_intervals"}
    uses = Estimator.uses | {"sigma", "growth", "velocity"}
    presets: ClassVar[Presets] = {
        "smoke": {"n_paths": 128, "n_steps": 8, "tol": 1e9, "repeats": 4, "n_draws": 2, "n_components": 3},
        "gate": {"n_paths": 512, "n_steps": 32, "tol": 3.0, "repeats": 32, "n_components": 4},
    }

    learn_sigma: bool = setting(False, checks.flag)
    parts: tuple[str, ...] = setting(tuple(ODDS), _parts)
    n_components: int = setting(10, checks.whole(1, 20))
    n_paths: int | None = setting(None, checks.whole(16, 100_000))
    n_steps: int = setting(48, checks.whole(1, 1000))
    tol: float = setting(0.35, checks.positive)
    max_iter: int = setting(30, checks.count)
    repeats: int = setting(200, checks.whole(1, 10_000))
    n_draws: int = setting(39, checks.whole(2, 1000))

    def solve(self, data: Snapshots, priors: Priors, rng: np.random.Generator) -> Solution:
        priors = priors.replace(sigma=None) if self.learn_sigma else priors
        with serial_blas():
            coder = LinearCoder.principal(data.x, _MOST_COMPONENTS)
            codes, major = coder.encoded(data), slice(self.n_components)
            cells = codes.replace(
                x=codes.x[:, major], velocity=None if codes.velocity is None else codes.velocity[:, major]
            )
            sigma = priors.sigma or estimate_sigma(cells.clouds, cells.times) / 2
            start = bridges(cells, sigma, rng)
            seen = np.vstack(
                [cells.x[spread_rows(len(cells), 3000)], start.x[spread_rows(len(start.x), len(cells))]]
            )
            family = Family(cells, priors, seen, sigma, self.parts, rng)
            search = Search(cells, priors, family, start, self.n_steps)
            n_paths = self.n_paths or int(np.clip(3 * search.matching.sizes.mean(), 2048, 6144))
            record = search.run(n_paths, self.max_iter, self.tol, rng)
            sde, posterior = family.sde(search.free), search.posterior
            deviations = posterior.spread(rng.standard_normal((len(posterior.free), self.n_draws)))
            draws = [family.sde(search.moved(deviation)) for deviation in deviations.T]
            how = {"n_steps": self.n_steps, "repeats": self.repeats}
            dynamics = SDEDynamics(unblurred(cells, sde, self.n_steps, rng), priors, sde, draws, rng, **how)
            unsettled = search.unidentified()
        minor = MinorAxes.of(
            [x[:, cells.dim :] for x in codes.clouds],
            data.times,
            0.0 if sde.blur else sde.sigma,
            1e-6 * family.variance,
        )
        chosen = {part: float(search.sds[family.weights_of(part)].any()) for part in self.parts}
        chosen |= {"misfit": float(search.misfit)} | ({} if priors.sigma else {"sigma": float(sde.sigma)})
        record = replace(record, chosen=chosen, unidentified=unsettled)
        return Solution([Measured(dynamics, minor, coder, data)], "drift", sde.sigma, record)
