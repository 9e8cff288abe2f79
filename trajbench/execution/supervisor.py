"""One worker process, held to its limits."""

import math
import os
import pickle
import queue
import signal
import subprocess
import threading
import time
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import psutil

from trajbench.core.errors import TrajbenchError
from trajbench.execution.clock import Phase
from trajbench.execution.jobs import LONGEST_TEXT, Outcome, Status
from trajbench.execution.keeper import python_running
from trajbench.execution.limits import Limits
from trajbench.execution.usage import Usage

_POLL_SECONDS = 0.02
_LEAST_ALLOWANCE = 300  # seconds for imports, compilation and scoring, if the method's own limit is shorter
_THREAD_VARIABLES = (
    *(f"{library}_NUM_THREADS" for library in ("NUMBA", "OMP", "OPENBLAS", "MKL", "BLIS", "NUMEXPR")),
    "VECLIB_MAXIMUM_THREADS",
    "LOKY_MAX_CPU_COUNT",
)


@dataclass(frozen=True)
class Job:
    """A pickled call. `needs` names what an earlier call kept, so that a worker is sent it only once."""

    call: bytes
    limits: Limits
    needs: str = ""


class Supervisor:
    """Starts a worker, which is good for many jobs unless one of them ends it."""

    def __init__(self, threads: int) -> None:
        self.jobs_done, self.ended_from_outside = 0, False
        self._holds = ""
        self._usage: Usage | None = None
        self._news: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._log: deque[bytes] = deque(maxlen=200)
        self._keeper: Any = subprocess.Popen(
            python_running("keeper", str(os.getpid())),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env={**os.environ, **dict.fromkeys(_THREAD_VARIABLES, str(threads))},
            start_new_session=True,  # Ctrl-C reaches the harness alone, which then stops its workers
        )
        self._readers = [threading.Thread(target=f, daemon=True) for f in (self._read_news, self._read_log)]
        for reader in self._readers:
            reader.start()

    @property
    def alive(self) -> bool:
        return self._keeper.poll() is None

    def run(self, job: Job, kept: bytes | None = None) -> Outcome:
        """Wait for the job to end, or end it."""
        usage = self._started()
        self._log.clear()
        with suppress(OSError, ValueError):  # a dead worker is noticed below
            pickle.dump((job.call, None if job.needs == self._holds else kept), self._keeper.stdin)
            self._keeper.stdin.flush()
        self._holds = job.needs
        try:
            outcome = self._watch(usage, job.limits)
            if self.alive and (usage.confined or usage.has_strays()):
                self.stop()  # the method has left processes behind, or has had to be confined
        except psutil.Error:
            outcome = self._death()
        self.jobs_done += 1
        return outcome

    def stop(self) -> None:
        """End the worker and everything that it started."""
        if self._usage:
            with suppress(psutil.Error):
                self._usage.worker.kill()
        if self._usage is None or os.name == "posix":  # elsewhere this would not let the keeper clear up
            self._keeper.terminate()
        self._keeper.wait()
        with suppress(OSError):
            self._keeper.stdin.close()

    def _started(self) -> Usage:
        if self._usage is None:
            if (pid := self._news.get()) is None:
                raise TrajbenchError(f"A worker process could not start. {self._death().traceback}")
            self._usage = Usage(self._keeper.pid, pid)
        return self._usage

    def _watch(self, usage: Usage, limits: Limits) -> Outcome:
        phase: Phase = "harness"
        spent = {"fit": 0.0, "answer": 0.0, "harness": 0.0}
        now, peak, resident, added, growth = time.monotonic(), 0, 0, 0, 0
        while True:
            try:
                news = self._news.get(timeout=_POLL_SECONDS)
            except queue.Empty:
                news = phase
            if news is None:
                return self._death()
            then, now = now, time.monotonic()
            spent[phase] += min(now - then, 1.0)  # a longer gap is a suspended run, and not the method's
            before, resident = resident, usage.resident()
            if phase == news == "fit":  # not across a change of phase, which may be an import
                added += resident - before
                growth = max(growth, added)
            peak, seconds = max(peak, resident), spent["fit"] + spent["answer"]
            if peak > 1e9 * (limits.memory_gb or math.inf):
                return self._end("out of memory", f"It passed the limit of {limits.memory_gb:.3g} GB.")
            if seconds > limits.seconds:
                return self._end("timed out", f"It passed the limit of {limits.seconds:g} s.")
            if spent["harness"] > (allowance := max(limits.seconds, _LEAST_ALLOWANCE)):
                return self._end("timed out", f"Imports, compilation and scoring took over {allowance:g} s.")
            if isinstance(news, Outcome):
                return replace(news, seconds=seconds, memory_gb=peak / 1e9, growth_mb=growth / 1e6)
            usage.hold_to(limits.threads)
            phase = news

    def _end(self, status: Status, message: str) -> Outcome:
        """Have the worker write where it is, and stop it."""
        if self._usage and hasattr(signal, "SIGUSR1"):
            with suppress(psutil.Error):
                self._usage.worker.send_signal(signal.SIGUSR1)
            time.sleep(_POLL_SECONDS * (1 if status == "out of memory" else 10))
        self.stop()
        return Outcome(status, message, self._last_words())

    def _death(self) -> Outcome:
        code = self._keeper.wait()
        self.stop()
        name = {128 + number: number.name for number in signal.Signals}.get(code if code > 0 else 128 - code)
        self.ended_from_outside = name in ("SIGKILL", "SIGTERM")
        if name == "SIGKILL":
            message = "The system killed the worker, as it does when memory runs out."
            return Outcome("out of memory", message, self._last_words())
        message = f"The worker crashed with {name}." if name else f"The worker exited with status {code}."
        return Outcome("failed", message, self._last_words())

    def _last_words(self) -> str:
        self._readers[1].join(timeout=1)
        text = b"".join(self._log.copy()).decode(errors="replace")
        return text.partition("\nExtension modules:")[0].strip()[-LONGEST_TEXT:]

    def _read_news(self) -> None:
        with self._keeper.stdout as stream, suppress(EOFError, pickle.UnpicklingError):
            while True:
                self._news.put(pickle.load(stream))
        self._news.put(None)

    def _read_log(self) -> None:
        with self._keeper.stderr as stream:
            while line := stream.readline(1000):
                self._log.append(line)
