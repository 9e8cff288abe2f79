"""A suite with every name looked up and every setting checked, ready to run."""

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from trajbench.core import checks, registry
from trajbench.core.errors import InputError, unknown_name
from trajbench.core.truth import Simulation
from trajbench.estimators.base import PRESETS, Estimator, takes_long
from trajbench.execution.limits import Limits
from trajbench.harness import suite_file
from trajbench.harness.cases import Source
from trajbench.harness.command import Command
from trajbench.harness.entrants import Estimators, check_label, labelled
from trajbench.harness.ranking import COLUMNS
from trajbench.harness.scores import METRICS, Metric
from trajbench.harness.simulated import simulated_case
from trajbench.harness.suite_file import EstimatorEntry, ScenarioEntry, SlowEntry, SuiteFile, key_of
from trajbench.harness.tuning import Space, Tuning

type Scenarios = str | Sequence[str] | Mapping[str, Any]
MAX_TASKS = 1_000_000
_OF_COMMANDS = set(EstimatorEntry.model_fields) - {"name", "label", "preset", "settings", "tune"}


@dataclass(frozen=True, eq=False)
class Variant:
    """A scenario as it is run. `point` is its base, and any setting swept with its level."""

    simulate: Callable[[int], Simulation]
    point: tuple[str, str, str]
    pure: bool = True
    families: Sequence[str] | None = None


@dataclass(frozen=True, eq=False, kw_only=True)
class Suite:
    name: str
    title: str
    scenarios: Mapping[str, Variant]
    estimators: Mapping[str, Estimator]
    seeds: int
    metrics: Mapping[str, Metric]
    limits: Limits
    tuning: Tuning = field(default_factory=Tuning)
    slow: SlowEntry = field(default_factory=SlowEntry)

    def sources(self, seeds: Sequence[int], metrics: Mapping[str, Metric] | None = None) -> list[Source]:
        return [
            Source(
                label,
                [seed],
                partial(simulated_case, v.simulate, seed, metrics or self.metrics, v.families),
                v.pure,
                barred=self.barred(label, k),
            )
            for label, v in self.scenarios.items()
            for k, seed in enumerate(seeds)
        ]

    def barred(self, scenario: str, k: int) -> dict[str, str]:
        """The slow methods that sit out this scenario's seed number `k`, with the reason."""
        names, is_late = {scenario, self.scenarios[scenario].point[0]}, k >= (self.slow.seeds or k + 1)
        return {
            label: "is slow, so the suite gives it fewer seeds and scenarios"
            for label, method in self.estimators.items()
            if takes_long(method)
            and (is_late or names.isdisjoint(self.slow.scenarios.get(method.family, names)))
        }


def plan(
    suite: str | Path,
    estimators: Estimators | None = None,
    scenarios: Scenarios | None = None,
    seeds: int | None = None,
    limits: Limits | Mapping[str, Any] | None = None,
) -> Suite:
    """Read a suite, and replace the choices that are given. A name that is a label in it keeps its entry."""
    path = suite_file.locate(suite)
    reader = _Reader(path, suite_file.read(path))
    methods, tuning, variants = reader.estimators(estimators is None), reader.tuning(), reader.scenarios()
    own_limits, metrics, slow = reader.limits(), reader.metrics(), reader.slow(variants)
    if reader.mistakes:
        raise InputError("\n".join(dict.fromkeys(reader.mistakes)))
    if estimators is not None:
        chosen = labelled(estimators, known=methods)
        spaces = {k: space for k, space in tuning.spaces.items() if chosen.get(k) is methods[k]}
        methods = {k: e if e is methods.get(k) else reader.preset(e) for k, e in chosen.items()}
        tuning = replace(tuning, spaces=spaces)
    planned = Suite(
        name=path.stem,
        title=reader.file.title or f"Suite {path.stem}",
        scenarios=variants if scenarios is None else _chosen(scenarios, variants, reader.file.sweep),
        estimators=methods,
        seeds=checks.count("seeds", reader.file.seeds if seeds is None else seeds),
        metrics=metrics,
        limits=own_limits.changed(limits),
        tuning=tuning,
        slow=slow,
    )
    each = planned.seeds * (len(methods) + len(registry.control_names()) + 1)
    n_tasks = len(planned.scenarios) * (each + len(tuning.spaces) * tuning.budget * len(tuning.seeds))
    if n_tasks > MAX_TASKS:
        raise InputError(f"The suite has about {n_tasks:,} tasks, and the limit is {MAX_TASKS:,}. Split it.")
    return planned


def _chosen(chosen: Scenarios, known: Mapping[str, Variant], sweep: Mapping[str, Any]) -> dict[str, Variant]:
    if not chosen:
        raise InputError("scenarios is empty. Name at least one.")
    variants: dict[str, Variant] = {}
    if isinstance(chosen, Mapping):
        for label, given in chosen.items():
            if not (callable(given) or hasattr(given, "simulate")):
                raise InputError(f"scenarios[{label!r}] must be a Scenario or a function, not {given!r}.")
            variants[label] = Variant(
                given if callable(given) else given.simulate, (label, "", ""), not callable(given)
            )
        return variants
    for name in [chosen] if isinstance(chosen, str) else dict.fromkeys(chosen):
        found = {label: v for label, v in known.items() if name in (label, v.point[0])}
        if not found and ":" not in name and name not in registry.scenario_names():
            raise unknown_name("scenario", name, [*known, *registry.scenario_names()])
        for label, variant in found.items() or _variants(ScenarioEntry(name=name), sweep):
            if variants.setdefault(label, variant) is not variant:
                raise InputError(f"Two scenarios are called {label!r}. Label them in a suite file.")
    return variants


