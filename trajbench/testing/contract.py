"""The checks of the contract. Each takes an estimator, and raises AssertionError if it is broken."""

import copy
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import fields, replace
from typing import Any
from unittest import mock

import numpy as np

from trajbench.core import registry
from trajbench.core.errors import InputError, NotConverged, NotOffered
from trajbench.core.priors import Priors
from trajbench.core.snapshots import Snapshots
from trajbench.core.types import Array
from trajbench.estimators.base import Estimator
from trajbench.fits.fit import OUTPUTS, Fit
from trajbench.testing.examples import BETWEEN_CELLS, PER_CELL, UNITS, answers, example, questions, shapes


def check_estimator(estimator: Estimator | str) -> None:
    """Run every check in `CHECKS` on an estimator, given itself or by name, with its smoke preset.

    Raises AssertionError, naming the estimator, the check and what was wrong.
    """
    estimator = registry.estimator(estimator) if isinstance(estimator, str) else estimator
    estimator = estimator.with_preset("smoke")
    for check in CHECKS:
        try:
            check(estimator)
        except AssertionError as error:
            raise AssertionError(f"{estimator.name} fails {check.__name__}: {error}") from error


def check_outputs(estimator: Estimator) -> None:
    """Declared outputs have the right shape and are finite, with all priors and with the fewest."""
    data, priors = example()
    for given in (priors, _fewest(estimator, data, priors)):
        fit = estimator.fit(data, given, rng=0)
        _require(bool(fit.offers) and fit.offers <= set(OUTPUTS), f"it declares {set(fit.offers)}")
        _require(
            fit.velocity_kind in ("drift", "flow", "direction"), f"velocity_kind is {fit.velocity_kind!r}"
        )
        _require(fit.diagnostics.converged, "it did not converge on a small, easy input")
        _check_answers(fit)
        for name in set(OUTPUTS) - fit.offers:
            with _raises(NotOffered, f"asking for the undeclared {name}"):
                getattr(fit, name)(*questions(data).get(name, ()))


def check_same_seed(estimator: Estimator) -> None:
    """One seed gives one result, even with other data fitted in between, and a fit's answers stay."""
    first = estimator.fit(*example(), rng=1)
    expected = answers(first)
    estimator.fit(*example(seed=1, sizes=(15, 12, 18), dim=4), rng=2)
    _require_same(answers(estimator.fit(*example(), rng=1)), expected, "on a second fit")
    _require_same(answers(first), expected, "when asked again")


def check_inputs_unchanged(estimator: Estimator) -> None:
    """Fitting changes neither the data, the priors nor the estimator."""
    data, priors = example()
    held = {"data": data, "priors": priors, "estimator": estimator}
    before = {name: copy.deepcopy(vars(value)) for name, value in held.items()}
    answers(estimator.fit(data, priors, rng=0))
    for name, value in held.items():
        after = {key: vars(value)[key] for key in before[name]}
        np.testing.assert_equal(after, before[name], err_msg=f"the {name} changed")


def check_row_order(estimator: Estimator) -> None:
    """Shuffling the cells shuffles the outputs, and changes nothing else."""
    data, priors = example()
    order = np.random.default_rng(0).permutation(len(data))
    shuffled = data.subset(order)
    expected = answers(estimator.fit(data, priors, rng=0))
    expected |= {name: expected[name][order] for name in PER_CELL if name in expected}
    for name in expected.keys() & BETWEEN_CELLS:
        expected[name] = expected[name][np.ix_(order, order)]
    if "coupling" in expected:
        ends = (np.searchsorted(data.rows_by_time[k], order[shuffled.rows_by_time[k]]) for k in (0, -1))
        expected["coupling"] = expected["coupling"][np.ix_(*ends)]
    fit = estimator.fit(shuffled, priors.subset(order, len(data)), rng=0)
    _require_same(answers(fit), expected, "when the rows are shuffled")


def check_units(estimator: Estimator) -> None:
    """Other units of x and of time give the same answer in those units."""
    data, priors = example()
    assert data.time is not None
    assert priors.population is not None
    assert priors.sigma is not None
    fewest = _fewest(estimator, data, priors)
    for length, time in ((1024.0, 0.25), (2.0**-12, 32.0)):
        settings = {
            f.name: getattr(estimator, f.name) * length ** unit[0] * time ** unit[1]
            for f in fields(estimator)
            if any(unit := f.metadata.get("unit", ())) and getattr(estimator, f.name) is not None
        }
        converted = priors.replace(
            sigma=priors.sigma * length / np.sqrt(time),
            growth=priors.growth / time,
            population={t * time: size for t, size in priors.population.items()},
        )
        bare = Priors(**{name: getattr(converted, name) for name in fewest.given})
        for old, new in ((priors, converted), (fewest, bare)):
            fit = replace(estimator, **settings).fit(
                data.replace(x=data.x * length, time=data.time * time), new, 0
            )
            found = answers(fit)
            seen = time if estimator.sees_time else 1.0
            found |= {
                name: found[name] / (length**a * seen**b) for name, (a, b) in UNITS.items() if name in found
            }
            _require_same(found, answers(estimator.fit(data, old, rng=0)), "in other units")


