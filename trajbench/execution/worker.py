"""The process that makes the calls. It reads them from its input, and writes news to its output."""

import faulthandler
import os
import pickle
import signal
import sys
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import cloudpickle

from trajbench.execution.clock import Clock
from trajbench.execution.jobs import attempt

_IDLE_SECONDS = 600  # on a cluster, nobody may be left to tell a worker that its run is over


def main() -> None:
    # The two pipes move out of a method's reach: it reads nothing, and what it prints goes to the log.
    inbox, outbox = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    faulthandler.enable()
    if hasattr(signal, "SIGUSR1"):
        faulthandler.register(signal.SIGUSR1)
    with suppress(OSError):  # if the machine runs out of memory, Linux ends this process first
        Path("/proc/self/oom_score_adj").write_text("1000")
    pid = os.getpid()

    def tell(news: Any) -> None:
        if os.getpid() != pid:  # a forked child has fallen out of the method's code
            os._exit(1)
        outbox.write(pickle.dumps(news))
        outbox.flush()

    tell(pid)
    held: Any = type(None)
    while True:
        faulthandler.dump_traceback_later(_IDLE_SECONDS, exit=True)
        call, kept = pickle.load(inbox)
        faulthandler.cancel_dump_traceback_later()
        if kept is not None:
            held = cache(partial(pickle.loads, kept))
        outcome = attempt(partial(_call, call, Clock(tell), held))
        sys.stdout.flush()
        tell(outcome if outcome.kept is None else replace(outcome, kept=cloudpickle.dumps(outcome.kept)))


def _call(call: bytes, clock: Clock, held: Any) -> tuple[Any, Any]:
    return pickle.loads(call)(clock, held())
