from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from misbehaving import Actor, SlowActor

import trajbench as tb
from trajbench.harness.run import tasks_of
from trajbench.harness.suite import plan
from trajbench.harness.suite_file import BUILT_IN
from trajbench.harness.tuning import Range, Space

OU = 'scenarios = ["ou"]\n'
EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def file(tmp_path):
    def write(text, encoding="utf-8"):
        (tmp_path / "suite.toml").write_bytes(text.encode(encoding))
        return tmp_path / "suite.toml"

    return write


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "scenarios is missing"),
        (OU + "seed = 3", "seed: Unknown key 'seed'. Did you mean 'seeds'"),
        (OU + "Seeds = 3", "Did you mean 'seeds'"),
        (OU + 'seeds = "3"', "seeds: Input should be a valid integer, but it is '3'"),
        (OU + "seeds = 0", "seeds: Input should be greater"),
        (OU + "seeds = 999999", "the limit is 1,000,000"),
        (OU + "seeds = 3,5", "not valid TOML.*line 2.*seeds = 3,5"),
        (OU + "[limits]\nsecond = 1", "limits.second: .* Did you mean 'seconds'"),
        (OU + "[limits]\nseconds = nan", "limits: .*seconds must be a finite"),
        (OU + "[limits]\nseeds = 1", "Move seeds above"),
        (OU + 'metrics = ["path_enrgy"]', r"metrics\[1\]: .* Did you mean 'path_energy'"),
        (OU + 'preset = "gaet"', "preset: .* Did you mean 'gate'"),
        (OU + 'estimators = ["wot", "gwto"]', r"estimators\[2\]: .* Did you mean 'gwot'"),
        (OU + "estimators = [3]", "a name or a table"),
        (OU + 'estimators = ["wot", "wot"]', "label 'wot' is taken"),
        (OU + 'estimators = [{ name = "wot", label = "random" }]', "label 'random' is taken"),
        (OU + 'estimators = [{ name = "wot", epsilon = 1 }]', "goes in its table `settings`"),
        (OU + 'estimators = [{ name = "wot", settings = { epsilom = 1 } }]', "Did you mean 'epsilon'"),
        (OU + 'estimators = [{ name = "wot", settings = { epsilon = -1 } }]', "above 0, but it is -1"),
        (OU + 'estimators = [{ name = "wot", writes = ["fates"] }]', "Only a command has writes"),
        (OU + 'estimators = ["misbehaving:Actr"]', "Did you mean 'Actor'"),
        (OU + 'estimators = ["os:getcwd"]', "Unknown Estimator in os"),
        (OU + 'estimators = ["trajbench.estimators.base:Estimator"]', "Unknown Estimator"),
        (OU + 'estimators = [{ name = "wot", tune = { eps = [1] } }]', r"\[1\].tune: .* 'epsilon'"),
        (OU + 'estimators = [{ name = "wot", tune = { tol = [1, 0] } }]', "above 0, but it is 0"),
        (OU + 'estimators = [{ name = "wot", tune = { tol = { low = 1, hihg = 2 } } }]', "mean 'high'"),
        (OU + 'estimators = [{ name = "wot", tune = { tol = { low = 2, high = 1 } } }]', "must be below"),
        (OU + "[tuning]", "No estimator has a table `tune`"),
        (OU + "[sweep]\ncells = [1]", r"scenarios\[1\]: With the sweep cells = 1: .* 'n_cells'"),
        (OU + "[sweep]\nn_cells = []", "sweep.n_cells: List should have at least 1 item"),
        (OU + "[sweep]\nn_cells = [10, 0]", "n_cells = 0: n_cells must be"),
        (OU + "[sweep]\nn_cells = [10, 10]", "comes twice"),
        (OU + "[sweep]\ndimension = [1]", "at least 2"),
        (OU + "[sweep]\nnoise = [-1]", "noise must be at least 0"),
        (OU + '[sweep]\npriors = ["noisey"]', "Did you mean 'noisy'"),
        ('scenarios = ["uo", "bistabel"]', r"(?s)scenarios\[1\].*scenarios\[2\].* 'bistable'"),
        ('scenarios = [{ name = "stvcr", settings = { dimension = 9 } }]', "cannot be raised"),
        ('scenarios = [{ name = "three-gene", settings = { dimension = 9 } }]', "hides some axes"),
        ('scenarios = [{ name = "ou", settings = { sigma = "high" } }]', "sigma must hold real numbers"),
    ],
)
def test_a_mistake_is_named_before_anything_runs(file, text, message):
    with pytest.raises(tb.InputError, match=message):
        tb.run(file(text), progress=lambda *_: pytest.fail("a task started"))


def test_files_as_editors_save_them(file):
    text = f'title = "σ sweep"\n{OU}seeds = 2\n'
    for content, encoding in ((text.replace("\n", "\r\n"), "utf-8-sig"), (text, "utf-8")):
        saved = file(content, encoding)
        assert (plan(saved).title, plan(saved).seeds) == ("σ sweep", 2)
    with pytest.raises(tb.InputError, match="Save it as UTF-8"):
        plan(file(text, "utf-16"))


@pytest.mark.parametrize(
    "suite", [*BUILT_IN, *sorted(EXAMPLES.rglob("suite.toml")), EXAMPLES / "sweeps.toml"]
)
def test_shipped_suites_have_no_mistakes(suite):
    assert len(list(tasks_of(plan(suite)))) > 10


