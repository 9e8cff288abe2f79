import os
import signal
import sys
import threading
import time
from dataclasses import dataclass

import numpy as np
import psutil
import pytest
from misbehaving import TINY, Actor, actor_suite, alive, children_noted, hang, notes, start, wait_for

import trajbench as tb
from trajbench.fits.direct import Direct
from trajbench.fits.fit import Solution

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="signals and affinity as Linux has them")


@dataclass(frozen=True, kw_only=True)
class Answering(tb.Estimator):
    name, family = "answering", "test"
    output: str
    answer: object

    def offers(self, data, priors):
        return frozenset({self.output})

    def solve(self, data, priors, rng):
        return Solution([type("Part", (), {self.output: lambda *_: self.answer(data)})()])


@pytest.fixture(scope="module")
def log(tmp_path_factory):
    return str(tmp_path_factory.mktemp("limits") / "log")


@pytest.fixture(scope="module")
def tasks(log):
    acts = [
        "hang",
        "hang_holding_the_gil",
        "segfault",
        "hoard",
        "hoard_in_a_child",
        "exit",
        "vanish",
        "raise",
    ]
    acts += ["leave_children", "leave_children hang", "leave_children segfault"]
    acts += ["chatter", "compile_slowly", "burn", "die_once", "threads"]
    estimators = {act: Actor(acts=act, log=log) for act in acts} | {
        "nan": Actor(factor=np.nan),
        "huge": Actor(factor=1e200),
        "unscored nan": Answering(output="pseudotime", answer=lambda data: np.full(len(data), np.nan)),
        "short": Answering(output="marginal", answer=lambda data: data.x[:5]),
        "hang when asked": Answering(output="marginal", answer=hang),
    }
    before = psutil.Process().children(recursive=True)
    results = tb.run(scenarios=TINY, estimators=estimators, seeds=1, limits={"seconds": 3, "memory_gb": 0.8})
    assert psutil.Process().children(recursive=True) == before
    names = ["status", "message", "traceback", "seconds", "cpu_seconds", "peak_mb", "commit", "versions"]
    return results[names].isel(scenario=0, seed=0).to_dataframe()


@pytest.mark.parametrize(
    ("label", "status", "message", "traceback"),
    [
        ("hang", "timed out", "limit of 3 s", "in hang"),
        ("hang_holding_the_gil", "timed out", "limit of 3 s", "in hang_holding_the_gil"),
        ("hang when asked", "timed out", "limit of 3 s", "in hang"),
        ("segfault", "failed", "SIGSEGV", "in segfault"),
        ("hoard", "out of memory", "limit of 0.8 GB", "in hoard"),
        ("hoard_in_a_child", "out of memory", "limit of 0.8 GB", "in hoard_in_a_child"),
        ("exit", "failed", "SystemExit: 3", "sys.exit(3)"),
        ("vanish", "failed", "status 7", ""),
        ("raise", "failed", "ZeroDivisionError", "1 / 0"),
        ("nan", "failed", "velocity has nan at row 0", "BadAnswer"),
        ("huge", "failed", "drift_", "BadAnswer"),
        ("unscored nan", "failed", "pseudotime has nan", "BadAnswer"),
        ("short", "failed", "shape (5, 2), where (2000, 2)", "BadAnswer"),
        ("leave_children", "ok", "", ""),
        ("leave_children hang", "timed out", "limit", "in hang"),
        ("leave_children segfault", "failed", "SIGSEGV", "in segfault"),
        ("chatter", "ok", "", ""),
        ("die_once", "ok", "", ""),
        ("random", "ok", "", ""),
    ],
)
def test_statuses(tasks, label, status, message, traceback):
    task = tasks.loc[label]
    assert task["status"] == status
    assert message in task["message"]
    assert traceback in task["traceback"]


@pytest.mark.usefixtures("tasks")
def test_no_process_is_left(log):
    assert len(children_noted(log)) >= 6
    assert alive(children_noted(log)) == []


