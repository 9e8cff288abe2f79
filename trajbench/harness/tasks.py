"""The two calls that workers make: prepare a case, and fit and score one estimator on it."""

import math
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np

from trajbench.core.errors import BadAnswer, listing
from trajbench.core.snapshots import PER_CELL
from trajbench.core.types import Array
from trajbench.estimators.base import Estimator
from trajbench.execution.clock import Clock
from trajbench.execution.jobs import Status
from trajbench.harness.answers import Answers
from trajbench.harness.cases import Case, Trial, stream
from trajbench.harness.fingerprint import Fingerprints
from trajbench.harness.scores import cell_answers, score, sketch

PICTURES = ("picture", "tissue_map", "tissue_film", "cell_fates", "cell_directions")


@dataclass(frozen=True, eq=False, kw_only=True)
class Record:
    """How one estimator did in one trial. `docs/results.md` explains the fields."""

    status: Status = "ok"
    message: str = ""
    traceback: str = ""
    seconds: float = math.nan
    cpu_seconds: float = math.nan
    peak_mb: float = math.nan
    priors: str = ""
    commit: str = ""
    versions: str = ""
    scores: Mapping[str, float] = field(default_factory=dict)
    picture: Array | None = None
    tissue_map: Array | None = None
    tissue_film: Array | None = None
    cell_fates: Array | None = None
    cell_directions: Array | None = None


@dataclass(frozen=True, eq=False)
class Prepared:
    """What is known of a case without holding it: a digest of all that it holds, and the oracle's scores."""

    digest: str
    note: str
    oracle: list[Record]


def prepare(make: Callable[[], Case], *_: Any) -> tuple[Prepared, Case]:
    """The case that is kept for the estimators has no oracle, and so no true process."""
    case = make()
    oracle = [_scored(Record(), trial.oracle, trial) for trial in case.trials]
    data, priors = case.data, case.priors.matched_to(case.data)
    content = (
        [getattr(data, name) for name in ("x", "gene_names", *PER_CELL)],
        vars(priors),
        case.families,
        [(trial.seed, trial.reference.content()) for trial in case.trials],
    )
    kept = replace(case, priors=priors, trials=[replace(trial, oracle=None) for trial in case.trials])
    return Prepared(Fingerprints().of(content).digest, case.note, oracle), kept


def perform(estimator: Estimator, clock: Clock, case: Case) -> tuple[list[Record], None]:
    """One record for each of the case's trials."""
    with clock.running("answer"):
        reason = estimator.why_not(case.data, case.priors)
    if case.families is not None and estimator.family not in (*case.families, "controls"):
        reason = f"is not of a family that the suite names for this scenario: {listing(case.families)}"
    if reason:
        return [Record(status="not applicable", message=reason)] * len(case.trials), None
    with clock.fitting() as cost:
        fit = estimator.fit(case.data, case.priors, stream(case.trials[0].seed, "fit"))
    answers = Answers(fit, clock, estimator.sees_time)
    for output in sorted(fit.offers & {"pseudotime", "growth"}):  # checked even where they are not scored
        getattr(answers, output)()
    priors = [*fit.priors.given, *["estimated sigma"] * ("sigma" in fit.diagnostics.chosen)]
    message = "" if fit.diagnostics.converged else "It used up its budget before it converged."
    record = Record(priors=", ".join(priors), message=message, **asdict(cost))
    return [_scored(record, answers, trial) for trial in case.trials], None


def _scored(record: Record, answer: Any, trial: Trial) -> Record:
    seed = stream(trial.seed, "score")
    pictures: dict[str, Any] = {"picture": sketch(answer, trial.reference, seed)} if trial.seed == 0 else {}
    if pictures and (space := trial.reference.space):
        pictures |= space.pictures(answer, seed)
    if pictures and trial.reference.compared:
        pictures |= cell_answers(answer, *trial.reference.compared)
    scores = score(answer, trial.reference, seed)
    for name, value in scores.items():
        if not np.isfinite(value):
            raise BadAnswer(f"The answers are so far off that {name} is {value}.")
    kept: dict[str, Any] = {name: p.astype(np.float32) for name, p in pictures.items() if p is not None}
    return replace(record, scores=scores, **kept)
