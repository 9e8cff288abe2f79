import subprocess
import sys

import pandas as pd
import pytest
import xarray as xr

import trajbench as tb
from trajbench.cli import main

RUN = "run quick --scenarios ou --seeds 1"


@pytest.fixture
def command(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def call(line):
        with pytest.raises(SystemExit) as stop:
            main(line.split())
        return stop.value.code, *capsys.readouterr()

    return call


def test_run_writes_its_three_files_and_can_be_reported_again(command, tmp_path):
    status, out, err = command(f"{RUN} --estimators wot exact-ot,entropic-ot --out here")
    assert status == 0
    assert "[1/8] wot on ou" in err
    assert f"Report: {tmp_path / 'here' / 'report.html'}" in out
    assert {path.name for path in (tmp_path / "here").iterdir()} == {
        "results.nc",
        "results.csv",
        "report.html",
    }
    assert xr.load_dataset("here/results.nc")["estimator"].values[:3].tolist() == [
        "wot",
        "exact-ot",
        "entropic-ot",
    ]
    page = (tmp_path / "here" / "report.html").read_bytes()
    (tmp_path / "here" / "report.html").unlink()
    assert command("report here")[:2] == (0, out)
    assert (tmp_path / "here" / "report.html").read_bytes() == page


@pytest.fixture
def table(tmp_path):
    data = tb.simulate("ou", rng=0, n_times=3, n_cells=20).data
    stages = pd.Series(data.time).map({0: "early", 0.5: "mid", 1: "late"})
    pd.DataFrame(data.x, columns=["a", "b"]).assign(Stage=stages).to_csv(tmp_path / "cells.csv")
    return "compare cells.csv --time stage --time-map early=0 mid=1 late=2 --estimators wot"


def test_compare_never_replaces_other_results(command, table, tmp_path):
    assert command(f"{table} --seeds 2")[0] == command(f"{table} --seeds 2")[0] == 0
    assert {path.name for path in (tmp_path / "runs").iterdir()} == {"cells", "cells-2"}
    assert command(f"{table} --seeds 2 --out runs/cells")[0] == 0  # the same request
    status, _, err = command(f"{table} --seeds 3 --out runs/cells")
    assert (status, "--overwrite" in err) == (2, True)
    assert xr.load_dataset("runs/cells/results.nc").sizes["seed"] == 2
    assert command(f"{table} --seeds 3 --out runs/cells --overwrite")[0] == 0
    assert xr.load_dataset("runs/cells/results.nc").sizes["seed"] == 3


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("run quikc", "Did you mean 'quick'"),
        (f"{RUN} --estimators gwto", "Did you mean 'gwot'"),
        (f"{RUN} --out cells.csv", "is a file"),
        (f"{RUN} --out cells.csv/below", "Cannot write"),
        ("compare cells.csv --time stage", "--time-map"),
        ("compare cells.csv --time stage --time-map early", "LABEL=NUMBER"),
        ("compare cells.csv --time stage --sigma 0", "sigma must be above 0"),
        ("compare none.csv --time t", "no such file"),
        ("report nowhere", "no results.nc"),
    ],
)
@pytest.mark.usefixtures("table")
def test_a_mistake_is_one_message_and_writes_nothing(command, tmp_path, line, message):
    status, _, err = command(line)
    assert status == 2
    assert message in err
    assert err.count("\n") == 1
    assert [path.name for path in tmp_path.iterdir()] == ["cells.csv"]


def test_list_from_a_new_process(tmp_path):
    done = subprocess.run(
        [sys.executable, "-m", "trajbench", "list"], cwd=tmp_path, capture_output=True, check=True
    )
    words = done.stdout.decode().split()
    assert all(
        name in words for name in [*tb.estimator_names(), *tb.scenario_names(), "quick", "path_energy"]
    )
