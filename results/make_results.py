"""Regenerate the scores and figures in this folder: `make results`. About an hour and a half on two cores.

Set TRAJBENCH_DATA to the folder of public data sets to regenerate real_data.csv too.
"""

import os
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy import stats

import trajbench as tb
from trajbench.harness.ranking import leaderboard
from trajbench.numerics.procrustes import procrustes
from trajbench.report.pictures import comparison
from trajbench.testing.calibration import PROBES, SPOILERS, calibrate

HERE = Path(__file__).parent
SEEDS = 10
COLOURS = {"gwot": "#0b6fb8", "wot": "#d9730d", "oracle": "#6b7580"}
TITLES = {"law_energy": "Laws", "heldout_energy": "Laws at held-out times", "path_energy": "Paths"}
COURSES = ("emt", "haematopoiesis-2d", "embryoid-body", "reprogramming", "endoderm", "larry-clones")
WAVE_METHODS = (
    "spateo",
    "rigid-ot",
    "paste",
    "moscot-spatiotemporal",
    "dest-ot",
    "spatrack",
    "isort",
    "topovelo",
)
PUBLISHED = {"emt": "emt", "haematopoiesis-2d": "haematopoiesis-2d", "simulated": "deepruot-simulation"}


def save(figure, name):
    figure.savefig(HERE / f"{name}.png", dpi=120, bbox_inches="tight")


def summary(results):
    """Means over seeds, with their standard errors."""
    table = results[["value", "floor", "null", "skill"]].mean("seed")
    table["standard_error"] = results["value"].std("seed", ddof=1) / np.sqrt(results.sizes["seed"])
    return table.to_dataframe(["scenario", "estimator", "metric"]).dropna(subset="value")


def write(table, name):
    table.to_csv(HERE / f"{name}.csv", float_format="%.4g")


def style(axes, title):
    axes.set_title(title)
    axes.spines[["top", "right"]].set_visible(False)


def quick():
    results = tb.run("quick")
    write(leaderboard(results), "quick_leaderboard")
    write(summary(results), "quick_scores")
    save(comparison(results, "tristable-sparse", ["gwot", "wot", "exact-ot"]), "paths")


def sparse_data():
    """gwot beats wot on sparse data, on laws and on paths."""
    names = ["bistable-sparse", "tristable-sparse"]
    results = tb.run(scenarios=names, estimators=["wot", "gwot"], seeds=SEEDS).sel(estimator=list(COLOURS))
    write(summary(results), "gwot_sparse")
    figure = Figure(figsize=(10, 3.4), layout="constrained")
    for axes, (metric, title) in zip(figure.subplots(1, 3), TITLES.items(), strict=True):
        for offset, name in ((-0.2, "wot"), (0.2, "gwot")):
            errors = results["value"].sel(metric=metric, estimator=name).values
            axes.bar(np.arange(2) + offset, errors.mean(axis=1), 0.38, color=COLOURS[name], label=name)
            jitter = np.linspace(-0.1, 0.1, SEEDS)
            axes.scatter(np.arange(2)[:, None] + offset + jitter, errors, s=6, color="black", linewidths=0)
        axes.set_xticks(range(2), names)
        style(axes, title)
    figure.axes[0].set_ylabel("energy distance to the truth")
    figure.axes[2].legend(frameon=False)
    figure.suptitle("50 times × 20 cells. Each dot is one seed.")
    save(figure, "gwot_sparse")


def more_times():
    """gwot's error falls as times are added, with 20 cells at each."""
    counts, systems = [5, 10, 20, 40, 80], ["bistable", "tristable"]
    makers = {
        f"{s}, {n} times": partial(tb.simulate, s, n_times=n, n_cells=20) for s in systems for n in counts
    }
    table = summary(
        tb.run(scenarios=makers, estimators=["wot", "gwot"], seeds=SEEDS).sel(estimator=["wot", "gwot"])
    )
    write(table.query("metric in @TITLES"), "gwot_times")
    figure = Figure(figsize=(10, 3.4), layout="constrained")
    panels = [(system, metric) for system in systems for metric in ("law_energy", "path_energy")]
    for axes, (system, metric) in zip(figure.subplots(1, 4, sharey=True), panels, strict=True):
        for name in ("wot", "gwot"):
            rows = table.loc[[(f"{system}, {n} times", name, metric) for n in counts]]
            axes.errorbar(
                counts, rows["value"], rows["standard_error"], marker="o", color=COLOURS[name], label=name
            )
        axes.set(xscale="log", yscale="log", xlabel="times")
        axes.set_xticks(counts, map(str, counts))
        axes.set_xticks([], minor=True)
        style(axes, f"{TITLES[metric]}, {system}")
    figure.axes[0].set_ylabel("energy distance to the truth")
    figure.axes[0].legend(frameon=False)
    figure.suptitle(f"20 cells at each time. Mean and standard error over {SEEDS} seeds.")
    save(figure, "gwot_times")


