"""Parity with the authors' packages, which `make verify` installs."""

from importlib.util import find_spec

import numpy as np
import pytest
from support import clusters, course, total_variation, transport_cost

import trajbench as tb
from trajbench.core import registry


def test_a_peer_is_named_only_on_request_and_says_how_to_install_it():
    assert not set(registry.PEERS) & set(tb.estimator_names())
    with pytest.raises(tb.InputError, match="Did you mean 'peer:moscot'"):
        tb.estimator("peer:mosct")
    if find_spec("moscot") is None:
        with pytest.raises(tb.InputError, match=r"\[peers\]"):
            tb.estimator("peer:moscot")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "settings", "dim"),
    [
        ("wot", {}, 30),
        ("wot", {"growth_iterations": 3, "epsilon": 0.03, "source_penalty": 2.0}, 5),
        ("moscot", {"epsilon": 0.05}, 30),
        ("moscot", {"epsilon": 0.05}, 60),
        ("moscot", {"epsilon": 0.02, "tau_a": 0.9, "tau_b": 0.99}, 5),
    ],
)
def test_couplings_agree(name, settings, dim):
    x, y = clusters(700, dim)
    x, y = (cloud * np.where(np.arange(dim) < 30, 1, 0.3) for cloud in (x, y[:500]))
    data, priors = course([x, y]), tb.Priors(growth=np.tanh(np.append(x[:, 0], y[:, 0])))
    ours, theirs = (tb.estimator(n, tol=1e-5, **settings).fit(data, priors) for n in (name, f"peer:{name}"))
    assert total_variation(ours, theirs) < 1e-3
    assert np.abs(ours.growth() - theirs.growth())[:700].max() < 0.01


@pytest.mark.slow
def test_low_rank_is_as_cheap_as_moscots():
    x, y = clusters(300)
    ours, theirs = (
        transport_cost(tb.estimator(name, rank=8).fit(course([x, y]), rng=0).coupling(0, 1), x, y)
        for name in ("moscot-lowrank", "peer:moscot")
    )
    assert ours < 1.01 * theirs


@pytest.mark.slow
def test_gwot_agrees_through_the_public_interface():
    simulation = tb.simulate("bistable", rng=0, n_times=6, n_cells=12)
    settings = {
        "regularisation": 2e-3,
        "bandwidth": 0.15,
        "fit_weight": 1.0,
        "tol": 1e-8,
        "growth_penalty": 5.0,
    }
    ours, theirs = (
        tb.estimator(n, **settings).fit(simulation.data, simulation.priors) for n in ("gwot", "peer:gwot")
    )
    assert tb.metrics.relative_error(theirs.velocity(), ours.velocity()) < 0.02
    assert np.abs(theirs.growth() - ours.growth()).mean() < 0.05


@pytest.mark.slow
def test_peers_run_in_a_suite():
    scenarios = {"small": registry.scenarios()["bistable"].changed(n_times=4, n_cells=25)}
    results = tb.run(scenarios=scenarios, estimators=["peer:wot", "peer:moscot", "peer:gwot", "wot"], seeds=1)
    assert (results["status"] == "ok").all(), set(results["message"].values.flat)
    assert "moscot 0." in results["versions"].sel(estimator="peer:moscot").item()
