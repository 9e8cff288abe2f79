"""Inputs that trip the methods on a graph of cells, on every one of them."""

import numpy as np
import pytest
from support import fork

import trajbench as tb
from trajbench.testing.examples import answers, example

FAMILIES = ("pseudotime", "markov", "velocity", "fields")
METHODS = [name for name in tb.estimator_names() if tb.estimator(name).family in FAMILIES]
ON_GRAPHS = [name for name in METHODS if "root" in tb.estimator(name).needs | tb.estimator(name).uses]
WITH_FATES = [name for name in METHODS if "fates" in tb.estimator(name).outputs]


def brief(name):
    return tb.estimator(name).with_preset("smoke")


def whole(x, time=None, **priors):
    """With all the layers, a network and two times, so that every method applies."""
    rng = np.random.default_rng(0)
    time = np.arange(len(x)) * 2 // len(x) if time is None else time
    data = tb.Snapshots(x, time, *1 + rng.poisson(9.0, (3, len(x), 6)))
    return data, tb.Priors(root=0, network=np.eye(6, k=1), **priors)


def check_finite(fit):
    for name in fit.offers & {"pseudotime", "fates", "velocity", "entropy", "potential"}:
        assert np.isfinite(np.asarray(getattr(fit, name)())).all(), name
    if "fates" in fit.offers:
        assert np.abs(fit.fates().sum(axis=1) - 1).max() < 1e-6


@pytest.mark.parametrize("name", METHODS)
def test_few_cells_work_or_the_error_gives_the_least_number(name):
    for n in (1, 3, 12):
        data, priors = whole(np.random.default_rng(n).normal(size=(n, 30)))
        if n < max(getattr(tb.estimator(name), "least_cells", 0), 2):
            with pytest.raises(tb.InputError, match=r"(?i)at least \d"):
                brief(name).fit(data, priors, rng=0)
        else:
            check_finite(brief(name).fit(data, priors, rng=0))


@pytest.mark.parametrize("name", ON_GRAPHS)
def test_a_cluster_with_no_edge_to_the_roots_comes_after_it(name):
    along = np.append(np.linspace(0, 1, 150), np.linspace(3, 4, 150))
    x = np.column_stack([along, 0 * along]) + 0.02 * np.random.default_rng(0).normal(size=(300, 2))
    fit = brief(name).fit(*whole(x, terminal={"end": [299]}), rng=0)
    check_finite(fit)
    if hasattr(tb.estimator(name), "n_neighbours"):
        assert fit.diagnostics.chosen["graph_pieces"] == 2
    if (
        "pseudotime" in fit.offers and "spliced" not in brief(name).needs | brief(name).uses
    ):  # the layers here are noise
        assert np.median(fit.pseudotime()[150:]) > np.quantile(fit.pseudotime()[:150], 0.95)


@pytest.mark.parametrize("name", METHODS)
@pytest.mark.parametrize("kind", ["repeats", "outlier", "clump", "pieces"])
def test_awkward_clouds(name, kind):
    rng = np.random.default_rng(0)
    cloud = rng.normal(size=(120, 3))
    x = {
        "repeats": np.repeat(cloud[:4], 40, axis=0),
        "outlier": np.vstack([cloud, [1e4] * 3]),
        "clump": np.vstack([cloud, 100 + 0.01 * cloud[:5]]),
        "pieces": cloud + 100 * np.repeat(cloud[:3], 40, axis=0),
    }[kind]
    check_finite(brief(name).fit(*whole(x), rng=0))


@pytest.mark.parametrize("name", WITH_FATES)
def test_a_dead_end_that_is_not_named_leaves_fates_whole(name):
    data, priors, time, side = fork(450, noise=0.01)
    ends = {"tip": priors.terminal["up"], "side": np.flatnonzero((side > 0) & (np.abs(time - 1.8) < 0.01))}
    check_finite(brief(name).fit(*whole(data.x, time.round(), terminal=ends), rng=0))


def test_a_number_of_macrostates_that_splits_a_complex_pair():
    """Of these methods only this one has complex eigenvalues: the others' slow walks are reversible."""
    method, data = (
        tb.estimator("cellrank-pseudotime"),
        tb.Snapshots(np.random.default_rng(0).normal(size=(250, 3))),
    )
    walk = method.fit(data, tb.Priors(root=0), rng=0).transition_matrix().toarray()
    splitting = 1 + int(np.flatnonzero(np.sort(np.linalg.eigvals(walk))[::-1].imag)[0])
    fit = method.with_settings(n_macrostates=splitting).fit(data, tb.Priors(root=0), rng=0)
    assert fit.diagnostics.chosen["n_macrostates"] == len(fit.macrostates().cells) == splitting + 1


@pytest.mark.parametrize("name", [name for name in METHODS if not tb.estimator(name).min_times])
def test_times_make_no_difference(name):
    data, priors = example()
    timed, shuffled = (
        answers(brief(name).fit(d, priors, rng=0)) for d in (data, data.replace(time=data.time[::-1]))
    )
    np.testing.assert_equal(timed, shuffled)


def test_order_is_scored_on_a_time_course_only_where_times_are_hidden():
    scenarios = {"course": tb.core.registry.scenarios()["bifurcation"].changed(n_times=5, n_cells=40)}
    value = tb.run(scenarios=scenarios, estimators=["slingshot", "entropic-ot"], seeds=1, jobs=0)[
        "value"
    ].squeeze()
    scored = value.notnull().to_pandas()
    assert set(scored.index[scored["order_spearman"]]) == {"slingshot", "root-distance", "oracle"}
    assert scored.loc[["slingshot", "entropic-ot", "nearest-terminal"], "fate_tv"].all()
    assert value.sel(metric="topology_distance", estimator=["oracle", "root-distance"]).values.tolist() == [
        0,
        0.5,
    ]
