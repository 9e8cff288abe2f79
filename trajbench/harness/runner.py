"""Getting a record for every estimator on every case, from the ledger or else from a worker."""

import math
import queue
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from trajbench.core import checks
from trajbench.core.errors import InputError, TrajbenchError
from trajbench.estimators.base import Estimator, takes_long
from trajbench.execution.jobs import ENDED_WELL, Outcome
from trajbench.execution.limits import Limits
from trajbench.execution.pools import InProcess, Local, Pool, Ticket, pickled
from trajbench.harness.budget import Budget
from trajbench.harness.cases import ORACLE, Case, Source
from trajbench.harness.ledger import Entry, Ledger
from trajbench.harness.staleness import Keys
from trajbench.harness.tasks import Record, perform, prepare

type Progress = Callable[[str, int, int], None]  # what starts now, tasks done, tasks in all
type Records = dict[tuple[str, str, int], Record]  # by scenario, estimator and seed


@dataclass(frozen=True, kw_only=True)
class Options:
    """Where and how a run is carried out. `trajbench.run` explains each."""

    out: Path | None = None
    jobs: int | None = None
    scheduler: str | None = None
    retry_failed: bool = False
    progress: Progress | None = None

    def __post_init__(self) -> None:
        if self.jobs is not None:
            checks.count("jobs", self.jobs, least=0)
            if self.scheduler:
                raise InputError("Give jobs or a scheduler, not both: a cluster has its own workers.")


@dataclass(eq=False)
class _Work:
    """A case on its way through a run. The oracle's entry says that it has been prepared."""

    source: Source
    key: str | None
    entries: dict[str, Entry] = field(default_factory=dict)


