import os
import resource
import shutil
import subprocess
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
import xarray as xr
from misbehaving import TINY, Actor, actor_suite, finish, notes, start, wait_for

import trajbench as tb
from trajbench.execution.limits import Limits
from trajbench.harness.ledger import Entry
from trajbench.harness.tasks import Record

SCORES = ["value", "skill", "status", "picture"]
ROOT = Path(tb.__file__).parents[1]


def nothing_starts(name, *_):
    pytest.fail(f"{name} started")


@pytest.fixture
def started(tmp_path):
    """Run in one folder, and give the labels of the tasks that had to start."""

    def run(**choices):
        names = []
        choices = {
            "scenarios": TINY,
            "estimators": {"a": Actor(), "b": Actor(factor=2)},
            "seeds": 1,
            **choices,
        }
        tb.run(out=tmp_path, jobs=0, progress=lambda name, *_: names.append(name.split(" on ")[0]), **choices)
        return names

    assert len(run()) == 9
    return run


def test_only_what_is_stale_runs_again(started, tmp_path):
    assert started() == []
    assert not (tmp_path / "earlier").exists()
    assert (
        started(estimators={"renamed": Actor(), "b": Actor(factor=2)}, scenarios={"other": TINY["tiny"]})
        == []
    )
    assert started(estimators={"a": Actor(), "b": Actor(factor=3)}) == ["oracle", "b"]
    assert len(started(seeds=2)) == 9
    assert len(started(scenarios={"tiny": TINY["tiny"].changed(n_cells=21)})) == 9
    # Another recipe for the same data: the case is made again, and no fit is.
    assert started(scenarios={"tiny": TINY["tiny"].changed(founders=77)}) == ["oracle"]
    assert tb.load_results(tmp_path / "earlier" / "1")["estimator"].values[0] == "a"


def test_a_function_is_asked_again_since_it_may_read_a_file(started, tmp_path):
    def make(seed):
        return TINY["tiny"].changed(n_cells=int((tmp_path / "size").read_text())).simulate(seed)

    (tmp_path / "size").write_text("20")
    assert started(scenarios={"tiny": make}) == ["oracle"]
    (tmp_path / "size").write_text("22")
    assert len(started(scenarios={"tiny": make})) == 9


def test_failures_stand_until_they_are_retried(started):
    estimators = [Actor(acts="raise")]
    assert started(estimators=estimators) == ["oracle", "actor"]
    assert started(estimators=estimators) == []
    assert started(estimators=estimators, retry_failed=True) == ["oracle", "actor"]


def test_a_damaged_task_is_run_again_and_a_later_format_is_refused(started, tmp_path):
    task = next(path for path in tmp_path.glob("tasks/*.json") if '"digest": ""' in path.read_text())
    whole = task.read_text()
    task.write_text(whole[:50])
    assert len(started()) == 2
    task.write_text(whole.replace('"format_version": 1', '"format_version": 9'))
    with pytest.raises(tb.InputError, match="format version 9"):
        started()


@pytest.mark.parametrize(
    ("status", "limits", "stands"),
    [
        ("ok", {"seconds": 11, "memory_gb": 3}, True),
        ("ok", {"seconds": 9}, False),
        ("ok", {"memory_gb": 1}, False),
        ("timed out", {"seconds": 10, "memory_gb": 9}, True),
        ("timed out", {"seconds": 11}, False),
        ("out of memory", {"memory_gb": 2}, True),
        ("out of memory", {"memory_gb": 3}, False),
    ],
)
def test_new_limits_make_stale_only_what_they_would_change(status, limits, stands):
    entry = Entry([Record(status=status)], seconds=10, memory_gb=2)
    assert entry.stands(Limits(**limits), memory_is_shared=False) == stands


def test_compare_resumes_and_sees_a_change_of_data(tmp_path):
    data, names = tb.simulate("ou", rng=0, n_times=3, n_cells=20).data, []
    x = data.x.copy()
    x[0, 0] += 1e-3
    for given in (data, data, data.replace(x=x)):
        tb.compare(
            given,
            estimators=[],
            all_cells=False,
            seeds=2,
            out=tmp_path,
            jobs=0,
            progress=lambda *n: names.append(n),
        )
    assert len(names) == 5 + 1 + 5


