"""Driver genes, trends, intervals and contrasts, against closed forms and by their coverage."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy import sparse, stats
from support import course

import trajbench as tb
from trajbench.fits.genes import drivers, trends
from trajbench.numerics.preprocessing import log_normalised
from trajbench.testing.examples import example


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_drivers_are_pearsons_with_benjamini_and_hochberg(form):
    data, priors = example()
    counts = np.column_stack([data.counts, np.zeros(len(data))])
    fit = tb.estimator("palantir").fit(
        tb.Snapshots(data.x, counts=form(counts)), priors.replace(population=None), rng=0
    )
    found = fit.drivers().loc["up"]
    expected = stats.pearsonr(log_normalised(counts)[:, :-1], fit.fates()[["up"]].to_numpy())
    assert found["correlation"].is_monotonic_decreasing
    assert found.sort_index()["correlation"].tolist() == pytest.approx([*expected.statistic, 0])
    assert found.sort_index()["q"].tolist() == pytest.approx(
        stats.false_discovery_control([*expected.pvalue, 1])
    )


def test_a_gene_that_only_follows_time_is_no_driver():
    rng = np.random.default_rng(0)
    time = rng.integers(4, size=300)
    chances = time / 4 + 0.2 * rng.random(300)
    data = tb.Snapshots(time[:, None] + rng.normal(size=(300, 1000)), time)
    found = drivers(data, pd.DataFrame({"a": chances, "sure": 1.0}), np.full(300, True))
    assert stats.kstest(found.loc["a", "p"], "uniform").pvalue > 0.01
    assert (found.loc["sure", "p"] == 1).all()


@pytest.mark.parametrize("n_times", [4, 200])
def test_trends_follow_each_lineage(n_times):
    time, side = np.repeat(np.linspace(0, 1, n_times), 2), np.tile([0.0, 1.0], n_times)
    data = tb.Snapshots(np.column_stack([time, time * (2 * side - 1)]), gene_names=["clock", "fork"])
    found = trends(data, ["fork"], time, pd.DataFrame({"up": side, "down": 1 - side}), 20)["fork"]
    assert found["up"].to_numpy() == pytest.approx(found["up"].index, abs=1e-4)
    assert found["down"].to_numpy() == pytest.approx(-found["down"].index, abs=1e-4)


def choice(seed, share=0.3, n=100):
    """Cells all alike, of which a share then goes up. So each one's chance of that is the share."""
    rng = np.random.default_rng(seed)
    ends = rng.random(n) < share
    data = course(
        [rng.normal(size=(10, 1)), 10.0 * ends[:, None] + rng.random((n, 1))],
        labels=["stem"] * 10 + np.where(ends, "up", "down").tolist(),
    )
    return data, tb.Priors.named(data, terminal=["up", "down"])


def test_intervals_have_the_width_of_a_binomial_share():
    data, priors = choice(0, n=400)
    found = tb.fate_intervals("independent", data, priors, repeats=100, rng=0).xs("up", axis=1, level=1)[:10]
    share = np.mean(data.labels[10:] == "up")
    assert found["estimate"].to_numpy() == pytest.approx(share)
    assert (found["high"] - found["low"]).mean() == pytest.approx(
        2 * 1.645 * np.sqrt(share * (1 - share) / 400), rel=0.15
    )


def test_a_contrast_is_the_difference_of_two_shares():
    (one, _), (other, _) = choice(0, 0.3, 300), choice(1, 0.6, 300)
    data = tb.Snapshots(
        *(np.concatenate([getattr(d, k) for d in (one, other)]) for k in ("x", "time")),
        labels=[*one.labels, *other.labels],
    )
    priors, shares = (
        tb.Priors.named(data, terminal=["up", "down"]),
        np.array([np.mean(d.labels[10:] == "up") for d in (one, other)]),
    )
    found = tb.contrast(
        "independent", data, np.repeat(["control", "drug"], 310), priors, repeats=60, rng=0
    ).loc["up"]
    assert found["difference"] == pytest.approx(shares[1] - shares[0])
    assert found["standard_error"] == pytest.approx(np.sqrt(shares @ (1 - shares) / 300), rel=0.2)
    assert found["q"] < 1e-6
    with pytest.raises(tb.InputError, match="one of two names"):
        tb.contrast("independent", data, data.labels, priors)


def test_the_plots_draw_the_fits_numbers_and_names_stay_text():
    data, priors = example()
    data = data.replace(labels=np.where(data.labels == "up", "_$a", data.labels))
    fit = tb.estimator("wot").fit(data, priors)
    axes = Figure().subplots(4)
    assert np.array_equal(
        tb.plots.fate_map(fit, "up", ax=axes[0]).collections[0].get_array(), fit.fates()["up"]
    )
    assert len(tb.plots.fate_map(fit, ax=axes[1]).collections[-1].get_facecolors()) == len(data)
    bars = tb.plots.flows(fit, ax=axes[2]).containers[-1]
    assert [bar.get_height() for bar in bars] == pytest.approx(fit.transition_table(2.5, 4).sum().tolist())
    assert np.array_equal(
        tb.plots.gene_trends(fit, 3, axes[3]).lines[0].get_ydata(), fit.gene_trends(3).loc["up", 3]
    )
    axes[0].figure.draw_without_rendering()
    assert " _$a" in [text.get_text() for text in axes[2].get_legend().get_texts()]
