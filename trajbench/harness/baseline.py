"""Stored accuracy, and how much worse than it a mean over a few seeds may be by chance."""

import json
import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np

from trajbench.core.errors import InputError
from trajbench.core.types import Array
from trajbench.io.files import atomically

FORMAT_VERSION = 1
FALSE_ALARMS = 0.01
_ROUNDING = 1e-5


@dataclass(frozen=True)
class Score:
    """One metric of one estimator on one scenario, over `n_seeds` seeds.

    `skew` is towards worse values, and `fixed` is the mean over the gate's own seeds. A mean may be worse
    than `mean` by `tolerance`.
    """

    estimator: str
    scenario: str
    metric: str
    higher_is_better: bool
    n_seeds: int
    mean: float
    sd: float
    skew: float
    fixed: float
    tolerance: float = math.nan

    @classmethod
    def of(cls, names: tuple[str, str, str], higher_is_better: bool, values: Array, n_fixed: int) -> Score:
        mean, sd = values.mean(), values.std(ddof=1)
        skew = np.mean(((values - mean) / sd) ** 3) if sd > _ROUNDING * abs(mean) else 0.0
        numbers = (mean, sd, -skew if higher_is_better else skew, values[:n_fixed].mean())
        return cls(*names, higher_is_better, len(values), *map(_rounded, numbers))

    def loss(self, value: float) -> float:
        """By how much `value` is worse than the mean."""
        return self.mean - value if self.higher_is_better else value - self.mean


def with_tolerances(scores: Sequence[Score], n_checked: int) -> list[Score]:
    """Share 1% of false alarms equally among the scores, for a check that averages `n_checked` seeds.

    Each tolerance is a one-sided prediction limit from Student's t, widened as for a gamma law, because
    distances have long tails. A sample understates its skew, so two standard errors are added to it.
    """
    from scipy import stats

    alpha, done = FALSE_ALARMS / max(len(scores), 1), []
    for score in scores:
        n, skew = score.n_seeds, max(score.skew + 2 * math.sqrt(6 / score.n_seeds), 0)
        freedom = 2 / (2 / (n - 1) + 1.5 * skew**2 / n)  # long tails also make the sd less certain
        widening = stats.pearson3.isf(alpha, skew / math.sqrt(n_checked)) / stats.norm.isf(alpha)
        reach = stats.t.isf(alpha, freedom) * widening
        by_chance = reach * score.sd * math.sqrt(1 / n_checked + 1 / score.n_seeds)
        tolerance = max(by_chance, 1.1 * score.loss(score.fixed)) + _ROUNDING * abs(score.mean) + 1e-12
        done.append(replace(score, tolerance=_rounded(tolerance)))
    return done


def write(path: Path, scores: Sequence[Score], n_checked: int) -> None:
    """JSON, with one score on each line so that a change reads well in a diff."""
    rows = ",\n".join(json.dumps(asdict(score)) for score in scores)
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomically(path) as draft:
        head = f'"format_version": {FORMAT_VERSION}, "seeds_checked": {n_checked}'
        draft.write_text(f'{{{head}, "scores": [\n{rows}\n]}}\n', encoding="utf-8")


def read(path: Path) -> tuple[list[Score], int]:
    """The scores, and the number of seeds that their tolerances are for."""
    if not path.is_file():
        raise InputError(
            f"There is no baseline {path}. Name another, or make it with --update (update=True)."
        )
    try:
        stored = json.loads(path.read_bytes())
        if (version := stored["format_version"]) == FORMAT_VERSION:
            return [Score(**row) for row in stored["scores"]], stored["seeds_checked"]
    except (ValueError, LookupError, TypeError) as error:
        raise InputError(f"Cannot read {path}: it is damaged, or not a baseline ({error}).") from error
    raise InputError(f"{path} has format version {version}; this trajbench reads {FORMAT_VERSION}.")


def _rounded(value: float) -> float:
    return float(f"{value:.7g}")