def test_a_scenario_that_fails_stops_no_other(tmp_path):
    scenarios = {"bad": TINY["tiny"].changed(drift=lambda x: 1e3 * x), **TINY}
    with pytest.raises(tb.InputError, match=r"'bad' fails at seed 0.*diverged"):
        tb.run(scenarios=scenarios, estimators=[], seeds=1, out=tmp_path, jobs=0)
    tb.run(scenarios=TINY, estimators=[], seeds=1, out=tmp_path, jobs=0, progress=nothing_starts)


@pytest.mark.slow
def test_an_edit_to_a_method_or_its_helper_is_seen_across_processes(tmp_path):
    source = """
from misbehaving import Actor
from helper import scale
class First(Actor):
    name = "first"
    def solve(self, data, priors, rng):
        return super().solve(data.replace(x=data.x * scale()), priors, rng)
class Second(Actor):
    name = "second"
    def solve(self, data, priors, rng):
        return super().solve(data.replace(x=data.x * 3), priors, rng)
"""
    (tmp_path / "s.toml").write_text("""
        seeds = 1
        scenarios = [{ name = "ou", settings = { n_times = 2, n_cells = 20 } }]
        estimators = ["mine:First", "mine:Second"]""")

    def new_tasks(module, text):
        (tmp_path / module).write_text(text)
        before = set(tmp_path.glob("out/tasks/*.json"))
        finish(start("run", tmp_path / "s.toml", "--out", tmp_path / "out", "--jobs", 1))
        return len(set(tmp_path.glob("out/tasks/*.json")) - before)

    (tmp_path / "helper.py").write_text("def scale():\n    return 1")
    assert new_tasks("mine.py", source) == 9
    assert new_tasks("mine.py", "# A comment, which moves every line.\n" + source) == 0
    before = tb.load_results(tmp_path / "out")["value"].sel(metric="drift_error").values.ravel()
    assert new_tasks("helper.py", "def scale():\n    return 1.5") == 1
    after = tb.load_results(tmp_path / "out")["value"].sel(metric="drift_error").values.ravel()
    assert (before != after)[:2].tolist() == [True, False]


@pytest.mark.slow
def test_an_edit_to_shared_numerics_repeats_exactly_the_methods_that_use_them(tmp_path):
    shutil.copytree(ROOT / "trajbench", tmp_path / "trajbench")
    shutil.copytree(ROOT / "simulators", tmp_path / "trajbench" / "simulators")
    line = "run quick --scenarios ou --seeds 1 --out out --estimators wot gwot entropic-ot"
    finish(start(*line.split(), cwd=tmp_path))
    before = tb.load_results(tmp_path / "out")["seconds"].to_series().dropna()
    solver = tmp_path / "trajbench" / "numerics" / "global_transport.py"
    solver.write_text(solver.read_text() + "\n_plain = solve_global\nsolve_global = lambda *a: _plain(*a)\n")
    finish(start(*line.split(), cwd=tmp_path))
    after = tb.load_results(tmp_path / "out")["seconds"].to_series().dropna()
    assert [estimator for _, estimator, _ in after.index[after != before]] == ["gwot"]


def test_code_edited_during_a_run_is_not_filed_under_the_old_code(tmp_path, monkeypatch):
    (tmp_path / "edited.py").write_text("from misbehaving import Actor\nclass Mine(Actor): pass\n")
    monkeypatch.syspath_prepend(tmp_path)

    def edit(*_):
        (tmp_path / "edited.py").write_text("from misbehaving import Actor\nclass Mine(Actor): factor = 2\n")

    with pytest.raises(tb.TrajbenchError, match="not the code that the run began with"):
        tb.run(scenarios=TINY, estimators=["edited:Mine"], seeds=1, jobs=1, progress=edit)


def stored(folder):
    return {path.name: path.read_bytes() for path in folder.glob("tasks/*.json")}


