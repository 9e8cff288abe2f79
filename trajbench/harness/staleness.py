"""What each task depends on, and so whether a stored one can be used again."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import replace

from trajbench.estimators.base import Estimator
from trajbench.execution.jobs import Outcome
from trajbench.execution.limits import Limits
from trajbench.harness import provenance
from trajbench.harness.cases import Source
from trajbench.harness.fingerprint import Fingerprint, Fingerprints, file_digest
from trajbench.harness.ledger import Entry
from trajbench.harness.scores import Reference
from trajbench.harness.tasks import Prepared, Record, perform


class Keys:
    """Names for ledger entries. Labels are no part of them, and a case counts by what it holds.

    So a change to a simulator makes its cases again, but repeats only the fits whose data then differ.
    """

    def __init__(self, sources: Sequence[Source], estimators: Iterable[Estimator], threads: int) -> None:
        estimators, self._threads = list(estimators), threads
        self._prints = Fingerprints(own={type(e).__module__.partition(".")[0] for e in estimators})
        self._scoring = self._prints.of(perform, Reference.energy_at)  # and so all that scores the oracle too
        self._estimators: dict[int, tuple[Estimator, Fingerprint]] = {}
        makers = {source.scenario: source.make for source in sources if not source.heavy}
        used = [self._scoring, *map(self._print, estimators), *map(self._prints.of, makers.values())]
        self.setup = provenance.Setup.of(used)

    def case(self, source: Source) -> str | None:
        """None if the case cannot be known without making it."""
        return _key(self._prints.of(source.make).digest, self._scoring.digest) if source.pure else None

    def floor(self, prepared: Prepared) -> str:
        """For a case that has no key of its own: by what came out of it."""
        scores = [record.scores for record in prepared.oracle]
        return _key(prepared.digest, prepared.note, scores, self._scoring.digest)

    def task(self, case_digest: str, estimator: Estimator) -> str:
        return _key(case_digest, self._print(estimator).digest, self._scoring.digest, self._threads)

    def stamped(self, records: Iterable[Record], estimator: Estimator | None = None) -> list[Record]:
        """With the commit and the versions that made them."""
        versions = provenance.versions_used(self._scoring, *([self._print(estimator)] if estimator else []))
        return [replace(record, commit=provenance.commit(), versions=versions) for record in records]

    def entry(self, outcome: Outcome, estimator: Estimator, n_trials: int, limits: Limits) -> Entry:
        """What to store of a finished task."""
        if outcome.status == "ok":
            records = [
                r
                if r.status != "ok" or r.peak_mb >= outcome.growth_mb
                else replace(r, peak_mb=outcome.growth_mb)
                for r in outcome.value
            ]
        else:
            records = [
                Record(status=outcome.status, message=outcome.message, traceback=outcome.traceback)
            ] * n_trials
        return Entry(
            self.stamped(records, estimator),
            seconds=limits.seconds if outcome.status == "timed out" else outcome.seconds,
            memory_gb=limits.memory_gb or 0 if outcome.status == "out of memory" else outcome.memory_gb,
        )

    def _print(self, estimator: Estimator) -> Fingerprint:
        if id(estimator) not in self._estimators:
            files = [file_digest(path) for path in estimator.watched_files()]
            self._estimators[id(estimator)] = estimator, self._prints.of(estimator, files)
        return self._estimators[id(estimator)][1]


def _key(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]