def check_sample_sizes_are_not_mass(estimator: Estimator) -> None:
    """A steady population keeps mass 1, however many cells were sampled, unless its size is given."""
    data, priors = example(sizes=(20, 200, 60), speed=0.0)
    bare = _fewest(
        estimator, data, priors.replace(growth=np.zeros(len(data)), population=dict.fromkeys(data.times, 1))
    )
    if "mass" not in estimator.offers(data, bare):
        return
    masses = [estimator.fit(data, bare, rng=0).mass(t) for t in data.times[1:]]
    _require(np.allclose(masses, 1, rtol=0.1), f"its masses are {masses} for a steady population")
    if "population" in estimator.uses | estimator.needs:
        sized = bare.replace(population=dict(zip(data.times, (50, 60, 85), strict=True)))
        mass = estimator.fit(data, sized, rng=0).mass(data.times[-1])
        _require(np.isclose(mass, 1.7, rtol=0.1), f"its mass is {mass} where the population prior says 1.7")


def check_tiny_snapshots(estimator: Estimator) -> None:
    """Snapshots of 1, 3 and 12 cells work, or the error gives the least number needed."""
    data, priors = example(sizes=(1, 3, 12), dim=40)
    for given in (priors, _fewest(estimator, data, priors)):
        try:
            fit = estimator.fit(data, given, rng=0)
        except InputError as error:
            _require(
                bool(re.search(r"at least \d", str(error))), f"its refusal gives no least number: {error}"
            )
        else:
            _check_answers(fit)


def check_too_few_iterations(estimator: Estimator) -> None:
    """With `max_iter=1` a solver raises NotConverged, or a trained method says that it did not converge."""
    if not hasattr(estimator, "max_iter"):
        return
    try:
        fit = replace(estimator, max_iter=1).fit(*example(), rng=0)  # type: ignore[call-arg]
    except NotConverged as error:
        _require("max_iter" in str(error) and "residual" in str(error), f"no residual or remedy in: {error}")
    else:
        _require(not fit.diagnostics.converged, "it claims to converge in one iteration")


def check_bad_input(estimator: Estimator) -> None:
    """Bad data and priors raise InputError before the method does any work."""
    data, priors = example()
    n = len(data)

    def with_entry(value: float) -> Snapshots:
        return data.replace(x=np.where(np.arange(n)[:, None] == 5, value, data.x))

    cases: dict[str, Callable[[], tuple[Any, Any]]] = {
        "NaN in x": lambda: (with_entry(np.nan), priors),
        "infinity in x": lambda: (with_entry(np.inf), priors),
        "cells that are all the same": lambda: (data.replace(x=np.ones_like(data.x)), priors),
        "a bare array": lambda: (data.x, priors),
        "a root out of range": lambda: (data, priors.replace(root=n)),
        "a terminal cell out of range": lambda: (data, priors.replace(terminal={"a": [n]})),
        "a cell in two terminal states": lambda: (data, priors.replace(terminal={"a": [1, 2], "b": [2]})),
        "sigma of 0": lambda: (data, priors.replace(sigma=0.0)),
        "too few growth rates": lambda: (data, priors.replace(growth=np.zeros(n - 1))),
        "a population without every time": lambda: (data, priors.replace(population={1.0: 1.0})),
    }
    if estimator.min_times:
        cases["no times"] = lambda: (data.replace(time=None), priors.replace(population=None))
    for what, make in cases.items():
        started = AssertionError(f"it starts work on {what}")
        with mock.patch.object(type(estimator), "solve", side_effect=started), _raises(InputError, what):
            estimator.fit(*make(), rng=0)


CHECKS = (
    check_outputs,
    check_same_seed,
    check_inputs_unchanged,
    check_row_order,
    check_units,
    check_sample_sizes_are_not_mass,
    check_tiny_snapshots,
    check_too_few_iterations,
    check_bad_input,
)


def _fewest(estimator: Estimator, data: Snapshots, priors: Priors) -> Priors:
    """Without each prior in turn, unless the estimator then no longer applies."""
    for name in reversed(priors.given):
        fewer = priors.replace(**{name: None})
        priors = fewer if estimator.why_not(data, fewer) == estimator.why_not(data, priors) else priors
    return priors


def _check_answers(fit: Fit) -> None:
    try:
        found = answers(fit)
    except NotOffered as error:
        raise AssertionError(f"no part gives an output that it declares: {error}") from error
    for name, value in found.items():
        shape = shapes(fit.data)[name]
        fits = value.ndim == len(shape) and all(
            b in (a, None) for a, b in zip(value.shape, shape, strict=True)
        )
        _require(fits, f"{name} has shape {value.shape}, not {shape}")
        _require(np.isfinite(value).all(), f"{name} is not finite")
    for name, axis in (("fates", 1), ("coupling", None), ("transition_matrix", 1), ("macrostates", 1)):
        if name in found:
            is_law = found[name].min() >= 0 and np.allclose(found[name].sum(axis=axis), 1, rtol=0, atol=1e-6)
            _require(is_law, f"{name} does not hold probabilities that sum to 1")
    if "fates" in found and fit.priors.terminal:
        _require(list(fit.fates()) == list(fit.priors.terminal), "fates are not named after priors.terminal")


def _require(condition: Any, message: str) -> None:
    if not condition:
        raise AssertionError(message)


def _require_same(found: Mapping[str, Array], expected: Mapping[str, Array], when: str) -> None:
    for name, value in expected.items():
        same = found[name].shape == value.shape and np.allclose(found[name], value, rtol=1e-7, atol=1e-9)
        _require(same, f"{name} differs {when}")


@contextmanager
def _raises(kind: type[Exception], what: str) -> Iterator[None]:
    try:
        yield
    except kind:
        return
    raise AssertionError(f"{what} raises no {kind.__name__}")
