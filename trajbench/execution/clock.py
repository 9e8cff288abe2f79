"""A method's own time and memory, without imports, compilation or scoring."""

import builtins
import ctypes
import math
import os
import re
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import psutil

# Whose time is passing: the method's while it fits or answers, or else the harness's.
type Phase = Literal["fit", "answer", "harness"]
_TRIM = getattr(ctypes.CDLL(None), "malloc_trim", None) if sys.platform == "linux" else None


@dataclass
class Cost:
    """What a fit took."""

    seconds: float = math.nan
    cpu_seconds: float = math.nan
    peak_mb: float = math.nan


class Clock:
    """Tells `announce` of each change of phase, so that a supervisor can hold a method to its limit."""

    def __init__(self, announce: Callable[[Phase], None] = lambda phase: None) -> None:
        self._announce, self._pid, self._lock = announce, os.getpid(), threading.RLock()
        self._phase: Phase = "harness"
        self._depth = 0
        self._loading = [0.0, 0.0]  # wall and CPU seconds
        self._base_mb = self._peak_mb = 0.0

    @contextmanager
    def running(self, phase: Phase) -> Iterator[None]:
        """The method's code runs in this block. The clock stops for each import and numba compilation."""
        from numba.core import event

        clock, plain_import = self, builtins.__import__

        class Compilation(event.Listener):
            def on_start(self, _: Any) -> None:
                clock._load(+1)

            def on_end(self, _: Any) -> None:
                clock._load(-1)

        def timed_import(name: str, *args: Any, **keywords: Any) -> Any:
            if name in sys.modules or keywords.get("level") or any(args[3:]):
                return plain_import(name, *args, **keywords)
            self._load(+1)
            try:
                return plain_import(name, *args, **keywords)
            finally:
                self._load(-1)

        self._phase, builtins.__import__ = phase, timed_import
        self._announce(phase)
        try:
            with event.install_listener("numba:compiler_lock", Compilation()):
                yield
        finally:
            self._phase, builtins.__import__ = "harness", plain_import
            self._announce("harness")

    @contextmanager
    def fitting(self) -> Iterator[Cost]:
        """Run a fit. Its cost is filled in when the block ends."""
        cost, self._loading = Cost(), [0.0, 0.0]
        with self.running("fit"):
            self._base_mb, self._peak_mb = _reset_high_water(), 0.0
            children = _children_seconds()
            wall, cpu = time.perf_counter(), time.process_time()
            yield cost
            cost.seconds = time.perf_counter() - wall - self._loading[0]
            cost.cpu_seconds = time.process_time() - cpu - self._loading[1] + _children_seconds() - children
            cost.peak_mb = max(_high_water() - self._base_mb, self._peak_mb)

    def _load(self, step: int) -> None:
        """Loading starts (+1) or ends (−1). Loads nest, and may overlap in several threads."""
        if os.getpid() != self._pid:  # a forked child
            return
        with self._lock:
            self._depth += step
            if (self._depth, step) == (1, +1):
                self._start_loading()
            elif self._depth == 0:
                self._end_loading()

    def _start_loading(self) -> None:
        self._loading[0] -= time.perf_counter()
        self._loading[1] -= time.process_time()
        self._announce("harness")
        self._peak_mb = max(_high_water() - self._base_mb, self._peak_mb)
        self._base_mb -= _reset_high_water()

    def _end_loading(self) -> None:
        self._base_mb += _reset_high_water()  # what was loaded joins the base
        self._announce(self._phase)
        self._loading[0] += time.perf_counter()
        self._loading[1] += time.process_time()


def _children_seconds() -> float:
    """The CPU time of all children, ended or not."""
    ended = os.times()
    total = ended.children_user + ended.children_system
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            total += sum(child.cpu_times()[:4])
    return total


def _reset_high_water() -> float:
    if _TRIM:
        _TRIM(0)  # or the fit could reuse, unseen, what earlier tasks had freed
    try:
        Path("/proc/self/clear_refs").write_text("5")
    except OSError:
        return math.nan
    return _high_water()


def _high_water() -> float:
    """The most megabytes resident since the last reset. Only Linux keeps this."""
    try:
        return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024 / 1e6
    except OSError, IndexError:
        return math.nan
