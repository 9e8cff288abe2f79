"""A small process between the harness and a worker, which sees to it that nothing outlives either.

A worker cannot do this itself, because a method may have hung or crashed it.
"""

import ctypes
import os
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress

import psutil

_PR_SET_CHILD_SUBREAPER = 36


def python_running(module: str, *arguments: str) -> list[str]:
    """The command that calls ``main(*arguments)`` of a module here, with this process's import path."""
    path = [os.path.abspath(folder) for folder in sys.path]
    code = (
        f"import sys; sys.path[:] = {path!a}; "
        f"from trajbench.execution.{module} import main; main(*sys.argv[1:])"
    )
    return [sys.executable, "-c", code, *arguments]


def main(owner_pid: str) -> None:
    """Run a worker until it or the owner ends, and exit with its status, or 128 plus its signal."""
    owner, stopping = psutil.Process(int(owner_pid)), []
    signal.signal(signal.SIGTERM, lambda *_: stopping.append(True))
    if sys.platform == "linux":  # orphans become our children, even those that start a session of their own
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    with tempfile.TemporaryDirectory(prefix="trajbench-", ignore_cleanup_errors=True) as scratch:
        worker = subprocess.Popen(
            python_running("worker"), env={**os.environ, "TMPDIR": scratch}, start_new_session=True
        )
        while worker.poll() is None and not stopping and _lives(owner):
            with suppress(subprocess.TimeoutExpired):
                worker.wait(0.05)
        worker.kill()
        status = worker.wait()
        if hasattr(os, "killpg"):
            with suppress(OSError):
                os.killpg(worker.pid, signal.SIGKILL)
        while left := psutil.Process().children(recursive=True):
            for process in left:
                with suppress(psutil.Error):
                    process.kill()
            psutil.wait_procs(left, timeout=0.1)
    sys.exit(status if status >= 0 else 128 - status)


def _lives(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return bool(process.is_running() and process.status() != psutil.STATUS_ZOMBIE)
    return False