class Runner:
    """Workers start when first needed, and end on `close`. Slow methods get `slow_factor` times as long."""

    def __init__(
        self,
        sources: Sequence[Source],
        estimators: Iterable[Estimator],
        limits: Limits,
        options: Options,
        slow_factor: float = 1,
    ) -> None:
        estimators, self._limits, self._options = list(estimators), limits, options
        self._keys = Keys(sources, estimators, threads=0 if options.jobs == 0 else limits.threads)
        self._ledger, self._tried = Ledger(options.out), set[str]()
        self._slow_factor = slow_factor
        self._pool: Pool
        if options.jobs == 0:
            self._pool, self._limits = InProcess(), Limits(seconds=math.inf)
            return
        pickled(estimators)
        if options.scheduler:
            from trajbench.execution.cluster import Cluster

            self._pool = Cluster(options.scheduler, limits, self._keys.setup)
        else:
            self._pool = Local(options.jobs, limits, self._keys.setup)

    def close(self) -> None:
        self._pool.close()

    def run(
        self, sources: Sequence[Source], estimators: Mapping[str, Estimator], budget: Budget | None = None
    ) -> tuple[Records, dict[str, str]]:
        """The records, with the oracle's, and each scenario's note. Those that miss a `budget` are absent."""
        works = [_Work(source, self._keys.case(source)) for source in sources]
        self._complete(works, estimators, self._pool, budget)
        if self._limits.memory_gb is None and self._pool.share_gb < self._pool.memory_gb:
            # A task that outgrew its share of the machine gets the whole of it.
            short = [w for w in works if any(e.status == "out of memory" for e in w.entries.values())]
            with closing(Local(1, self._limits, self._keys.setup)) as alone:
                self._complete(short, estimators, alone, budget)
        records = {
            (work.source.scenario, label, seed): record
            for work in works
            for label, entry in work.entries.items()
            for seed, record in zip(work.source.seeds, entry.records, strict=True)
        }
        return records, {work.source.scenario: work.entries[ORACLE].note for work in works}

    def _complete(
        self, works: Sequence[_Work], estimators: Mapping[str, Estimator], pool: Pool, budget: Budget | None
    ) -> None:
        """Fill in the works' entries. Few cases are open at once, since each may be large.

        Under a budget all are, so that each method can finish its tasks before the next starts.
        """
        limits = replace(self._limits, memory_gb=self._limits.memory_gb or pool.share_gb)
        for work in works:
            work.entries = (
                self._stored(work, self._ledger.get(work.key), estimators, limits) if work.key else {}
            )
        waiting = deque(work for work in works if len(work.entries) <= len(estimators))
        ready: deque[tuple[_Work, str, Ticket | None]] = deque()
        running: dict[str, tuple[_Work, str, Ticket, Limits]] = {}
        finished: queue.SimpleQueue[str] = queue.SimpleQueue()
        done, errors = sum(len(work.entries) for work in works), []
        while waiting or ready or running:
            while (waiting or ready) and len(running) < pool.slots:
                opens = waiting and (budget or not ready)
                work, label, after = (waiting.popleft(), ORACLE, None) if opens else ready.popleft()
                allowed = self._own(limits, estimators[label]) if after else limits
                if budget and after:
                    rounds = math.ceil(sum(label not in other.entries for other in works) / pool.slots)
                    if not (seconds := budget.seconds_for(label, estimators[label], rounds)):
                        continue
                    allowed = replace(allowed, seconds=min(seconds, allowed.seconds))
                if progress := self._options.progress:
                    progress(f"{label} on {work.source.scenario}", done, len(works) * (len(estimators) + 1))
                if after:
                    ticket = pool.submit(partial(perform, estimators[label]), allowed, after)
                else:
                    make = partial(_given, work.source.make()) if work.source.heavy else work.source.make
                    ticket = pool.submit(
                        partial(prepare, make), Limits(seconds=math.inf, threads=limits.threads)
                    )
                # The callback holds only a name. A cycle through the ticket would keep each case in memory.
                running[ticket.name] = work, label, ticket, allowed
                ticket.future.add_done_callback(lambda _, name=ticket.name: finished.put(name))
            if not running:
                break

            work, label, ticket, allowed = running.pop(finished.get())
            outcome, done = ticket.outcome(), done - len(work.entries)
            if outcome.disk_full:
                raise TrajbenchError(f"The disk is full ({outcome.message}). Make room, and run it again.")
            if budget and outcome.status == "timed out" and allowed.seconds < limits.seconds:
                budget.give_up(label)
            elif label != ORACLE:
                key = self._keys.task(work.entries[ORACLE].digest, estimators[label])
                work.entries[label] = self._keys.entry(
                    outcome, estimators[label], len(work.source.seeds), self._own(limits, estimators[label])
                )
                self._ledger.put(key, work.entries[label])
                self._tried.add(key)
            elif outcome.status == "ok":
                work.entries = self._stored(work, self._prepared(work, outcome), estimators, limits)
                ready.extend((work, name, ticket) for name in estimators if name not in work.entries)
                if budget:
                    ready = deque(sorted(ready, key=lambda task: (budget.turn(estimators[task[1]]), task[1])))
            else:
                errors.append(_cannot_make(work.source, outcome))
                if self._options.out is None:  # with a folder, the other cases are worth finishing first
                    raise errors[0]
            done += len(work.entries)
        if errors:
            raise errors[0]

    def _own(self, limits: Limits, estimator: Estimator) -> Limits:
        return (
            replace(limits, seconds=limits.seconds * self._slow_factor) if takes_long(estimator) else limits
        )

    def _prepared(self, work: _Work, outcome: Outcome) -> Entry:
        found = outcome.value
        key = work.key or self._keys.floor(found)
        entry = self._ledger.get(key)
        if entry is None or entry.digest != found.digest:
            entry = Entry(self._keys.stamped(found.oracle), digest=found.digest, note=found.note)
            self._ledger.put(key, entry)
        return entry

    def _stored(
        self, work: _Work, case: Entry | None, estimators: Mapping[str, Estimator], limits: Limits
    ) -> dict[str, Entry]:
        """The entries of a case that still stand, with the case's own as the oracle's."""
        if case is None:
            return {}
        entries = {ORACLE: case}
        for label, estimator in estimators.items():
            entry = self._ledger.get(key := self._keys.task(case.digest, estimator))
            if entry and entry.stands(
                self._own(limits, estimator), memory_is_shared=self._limits.memory_gb is None
            ):
                retry = self._options.retry_failed and key not in self._tried
                if not retry or entry.status in ENDED_WELL:
                    entries[label] = entry
            if reason := work.source.barred.get(label):
                entries[label] = Entry(
                    [Record(status="not applicable", message=reason)] * len(work.source.seeds)
                )
        return entries


def _given(case: Case) -> Case:
    return case


def _cannot_make(source: Source, outcome: Outcome) -> InputError:
    cause = outcome.message.removeprefix("InputError: ")
    error = InputError(f"The scenario {source.scenario!r} fails at seed {source.seeds[0]}. {cause}")
    error.add_note(outcome.traceback)
    return error
