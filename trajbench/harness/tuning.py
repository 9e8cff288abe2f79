"""Choosing settings with the same budget for each method, on seeds that are never scored."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product
from typing import Any

import numpy as np

from trajbench.core import checks
from trajbench.core.errors import InputError, unknown_name
from trajbench.estimators.base import Estimator
from trajbench.harness.cases import Source
from trajbench.harness.runner import Runner
from trajbench.harness.scores import METRICS

FIRST_SEED = 10**9  # far past any that a suite can score
RANKED = {name: metric for name, metric in METRICS.items() if metric.ranked}


@dataclass(frozen=True)
class Range:
    """Numbers from `low` to `high`: whole ones if both are, and evenly spread in their logs if `log`."""

    low: float
    high: float
    log: bool = False

    def at(self, share: float) -> float:
        ends = np.log([self.low, self.high]) if self.log else np.array([self.low, self.high])
        value = (np.exp if self.log else float)(ends[0] + share * (ends[1] - ends[0]))
        if isinstance(self.low, int) and isinstance(self.high, int):
            return round(float(value))
        return float(np.clip(float(f"{value:.3g}"), self.low, self.high))


@dataclass(frozen=True)
class Space:
    """For each setting to search, a list of values or a range."""

    axes: Mapping[str, Sequence[Any] | Range]

    @classmethod
    def of(cls, table: Mapping[str, Any], estimator: Estimator) -> Space:
        axes = {key: _axis(key, given) for key, given in table.items()}
        for key, axis in axes.items():
            for value in (axis.low, axis.high) if isinstance(axis, Range) else axis:
                estimator.with_settings(**{key: value})
        return cls(axes)

    def candidates(self, budget: int) -> list[dict[str, Any]]:
        """No change, and then distinct points: all of them if they are few, or else evenly spread ones."""
        from scipy.stats import qmc

        lists = [axis for axis in self.axes.values() if not isinstance(axis, Range)]
        if len(lists) == len(self.axes) and math.prod(map(len, lists)) < budget:
            points = list(product(*lists))
        else:
            points = [
                tuple(
                    axis.at(share) if isinstance(axis, Range) else axis[int(share * len(axis))]
                    for axis, share in zip(self.axes.values(), shares, strict=True)
                )
                for shares in qmc.Halton(len(self.axes), seed=0).random(20 * budget)
            ]
        distinct = {repr(point): dict(zip(self.axes, point, strict=True)) for point in points}
        return [{}, *distinct.values()][:budget]


def _axis(key: str, given: Any) -> Sequence[Any] | Range:
    if isinstance(given, list) and given:
        return given
    if not isinstance(given, dict):
        raise InputError(f"{key} must be a list of values, or a table of low and high, not {given!r}.")
    for name in given:
        if name not in ("low", "high", "log"):
            raise unknown_name(f"key of the range {key}", name, ("low", "high", "log"))
    check = checks.positive if checks.flag(f"{key}.log", given.get("log", False)) else checks.number
    if check(f"{key}.low", given.get("low")) >= check(f"{key}.high", given.get("high")):
        raise InputError(f"{key}.low must be below {key}.high.")
    return Range(**given)


@dataclass(frozen=True)
class Tuning:
    """Each estimator in `spaces` tries `budget` settings on `n_seeds` of every scenario."""

    spaces: Mapping[str, Space] = field(default_factory=dict)
    budget: int = 8
    n_seeds: int = 2

    @property
    def seeds(self) -> range:
        return range(FIRST_SEED, FIRST_SEED + self.n_seeds)

    def candidates(self) -> dict[str, dict[str, dict[str, Any]]]:
        """For each estimator that is tuned, the changes to try, by the label of their tasks."""
        return {
            label: {
                f"{label} (try {k + 1})": change for k, change in enumerate(space.candidates(self.budget))
            }
            for label, space in self.spaces.items()
        }

    def choose(
        self, runner: Runner, sources: Sequence[Source], estimators: Mapping[str, Estimator]
    ) -> tuple[dict[str, Estimator], dict[str, str]]:
        """The estimators with their best settings, and for each one a sentence on what was done."""
        from scipy.stats import rankdata

        if not self.spaces:
            return dict(estimators), {}
        candidates, chosen = self.candidates(), dict(estimators)
        tries = {
            k: chosen[label].with_settings(**c) for label, some in candidates.items() for k, c in some.items()
        }
        records, _ = runner.run(sources, tries)
        said = dict.fromkeys(estimators, "not tuned")
        for label, changes in candidates.items():
            # The best mean rank among the method's own tries. A missing score comes last.
            losses = [
                [
                    _loss(records[source.scenario, name, source.seeds[0]].scores, metric)
                    for source in sources
                    for metric in RANKED
                ]
                for name in changes
            ]
            best = list(changes)[int(np.argmin(rankdata(losses, axis=0).mean(axis=1)))]
            chosen[label] = tries[best]
            settings = ", ".join(f"{key}={value}" for key, value in changes[best].items()) or "no change"
            said[label] = f"best of {len(changes)} on {self.n_seeds} other seeds: {settings}"
        return chosen, said


def _loss(scores: Mapping[str, float], metric: str) -> float:
    if metric not in scores:
        return math.inf
    return -scores[metric] if RANKED[metric].higher_is_better else scores[metric]
