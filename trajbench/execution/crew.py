"""The workers of one run on one machine."""

import math
import threading

from trajbench.core.errors import TrajbenchError
from trajbench.execution.jobs import Outcome
from trajbench.execution.limits import Limits
from trajbench.execution.supervisor import Job, Supervisor


class Crew:
    """Gives each calling thread an idle worker, or else a new one that first makes the `setup` call."""

    def __init__(self, setup: bytes, threads: int) -> None:
        self._setup = Job(setup, Limits(seconds=math.inf, threads=threads))
        self._idle: list[Supervisor] = []
        self._all: set[Supervisor] = set()
        self._lock, self._closed = threading.Lock(), False

    def run(self, job: Job, kept: bytes | None) -> Outcome:
        """Run a job. It gets a second try in a new worker if the first one's end may not be its fault."""
        worker = self._worker(reuse=True)
        used = worker.jobs_done > 1
        outcome = worker.run(job, kept)
        died = not worker.alive and outcome.status in ("failed", "out of memory")
        if died and (used or worker.ended_from_outside):
            self._release(worker)
            worker = self._worker(reuse=False)
            outcome = worker.run(job, kept)
        self._release(worker)
        return outcome

    def close(self) -> None:
        """Stop every worker, busy or not."""
        with self._lock:
            self._closed = True
            for worker in self._all:
                worker.stop()

    def _worker(self, reuse: bool) -> Supervisor:
        with self._lock:
            if self._closed:
                raise TrajbenchError("The run has been stopped.")
            while reuse and self._idle:
                if (worker := self._idle.pop()).alive:
                    return worker
            self._all.add(worker := Supervisor(self._setup.limits.threads))
        if (outcome := worker.run(self._setup)).status != "ok":
            raise TrajbenchError(f"A worker process could not start. {outcome.message}")
        return worker

    def _release(self, worker: Supervisor) -> None:
        with self._lock:
            if worker.alive:
                self._idle.append(worker)
            else:
                self._all.discard(worker)
