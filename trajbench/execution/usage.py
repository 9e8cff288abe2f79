"""Watching, from outside, what a worker and its children use."""

import os
import time
from contextlib import suppress

import psutil

_SEARCH_SHARE = 0.01  # of a core, to spend on looking for children
_CPU_WINDOW, _CPU_SLACK = 0.5, 0.3


class Usage:
    """The processes under one keeper."""

    def __init__(self, keeper_pid: int, worker_pid: int) -> None:
        self.keeper, self.worker = psutil.Process(keeper_pid), psutil.Process(worker_pid)
        self.confined = False
        self._others: list[psutil.Process] = []
        self._others_bytes, self._next_search = 0, 0.0
        self._mark = (time.monotonic(), self._cpu_seconds())

    def others(self) -> list[psutil.Process]:
        """Every process but the worker itself."""
        return [process for process in self.keeper.children(recursive=True) if process != self.worker]

    def has_strays(self) -> bool:
        """Whether a method has left processes behind."""
        return not all(map(_tracks_resources, self.others()))

    def resident(self) -> int:
        """Bytes in all. Children cost more to find, so their part is renewed less often."""
        if (start := time.monotonic()) >= self._next_search:
            cost = time.thread_time()
            self._others = self.others()
            self._others_bytes = sum(map(_private_bytes, self._others))
            self._next_search = start + (time.thread_time() - cost) / _SEARCH_SHARE
        return int(self.worker.memory_info().rss + self._others_bytes)

    def hold_to(self, threads: int) -> None:
        """If more cores than this are kept busy, confine every thread to that many. Linux only.

        Workers are not confined from the start, because two runs would then share cores needlessly.
        """
        then, used = self._mark
        if not hasattr(os, "sched_setaffinity") or (elapsed := time.monotonic() - then) < _CPU_WINDOW:
            return
        self._mark = (then + elapsed, self._cpu_seconds())
        if self._mark[1] - used <= (threads + _CPU_SLACK) * elapsed:
            return
        cores = sorted(os.sched_getaffinity(0))
        first = cores.index(here) if (here := self.worker.cpu_num()) in cores else 0
        self.confined = True
        for process in (self.worker, *self._others):
            with suppress(psutil.Error, OSError):
                for thread in process.threads():
                    os.sched_setaffinity(thread.id, (cores * 2)[first : first + threads])

    def _cpu_seconds(self) -> float:
        total = 0.0
        for process in (self.worker, *self._others):
            with suppress(psutil.Error):
                total += sum(process.cpu_times()[:4])
        return total


def _tracks_resources(process: psutil.Process) -> bool:
    """Python starts this idle helper for any lock of multiprocessing, such as the one that numba makes."""
    with suppress(psutil.Error):
        return "multiprocessing.resource_tracker" in "".join(process.cmdline())
    return False


def _private_bytes(process: psutil.Process) -> int:
    """Pages that a forked child shares with its parent are not counted again."""
    with suppress(psutil.Error):
        return int(process.memory_full_info().uss)
    return 0
