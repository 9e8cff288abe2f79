"""What the methods are told beside the data: the truth, a blurred or wrong version of it, or nothing."""

from typing import Any

import numpy as np

from trajbench.core.priors import Priors
from trajbench.core.types import Array

from .truth import SimulatedTruth


def priors_for(truth: SimulatedTruth, quality: str, pooled: bool, rng: np.random.Generator) -> Priors:
    """`quality` is one of `design.PRIOR_QUALITIES`."""
    if quality == "absent":
        return Priors()
    exact = _exact(truth, pooled)
    if quality == "exact":
        return exact
    spoilers = _noisy(truth.pseudotime(), rng) if quality == "noisy" else _wrong(truth.pseudotime(), rng)
    return exact.replace(**{name: spoilers[name](getattr(exact, name)) for name in exact.given})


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
        "sigma": lambda sigma: 3 * sigma,
        "root": lambda _: int(rng.choice(np.flatnonzero(time == time.max()))),
        "terminal": lambda states: _swapped(states, 1.0, rng),
        "growth": lambda rates: -rates,
        "population": lambda sizes: {t: 1 / size for t, size in sizes.items()},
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
