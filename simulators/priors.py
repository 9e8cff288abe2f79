"""What the methods are told beside the data: the truth, a blurred or wrong version of it, or nothing."""

from typing import Any

import numpy as np

from trajbench.core.priors import Priors
from trajbench.core.types import Array

from .design import Design
from .truth import SimulatedTruth


def priors_for(truth: SimulatedTruth, design: Design, rng: np.random.Generator) -> Priors:
    """The true priors, spoiled as the design asks."""
    if design.priors == "absent":
        return Priors()
    priors = _exact(truth, design.pooled)
    if design.priors != "exact":
        priors = _spoiled(priors, (_noisy if design.priors == "noisy" else _wrong)(truth.pseudotime(), rng))
    return _spoiled(priors, _scaled(design.sigma_factor, design.growth_factor))


def _spoiled(priors: Priors, spoilers: dict[str, Any]) -> Priors:
    return priors.replace(**{k: spoilers[k](getattr(priors, k)) for k in priors.given if k in spoilers})


def _scaled(sigma_factor: float, growth_factor: float) -> dict[str, Any]:
    return {
        "sigma": lambda sigma: sigma_factor * sigma,
        "growth": lambda rates: growth_factor * rates,
        "population": lambda sizes: {t: size**growth_factor for t, size in sizes.items()},
    }


def _exact(truth: SimulatedTruth, pooled: bool) -> Priors:
    process, time = truth.process, truth.pseudotime()
    states = truth.sample.pooled(truth.sample.cells[:, : process.n_axes])
    first, last = np.flatnonzero(time == time.min()), np.flatnonzero(time == time.max())
    root = first[np.argmin(((states[first] - states[first].mean(axis=0)) ** 2).sum(axis=1))]
    network = process.network if truth.instrument.is_whole_state else truth.instrument.network
    priors = Priors(sigma=truth.sigma, root=int(root), network=network)
    if process.fates:
        fate = process.fate_of(states[last])
        priors = priors.replace(
            terminal={name: last[fate == k] for k, name in enumerate(process.fates) if k in fate}
        )
    if process.equation.rates:
        sizes = None if pooled else {t: truth.mass(t) for t in np.unique(time)}
        priors = priors.replace(growth=truth.growth(), population=sizes)
    return priors


def _noisy(time: Array, rng: np.random.Generator) -> dict[str, Any]:
    return {
        "sigma": lambda sigma: sigma * rng.lognormal(0, 0.3),
        "root": lambda _: int(rng.choice(np.flatnonzero(time <= np.quantile(time, 0.2)))),
        "terminal": lambda states: _swapped(states, 0.1, rng),
        "growth": lambda rates: rates + 0.5 * np.sqrt(np.mean(rates**2)) * rng.standard_normal(len(rates)),
        "population": lambda sizes: {t: size * rng.lognormal(0, 0.1) for t, size in sizes.items()},
        "network": lambda network: _shuffled(network, 0.2, rng),
    }


def _wrong(time: Array, rng: np.random.Generator) -> dict[str, Any]:
    return {
        **_scaled(3, -1),
        "root": lambda _: int(rng.choice(np.flatnonzero(time == time.max()))),
        "terminal": lambda states: _swapped(states, 1.0, rng),
        "network": lambda network: _shuffled(network, 1.0, rng),
    }


def _swapped(states: dict[str, Array], share: float, rng: np.random.Generator) -> dict[str, Array]:
    rows = _shuffled(np.concatenate(list(states.values())), share, rng)
    return dict(zip(states, np.split(rows, np.cumsum([len(r) for r in states.values()])[:-1]), strict=True))


def _shuffled(values: Array, share: float, rng: np.random.Generator) -> Array:
    """A copy in which this share of the entries have changed places among themselves."""
    out, chosen = values.copy(), rng.permutation(values.size)[: round(share * values.size)]
    out.flat[chosen] = values.flat[np.roll(chosen, 1)]
    return out
