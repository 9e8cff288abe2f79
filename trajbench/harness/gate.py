"""The accuracy gate: is any method worse than its stored baseline, by more than chance allows?"""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from trajbench.core.errors import InputError, TrajbenchError
from trajbench.execution.jobs import ENDED_WELL
from trajbench.harness import baseline
from trajbench.harness.baseline import Score
from trajbench.harness.runner import Options, Runner
from trajbench.harness.suite import Suite
from trajbench.harness.tasks import Record

CALIBRATION_SEEDS, _SLOW_SEEDS = 60, 20


@dataclass(frozen=True)
class Verdict:
    """The gate is passed if there are no `faults`. `remarks` name what it could not check."""

    n_checked: int
    faults: list[str]
    remarks: list[str]


def check(suite: Suite, path: Path, options: Options, first_seed: int = 0) -> Verdict:
    _require_estimators(suite)
    stored, n_seeds = baseline.read(path)
    wanted = [s for s in stored if s.estimator in suite.estimators and s.scenario in suite.scenarios]
    faults = [
        f"{label} has no baseline in {path}. Add one with --update (update=True)."
        for label in suite.estimators
        if not any(score.estimator == label for score in wanted)
    ]
    trials = _run(suite, range(first_seed, first_seed + n_seeds), options)
    faults += _failures(trials)
    for score in wanted:
        records = trials[score.estimator, score.scenario]
        if any(record.status not in ENDED_WELL for record in records):
            continue
        value = float(np.mean([record.scores.get(score.metric, np.nan) for record in records]))
        where = f"{score.estimator} on {score.scenario}: {score.metric}"
        if np.isnan(value):
            faults.append(f"{where} is no longer given. {records[0].message}".strip())
        elif not score.loss(value) <= score.tolerance:
            faults.append(
                f"{where} is {value:.4g}, worse than its baseline of {score.mean:.4g} by over the tolerance "
                f"of {score.tolerance:.2g}."
            )
    known = {(score.estimator, score.scenario, score.metric) for score in wanted}
    remarks = [
        f"{label} on {scenario}: no baseline yet for {', '.join(new)}."
        for (label, scenario), records in trials.items()
        if (new := [metric for metric in records[0].scores if (label, scenario, metric) not in known])
    ]
    return Verdict(len(wanted), faults, remarks)


def update(suite: Suite, path: Path, options: Options) -> int:
    """Measure the suite's estimators anew, keep the others' scores, and return how many there are in all."""
    _require_estimators(suite)
    stored = baseline.read(path)[0] if path.exists() else []
    if stored and not any(score.scenario in suite.scenarios for score in stored):
        raise InputError(f"{path} holds the baselines of another suite. Name another file, or delete it.")
    kept = [score for score in stored if score.estimator not in suite.estimators]
    trials: dict[tuple[str, str], list[Record]] = {}
    for is_slow, n_seeds in ((False, CALIBRATION_SEEDS), (True, _SLOW_SEEDS)):
        if some := {label: e for label, e in suite.estimators.items() if e.is_slow == is_slow}:
            trials |= _run(replace(suite, estimators=some), range(max(n_seeds, 4 * suite.seeds)), options)
    if faults := _failures(trials):
        raise TrajbenchError("\n".join([f"{path} was not updated, because tasks failed.", *faults]))
    measured = [
        Score.of(
            (label, scenario, metric),
            suite.metrics[metric].higher_is_better,
            np.array([record.scores[metric] for record in records]),
            suite.seeds,
        )
        for (label, scenario), records in trials.items()
        for metric in suite.metrics
        if all(metric in record.scores for record in records)
    ]
    for label in set(suite.estimators) - {score.estimator for score in measured}:
        raise InputError(f"{label} gets no score in the suite {suite.name}. Give a suite that it applies to.")
    scores = sorted([*kept, *measured], key=lambda score: (score.estimator, score.scenario))
    baseline.write(path, baseline.with_tolerances(scores, suite.seeds), suite.seeds)
    return len(scores)


def _require_estimators(suite: Suite) -> None:
    if not suite.estimators:
        raise InputError("There is no estimator to check.")


def _run(suite: Suite, seeds: Sequence[int], options: Options) -> dict[tuple[str, str], list[Record]]:
    """The records of each estimator and scenario. Raw values need no controls, so none is added."""
    sources = suite.sources(seeds)
    with closing(
        Runner(sources, suite.estimators.values(), suite.limits, options, suite.slow.time_factor)
    ) as runner:
        records, _ = runner.run(sources, suite.estimators)
    return {
        (label, scenario): [records[scenario, label, seed] for seed in seeds]
        for label in suite.estimators
        for scenario in suite.scenarios
    }


def _failures(trials: dict[tuple[str, str], list[Record]]) -> list[str]:
    return [
        f"{label} on {scenario}: {bad[0].status}. {bad[0].message}"
        for (label, scenario), records in trials.items()
        if (bad := [record for record in records if record.status not in ENDED_WELL])
    ]