def growth_prior():
    """The growth prior removes the false drift towards the growing well."""
    edges, times = np.linspace(-1.8, 1.8, 13), np.linspace(0, 0.75, 50)
    drifts, shares, scores = {}, {}, []
    for seed in range(SEEDS):
        simulation = tb.simulate("bistable-sparse", rng=seed)
        data, truth = simulation.data, simulation.truth
        answers = {
            "truth": truth,
            "gwot with the prior": tb.estimator("gwot").fit(data, simulation.priors),
            "gwot without it": tb.estimator("gwot").fit(data, replace(simulation.priors, growth=None)),
        }
        bins, true_paths = pd.cut(data.x[:, :2].sum(axis=1) / np.sqrt(2), edges), truth.paths(times, 1000, 0)
        for name, answer in answers.items():
            along, paths = answer.velocity()[:, :2].sum(axis=1) / np.sqrt(2), answer.paths(times, 1000, 1)
            drifts.setdefault(name, []).append(pd.Series(along).groupby(bins, observed=False).mean())
            shares.setdefault(name, []).append((paths[..., :2].sum(axis=2) > 0).mean(axis=0))
            scores.append(
                {
                    "answer": name,
                    "share_ending_in_growing_well": shares[name][-1][-1],
                    "path_energy": tb.metrics.path_energy(paths, true_paths),
                    "path_w2": tb.metrics.path_wasserstein(paths[:250], true_paths[:250]),
                    "drift_error": tb.metrics.relative_error(answer.velocity(), truth.velocity()),
                }
            )
    write(pd.DataFrame(scores).groupby("answer", sort=False).mean(), "gwot_growth")

    figure = Figure(figsize=(10, 3.6), layout="constrained")
    left, right = figure.subplots(1, 2)
    for name, colour in zip(drifts, ("#33404d", COLOURS["gwot"], "#c0392b"), strict=True):
        left.plot(
            (edges[1:] + edges[:-1]) / 2, np.nanmean(drifts[name], axis=0), "o-", color=colour, label=name
        )
        right.plot(times, np.mean(shares[name], axis=0), color=colour, label=name)
    left.axhline(0, color="#c9ced4", zorder=0)
    left.set(xlabel="position, from the resting well to the growing well", ylabel="drift along that line")
    right.set(xlabel="time", ylabel="share on the growing side", ylim=(0, 1))
    style(left, "Drift")
    style(right, "Single cells followed, without division")
    right.legend(frameon=False, loc="upper left")
    figure.suptitle(f"bistable-sparse. Means over {SEEDS} seeds.")
    save(figure, "gwot_growth")


def calibration():
    """Each metric as a true answer is spoiled by degrees."""
    tables = {dim: calibrate(dim) for dim in (2, 50)}
    write(pd.concat(tables, names=["dim"]), "calibration")
    figure = Figure(figsize=(13, 15), layout="constrained")
    grid = figure.subplots(len(PROBES), len(SPOILERS), sharex=True)
    for row, (metric, probe) in zip(grid, PROBES.items(), strict=True):
        for axes, spoiler in zip(row, SPOILERS, strict=True):
            axes.set(xticks=[0, 1], yticks=[])
            if (spoiler, metric) not in tables[2].index:
                axes.spines[:].set_visible(False)
                axes.tick_params(length=0)
                continue
            for dim, line in ((2, "o-"), (50, "s--")):
                losses = tables[dim].loc[spoiler, metric]
                worst = tables[dim].xs(metric, level="metric").abs().to_numpy().max()
                change = (losses - losses.iloc[0]).round(9)
                colour = COLOURS["gwot"] if (np.diff(change) > 0).all() else "#c0392b"
                scale = change.abs().max() or worst
                axes.plot(losses.index, change / scale, line, color=colour, markersize=3, linewidth=1.2)
            axes.axhline(0, color="#c9ced4", zorder=0)
            axes.set_ylim(
                -1.15 if min(line.get_ydata().min() for line in axes.lines[:2]) < 0 else -0.15, 1.15
            )
            axes.spines[["top", "right"]].set_visible(False)
        row[0].set_ylabel(metric + "\n(not ranked)" * (not probe.ranked), rotation=0, ha="right", va="center")
    for axes, spoiler in zip(grid[0], SPOILERS, strict=True):
        axes.set_title(spoiler, fontsize=10)
    figure.supxlabel("degree of spoiling")
    figure.suptitle(
        "Change in each loss, scaled to its largest. Solid: 2 dimensions. Dashed: 50 (3 for tissues).\n"
        "Blue: worse at every step. Red: not."
    )
    save(figure, "calibration")


