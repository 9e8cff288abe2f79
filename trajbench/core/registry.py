"""Estimators and scenarios by name. Each is imported only when it is asked for."""

from collections.abc import Mapping
from dataclasses import fields
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, TypeVar

from trajbench.core.errors import InputError, unknown_name

if TYPE_CHECKING:
    from trajbench.core.truth import Simulation
    from trajbench.core.types import Seed
    from trajbench.estimators.base import Estimator

E = TypeVar("E", bound="type[Estimator]")

_BUILT_IN = {
    "stationary": "controls.stationary:Stationary",
    "translation": "controls.translation:Translation",
    "independent": "controls.independent:Independent",
    "random": "controls.random:Random",
    "exact-ot": "transport.exact_ot:ExactOT",
    "entropic-ot": "transport.entropic_ot:EntropicOT",
    "wot": "transport.wot:WaddingtonOT",
    "gwot": "transport.gwot:GlobalWaddingtonOT",
}
_registered: dict[str, "type[Estimator]"] = {}


def register(cls: E) -> E:
    """Class decorator: make an estimator available under its `name`."""
    if cls.name in _BUILT_IN or cls.name == "oracle":
        raise InputError(f"The name {cls.name!r} belongs to a built-in estimator. Choose another.")
    _registered[cls.name] = cls
    return cls


def estimator_names() -> list[str]:
    """The name of every estimator."""
    return [*_BUILT_IN, *_registered]


def estimator(name: str, /, **settings: Any) -> "Estimator":
    """The estimator called `name`, with any of its settings changed."""
    if name not in estimator_names():
        raise unknown_name("estimator", name, estimator_names())
    cls = _registered.get(name) or resolve_name(f"trajbench.estimators.{_BUILT_IN[name]}")
    valid = [field.name for field in fields(cls)]
    for key in settings:
        if key not in valid:
            raise unknown_name(f"{name} setting", key, valid)
    return cls(**settings)


def scenarios() -> Mapping[str, Any]:
    """Every scenario, by name."""
    return resolve_name("trajbench.simulators.catalogue:SCENARIOS")


def scenario_names() -> list[str]:
    """The name of every scenario."""
    return list(scenarios())


def simulate(name: str, /, rng: "Seed" = None, **changes: Any) -> "Simulation":
    """Simulate the scenario called `name`. Keywords such as `n_times`, `n_cells` or `sigma` change it."""
    if name not in scenarios():
        raise unknown_name("scenario", name, scenarios())
    return scenarios()[name].changed(**changes).simulate(rng)