@pytest.mark.slow
@pytest.mark.parametrize("kills", [2, 20])
def test_a_run_killed_at_random_moments_resumes_to_the_same_scores(tmp_path, kills):
    log, out, rng = tmp_path / "log", tmp_path / "out", np.random.default_rng(0)
    suite = actor_suite(tmp_path / "s.toml", "count nap", log, seeds=3 * kills, more='"wot"')
    kept = {}
    for k in range(kills):
        run = start("run", suite, "--out", out, "--jobs", 2)
        if k % 5 != 4:  # every fifth kill falls in the start-up
            wait_for(lambda kept=kept: len(stored(out)) > len(kept))
        time.sleep(rng.uniform(0, 1))
        family = [psutil.Process(run.pid), *psutil.Process(run.pid).children(recursive=True)]
        for process in family[: len(family) if k % 2 else 1]:  # as a power cut would, or the harness alone
            subprocess.run(["kill", "-9", str(process.pid)], capture_output=True)
        finish(run, status=-9)
        assert kept.items() <= stored(out).items()
        kept = stored(out)
    finish(start("run", suite, "--out", out))
    assert kept.items() <= stored(out).items()
    assert len(notes(log)) <= 6 * kills + 2 * kills  # each kill wastes at most the two fits under way
    xr.testing.assert_equal(tb.load_results(out)[SCORES], tb.run(suite)[SCORES])


def test_two_runs_on_one_folder(tmp_path):
    out, suite = tmp_path / "out", actor_suite(tmp_path / "s.toml", "", "", seeds=2, more='"wot"')
    runs = [start("run", suite, "--out", out, "--jobs", 1, "--estimators", name) for name in ("actor", "wot")]
    list(map(finish, runs))
    kept = {str(tb.load_results(folder)["estimator"].values[0]) for folder in (out, out / "earlier" / "1")}
    assert kept == {"actor", "wot"}
    last = tb.load_results(out)["estimator"].values[0]
    assert f"<td>{last}</td>" in (out / "report.html").read_text()
    tb.run(suite, out=out, progress=nothing_starts)


def test_a_disk_that_refuses_writes_loses_no_finished_task(tmp_path):
    out, suite = tmp_path / "out", actor_suite(tmp_path / "s.toml", "", "", seeds=1)
    tb.run(suite, out=out)
    kept, results = stored(out), (out / "results.nc").read_bytes()
    for most, message in ((100, "The tasks stored so far are safe"), (40_000, "Error: ")):
        limit = lambda most=most: resource.setrlimit(resource.RLIMIT_FSIZE, (most, most))  # noqa: E731
        assert message in finish(start("run", suite, "--out", out, "--seeds", 2, preexec_fn=limit), status=1)
        assert kept.items() <= stored(out).items()
        assert (out / "results.nc").read_bytes() == results
        assert not list(out.rglob("*.part"))
    tb.run(suite, out=out, seeds=2, progress=nothing_starts)


@pytest.mark.slow
def test_a_really_full_disk(tmp_path):
    out, log = tmp_path / "out", tmp_path / "log"
    out.mkdir()
    if subprocess.run(
        ["mount", "-t", "tmpfs", "-o", "size=300k", "tmpfs", out], capture_output=True
    ).returncode:
        pytest.skip("needs the right to mount a small file system")
    try:
        suite = actor_suite(tmp_path / "s.toml", "count", log, seeds=8)
        assert "No space left" in finish(start("run", suite, "--out", out, "--jobs", 1), status=1)
        kept = stored(out)
        subprocess.run(["mount", "-o", "remount,size=50m", out], check=True)
        finish(start("run", suite, "--out", out))
        assert len(kept) > 10
        assert kept.items() <= stored(out).items()
        assert len(notes(log)) <= 16 + 1
        xr.testing.assert_equal(tb.load_results(out)[SCORES], tb.run(suite)[SCORES])
    finally:
        subprocess.run(["umount", out], check=True)


def test_a_task_that_finds_the_disk_full_is_not_blamed(tmp_path):
    class Full(Actor):
        def solve(self, data, priors, rng):
            with open("/dev/full", "w") as stream:
                stream.write("x")

    if not os.path.exists("/dev/full"):
        pytest.skip("needs /dev/full")
    with pytest.raises(tb.TrajbenchError, match="disk is full"):
        tb.run(scenarios=TINY, estimators=[Full()], seeds=1, jobs=0, out=tmp_path)
    assert all(b'"failed"' not in text for text in stored(tmp_path).values())
