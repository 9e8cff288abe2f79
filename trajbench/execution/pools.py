"""Where calls run: in this process, or in workers on this machine."""

from abc import ABC, abstractmethod
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any
from uuid import uuid4

import cloudpickle
import psutil

from trajbench.core.errors import InputError, TrajbenchError
from trajbench.execution.clock import Clock
from trajbench.execution.crew import Crew
from trajbench.execution.jobs import Call, Outcome, attempt
from trajbench.execution.limits import Limits
from trajbench.execution.supervisor import Job

USABLE_MEMORY = 0.9
_GB_PER_DEFAULT_JOB = 2


@dataclass(frozen=True, eq=False)
class Ticket:
    """A submitted call. `future` gives its Outcome, and `source` is where later calls find what it kept."""

    future: Any
    source: Any = None
    name: str = field(default_factory=lambda: uuid4().hex)

    def outcome(self) -> Outcome:
        try:
            outcome: Outcome = self.future.result()
        except TrajbenchError:
            raise
        except Exception as error:  # the pool's own trouble, such as a lost scheduler
            raise TrajbenchError(f"The run lost its workers: {type(error).__name__}: {error}") from error
        return outcome


class Pool(ABC):
    """`memory_gb` is the most that one call can have, and `share_gb` the most when all slots are busy."""

    memory_gb: float
    share_gb: float

    @property
    @abstractmethod
    def slots(self) -> int:
        """How many calls to keep submitted."""

    @abstractmethod
    def submit(self, call: Call, limits: Limits, after: Ticket | None = None) -> Ticket:
        """Start a call, which is handed what the finished call `after` kept."""

    @abstractmethod
    def close(self) -> None:
        """Stop all calls and workers."""


class InProcess(Pool):
    """No workers and no limits, for debuggers and for objects that cannot be pickled."""

    slots = 1
    memory_gb = share_gb = float("inf")

    def submit(self, call: Call, limits: Limits, after: Ticket | None = None) -> Ticket:
        future: Future[Outcome] = Future()
        future.set_result(attempt(lambda: call(Clock(), after.outcome().kept if after else None)))
        return Ticket(future)

    def close(self) -> None:
        pass


class Local(Pool):
    """Up to `jobs` workers, each started when it is first needed. By default, as many as fit."""

    def __init__(self, jobs: int | None, limits: Limits, setup: Call) -> None:
        from joblib import cpu_count  # it knows of affinity and of containers' quotas

        self.memory_gb = USABLE_MEMORY * psutil.virtual_memory().total / 1e9
        fitting = int(self.memory_gb / (limits.memory_gb or _GB_PER_DEFAULT_JOB))
        self._jobs = jobs or max(1, min(cpu_count() // limits.threads, fitting))
        self.share_gb = self.memory_gb / self._jobs
        self._crew, self._threads = Crew(pickled(setup), limits.threads), ThreadPoolExecutor(self._jobs)

    @property
    def slots(self) -> int:
        return self._jobs

    def submit(self, call: Call, limits: Limits, after: Ticket | None = None) -> Ticket:
        job = Job(pickled(call), limits, after.name if after else "")
        return Ticket(self._threads.submit(self._crew.run, job, after.outcome().kept if after else None))

    def close(self) -> None:
        self._crew.close()
        self._threads.shutdown(cancel_futures=True)


def pickled(call: Any) -> bytes:
    """With lambdas, and with classes that were defined in a script or a notebook."""
    try:
        return bytes(cloudpickle.dumps(call))
    except Exception as error:
        raise InputError(
            f"An estimator or scenario cannot be sent to a worker process: {error}. Define it in a module "
            "that can be imported, or pass jobs=0 to run in this process without limits."
        ) from error
