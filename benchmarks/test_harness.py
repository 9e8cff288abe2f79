"""What the harness itself costs. Its peer is a plain loop that does the same work without it."""

import subprocess
import sys
import time

import numba
import numpy as np
import pytest
from misbehaving import Actor
from threadpoolctl import threadpool_limits

import trajbench as tb
from trajbench.execution.clock import Clock
from trajbench.harness.entrants import with_controls
from trajbench.harness.suite import plan
from trajbench.harness.tasks import perform, prepare


class Busy(Actor):
    def solve(self, data, priors, rng):
        end = time.thread_time() + 1
        while time.thread_time() < end:
            pass
        return super().solve(data, priors, rng)


@pytest.mark.parametrize(
    ("entrant", "jobs"), [("a plain loop", 0), ("trajbench", 1), ("trajbench, two workers", 2)]
)
def test_tasks_of_one_second(race, tmp_path, entrant, jobs):
    """Workers start afresh in each run, and every task is stored."""
    methods = {f"busy {k}": Busy(factor=k) for k in range(10)}
    choices = {"scenarios": ["ou"], "estimators": methods, "seeds": 10}

    def plain_loop():
        threads, ok = numba.get_num_threads(), 0
        numba.set_num_threads(1)
        with threadpool_limits(1):
            for source in plan("quick", **choices).sources(range(10)):
                case = prepare(source.make)[1]
                ok += 1 + len([perform(e, Clock(), case) for e in with_controls(methods).values()])
        numba.set_num_threads(threads)
        return ok

    def harness():
        return np.sum(tb.run(**choices, jobs=jobs, out=tmp_path)["status"].values == "ok")

    tb.run(scenarios=["ou"], estimators=[], seeds=1, jobs=0)  # so that the loop has nothing left to load
    work = harness if jobs else plain_loop
    race("harness, 100 fits of one second", entrant, work, "{} tasks ok".format, rounds=1, threads=jobs or 1)


def command(*words):
    subprocess.run([sys.executable, "-m", "trajbench", *words], cwd="tests", check=True, capture_output=True)


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    """20 scenarios, 15 methods with the controls and the oracle, and 25 seeds."""
    methods = [f'{{ name = "misbehaving:Actor", label = "m{k}", settings.factor = {k} }}' for k in range(15)]
    suite = tmp_path_factory.mktemp("large") / "suite.toml"
    suite.write_text(f"""
        seeds = 25
        metrics = ["drift_error", "drift_cosine", "path_energy"]
        scenarios = [{{ name = "ou", settings.n_times = 2, sweep.n_cells = {list(range(20, 40))} }}]
        estimators = [{", ".join(methods)}]""")
    command("run", suite, "--out", suite.parent)
    return suite, suite.parent


@pytest.mark.parametrize("entrant", ["trajbench", "tb.run", "tb.load_results", "trajbench report"])
def test_reopening_10000_tasks(race, finished, entrant):
    suite, out = finished
    work = {
        "trajbench": lambda: command("run", suite, "--out", out),
        "tb.run": lambda: tb.run(suite, out=out),
        "tb.load_results": lambda: tb.load_results(out),
        "trajbench report": lambda: command("report", out),
    }[entrant]
    stored = f"{len(list(out.glob('tasks/*.json')))} tasks stored"
    race("harness, reopening a finished run", entrant, work, lambda _: stored, rounds=1)