def mfl():
    results = tb.run(HERE / "mfl.toml")
    write(summary(results.isel(estimator=(results["family"] == "transport").values)), "mfl")


def snapshots():
    results = tb.run("snapshots")
    write(leaderboard(results), "snapshots_leaderboard")
    write(summary(results), "snapshots_scores")


def velocity():
    write(summary(tb.run("velocity")), "velocity_scores")


def spatial():
    write(summary(tb.run("spatial", seeds=2)), "spatial_scores")


def wave():
    """No cell moves. How fast does each method say that they do, and how much of that is along the wave?"""
    rows = []
    for seed in range(3):
        simulation = tb.simulate("wave-splicing", rng=seed)
        data, true = simulation.data, simulation.truth.aligned()
        for name in WAVE_METHODS:
            fit = tb.estimator(name).fit(data, simulation.priors, rng=0)
            found = fit.migration() @ procrustes(fit.aligned(), true)[0].T
            speed = np.sqrt(np.square(found).sum(axis=1).mean())
            along = np.square(found[:, 0]).mean() / speed**2
            rows.append(
                (
                    name,
                    np.nan if fit.velocity_kind == "direction" else speed,
                    along,
                    found[:, 0].mean() / speed,
                )
            )
    table = pd.DataFrame(rows, columns=["estimator", "speed", "share_along_the_wave", "mean_heading"])
    write(table.groupby("estimator", sort=False).mean(), "wave")


def published_protocol(methods=("translation", "tigon", "deepruot", "driftfit")):
    """Hold out each time but the first, with the cell counts as the population's sizes."""
    rows = []
    for name, data_set in PUBLISHED.items():
        data = tb.dataset(data_set)
        for t, held in zip(data.times[1:], data.clouds[1:], strict=True):
            shown = data.subset(data.time != t)
            priors = tb.Priors(population=dict(zip(shown.times, map(len, shown.clouds), strict=True)))
            laws = {"previous": shown.clouds[np.searchsorted(shown.times, t) - 1]}
            for method in methods:
                laws[method] = tb.estimator(method).fit(shown, priors, rng=0).marginal(t, 2000, rng=0)
            for method, x in laws.items():
                spread = np.sqrt(x.var(axis=0).sum() / held.var(axis=0).sum())
                rows.append(
                    (name, t, method, tb.metrics.wasserstein(x, held, 1), tb.metrics.energy(x, held), spread)
                )
                print(rows[-1], flush=True)
    table = pd.DataFrame(rows, columns=["data", "time", "estimator", "w1", "energy", "spread_ratio"])
    write(table.set_index(["data", "time", "estimator"]), "published_protocol")


def real_data(runs=None):
    """Every method that gives laws and usually takes under 20 s, on each inner time of each course."""
    methods = [tb.estimator(name) for name in tb.estimator_names()]
    methods = [
        m for m in methods if "marginal" in m.outputs and m.usual_seconds < 20 and "spatial" not in m.needs
    ]
    tables, leaders = {}, {}
    for name in COURSES:
        results = tb.compare(tb.dataset(name), estimators=methods, all_cells=False, out=runs and runs / name)
        tables[name] = summary(results.sel(metric=["heldout_energy", "heldout_w1"]))
        energy = (
            results["value"]
            .sel(metric="heldout_energy")
            .drop_sel(estimator="oracle")
            .mean("scenario", skipna=False)
        )
        means = energy.mean("seed").to_series()
        gaps = energy - energy.sel(estimator=means.idxmin(), drop=True)
        reach = stats.t.ppf(0.975, results.sizes["seed"] - 1) * gaps.std("seed", ddof=1).to_series()
        leaders[name] = pd.DataFrame(
            {"energy": means, "rank": means.rank(), "tied_with_first": means - means.min() <= reach}
        )
        print(name, leaders[name].sort_values("rank"), flush=True)
    write(pd.concat(tables, names=["data"]), "real_data")
    write(pd.concat(leaders, names=["data"]), "real_ranks")


if __name__ == "__main__":
    for step in (
        quick,
        sparse_data,
        more_times,
        growth_prior,
        mfl,
        snapshots,
        velocity,
        spatial,
        wave,
        calibration,
    ):
        print(step.__name__, flush=True)
        step()
    if "TRAJBENCH_DATA" in os.environ:
        real_data()
        published_protocol()
