"""Each method beats every control where its assumptions hold, and gWOT's published claims hold."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from trajbench.simulators import Design, Process, Scenario
from trajbench.simulators.circuits import gene_circuit

import trajbench as tb


def scores(makers, estimators, seeds):
    """No task may fail, since a mean would skip it."""
    results = tb.run(scenarios=makers, estimators=estimators, seeds=seeds)
    assert results["status"].isin(["ok", "not applicable"]).all(), set(results["message"].values.flat)
    return results


def mean_scores(make, estimators, seeds=2):
    return scores({"it": make}, estimators, seeds).mean(["scenario", "seed"])


def test_without_growth_and_with_dense_data():
    names = ["exact-ot", "entropic-ot", "moscot", "moscot-lowrank", "graphfp"]
    skill = mean_scores(partial(tb.simulate, "tristable", n_times=4, n_cells=300), names)["skill"]
    assert (skill.sel(estimator=names, metric=["path_energy", "heldout_energy"]) > 0.2).all()
    assert (skill.sel(estimator="entropic-ot", metric=["fate_tv", "drift_error"]) > 0.05).all()


def test_with_growth_and_dense_data():
    names = ["wot", "unbalanced-ot"]
    skill = mean_scores(partial(tb.simulate, "bistable", n_cells=300, n_times=6), names)["skill"]
    assert (skill.sel(estimator=names, metric=["heldout_energy", "path_energy", "drift_error"]) > 0.2).all()


def test_mfl_with_few_cells_in_ten_dimensions():
    results = mean_scores(partial(tb.simulate, "mfl-a"), ["mfl", "entropic-ot"])
    errors = results["value"].sel(metric=["law_energy", "heldout_energy", "path_energy"])
    assert (errors.sel(estimator="mfl") < 0.5 * errors.sel(estimator="entropic-ot")).all()
    assert (errors.sel(estimator="mfl") < 0.5 * results["null"]).all()


@pytest.mark.parametrize("name", ["bistable", "tristable"])
def test_gwot_beats_wot_on_sparse_data(name):
    results = mean_scores(partial(tb.simulate, name, n_times=30, n_cells=15), ["wot", "gwot"])
    errors = results["value"].sel(metric=["law_energy", "heldout_energy", "path_energy", "drift_error"])
    assert (errors.sel(estimator="gwot") < 0.5 * errors.sel(estimator="wot")).all()
    assert (errors.sel(estimator="gwot") < results["null"]).all()


def test_the_growth_prior_removes_the_false_drift():
    simulation = tb.simulate("bistable", rng=0, n_times=30, n_cells=20)

    def share_ending_in_the_growing_well(source):
        return (source.paths([0.75], 4000, 0)[:, 0, 0] > 0).mean()

    true = share_ending_in_the_growing_well(simulation.truth)
    told = tb.estimator("gwot").fit(simulation.data, simulation.priors)
    untold = tb.estimator("gwot").fit(simulation.data, replace(simulation.priors, growth=None))
    assert share_ending_in_the_growing_well(told) == pytest.approx(true, abs=0.1)
    assert share_ending_in_the_growing_well(untold) > true + 0.4


@pytest.mark.slow
@pytest.mark.parametrize("name", ["bistable", "tristable"])
def test_gwot_improves_as_times_are_added(name):
    makers = {str(n): partial(tb.simulate, name, n_times=n, n_cells=20) for n in (5, 20, 80)}
    errors = scores(makers, ["gwot"], 5)["value"].mean("seed").sel(estimator="gwot")
    assert (np.diff(errors.sel(metric=["law_energy", "path_energy"]), axis=0) < 0).all()


@pytest.mark.slow
def test_the_neural_methods_on_a_dense_fork():
    """With their gate presets for speed, but for two that are too rough to get the direction."""
    names = [name for name in tb.estimator_names() if tb.estimator(name).family == "neural"]
    methods = {name: tb.estimator(name).with_preset("gate") for name in names}
    methods |= {name: tb.estimator(name) for name in ("trajectorynet", "deepruot")}
    skill = mean_scores(partial(tb.simulate, "bifurcation", n_times=4, n_cells=300), methods)["skill"]
    assert (skill.sel(estimator=names, metric="drift_cosine") > 0).all()
    assert (skill.sel(estimator=names, metric=["heldout_energy", "path_energy"]) > 0).all()


def test_orderings_on_a_path_that_turns_back():
    names = [
        "monocle1",
        "monocle2",
        "monocle3",
        "slingshot",
        "dpt",
        "paga",
        "palantir",
        "pba",
        "cellrank-pseudotime",
    ]
    # The median, because monocle3, whose layout is random, gets a poor order on an occasional seed.
    skill = scores({"it": partial(tb.simulate, "splicing", n_cells=6)}, names, 3)["skill"]
    assert (skill.median("seed").sel(estimator=names, metric="order_spearman") > 0.5).all()


def test_fates_on_a_pooled_fork():
    names = [
        "monocle1",
        "monocle2",
        "monocle3",
        "slingshot",
        "paga",
        "palantir",
        "pba",
        "cellrank-pseudotime",
    ]
    skill = mean_scores(partial(tb.simulate, "bifurcation-pooled", n_cells=10), names)["skill"]
    assert (skill.sel(estimator=names, metric="fate_tv") > 0.3).all()


def test_chains_on_wells_seen_over_time():
    results = mean_scores(
        partial(tb.simulate, "gene-network", n_cells=60), ["mutrans", "cellrank-realtime"], 4
    )
    assert (results["skill"].sel(estimator=["mutrans", "cellrank-realtime"], metric="fate_tv") > 0.05).all()


def test_entropies_need_no_root_where_expression_narrows():
    def without_a_root(seed):
        simulation = tb.simulate("bifurcation-potency", rng=seed, n_cells=4)
        return replace(simulation, priors=simulation.priors.replace(root=None))

    skill = mean_scores(without_a_root, ["stemid", "scent", "mce"])["skill"]
    assert (skill.sel(estimator=["stemid", "scent", "mce"], metric="order_spearman") > 0.5).all()


def test_velocity_methods_where_genes_switch_on_and_off():
    names = ["velocyto", "scvelo-stochastic", "scvelo-dynamical", "cellrank-velocity"]
    skill = mean_scores(partial(tb.simulate, "splicing", n_cells=6), names)["skill"]
    assert (skill.sel(estimator=names, metric=["order_spearman", "drift_cosine"]) > 0.5).all()
    assert (skill.sel(estimator=names[:3], metric="gene_correlation") > 0.5).all()


@pytest.mark.slow
def test_the_velocity_networks_and_the_fields_where_genes_switch_on_and_off():
    networks = ["latentvelo", "velovi", "velovae", "deepvelo", "celldancer"]
    names = [*networks, "veloae", "dynamo", "neural-field", "graphvelo", "graph-dynamo"]
    methods = {name: tb.estimator(name).with_preset("gate") for name in names}
    skill = mean_scores(partial(tb.simulate, "splicing", n_cells=6, n_genes=120), methods)["skill"]
    assert (skill.sel(estimator=names, metric="drift_cosine") > 0.3).all()
    assert (skill.sel(estimator=names, metric="order_spearman") > 0.5).all()
    assert (skill.sel(estimator=[*networks, "graphvelo"], metric="gene_correlation") > 0.5).all()


def test_tfvelo_on_a_ring_of_repressors():
    ring, start = -np.roll(np.eye(5), 1, axis=0), [2, 0.2, 2, 0.2, 1]
    drift = gene_circuit(4 * ring, basal=1.0, production=5.0, decay=1.0)
    process = Process(drift=drift, sigma=0.03, start=start, spread=0.05, duration=12.0, network=ring)
    skill = mean_scores(Scenario(process, design=Design(n_times=100, n_cells=8, pooled=True)), ["tfvelo"])[
        "skill"
    ]
    assert (skill.sel(estimator="tfvelo", metric=["drift_cosine", "order_spearman"]) > 0.7).all()


def test_unitvelo_where_every_gene_only_rises():
    skill = mean_scores(partial(tb.simulate, "splicing-boost", n_cells=6), ["unitvelo"])["skill"]
    assert (skill.sel(estimator="unitvelo", metric=["gene_sign", "drift_cosine"]) > 0.2).all()


@pytest.mark.slow
def test_aligners_on_a_tissue_that_spreads():
    names = ["paste", "moscot-spatiotemporal", "dest-ot", "spatrack", "rigid-ot", "spateo", "stvcr"]
    methods = {name: tb.estimator(name).with_preset("gate") for name in names}
    results = mean_scores(partial(tb.simulate, "spreading", n_times=3, n_cells=400), methods, 3)
    skill = results["skill"]
    assert (skill.sel(estimator=names, metric=["alignment_error", "tissue_energy"]) > 0.5).all()
    assert (skill.sel(estimator=["spateo", "stvcr"], metric="migration_error") > 0.2).all()
    assert (skill.sel(estimator="dest-ot", metric="growth_correlation") > 0.2).all()


@pytest.mark.slow
def test_methods_for_one_slice_where_cells_move_as_they_differentiate():
    names = ["stlearn", "stt", "spatrack", "topovelo", "isort"]
    methods = {name: tb.estimator(name).with_preset("gate") for name in names}
    skill = mean_scores(partial(tb.simulate, "outgrowth", n_cells=6, n_genes=120), methods, 4)["skill"]
    assert (skill.sel(estimator=names[:4], metric="drift_cosine") > 0).all()
    assert (skill.sel(estimator=names[2:], metric="migration_cosine") > 0.3).all()