def test_sweeps_change_one_setting_at_a_time(file):
    suite = file("""
        scenarios = [
            { name = "ou", label = "small", settings = { n_times = 3, n_cells = 10 } },
            { name = "line", sweep = {} },
        ]
        estimators = [{ name = "wot", label = "mine", settings = { epsilon = 0.1 } }]
        [sweep]
        n_cells = [20]
        n_times = [4]
        sigma = [0.125]
        dimension = [5]
        priors = ["absent"]
    """)
    made = {label: variant.simulate(0) for label, variant in plan(suite).scenarios.items()}
    assert {label: (*s.data.x.shape, s.priors.sigma) for label, s in made.items() if label != "line"} == {
        "small n_cells=20": (60, 2, sigma := tb.simulate("ou").priors.sigma),
        "small n_times=4": (40, 2, sigma),
        "small sigma=0.125": (30, 2, 0.125),
        "small dimension=5": (30, 5, pytest.approx(sigma)),
        "small priors=absent": (30, 2, None),
    }
    chosen = plan(suite, estimators=["mine", "gwot"], scenarios=["small sigma=0.125", "line", "tree"])
    assert chosen.estimators["mine"].epsilon == 0.1
    assert list(chosen.scenarios)[:3] == ["small sigma=0.125", "line", "tree n_cells=20"]


class Trained(Actor):
    presets = {"gate": {"factor": 5.0, "acts": "nap"}}  # noqa: RUF012


def test_a_preset_yields_to_what_was_set():
    assert plan("gate", [Trained(factor=2.0)]).estimators["actor"] == Trained(factor=2.0, acts="nap")
    assert plan("quick", [Trained()]).estimators["actor"] == Trained()


def test_tuning_finds_the_better_setting_on_other_seeds_with_one_budget(file):
    suite = file("""
        seeds = 2
        metrics = ["drift_error"]
        scenarios = [{ name = "ou", settings = { n_times = 2, n_cells = 30 } }]
        estimators = [
            {name="misbehaving:Actor", label="a", settings={factor=-9}, tune={factor=[-5, 1, 30]}},
            { name = "misbehaving:Actor", label = "b", tune = { factor = { low = 50.0, high = 99.0 } } },
            "wot",
        ]
        tuning = { budget = 4, seeds = 2 }
    """)
    tries = [(label.split()[0], seed) for _, label, seed in tasks_of(plan(suite)) if "try" in label]
    assert [name for name, _ in tries].count("a") == [name for name, _ in tries].count("b") == 8
    assert min(seed for _, seed in tries) > 1_000_000
    results = tb.run(suite, jobs=0)
    assert results["seed"].values.tolist() == [0, 1]
    assert [text.rpartition(": ")[2] for text in results["tuning"].values[:3]] == [
        "factor=1",
        "no change",
        "not tuned",
    ]
    np.testing.assert_array_equal(*results["value"].sel(estimator=["a", "b"]).transpose("estimator", ...))


@given(st.integers(2, 40), st.floats(1e-6, 1), st.booleans())
def test_candidates_are_distinct_and_in_range(budget, low, log):
    found = Space({"a": Range(low, 2.0, log), "b": Range(1, 3), "c": ["x", "y"]}).candidates(budget)
    assert len({repr(point) for point in found}) == budget
    assert all(low <= p["a"] <= 2 and p["b"] in (1, 2, 3) and isinstance(p["b"], int) for p in found[1:])


def test_slow_methods_get_their_own_seeds_and_scenarios(tmp_path):
    text = """
        seeds = 3
        preset = "smoke"
        estimators = ["wot", "mfl"]
        metrics = ["path_energy"]
        scenarios = ["ou", "line"]
        sweep = { n_cells = [10] }
        slow = { seeds = 2, scenarios = { transport = ["line"] } }
    """
    (path := tmp_path / "suite.toml").write_text(text)
    results = tb.run(path, jobs=0)
    ran = (results["status"] == "ok").sum("seed").sel(estimator=["wot", "mfl"])
    assert ran.values.tolist() == [[3, 0], [3, 2]]
    assert tb.leaderboard(results)["rank"][["wot", "mfl"]].notna().all()
    assert tb.write_report(results, tmp_path).exists()
    path.write_text(text.replace('["line"]', '["lien"]'))
    with pytest.raises(tb.InputError, match=r"slow\.scenarios\.transport: .*'line'"):
        tb.run(path)


@pytest.mark.slow
def test_slow_methods_get_more_time(tmp_path):
    text = 'scenarios = ["ou"]\nseeds = 1\nlimits = { seconds = 1 }\nslow = { time_factor = 20 }'
    (path := tmp_path / "suite.toml").write_text(text)
    methods = {"quick": Actor(acts="nap " * 5), "slow": SlowActor(acts="nap " * 5)}
    statuses = tb.run(path, estimators=methods)["status"].sel(estimator=list(methods))
    assert statuses.values.ravel().tolist() == ["timed out", "ok"]


@pytest.mark.parametrize("name", ["full", "exhaustive"])
def test_the_whole_suites_have_every_scenario(name):
    assert set(tb.scenario_names()) <= set(plan(name, estimators="wot").scenarios)
