"""A real Dask cluster of two processes on this machine."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
import xarray as xr
from distributed import Client, LocalCluster
from misbehaving import TINY, Actor, actor_suite, alive, children_noted, notes, wait_for

import trajbench as tb
from trajbench.core import registry

SCORES = ["value", "skill", "status", "picture"]


@pytest.fixture(scope="module")
def client():
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(**options, silence_logs=50) as cluster, Client(cluster, set_as_default=False) as client:
        yield client


def test_one_worker_two_workers_and_dask_give_the_same_scores(client):
    small = {"bistable": registry.scenarios()["bistable"].changed(n_times=3, n_cells=30)}
    choices = {"scenarios": small, "estimators": ["wot", "gwot", Actor()], "seeds": 2}
    alone = tb.run(**choices, jobs=1)[SCORES]
    assert (alone["status"] == "ok").all()
    for how in ({"jobs": 2}, {"scheduler": client.scheduler.address}):
        xr.testing.assert_equal(tb.run(**choices, **how)[SCORES], alone)


def test_limits_hold_on_a_cluster_and_its_workers_survive(client, tmp_path):
    log, pids = str(tmp_path / "log"), client.run(os.getpid)
    estimators = {act: Actor(acts=f"leave_children {act}", log=log) for act in ("hang", "segfault", "hoard")}
    limits = tb.Limits(seconds=3, memory_gb=0.8)
    results = tb.run(
        scenarios=TINY, estimators=estimators, seeds=1, limits=limits, scheduler=client.scheduler.address
    )
    assert results["status"].values[0, :4, 0].tolist() == ["timed out", "failed", "out of memory", "ok"]
    assert client.run(os.getpid) == pids
    assert not alive(children_noted(log))
    assert not any(psutil.Process(pid).children() for pid in pids.values())


@pytest.mark.slow
def test_a_lost_worker_loses_no_finished_task(client, tmp_path):
    log = tmp_path / "log"
    suite = actor_suite(tmp_path / "s.toml", "count nap", log, seeds=6)
    with ThreadPoolExecutor(1) as thread:
        run = thread.submit(tb.run, suite, scheduler=client.scheduler.address, out=tmp_path / "out")
        wait_for(lambda: len(notes(log)) >= 4)
        lost = psutil.Process(next(iter(client.run(os.getpid).values())))
        family = [process.pid for process in lost.children(recursive=True)]
        lost.send_signal(signal.SIGKILL)
        results = run.result(timeout=300)
    assert 12 <= len(notes(log)) <= 14
    assert family
    assert not alive(family)
    xr.testing.assert_equal(results[SCORES], tb.run(suite, jobs=2)[SCORES])


def test_a_bad_address_is_one_message():
    with pytest.raises(tb.InputError, match="No Dask scheduler answers"):
        tb.run(scenarios=TINY, scheduler="nonsense://")
