import re
import subprocess
import sys

import anndata
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from support import fork

import trajbench as tb
from trajbench.cli import main
from trajbench.io.datasets import DATA_SETS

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
    assert "[1/10] oracle on ou" in err
    assert f"Report: {tmp_path / 'here' / 'report.html'}" in out
    assert {path.name for path in (tmp_path / "here").iterdir()} == {
        "results.nc",
        "results.csv",
        "report.html",
        "tasks",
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
    return "compare cells.csv --time stage --time-map early=0 mid=1 late=2 --estimators wot --jobs 0"


def test_compare_never_replaces_other_results(command, table, tmp_path):
    assert command(f"{table} --seeds 2")[0] == command(f"{table} --seeds 2")[0] == 0
    assert {path.name for path in (tmp_path / "runs").iterdir()} == {"cells", "cells-2"}
    xr.testing.assert_identical(*(tb.load_results(f"runs/{name}") for name in ("cells", "cells-2")))
    assert command(f"{table} --seeds 3 --out runs/cells")[0] == 0
    assert [tb.load_results(f"runs/{at}").sizes["seed"] for at in ("cells", "cells/earlier/1")] == [3, 2]
    assert (tmp_path / "runs/cells/earlier/1/report.html").exists()

    (tmp_path / "other.csv").write_bytes((tmp_path / "cells.csv").read_bytes())
    for line in (table.replace("cells.csv", "other.csv"), RUN):
        status, _, err = command(f"{line} --out runs/cells")
        assert (status, "--overwrite" in err) == (2, True)
    assert command(f"{RUN} --estimators wot --out runs/cells --overwrite")[0] == 0
    assert tb.load_results("runs/cells").attrs["kind"] == "simulated"


def test_an_unfinished_run_resumes_in_its_folder(command, tmp_path):
    assert command(f"{RUN} --estimators wot --jobs 0")[0] == 0
    for path in (tmp_path / "runs" / "quick").glob("r*"):
        path.unlink()
    assert "has not finished" in command("report runs/quick")[2]
    status, _, err = command(f"{RUN} --estimators wot --jobs 0")
    assert (status, err) == (0, "")  # no task started
    assert [path.name for path in (tmp_path / "runs").iterdir()] == ["quick"]


def test_a_dry_run_lists_the_tasks_and_writes_nothing(command, tmp_path):
    status, out, _ = command("run quick --dry-run --estimators wot --scenarios ou line --seeds 3")
    assert status == 0
    assert out.splitlines()[-2:] == ["line\toracle\tseed 2", "48 tasks."]
    assert len(set(out.splitlines())) == 49
    assert not list(tmp_path.iterdir())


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
        ("run none.toml", "no suite file"),
        (f"{RUN} --jobs -1", "jobs must be"),
        (f"{RUN} --seconds 0", "seconds must be above 0"),
        (f"{RUN} --jobs 2 --scheduler here", "not both"),
        (f"{RUN} --estimators nowhere:Mine", "No module named 'nowhere'"),
        ("check", "no baseline"),
        ("check --baseline cells.csv --update", "not a baseline"),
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


@pytest.mark.parametrize(
    "name", ["birth-death", "bifurcation-lifted", "bifurcation-counts", "splicing", "spots-3d"]
)
def test_simulate_writes_the_data_and_its_truth(command, name):
    assert command(f"simulate {name} --out new/cells.h5ad --seed 3 --set n_times=3 n_cells=40")[0] == 0
    simulation, adata = tb.simulate(name, rng=3, n_times=3, n_cells=40), anndata.read_h5ad("new/cells.h5ad")
    data, truth = tb.read("new/cells.h5ad", time="time" if "time" in adata.obs else None), simulation.truth
    for part in ("x", "time", "spatial"):
        np.testing.assert_equal(getattr(data, part), getattr(simulation.data, part))
    assert (data.genes is None) == (simulation.data.genes is None)
    np.testing.assert_equal(adata.obsm["true_velocity"], truth.velocity())
    np.testing.assert_equal(adata.obs["true_time"].to_numpy(), truth.pseudotime())
    assert adata.uns["priors"]["root"] == simulation.priors.root
    stored = {key.removeprefix("true_") for key in [*adata.obsm, *adata.layers, *adata.uns] if key}
    assert truth.offers - stored <= {
        "marginal",
        "paths",
        "drift",
        "field",
        "pseudotime",
        "growth",
        "motions",
        "tissue",
    }
    if "fates" in truth.offers:
        np.testing.assert_equal(adata.obsm["true_fates"].to_numpy(), truth.fates().to_numpy())
        assert np.array_equal(
            np.flatnonzero(adata.obs["prior_terminal"] == "up"), simulation.priors.terminal["up"]
        )


def test_simulate_keeps_an_existing_file(command, tmp_path):
    (tmp_path / "mine.h5ad").write_text("precious")
    assert command("simulate ou --out mine.h5ad")[0] == 2
    assert command("simulate ou --out mine.h5ad --overwrite --set n_cells=none")[0] == 2
    assert (tmp_path / "mine.h5ad").read_text() == "precious"
    assert command("simulate ou --out mine.h5ad --overwrite --set pooled=true priors=absent")[0] == 0
    assert "time" not in anndata.read_h5ad("mine.h5ad").obs


def test_a_scenario_without_times_is_reported(command):
    status, out, _ = command("run quick --scenarios bifurcation-pooled splicing-steady --seeds 2 --out here")
    assert status == 0
    assert re.search(r"gwot.*: not applicable", out)
    order = xr.load_dataset("here/results.nc")["value"].sel(
        metric="order_spearman", scenario="bifurcation-pooled"
    )
    assert order.sel(estimator=["random", "oracle"]).mean("seed").values == pytest.approx([0, 1], abs=0.07)


def test_compare_takes_an_order_and_clones_without_times(command, tmp_path):
    data, _, time, side = fork(150)
    kind = np.where(time < 1, "stem, early", np.where(time < 1.8, "young", np.where(side > 0, "A", "B")))
    table = pd.DataFrame(data.x, columns=["a", "b"]).assign(kind=kind, family=side * (2 + np.arange(150) % 3))
    table.to_csv(tmp_path / "fork.csv", index=False)
    words = "compare fork.csv --labels kind --clones family --terminal A B --estimators palantir --jobs 0"
    with pytest.raises(SystemExit, match="0"):
        main([*words.split(), "--order", "stem, early", "young", "A,B"])
    values = tb.load_results("runs/fork")["value"].mean(["scenario", "seed"]).to_pandas()
    with_ties = np.sqrt(1 - sum(share**3 for share in (1 / 3, 8 / 15, 2 / 15)))
    assert values.loc["root-distance", "order_spearman"] == pytest.approx(with_ties, abs=0.02)
    assert values.loc["palantir", "clone_brier"] < values.loc["random", "clone_brier"] / 2


@pytest.mark.slow
@pytest.mark.usefixtures("public_data")
@pytest.mark.parametrize("name", DATA_SETS)
def test_no_method_fails_on_a_public_data_set(command, name):
    assert command(f"compare {name} --budget 40 --out here")[0] == 0
    assert tb.load_results("here")["status"].isin(["ok", "not applicable"]).all()


@pytest.mark.slow
def test_compare_with_twins(command, table):
    status, out, _ = command(f"{table} --twin --out here")
    assert (status, "more times" in out) == (0, True)
    assert tb.load_results("here/twins")["scenario"].values.tolist() == [
        "twin from driftfit",
        "twin from sf2m",
    ]
