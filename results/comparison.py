"""Mean skills over groups of scenarios, from the published scores."""

from dataclasses import dataclass
from pathlib import Path

import pandas as pd
from scipy import stats

HERE = Path(__file__).parent
LOWEST_SKILL = -1.0
QUESTIONS = {
    "heldout_energy": "Cells at a new time",
    "path_energy": "Paths",
    "fate_tv": "Fates",
    "drift_error": "Drift",
    "drift_cosine": "Direction",
    "order_spearman": "Order",
    "gene_correlation": "Gene velocities",
    "alignment_error": "Alignment",
    "migration_error": "Migration",
    "tissue_energy": "Tissue at a new time",
}


@dataclass(frozen=True)
class Kind:
    """A kind of data: its questions, the scenarios on which slow methods ran too, and its other ones."""

    title: str
    questions: tuple[str, ...]
    shared: tuple[str, ...]
    others: tuple[str, ...] = ()


_OF_COURSES = ("heldout_energy", "path_energy", "fate_tv", "drift_error")
_IN_3D = ("spreading", "shape-only", "crossing", "wave", "wave-splicing", "partial-overlap", "spots", "stvcr")
KINDS = {
    "course": Kind(
        "A time course",
        _OF_COURSES,
        ("bifurcation", "random-terrain"),
        (
            "ou",
            "line",
            "three-fates",
            "tree",
            "rare-fate",
            "tristable",
            "tristable-dense",
            "random-landscape",
            "bifurcation-uneven",
        ),
    ),
    "growth": Kind(
        "With growth",
        _OF_COURSES,
        ("birth-death",),
        ("bistable", "bistable-dense", "three-gene", "three-gene-tigon"),
    ),
    "sparse": Kind(
        "Few cells at each time", _OF_COURSES, ("tristable-sparse",), ("bistable-sparse", "mfl-a", "mfl-b")
    ),
    "measured": Kind(
        "Thousands of genes",
        _OF_COURSES,
        ("bifurcation-counts",),
        ("bifurcation-lifted", "bifurcation-curved"),
    ),
    "turning": Kind(
        "Cycles, circuits and change",
        _OF_COURSES,
        (),
        ("limit-cycle", "spiral", "random-swirl", "shifting", "random-shifting", "toggle", "gene-network"),
    ),
    "snapshot": Kind(
        "One snapshot",
        ("order_spearman", "fate_tv", "drift_cosine"),
        (),
        ("bifurcation-pooled", "bifurcation-potency"),
    ),
    "splicing": Kind(
        "Spliced and unspliced counts",
        ("gene_correlation", "drift_cosine", "order_spearman", "fate_tv"),
        ("splicing", "splicing-branching", "splicing-regimes", "splicing-boost"),
        ("splicing-bursts",),
    ),
    "slices": Kind(
        "Slices over time",
        ("alignment_error", "migration_error", "tissue_energy"),
        ("spreading", "crossing", "wave-splicing"),
        ("shape-only", "wave", "partial-overlap", "spots", "stvcr", *(f"{name}-3d" for name in _IN_3D)),
    ),
    "slice": Kind(
        "One slice", ("order_spearman", "drift_cosine", "fate_tv"), ("outgrowth",), ("outgrowth-3d",)
    ),
}


class Comparison:
    def __init__(self, tasks, scores):
        self.tasks, self.scores = tasks, scores

    @classmethod
    def read(cls, suite):
        return cls(*(pd.read_csv(HERE / f"{suite}_{name}.csv") for name in ("tasks", "scores")))

    def standings(self, metric, scenarios):
        """For each method that entered all the informative ones: its mean skill, 95% interval and cost.

        Each task's skill is first held within ±1, and one that failed has the lowest.
        """
        scores = self.scores[(self.scores["metric"] == metric) & self.scores["scenario"].isin(scenarios)]
        scores = scores.dropna(subset="skill")
        tasks = self.tasks[
            self.tasks["scenario"].isin(scores["scenario"])
            & self.tasks["estimator"].isin(scores["estimator"])
            & ~self.tasks["family"].isin(["controls", "oracle"])
        ].merge(scores, how="left")
        tasks["skill"] = tasks["skill"].clip(LOWEST_SKILL, 1).mask(tasks["status"] != "ok", LOWEST_SKILL)
        skills = tasks.pivot(index=["estimator", "seed"], columns="scenario", values="skill")
        seeds = skills.dropna().mean(axis=1).groupby("estimator")
        table = pd.DataFrame(
            {"skill": seeds.mean(), "reach": stats.t.ppf(0.975, seeds.size() - 1) * seeds.sem()}
        )
        table = table.join(tasks.groupby("estimator")[["cpu_seconds", "peak_mb"]].median())
        return table.sort_values(["skill", "cpu_seconds"], ascending=[False, True])

    def values(self, metric, scenarios):
        """(methods, scenarios): mean raw values."""
        scores = self.scores[self.scores["metric"] == metric]
        return scores.pivot_table("value", "estimator", "scenario")[list(scenarios)].dropna()
