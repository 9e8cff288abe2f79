"""The one interface that every method implements."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np

from trajbench.core import checks
from trajbench.core.errors import InputError, unknown_name
from trajbench.core.priors import Priors
from trajbench.core.registry import estimator
from trajbench.core.snapshots import LAYERS, Snapshots
from trajbench.core.types import Seed
from trajbench.fits.fit import Fit, Solution
from trajbench.fits.frame import Frame
from trajbench.numerics.noise import estimate_sigma

Presets = Mapping[str, Mapping[str, Any]]
PRESETS = ("smoke", "gate", "paper")
OWN_METHOD = "trajbench's own method"  # as a citation, it makes a report say so
_LONG_SECONDS, _LARGEST_LOG_GROWTH = 5, 50


def takes_long(method: Estimator) -> bool:
    """Whether a suite's table `slow` applies to it."""
    return method.usual_seconds >= _LONG_SECONDS


def setting(default: Any, check: Callable[[str, Any], Any], *, length: float = 0, time: float = 0) -> Any:
    """Declare a setting with its check, and the powers of length and time in its unit.

    Users give it in their own units, and `solve` sees it in standard ones. A default with a unit must be
    None, which `solve` replaces by a value from the data.
    """
    return field(default=default, metadata={"check": check, "unit": (length, time)})


def inner_method(default: Estimator | None, output: str) -> Any:
    """Declare a setting that is another estimator, given itself or by name, whose fits have this output."""

    def check(name: str, value: Any) -> Estimator:
        method = estimator(value) if isinstance(value, str) else value
        if not isinstance(method, Estimator) or output not in method.outputs:
            raise InputError(f"{name} must be an estimator that gives {output}, but it is {value!r}.")
        return method

    return field(default=default, metadata={"check": check, "converts": True})


