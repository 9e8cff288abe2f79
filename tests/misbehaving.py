"""Estimators that go wrong on purpose, and helpers for tests of the harness."""

import ctypes
import multiprocessing
import os
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numba
import numpy as np
import psutil

import trajbench as tb
from trajbench.core import registry
from trajbench.fits.direct import Direct
from trajbench.fits.fit import Solution

TINY = {"tiny": registry.scenarios()["ou"].changed(n_times=2, n_cells=20)}
SLEEP = [sys.executable, "-c", "import time; time.sleep(600)"]


def hang(_):
    while True:
        time.sleep(1)


def hang_holding_the_gil(_):
    ctypes.PyDLL(None).sleep(600)


def segfault(_):
    ctypes.string_at(0)


def hoard(_):
    held = []
    while len(held) < 60:
        held.append(np.ones(10**7))
        time.sleep(0.01)


def hoard_in_a_child(_):
    subprocess.run([sys.executable, "-c", "import time; b = b'x' * 2_000_000_000; time.sleep(60)"])


def leave_children(log):
    """One plain child, and one that has left the process group and lost its parent and its environment."""
    runaway = (
        f"import subprocess; print(subprocess.Popen({SLEEP}, start_new_session=True, env={{}}, stdout=2).pid)"
    )
    pids = [subprocess.Popen(SLEEP).pid, int(subprocess.check_output([sys.executable, "-c", runaway]))]
    note(log, *(f"child {pid}" for pid in pids))


def spin_on_two_cores(log):
    spin = [sys.executable, "-c", "while True: pass"]
    children = [subprocess.Popen(spin) for _ in range(2)]
    while len(os.sched_getaffinity(children[1].pid)) > 1:
        time.sleep(0.1)
    note(log, f"cores {len(os.sched_getaffinity(0))}")


def compile_slowly(_):
    @numba.extending.overload(slow_to_compile := lambda: None)
    def _():
        time.sleep(4)
        sys.modules[__name__].compiled = np.ones(20_000_000)
        return lambda: 1

    numba.njit(lambda: slow_to_compile())()


def burn(log):
    start, held = time.process_time(), np.ones(25_000_000)
    while time.process_time() < start + 0.3:
        held[0] += 1
    time.sleep(0.3)
    del held
    note(log, f"burnt {time.process_time() - start}")  # filling the array alone may take longer than planned


def die_once(log):
    if "died" not in notes(log):
        note(log, "died")
        os.kill(os.getpid(), 9)


ACTS = {
    **{
        act.__name__: act
        for act in (hang, hang_holding_the_gil, segfault, hoard, hoard_in_a_child, leave_children)
    },
    **{act.__name__: act for act in (spin_on_two_cores, compile_slowly, burn, die_once)},
    "exit": lambda _: sys.exit(3),
    "vanish": lambda _: os._exit(7),
    "chatter": lambda _: print("x" * 10_000_000, sys.stdin.read()),
    "count": lambda log: note(log, "fit"),
    "threads": lambda log: note(log, f"threads {numba.get_num_threads()}"),
    "lock": lambda log: (multiprocessing.Lock(), note(log, os.getpid())),
    "nap": lambda _: time.sleep(0.4),
    "raise": lambda _: 1 / 0,
}


@dataclass(frozen=True, kw_only=True)
class Actor(tb.Estimator):
    """Does each of `acts`, and then says that cells move towards the origin."""

    name, family, outputs = "actor", "test", frozenset({"velocity"})
    acts: str = ""
    log: str = ""
    factor: float = 1.0

    def solve(self, data, priors, rng):
        for act in self.acts.split():
            ACTS[act](self.log)
        return Solution([Direct(velocity=-self.factor * data.x + 0.1 * rng.standard_normal(data.x.shape))])


class SlowActor(Actor):
    usual_seconds = 5.0


def note(log, *lines):
    with open(log, "a") as stream:
        stream.write("".join(f"{line}\n" for line in lines))


def notes(log):
    return Path(log).read_text().splitlines() if Path(log).exists() else []


def alive(pids):
    found = []
    for pid in pids:
        with suppress(psutil.NoSuchProcess):
            found += [pid] * (psutil.Process(pid).status() != psutil.STATUS_ZOMBIE)
    return found


def children_noted(log):
    return [int(line.split()[1]) for line in notes(log) if line.startswith("child")]


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)


def start(*words, **options):
    """The command line, in a process of its own that can import this module."""
    env = {**os.environ, "PYTHONPATH": str(Path(__file__).parent), **options.pop("env", {})}
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    return subprocess.Popen(
        [sys.executable, "-m", "trajbench", *map(str, words)], env=env, **streams, **options
    )


def finish(process, status=0):
    printed = process.communicate(timeout=600)[0]
    assert process.returncode == status, printed
    return printed


def actor_suite(path, acts, log, seeds=3, more=""):
    """A suite file with one Actor on two tiny scenarios."""
    path.write_text(f"""
        seeds = {seeds}
        metrics = ["drift_error", "law_energy"]
        scenarios = [{{ name = "ou", settings = {{ n_times = 2 }}, sweep = {{ n_cells = [20, 30] }} }}]
        estimators = [
            {{ name = "misbehaving:Actor", settings = {{ acts = "{acts}", log = "{log}" }} }},
            {more}
        ]
    """)
    return path
