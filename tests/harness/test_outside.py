"""Other people's methods: the shipped examples, and commands that answer well and badly."""

import os
import sys
import tomllib
from pathlib import Path

import anndata
import h5py
import numpy as np
import pytest
from misbehaving import TINY, finish, start

import trajbench as tb
from trajbench.core.errors import BadAnswer
from trajbench.harness.command import CommandFailed
from trajbench.io import exchange

EXAMPLES = Path(__file__).parents[2] / "examples" / "outside"


def test_the_three_examples_run_without_editing_trajbench(tmp_path):
    project = tomllib.loads((EXAMPLES / "plugin" / "pyproject.toml").read_text())["project"]
    points = project["entry-points"]["trajbench.estimators"] | {"broken": "nowhere:Missing"}
    (info := tmp_path / "principal_order-1.0.dist-info").mkdir()
    (info / "METADATA").write_text("Name: principal-order\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(
        "[trajbench.estimators]\n" + "".join(f"{k} = {v}\n" for k, v in points.items())
    )
    env = {
        "PYTHONPATH": os.pathsep.join([str(tmp_path), str(EXAMPLES / "plugin")]),
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
    }
    assert "principal-order" in finish(start("list", "estimators", env=env))
    names = ["neighbour-shift", "matching", "principal-order", "exact-ot"]
    finish(
        start(
            "run", EXAMPLES / "suite.toml", "--out", tmp_path, "--seeds", 1, "--estimators", *names, env=env
        )
    )
    results = tb.load_results(tmp_path)
    assert (results["status"] == "ok").all()
    scores = results["value"].isel(scenario=0, seed=0).to_pandas()
    assert scores.loc["neighbour-shift", "drift_cosine"] > 0.3
    # With equal snapshots, a matching is exact transport by another route.
    np.testing.assert_allclose(scores.loc["matching"], scores.loc["exact-ot"], atol=1e-9)
    spread = results["value"].sel(scenario="tilted_wells", metric="spread_error", seed=0).to_pandas()
    assert spread["oracle"] < 0.05 < 0.3 < spread["random"]
    assert np.isnan(spread["neighbour-shift"])


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('metrics = ["mine:bare"]', "must be a Metric with a function"),
        ('metrics = ["mine:fate_tv"]', "Another metric or column is called 'fate_tv'"),
        ('metrics = ["mine:wins"]', "Another metric or column is called 'wins'"),
        ('metrics = ["mine:bar"]', "Did you mean 'bare'"),
        ('metrics = ["misspelt:it"]', "Did you mean 'fates'"),
        ('metrics = ["nowhere:it"]', "Cannot import the metric"),
        ('scenarios = ["mine:bare"]', "Scenario in mine"),
    ],
)
def test_a_bad_outside_metric_or_scenario_is_named(line, message, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    head = "import trajbench as tb\n"
    (tmp_path / "mine.py").write_text(
        f"{head}bare = tb.Metric('')\nfate_tv = wins = tb.Metric('', output='fates', function=min)"
    )
    (tmp_path / "misspelt.py").write_text(f"{head}it = tb.Metric('', output='fate', function=min)")
    scenarios = "" if line.startswith("scenarios") else 'scenarios = ["ou"]'
    (tmp_path / "suite.toml").write_text(f'estimators = ["wot"]\n{scenarios}\n{line}')
    with pytest.raises(tb.InputError, match=message):
        tb.run(tmp_path / "suite.toml")


@pytest.fixture(scope="module")
def simulation():
    return tb.simulate("bistable", rng=0, n_times=3, n_cells=15)


def test_a_command_gets_the_data_and_its_declared_priors_and_nothing_else(simulation, tmp_path):
    word = "a b; $(touch injected) {unknown}"
    script = 'cp "$1" seen.h5ad; printf %s "$3|$4" > words; echo "last words" >&2; exit 4'
    command = tb.Command(
        name="spy",
        command=["sh", "-c", script, "sh", "{input}", "{output}", "{word}", "{seed}"],
        writes=["velocity"],
        settings={"word": word},
        uses=["sigma"],
        folder=tmp_path,
    )
    with pytest.raises(CommandFailed, match=r"status 4\. last words"):
        command.fit(simulation.data, simulation.priors, rng=0)
    with h5py.File(tmp_path / "seen.h5ad") as file:
        keys = []
        file.visititems(lambda key, item: keys.append(key) if isinstance(item, h5py.Dataset) else None)
    assert set(keys) == {
        *("X", "obs/_index", "obs/time", "var/_index"),
        *("uns/format_version", "uns/priors/sigma", "uns/seed", "uns/settings/word"),
    }
    seen = anndata.read_h5ad(tmp_path / "seen.h5ad")
    assert sorted(map(tuple, seen.X)) == sorted(map(tuple, simulation.data.x))
    assert seen.uns["priors"]["sigma"] == simulation.priors.sigma
    assert (tmp_path / "words").read_text() == f"{word}|{seen.uns['seed']}"
    assert not (tmp_path / "injected").exists()


@pytest.fixture
def answered(simulation, monkeypatch):
    """The fit of a command that changes its input by `edit`, and writes it back in reverse order."""

    def fit(writes, edit):
        def call(words, **_):
            cells = anndata.read_h5ad(words[1])
            cells = edit(cells) or cells
            cells[::-1].copy().write_h5ad(words[2])
            return 0

        monkeypatch.setattr("subprocess.call", call)
        command = tb.Command(name="c", command=["true", "{input}", "{output}"], writes=writes)
        return command.fit(simulation.data, simulation.priors, rng=0)

    return fit


def test_answers_for_cells_are_matched_by_name(answered, simulation):
    names, x = list(simulation.priors.terminal), simulation.data.x

    def edit(cells):
        first = (cells.X[:, 0] > 0).astype(float)
        cells.obsm["fates"] = cells.obs[[]].assign(**{names[1]: 1 - first, names[0]: first})
        cells.obs["pseudotime"], cells.obs["growth"], cells.obsm["velocity"] = cells.X[:, 1], 2.0, -cells.X

    fit = answered(["fates", "pseudotime", "growth", "velocity"], edit)
    np.testing.assert_array_equal(fit.fates()[names[0]], x[:, 0] > 0)
    np.testing.assert_array_equal(fit.pseudotime(), x[:, 1])
    np.testing.assert_array_equal(fit.velocity(), -x)
    assert set(fit.growth()) == {2}


def test_paths_give_laws_by_their_weights(answered, simulation):
    end = simulation.data.times[-1]
    paths = np.array([[0, 4], [0, -4]])[..., None] * np.ones(4)
    answer = {"paths": paths, "path_times": np.array([0, end]), "path_weights": np.array([[1, 3], [1, 1]])}
    fit = answered(["paths"], lambda cells: cells.uns.update(answer))
    assert fit.marginal(end, 4000, rng=0).mean() == pytest.approx(2, abs=0.2)
    followed = fit.paths([end / 4], 4000, rng=0)
    assert set(followed.ravel()) == {-1, 1}
    assert followed.mean() == pytest.approx(0, abs=0.06)


def test_a_coupling_may_leave_cells_unreached(answered, simulation):
    def edit(cells):
        cells.obsp["coupling"] = np.tile(np.arange(45) % 15 < 2, (45, 1)).astype(float)

    fit = answered(["coupling"], edit)
    assert len(np.unique(fit.paths(simulation.data.times, 200, rng=0)[:, -1], axis=0)) == 2
    assert np.isfinite(fit.marginal(simulation.held_out[0], 50, rng=0)).all()


@pytest.mark.parametrize(
    ("writes", "edit", "message"),
    [
        ("velocity", lambda cells: None, r'no obsm\["velocity"\]'),
        ("velocity", lambda cells: cells.obsm.update(velocity=cells.X[:, :2]), r"\(45, 2\), where \(45, 4\)"),
        ("velocity", lambda cells: cells.obsm.update(velocity=cells.X * np.nan), "has nan at row 0"),
        ("velocity", lambda cells: cells[:9], "45 cells by name, but it has 9"),
        ("pseudotime", lambda cells: cells.obs.insert(0, "pseudotime", "early"), "real numbers"),
        ("fates", lambda cells: cells.obsm.update(fates=cells.X), "a column for each of"),
        ("coupling", lambda cells: cells.obsp.update(coupling=np.eye(45)), "each cell of time 0 mass"),
        ("paths", lambda cells: cells.uns.update(path_times=[0, 0.01]), "must cover the times"),
    ],
)
def test_a_bad_answer_is_named(answered, writes, edit, message):
    with pytest.raises(BadAnswer, match=message):
        answered([writes], edit)


def test_any_hdf5_library_can_answer(simulation, tmp_path):
    path, data = tmp_path / "cells.h5ad", simulation.data
    exchange.write_question(path, data, tb.Priors(), 0, {})
    with h5py.File(path, "r+") as file:
        file["obsm/velocity"] = -file["X"][:]
    solution = exchange.read_answer(path, data, tb.Priors(), ["velocity"], "drift")
    np.testing.assert_array_equal(solution.parts[0].velocity(), -data.x)


def test_a_command_that_hangs_fails_or_writes_rubbish_gets_a_status():
    scripts = {"hang": "sleep 600", "silent": "true", "rubbish": 'echo no > "$2"', "bad": "echo why; exit 1"}
    estimators = {
        name: tb.Command(
            name=name, command=["sh", "-c", script, "sh", "{input}", "{output}"], writes=["growth"]
        )
        for name, script in scripts.items()
    }
    tasks = tb.run(scenarios=TINY, estimators=estimators, seeds=1, limits={"seconds": 3}).isel(
        scenario=0, seed=0
    )
    assert tasks["status"].values[:4].tolist() == ["timed out", "failed", "failed", "failed"]
    for message, words in zip(
        tasks["message"].values[1:], ["no answer", "not an .h5ad", "1. why"], strict=False
    ):
        assert words in message


def test_a_command_is_stale_when_its_script_or_watched_files_change(tmp_path):
    (tmp_path / "lib").mkdir()
    for name in ("run.sh", "lib/helper.sh", "log.txt"):
        (tmp_path / name).write_text(name)
    words = ["sh", "run.sh", "log.txt", "{input}", "{output}"]
    command = tb.Command(name="c", command=words, writes=["growth"], folder=tmp_path, watch=["lib"])
    assert [path.name for path in command.watched_files()] == ["sh", "run.sh", "helper.sh"]
    counts = []
    for text in ("exit 1", "exit 1", "exit 2"):
        (tmp_path / "run.sh").write_text(text)
        tb.run(scenarios=TINY, estimators=[command], seeds=1, jobs=0, out=tmp_path / "out")
        counts.append(len(list(tmp_path.glob("out/tasks/*.json"))))
    assert counts == [8, 8, 9]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"command": "sh {input} {output}"}, "list of words"),
        ({"command": ["sh", "{input}"]}, "must have {output}"),
        ({"command": ["no-such-program", "{input}", "{output}"]}, "neither on the PATH"),
        ({"writes": ["velocty"]}, "Did you mean 'velocity'"),
        ({"writes": []}, "writes must name"),
        ({"uses": ["sigam"]}, "Did you mean 'sigma'"),
        ({"writes": ["paths"], "min_times": 0}, "at least 2"),
    ],
)
def test_a_badly_declared_command_is_refused(change, message):
    with pytest.raises(tb.InputError, match=message):
        tb.Command(**{"name": "c", "command": ["sh", "{input}", "{output}"], "writes": ["growth"], **change})


def test_two_scenarios_of_one_name_are_refused(tmp_path, monkeypatch):
    (tmp_path / "my_own.py").write_text(
        "from trajbench.simulators.catalogue import SCENARIOS\nou = SCENARIOS['line']"
    )
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(tb.InputError, match="Two scenarios are called 'ou'"):
        tb.run(scenarios=["ou", "my_own:ou"], estimators=["wot"])