@dataclass(frozen=True, kw_only=True)
class Estimator(ABC):
    """A frozen set of settings with one abstract method, `solve`, and facts about itself.

    Attributes
    ----------
    name, family, citation, bibtex
        How the method is listed and credited. The family "controls" marks the nulls of a benchmark.
    outputs
        What its fits give. Override `offers` if that depends on the input.
    min_times
        The least number of distinct capture times; 0 if the method needs none.
    usual_seconds
        About what a fit to a thousand cells takes. Under a time budget the quickest methods go first.
    is_slow
        True if the gate should measure its baselines on fewer seeds.
    sees_time
        False hides the times from a method for one snapshot, so that its order can be scored against them.
    needs
        Attributes of `Snapshots` or `Priors` that must be present. A needed "sigma" that is not given is
        replaced by the shared estimate.
    uses
        Priors and gene matrices that it reads when they are given. It is shown no others.
    presets
        Settings for a method that trains: "smoke" and "gate" for quick checks, and "paper" as published.
    rescale
        False keeps the user's units, for comparisons with closed forms and other packages.
    """

    name: ClassVar[str]
    family: ClassVar[str]
    citation: ClassVar[str] = ""
    bibtex: ClassVar[str] = ""
    outputs: ClassVar[frozenset[str]]
    min_times: ClassVar[int] = 2
    usual_seconds: ClassVar[float] = 1.0
    is_slow: ClassVar[bool] = False
    sees_time: ClassVar[bool] = True
    needs: ClassVar[frozenset[str]] = frozenset()
    uses: ClassVar[frozenset[str]] = frozenset({"terminal", "n_states", "population"})
    presets: ClassVar[Presets] = {}

    rescale: bool = setting(True, checks.flag)

    def __post_init__(self) -> None:
        for f in fields(self):
            value = getattr(self, f.name)
            if "check" in f.metadata and not (value is None and f.default is None):
                checked = f.metadata["check"](f"The setting {f.name} of {self.name}", value)
                if "converts" in f.metadata:
                    object.__setattr__(self, f.name, checked)

    @classmethod
    def from_settings(cls, **settings: Any) -> Self:
        """The constructor, with an InputError for a misspelt setting or an unfinished class."""
        for fact in ("name", "family"):
            if not hasattr(cls, fact):
                raise InputError(f"The estimator {cls.__name__} must declare its {fact}.")
        cls._check_names(settings)
        try:
            return cls(**settings)
        except TypeError as error:
            raise InputError(f"Cannot make the estimator {cls.name}: {error}.") from error

    def with_settings(self, **settings: Any) -> Self:
        """A copy with some settings changed."""
        self._check_names(settings)
        return replace(self, **settings)

    def with_preset(self, name: str) -> Self:
        """A copy in which the preset replaces each setting that still has its default."""
        if name not in (*PRESETS, *self.presets):
            raise unknown_name("preset", name, {*PRESETS, *self.presets})
        given = {f.name for f in fields(self) if repr(getattr(self, f.name)) != repr(f.default)}
        return self.with_settings(**{k: v for k, v in self.presets.get(name, {}).items() if k not in given})

    @classmethod
    def _check_names(cls, settings: Iterable[str]) -> None:
        valid = [f.name for f in fields(cls)]
        for key in settings:
            if key not in valid:
                raise unknown_name(f"{cls.name} setting", key, valid)

    @abstractmethod
    def solve(self, data: Snapshots, priors: Priors, rng: np.random.Generator) -> Solution:
        """Run the method on checked input, in standard units and with rows sorted by time and content."""

    def offers(self, data: Snapshots, priors: Priors) -> frozenset[str]:
        """The outputs of a fit to this input."""
        return self.outputs

    def watched_files(self) -> Sequence[Path]:
        """Files that its results depend on, such as weights. A stored task is stale once one has changed."""
        return ()

    def why_not(self, data: Snapshots, priors: Priors) -> str | None:
        """The reason why the method does not apply to this input, or None if it does."""
        if len(data.times) < self.min_times:
            return f"needs cells from at least {self.min_times} times, but the data has {len(data.times)}"
        for need in sorted(self.needs - {"sigma"}):
            if getattr(priors if hasattr(priors, need) else data, need) is None:
                return f"needs {need}, which was not given"
        return None

    def fit(self, data: Snapshots, priors: Priors | None = None, rng: Seed = None) -> Fit:
        """Check the input, run the method, and return its answer in the user's units and row order."""
        priors, rng = self._shown(data, Priors() if priors is None else priors), checks.generator(rng)
        seen = data if self.sees_time or data.time is None else data.replace(x=data.x, time=None, copy=False)
        frame = Frame.of(seen, priors, self.rescale)
        cells = frame.standard_data(seen, without={*LAYERS, "velocity"} - self.needs - self.uses)
        known = frame.standard_priors(priors)
        chosen: dict[str, float] = {}
        if "sigma" in self.needs and known.sigma is None:
            chosen["sigma"] = estimate_sigma(cells.clouds, cells.times)
            known = known.replace(sigma=chosen["sigma"])

        solution = self._in_standard_units(frame).solve(cells, known, rng)

        units = {**self._units(frame), "sigma": frame.unit(1, -0.5)}
        chosen = {k: v * units.get(k, 1.0) for k, v in {**chosen, **solution.diagnostics.chosen}.items()}
        diagnostics = replace(solution.diagnostics, chosen=chosen)
        return Fit(self.name, data, priors, self.offers(data, priors), diagnostics, solution, frame)

    def _shown(self, data: Snapshots, priors: Priors) -> Priors:
        """Check all the input, and keep the priors that this method declares."""
        if not isinstance(data, Snapshots):
            raise InputError(f"data must be Snapshots, not {type(data).__name__}. See trajbench.read.")
        if not isinstance(priors, Priors):
            raise InputError(f"priors must be Priors or None, not {type(priors).__name__}.")
        if reason := self.why_not(data, priors):
            raise InputError(f"{self.name} {reason}.")
        priors = priors.matched_to(data)
        priors = priors.replace(**dict.fromkeys(set(priors.given) - self.uses - self.needs))
        if priors.growth is not None and len(data.times) and self.sees_time:
            fastest = np.abs(priors.growth).max()
            if fastest * np.diff(data.times).max(initial=0) > _LARGEST_LOG_GROWTH:
                raise InputError(
                    f"A growth rate of {fastest:g} changes a population by over exp({_LARGEST_LOG_GROWTH}) "
                    "between two snapshots. Give rates per unit of the data's time, not factors."
                )
        return priors

    def _units(self, frame: Frame) -> dict[str, float]:
        return {f.name: frame.unit(*unit) for f in fields(self) if any(unit := f.metadata.get("unit", ()))}

    def _in_standard_units(self, frame: Frame) -> Self:
        given = {f.name: value for f in fields(self) if (value := getattr(self, f.name)) is not None}
        changes = {name: given[name] / unit for name, unit in self._units(frame).items() if name in given}
        for f in fields(self):
            if "converts" in f.metadata and f.name in given:
                changes[f.name] = given[f.name]._in_standard_units(frame)
        return replace(self, **changes)
