"""Fitting and scoring one estimator on one data set, whatever goes wrong."""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, TypeAlias

import numpy as np

from trajbench.core import registry
from trajbench.core.errors import InputError
from trajbench.core.priors import Priors
from trajbench.core.snapshots import Snapshots
from trajbench.core.types import Array
from trajbench.estimators.base import Estimator
from trajbench.harness.scores import Reference, score, sketch

ORACLE = "oracle"
Status: TypeAlias = Literal["ok", "not applicable", "failed", "out of memory"]
Estimators: TypeAlias = str | Sequence[str | Estimator] | Mapping[str, Estimator]
Progress: TypeAlias = Callable[[str, int, int], None]  # what starts now, tasks done, tasks in all
_STREAMS = ("fit", "reference", "oracle", "score")


def stream(seed: int, purpose: str) -> np.random.SeedSequence:
    """Random numbers for one purpose, independent of the data's and of each other's."""
    return np.random.SeedSequence(seed, spawn_key=(_STREAMS.index(purpose),))


@dataclass(frozen=True, eq=False)
class Trial:
    """One scoring of a fit: the seed it is filed under, the reference, and the answer that sets the floor."""

    seed: int
    reference: Reference
    oracle: Any


@dataclass(frozen=True, eq=False)
class Case:
    """A data set that each estimator is fitted to once."""

    scenario: str
    note: str
    data: Snapshots
    priors: Priors
    trials: Sequence[Trial]


@dataclass(frozen=True, eq=False)
class Record:
    """The outcome of one task."""

    scenario: str
    estimator: str
    seed: int
    status: Status = "ok"
    message: str = ""
    seconds: float = np.nan
    priors: str = ""
    scores: Mapping[str, float] = field(default_factory=dict)
    picture: Array | None = None


def with_controls(chosen: Estimators) -> dict[str, Estimator]:
    """The chosen estimators by label, followed by every control."""
    if isinstance(chosen, Mapping):
        labelled = list(chosen.items())
    else:
        items = [chosen] if isinstance(chosen, str | Estimator) else list(dict.fromkeys(chosen))
        made = [item if isinstance(item, Estimator) else registry.estimator(item) for item in items]
        labelled = [(estimator.name, estimator) for estimator in made]
    controls = {
        e.name: e for e in map(registry.estimator, registry.estimator_names()) if e.family == "controls"
    }
    estimators: dict[str, Estimator] = {}
    for label, estimator in labelled:
        if not isinstance(estimator, Estimator):
            raise InputError(f"estimators[{label!r}] must be an Estimator, not {estimator!r}.")
        if label in estimators or label == ORACLE or controls.get(label, estimator) != estimator:
            raise InputError(f"The label {label!r} is taken. Give estimators as a dict with other labels.")
        estimators[label] = estimator
    return estimators | controls


def run_cases(
    cases: Iterable[Case], n_cases: int, estimators: Mapping[str, Estimator], progress: Progress | None
) -> tuple[list[Record], dict[str, str]]:
    """Every estimator and the oracle on every case. Returns the records, and each scenario's note."""
    records, notes, labels = list[Record](), {}, [*estimators, ORACLE]
    for k, case in enumerate(cases):
        notes[case.scenario] = case.note
        for j, label in enumerate(labels):
            if progress:
                progress(f"{label} on {case.scenario}", k * len(labels) + j, n_cases * len(labels))
            records.extend(_task(label, estimators.get(label), case))
    return records, notes


def _task(label: str, estimator: Estimator | None, case: Case) -> list[Record]:
    """One record for each of the case's trials. No estimator stands for the oracle."""
    blanks = [Record(case.scenario, label, trial.seed) for trial in case.trials]
    if estimator is None:
        return [_scored(blank, trial.oracle, trial) for blank, trial in zip(blanks, case.trials, strict=True)]
    try:
        if reason := estimator.why_not(case.data, case.priors):
            return [replace(blank, status="not applicable", message=reason) for blank in blanks]
        return list(_fitted(estimator, case, blanks))
    except Exception as error:  # a method's failure is a result, and must not end the run
        status: Status = "out of memory" if isinstance(error, MemoryError) else "failed"
        return [replace(blank, status=status, message=f"{type(error).__name__}: {error}") for blank in blanks]


def _fitted(estimator: Estimator, case: Case, blanks: list[Record]) -> Iterator[Record]:
    start = time.perf_counter()
    fit = estimator.fit(case.data, case.priors, stream(case.trials[0].seed, "fit"))
    seconds = time.perf_counter() - start
    priors = [*fit.priors.given, *["estimated sigma"] * ("sigma" in fit.diagnostics.chosen)]
    for blank, trial in zip(blanks, case.trials, strict=True):
        yield _scored(replace(blank, seconds=seconds, priors=", ".join(priors)), fit, trial)


def _scored(record: Record, answer: Any, trial: Trial) -> Record:
    seed = stream(trial.seed, "score")
    picture = sketch(answer, trial.reference, seed) if trial.seed == 0 else None
    return replace(record, scores=score(answer, trial.reference, seed), picture=picture)
