import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from misbehaving import Actor, finish, start

import trajbench as tb
from trajbench.core import registry
from trajbench.fits.direct import Direct
from trajbench.harness import baseline, gate
from trajbench.harness.runner import Options
from trajbench.harness.suite import plan

BASELINE = Path(__file__).parents[2] / "results" / "baseline.json"


def spoiled(name, fault):
    class Spoiled(type(tb.estimator(name))):
        def solve(self, data, priors, rng):
            if fault == "epsilon doubled":
                priors = priors.replace(sigma=priors.sigma * 2**0.5)
            solution = super().solve(
                data, priors.replace(growth=None) if fault == "growth ignored" else priors, rng
            )
            if fault == "velocity reversed":
                return replace(
                    solution, parts=[Direct(velocity=-solution.parts[-1].velocity()), *solution.parts]
                )
            return solution

    return Spoiled()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "names", "scenario", "metric"),
    [
        ("epsilon doubled", ["entropic-ot", "wot"], "tristable", "heldout_energy"),
        ("growth ignored", ["wot"], "birth-death", "fate_tv"),
        ("velocity reversed", ["exact-ot"], "ou", "drift_cosine"),
        ("epsilon doubled", ["gwot"], "tristable", "heldout_energy"),
        ("growth ignored", ["gwot"], "birth-death", "drift_cosine"),
        ("velocity reversed", ["wot", "gwot"], "ou", "drift_error"),
    ],
)
def test_the_gate_catches(fault, names, scenario, metric):
    with pytest.raises(AssertionError) as caught:
        tb.testing.check_accuracy([spoiled(name, fault) for name in names], BASELINE)
    for name in names:
        assert any(
            line.startswith(f"{name} on {scenario}") and metric in line
            for line in str(caught.value).split("\n")
        )


@pytest.mark.slow
@pytest.mark.xfail(
    raises=AssertionError,
    reason="one set holds a slingshot fit far worse than any that set its baseline",
    strict=True,
)
def test_the_gate_is_quiet_on_20_sets_of_other_seeds():
    verdicts = [gate.check(plan("gate"), BASELINE, Options(), first_seed=1000 + 10 * k) for k in range(20)]
    assert [fault for verdict in verdicts for fault in verdict.faults] == []


def test_every_built_in_estimator_and_gate_scenario_has_a_baseline():
    scores, n_seeds = baseline.read(BASELINE)
    assert {score.estimator for score in scores} == set(registry.built_in_names())
    assert {score.scenario for score in scores} == set(plan("gate").scenarios)
    assert n_seeds == plan("gate").seeds


@pytest.mark.parametrize("law", ["normal", "gamma"])
def test_false_alarms_are_at_most_1_in_100_over_the_whole_gate(law):
    rng, chances = np.random.default_rng(0), []
    draw = (
        (lambda *shape: rng.normal(5, 1, shape))
        if law == "normal"
        else (lambda *shape: rng.gamma(2, 1, shape))
    )
    means = np.sort(draw(1_000_000, 4).mean(axis=1))
    for _ in range(30):
        scores = [
            baseline.Score.of(("e", "s", "m"), False, values, 4)
            for values in draw(20, gate.CALIBRATION_SEEDS)
        ]
        limits = [score.mean + score.tolerance for score in baseline.with_tolerances(scores, 4)]
        chances.append((1 - np.searchsorted(means, limits) / len(means)).sum())
    assert 0.001 < np.mean(chances) <= 0.01


def test_an_author_makes_a_baseline_and_is_held_to_it(tmp_path):
    suite, path = tmp_path / "suite.toml", tmp_path / "new" / "baseline.json"
    suite.write_text("""
        seeds = 3
        metrics = ["drift_error", "drift_cosine"]
        scenarios = [{ name = "ou", settings = { n_times = 2, n_cells = 200 } }]""")

    def check(estimators, **options):
        tb.testing.check_accuracy(estimators, path, suite=suite, jobs=0, **options)

    check(Actor(), update=True)
    check(Actor())
    check(Actor(factor=1.001))
    for worse, message in [
        (Actor(factor=-1), "actor on ou: drift_error is .* worse than its baseline"),
        (Actor(acts="raise"), "actor on ou: failed. ZeroDivisionError"),
        (type("Mute", (Actor,), {"outputs": frozenset()})(), "drift_error is no longer given"),
        ("stationary", "stationary has no baseline"),
    ]:
        with pytest.raises(AssertionError, match=message):
            check(worse)
    before = path.read_text()
    with pytest.raises(tb.TrajbenchError, match="was not updated"):
        check(Actor(acts="raise"), update=True)
    with pytest.raises(tb.InputError, match="baselines of another suite"):
        tb.testing.check_accuracy(Actor(), path, jobs=0, update=True)
    assert path.read_text() == before

    words = ["check", "--suite", suite, "--baseline", path, "--jobs", 0, "--estimators"]
    finish(start(*words, "stationary", "--update"))
    assert "All 4 scores" in finish(start(*words, "stationary", "misbehaving:Actor"))
    stored = json.loads(path.read_text())
    stored["scores"][0]["mean"] -= 1
    path.write_text(json.dumps(stored))
    assert "actor on ou: drift_error" in finish(start(*words, "misbehaving:Actor"), status=1)
