"""Threads for numba kernels that release the GIL.

Work is cut into pieces by its size alone, so a result never depends on the number of threads. That number
is numba's: set NUMBA_NUM_THREADS or call ``numba.set_num_threads``.
"""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from functools import cache
from typing import Any

import numba
from threadpoolctl import ThreadpoolController

_MAX_PIECES = 16
_WORK_PER_PIECE = 1 << 19  # about a tenth of a millisecond, the cost of waking a thread


def n_pieces(n_items: int, work_per_item: float) -> int:
    """Into how many pieces `run_pieces` cuts this work: a power of two."""
    most = int(max(1, min(_MAX_PIECES, n_items, n_items * work_per_item // _WORK_PER_PIECE)))
    return 1 << (most.bit_length() - 1)


def run_pieces(task: Callable[[int, int, int], None], n_items: int, work_per_item: float) -> None:
    """Call ``task(piece, start, stop)`` for ranges that cover `n_items`. Work is in multiply-adds."""
    pieces = n_pieces(n_items, work_per_item)
    if pieces == 1:
        task(0, 0, n_items)
        return
    waiting = iter(range(pieces))

    def drain() -> None:
        for piece in waiting:
            task(piece, n_items * piece // pieces, n_items * (piece + 1) // pieces)

    helpers = [_pool().submit(drain) for _ in range(min(pieces, numba.get_num_threads()) - 1)]
    drain()
    for helper in helpers:
        helper.result()


def serial_blas() -> AbstractContextManager[Any]:
    """Hold BLAS to one thread. Its idle threads spin, and would take the cores from ours."""
    return _controller().limit(limits=1, user_api="blas")


@cache
def _controller() -> ThreadpoolController:
    return ThreadpoolController()


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(_MAX_PIECES, thread_name_prefix="trajbench")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)  # a forked child has none of the threads