def _variants(entry: ScenarioEntry, sweep: Mapping[str, Any]) -> Iterator[tuple[str, Variant]]:
    """The scenario itself, or else a copy for each level of each setting swept, one setting at a time."""
    named = registry.scenario(entry.name)
    base, sweep = entry.label or entry.name.rpartition(":")[2], sweep if entry.sweep is None else entry.sweep
    for change in [{key: level} for key, levels in sweep.items() for level in levels] or [{}]:
        key, level = next(((key, str(level)) for key, level in change.items()), ("", ""))
        try:
            scenario = named.changed(**entry.settings | change)
            scenario.check()
        except (TypeError, ValueError, AttributeError) as error:  # a value of a kind that no check expects
            raise InputError(f"With the sweep {key} = {level}: {error}" if key else str(error)) from error
        yield (
            f"{base} {key}={level}" if key else base,
            Variant(scenario.simulate, (base, key, level), families=entry.families),
        )


class _Reader:
    """Looks up what a file names, and collects every mistake with its key."""

    def __init__(self, path: Path, file: SuiteFile) -> None:
        self.path, self.file, self.mistakes = path, file, list[str]()
        self._spaces: dict[str, Space] = {}
        self._made: dict[str, Estimator] = {}

    @contextmanager
    def _at(self, *location: str | int) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            self.mistakes.append(f"{self.path}: {key_of(*location)}: {error}")

    def preset(self, estimator: Estimator, name: str | None = None) -> Estimator:
        name = name or self.file.preset
        return estimator.with_preset(name) if name else estimator

    def estimators(self, or_all: bool) -> dict[str, Estimator]:
        """The file's. If it names none, `or_all` gives every built-in one, which takes seconds to import."""
        entries, made = self.file.estimators, self._made
        with self._at("preset"):
            if self.file.preset not in (None, *PRESETS):
                raise unknown_name("preset", self.file.preset, PRESETS)
        if self.mistakes or (entries is None and not or_all):
            return made
        for k, entry in enumerate(
            [EstimatorEntry(name=name) for name in registry.built_in_names()] if entries is None else entries
        ):
            with self._at("estimators", k):
                estimator = self.preset(self._estimator(entry), entry.preset).with_settings(**entry.settings)
                check_label(label := entry.label or estimator.name, estimator, made)
                made[label] = estimator
                with self._at("estimators", k, "tune"):
                    if entry.tune:
                        self._spaces[label] = Space.of(entry.tune, estimator)
        return made

    def _estimator(self, entry: EstimatorEntry) -> Estimator:
        facts, folder = entry.model_dump(include=_OF_COMMANDS, exclude_none=True), self.path.resolve().parent
        if entry.command is not None:
            return Command(name=entry.name, folder=folder, **{"writes": (), **facts})
        if facts:
            raise InputError(f"Only a command has {next(iter(facts))}. Add a command, or remove that key.")
        self._look_beside(entry.name)
        return registry.estimator(entry.name, **entry.settings)

    def _look_beside(self, name: str) -> None:
        """A name such as ``module:Class`` may be of a module in the file's folder."""
        if ":" in name and (folder := str(self.path.resolve().parent)) not in sys.path:
            sys.path.append(folder)

    def tuning(self) -> Tuning:
        given, asked = self.file.tuning, any(entry.tune for entry in self.file.estimators or ())
        with self._at("tuning"):
            if given and not asked:
                raise InputError("No estimator has a table `tune` of the settings to search.")
        given = given or suite_file.TuningEntry()
        return Tuning(self._spaces, given.budget, given.seeds)

    def scenarios(self) -> dict[str, Variant]:
        made: dict[str, Variant] = {}
        for k, entry in enumerate(self.file.scenarios):
            with self._at("scenarios", k):
                self._look_beside(entry.name)
                for family in entry.families or ():
                    if family not in (known := self._families()):
                        raise unknown_name("family", family, known)
                for label, variant in _variants(entry, self.file.sweep):
                    if made.setdefault(label, variant) is not variant:
                        raise InputError(f"{label!r} comes twice. Give one of them a label, or remove it.")
        return made

    def slow(self, variants: Mapping[str, Variant]) -> SlowEntry:
        known = {*variants, *(variant.point[0] for variant in variants.values())}
        for family, names in self.file.slow.scenarios.items():
            with self._at("slow", "scenarios", family):
                if family not in self._families():
                    raise unknown_name("family", family, self._families())
                for name in sorted(set(names) - known):
                    raise unknown_name("scenario of this suite", name, known)
        return self.file.slow

    def _families(self) -> set[str]:
        return registry.families() | {estimator.family for estimator in self._made.values()}

    def limits(self) -> Limits:
        with self._at("limits"):
            return Limits(**self.file.limits.model_dump(exclude_none=True))
        return Limits()

    def metrics(self) -> dict[str, Metric]:
        """The built-in ones in their usual order, and then the user's own."""
        names = self.file.metrics or list(METRICS)
        made = {name: metric for name, metric in METRICS.items() if name in names}
        for k, name in enumerate(names):
            with self._at("metrics", k):
                if ":" in name:
                    self._look_beside(name)
                    metric, label = registry.outside(name, Metric), name.rpartition(":")[2]
                    if label in (*METRICS, *made, *COLUMNS):
                        raise InputError(f"Another metric or column is called {label!r}. Rename this one.")
                    if getattr(metric, "function", None) is None:
                        raise InputError(f"{name} must be a Metric with a function.")
                    made[label] = metric
                elif name not in METRICS:
                    raise unknown_name("metric", name, METRICS)
        return made
