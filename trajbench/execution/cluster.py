"""Running calls on Dask distributed. Each thread of a Dask worker supervises a worker process of ours."""

import os
import threading
from contextlib import suppress
from dataclasses import replace
from typing import Any
from uuid import uuid4

import psutil

from trajbench.core.errors import InputError
from trajbench.execution.crew import Crew
from trajbench.execution.jobs import Call, Outcome
from trajbench.execution.limits import Limits
from trajbench.execution.pools import USABLE_MEMORY, Pool, Ticket, pickled
from trajbench.execution.supervisor import Job

_CONNECT_SECONDS = 10
_QUEUED = 8  # calls beyond those that can run, so that an adaptive cluster sees reason to grow
_crews: dict[str, Crew] = {}  # on a Dask worker, by run
_lock = threading.Lock()


class Cluster(Pool):
    """The workers of the scheduler at `address`. Dask runs again whatever a lost worker was doing."""

    def __init__(self, address: str, limits: Limits, setup: Call) -> None:
        try:
            from distributed import Client
        except ImportError:
            raise InputError(
                'A scheduler needs Dask. In the clone, run: pip install -e ".[cluster]"'
            ) from None
        try:
            self._client: Any = Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError) as error:
            raise InputError(f"No Dask scheduler answers at {address!r}: {error}") from error
        self._run = (uuid4().hex, pickled(setup))
        self._client.submit(os.getpid, pure=False).result()  # an adaptive cluster starts a worker for this
        self.memory_gb = self.share_gb = min(self._client.run(_share_gb).values())

    @property
    def slots(self) -> int:
        return int(sum(self._client.nthreads().values())) + _QUEUED

    def submit(self, call: Call, limits: Limits, after: Ticket | None = None) -> Ticket:
        job = Job(pickled(call), limits, after.name if after else "")
        whole = self._client.submit(_supervise, self._run, job, after and after.source, pure=False)
        # What a call keeps may be large, and stays on the cluster.
        return Ticket(whole if after else self._client.submit(_light, whole, priority=1), whole)

    def close(self) -> None:
        with suppress(OSError):
            self._client.run(_dismiss, self._run[0], on_error="ignore")
        self._client.close()


def _share_gb(dask_worker: Any) -> float:
    memory = dask_worker.memory_manager.memory_limit or psutil.virtual_memory().total
    return float(USABLE_MEMORY * memory / dask_worker.state.nthreads / 1e9)


def _supervise(run: tuple[str, bytes], job: Job, earlier: Outcome | None) -> Outcome:
    name, setup = run
    with _lock:
        if name not in _crews:
            _crews[name] = Crew(setup, job.limits.threads)
    return _crews[name].run(job, earlier.kept if earlier else None)


def _light(outcome: Outcome) -> Outcome:
    return replace(outcome, kept=None)


def _dismiss(name: str) -> None:
    """The closed crew stays listed, so that a call that was still queued starts no new one."""
    if name in _crews:
        _crews[name].close()
