import pytest
from misbehaving import Actor

import trajbench as tb

NAMES = ["<b>", "a_b & 50%", r"$\nope$", "[/red]", "../x", "=1+1", "_a|b {σ"]


@pytest.fixture(scope="package")
def names():
    return NAMES


@pytest.fixture(scope="package")
def results(tmp_path_factory):
    suite = tmp_path_factory.mktemp("report") / "suite.toml"
    suite.write_text("""
        seeds = 3
        metrics = ["law_energy", "path_energy", "fate_tv", "drift_error", "drift_cosine"]
        [[scenarios]]
        name = "tristable"
        label = "</script><i>"
        settings = { n_times = 3 }
        sweep = { n_cells = [20, 40] }
    """)

    class Cited(Actor):
        citation = "Nobody & {me, 50% of 2020"

    estimators = {name: Cited(factor=-k) for k, name in enumerate(NAMES)}
    estimators |= {"wot": tb.estimator("wot"), "hasty": tb.estimator("wot", max_iter=1)}
    return tb.run(suite, estimators=estimators, jobs=0)
