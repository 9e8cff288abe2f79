"""Each benchmark times trajbench and its peers on one input, and the run ends with their ratios."""

import ctypes
import gc
import platform
import threading
import time
from functools import cache
from pathlib import Path

import numba
import pandas as pd
import psutil
import pytest
from cpuinfo import get_cpu_info
from threadpoolctl import threadpool_limits

ROWS = []


def pytest_addoption(parser):
    parser.addoption(
        "--ratios", type=Path, help="a CSV file of ratios, in which to renew the problems that are run"
    )


@cache
def processor():
    return "{brand_raw}, family {family}".format_map(get_cpu_info())


def with_peak_memory(function):
    """The result, and the most megabytes by which the process grew while it was made."""
    gc.collect()
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)  # or memory freed earlier would be reused unseen
    process, done = psutil.Process(), threading.Event()
    sizes = [process.memory_info().rss]

    def watch():
        while not done.wait(0.005):
            sizes.append(process.memory_info().rss)

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        result = function()
    finally:
        done.set()
        watcher.join()
    return result, (max(sizes) - sizes[0]) / 1e6


@pytest.fixture
def peak_memory():
    return with_peak_memory


@pytest.fixture
def one_core():
    threads = numba.get_num_threads()
    numba.set_num_threads(1)
    with threadpool_limits(1):
        yield
    numba.set_num_threads(threads)


@pytest.fixture
def record():
    """Add a row to the table of ratios."""

    def add(problem, entrant, seconds, megabytes, accuracy, threads=None):
        ROWS.append(
            {
                "problem": problem,
                "entrant": entrant,
                "threads": threads or numba.get_num_threads(),
                "seconds": float(f"{seconds:.4g}"),
                "megabytes": megabytes and round(megabytes),
                "accuracy": accuracy,
            }
        )

    return add


@pytest.fixture
def race(benchmark, record):
    """Time `function` as one entrant on `problem`. `accuracy` turns its result into words."""

    def run(problem, entrant, function, accuracy, rounds=5, threads=None):
        benchmark.group = problem
        if rounds > 1:
            function()  # compilation is not timed
            _, megabytes = with_peak_memory(function)
            time.sleep(0.5)  # the last entrant's threads go to sleep
            result = benchmark.pedantic(function, rounds=rounds)
        else:
            result, megabytes = benchmark.pedantic(with_peak_memory, (function,), rounds=1)
        record(problem, entrant, benchmark.stats["median"], megabytes, accuracy(result), threads)
        return result

    return run


def pytest_terminal_summary(terminalreporter, config):
    if not ROWS:
        return
    table = pd.DataFrame(ROWS).sort_values("problem", kind="stable")
    ours = table[table["entrant"] == "trajbench"].set_index("problem")["seconds"]
    table.insert(4, "times_ours", (table["seconds"] / table["problem"].map(ours)).round(2))
    terminalreporter.write_line(table.to_string(index=False))
    if path := config.getoption("--ratios"):
        table["processor"] = processor()
        if path.exists():
            stored = pd.read_csv(path, dtype=str)
            table = pd.concat([stored[~stored["problem"].isin(table["problem"])], table])
        table.sort_values("problem", kind="stable").to_csv(path, index=False)
