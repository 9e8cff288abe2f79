"""driftfit's figures: the suite `newer`, its σ, and its intervals' coverage. `make results` runs this."""

from itertools import product

import numpy as np
import pandas as pd
from make_results import summary, write
from scipy import stats

import trajbench as tb
from trajbench.harness.suite import plan

METRICS = ["law_energy", "heldout_energy", "path_energy", "fate_tv", "drift_error"]
SEEDS, SPARSE_SEEDS = 5, 10


def against_the_best(results):
    """driftfit's error above the floor, beside that of the best other method for each scenario and metric."""
    excess, rows = results["value"] - results["floor"], {}
    others = excess.drop_sel(estimator=["driftfit", "oracle"])
    for scenario in results["scenario"].values:
        for metric in METRICS:
            ours = excess.sel(scenario=scenario, metric=metric, estimator="driftfit").values
            theirs = others.sel(scenario=scenario, metric=metric).to_pandas()
            best = theirs.mean(axis=1, skipna=False).idxmin()
            rows[scenario, metric] = {
                "driftfit": ours.mean(),
                "best_other": best,
                "its_error": theirs.loc[best].mean(),
                "ratio": ours.mean() / theirs.loc[best].mean(),
                "p": stats.ttest_rel(ours, theirs.loc[best]).pvalue,
            }
    write(summary(results), "newer_scores")
    write(pd.DataFrame.from_dict(rows, orient="index").rename_axis(["scenario", "metric"]), "driftfit_ratios")


def noise_and_intervals():
    """Coverage is of the true fates from 1,000 paths, over the cells before the last time."""
    rows = []
    for (scenario, variant), seed in product(plan("newer").scenarios.items(), range(SPARSE_SEEDS)):
        if not (is_sparse := scenario.startswith("sparse")) and seed >= SEEDS:
            continue
        simulation = variant.simulate(seed)
        fit = tb.estimator("driftfit", learn_sigma=True).fit(simulation.data, simulation.priors, rng=seed)
        row = {"scenario": scenario, "seed": seed, "sigma_ratio": fit.sigma / simulation.priors.sigma}
        row["sigma_is_identified"] = "sigma" not in fit.diagnostics.unidentified
        if is_sparse or seed < 2:
            found, early = fit.fate_intervals(), simulation.data.time < simulation.data.times[-1]
            true = simulation.truth.fates(repeats=1000)[found["low"].columns].to_numpy()[early]
            low, high = (found[end].to_numpy()[early] for end in ("low", "high"))
            covered, undecided = (low - 1e-6 <= true) & (true <= high + 1e-6), np.abs(true - 0.5) < 0.45
            row |= {"coverage": covered.mean(), "coverage_if_undecided": covered[undecided].mean()}
            row["width_if_undecided"] = (high - low)[undecided].mean()
        rows.append(row)
        print(row, flush=True)
    write(pd.DataFrame(rows).set_index(["scenario", "seed"]), "driftfit_noise_and_intervals")


if __name__ == "__main__":
    against_the_best(tb.run("newer"))
    noise_and_intervals()