def test_compilation_counts_neither_as_a_cost_nor_against_the_limit(tasks):
    """It takes 4 seconds, and the limit is 3."""
    assert tasks.loc["compile_slowly", "status"] == "ok"
    assert 0 < tasks.loc["compile_slowly", "seconds"] < 3
    assert tasks.loc["compile_slowly", "peak_mb"] < 30  # it kept 160


def test_costs_and_provenance(tasks, log):
    burn = tasks.loc["burn"]
    burnt = next(float(line.split()[1]) for line in notes(log) if line.startswith("burnt"))
    assert burn["cpu_seconds"] == pytest.approx(burnt, abs=0.1)
    assert burn["seconds"] >= burn["cpu_seconds"] + 0.25
    assert burn["peak_mb"] == pytest.approx(200, rel=0.1)
    assert tasks.loc["random", "peak_mb"] < 20
    assert f"numpy {np.__version__}" in burn["versions"]
    assert "threads 1" in notes(log)


@pytest.mark.skipif(os.cpu_count() < 2, reason="needs two cores")
def test_a_method_that_ignores_its_threads_is_confined(tmp_path):
    actor = Actor(acts="spin_on_two_cores", log=str(tmp_path / "log"))
    results = tb.run(scenarios=TINY, estimators=[actor], seeds=1, jobs=1, limits={"seconds": 120})
    assert notes(actor.log) == ["cores 1"]
    assert results["cpu_seconds"].sel(estimator="actor").item() > 0.15  # its children's


@pytest.mark.slow
def test_a_task_that_outgrows_its_share_gets_the_whole_machine(monkeypatch):
    @dataclass(frozen=True, kw_only=True)
    class Large(Actor):
        def solve(self, data, priors, rng):
            held = np.ones(120_000_000)
            time.sleep(0.2)
            return Solution([Direct(velocity=held.min() * data.x)])

    small = psutil.virtual_memory()._replace(total=2e9)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: small)
    started = []
    results = tb.run(
        scenarios=TINY, estimators=[Large()], seeds=1, jobs=2, progress=lambda *n: started.append(n[0])
    )
    assert (results["status"] == "ok").all()
    assert started.count("actor on tiny") == 2


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT])
def test_nothing_outlives_a_run_that_is_stopped(tmp_path, how):
    log = tmp_path / "log"
    suite = actor_suite(tmp_path / "s.toml", "leave_children hang_holding_the_gil", log)
    run = start("run", suite, "--jobs", 1, "--out", tmp_path / "out", env={"TMPDIR": str(tmp_path)})
    wait_for(lambda: children_noted(log))
    family = [process.pid for process in psutil.Process(run.pid).children(recursive=True)]
    trackers = [pid for pid in family if "resource_tracker" in "".join(psutil.Process(pid).cmdline())]
    assert len(family) - len(trackers) == 4  # the keeper, the worker and its two children
    run.send_signal(how)
    run.communicate(timeout=60)
    wait_for(lambda: not alive(family), 20)
    assert not list(tmp_path.glob("trajbench-*"))
    assert all('"failed"' not in path.read_text() for path in tmp_path.glob("out/tasks/*.json"))


def test_what_cannot_be_pickled_is_refused_or_run_here():
    lock = threading.Lock()
    stuck = Answering(output="velocity", answer=lambda data: lock and -data.x)
    with pytest.raises(tb.InputError, match="jobs=0"):
        tb.run(scenarios=TINY, estimators=[stuck], seeds=1)
    assert (tb.run(scenarios=TINY, estimators=[stuck], seeds=1, jobs=0)["status"] == "ok").all()


def test_a_lock_of_multiprocessing_does_not_cost_a_new_worker(tmp_path):
    log = str(tmp_path / "log")
    tb.run(scenarios=TINY, estimators=[Actor(acts="lock", log=log)], seeds=3, jobs=1)
    assert (len(notes(log)), len(set(notes(log)))) == (3, 1)
