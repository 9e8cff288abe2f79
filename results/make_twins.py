"""Does the ranking on twins tell the true ranking on fates? `make results` runs this."""

from functools import partial

import pandas as pd
from make_results import write

import trajbench as tb

FIRST_SEED = 20
METHODS = [
    *("exact-ot", "entropic-ot", "unbalanced-ot", "wot", "moscot", "moscot-lowrank", "graphfp"),
    *("jkonet-star", "appex", "driftfit"),
    *("monocle2", "slingshot", "paga", "palantir", "pba", "mutrans", "cellrank-pseudotime"),
]
SETS = [
    ("bifurcation", {"n_times": 5, "n_cells": 100}),
    ("bifurcation", {"n_times": 12, "n_cells": 20}),
    ("tristable", {"n_times": 6, "n_cells": 80}),
    ("bistable", {"n_times": 5, "n_cells": 100}),
    ("bifurcation-lifted", {"n_times": 5, "n_cells": 80}),
    ("bifurcation-batches", {"n_times": 6, "n_cells": 80}),
    ("random-terrain", {"n_times": 4, "n_cells": 150}),
    ("random-terrain", {"n_times": 10, "n_cells": 30}),
    ("random-swirl", {"n_times": 6, "n_cells": 80}),
    ("random-shifting", {"n_times": 6, "n_cells": 80}),
]


def wins(results, metric):
    return tb.leaderboard(results.sel(metric=[metric]))["wins"].reindex(METHODS)


def one_set(k, jobs=None):
    """Twins and held-out times get the data and the priors. Only the last line reads the truth."""
    (name, design), how = SETS[k], {"estimators": METHODS, "jobs": jobs}
    simulation = tb.simulate(name, rng=FIRST_SEED + k, **design)
    data, priors = simulation.data, simulation.priors
    twins = wins(tb.twins(data, priors, design=False, **how), "fate_tv")
    laws = [m for m in METHODS if "marginal" in tb.estimator(m).outputs]
    held = tb.compare(data, priors, all_cells=False, seeds=3, estimators=laws, jobs=jobs)
    held_out = held["value"].sel(metric="heldout_energy").mean(["scenario", "seed"]).to_series()
    true = tb.run(scenarios={name: partial(_same, name, k, design)}, seeds=1, **how)
    errors = true["value"].sel(metric="fate_tv").mean(["scenario", "seed"]).to_series()
    return pd.DataFrame({"twin_wins": twins, "heldout_energy": held_out, "true_fate_tv": errors}).loc[METHODS]


def _same(name, k, design, _):
    return tb.simulate(name, rng=FIRST_SEED + k, **design)


def correlations(table):
    """Spearman's, signed so that 1 is the true order. Only methods that give laws have a held-out score."""
    true, laws = table["true_fate_tv"], table.dropna()
    return {
        "twins": -table["twin_wins"].corr(true, method="spearman"),
        "twins_among_methods_with_laws": -laws["twin_wins"].corr(true, method="spearman"),
        "held_out_times": laws["heldout_energy"].corr(true, method="spearman"),
    }


def main(jobs=None):
    tables = {}
    for k, (name, design) in enumerate(SETS):
        tables[label := "{}, {n_times} x {n_cells}".format(name, **design)] = one_set(k, jobs)
        print(label, correlations(tables[label]), flush=True)
    write(pd.concat(tables, names=["data"]), "twin_scores")
    found = pd.DataFrame({label: correlations(table) for label, table in tables.items()})
    write(found.T.rename_axis("data"), "twin_correlations")


if __name__ == "__main__":
    main()
