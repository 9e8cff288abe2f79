"""The data sets that estimators are fitted to, with what their answers are held against."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from trajbench.core.priors import Priors
from trajbench.core.snapshots import Snapshots
from trajbench.harness.scores import Reference

ORACLE = "oracle"
_STREAMS = ("fit", "reference", "oracle", "score")


def stream(seed: int, purpose: str) -> np.random.SeedSequence:
    """Random numbers for one purpose, independent of the data's and of each other's."""
    return np.random.SeedSequence(seed, spawn_key=(_STREAMS.index(purpose),))


@dataclass(frozen=True, eq=False)
class Trial:
    """One scoring of a fit: the seed it is filed under, the reference, and the answer that sets the floor."""

    seed: int
    reference: Reference
    oracle: Any


class Known:
    """An oracle whose answers are given by name, such as `fates`. It does not offer one that is None."""

    velocity_kind, saw_times = "drift", False

    def __init__(self, **answers: Any) -> None:
        self.answers = {output: answer for output, answer in answers.items() if answer is not None}
        self.offers = frozenset(self.answers)

    def fates(self) -> Any:
        return self.answers["fates"]

    def velocity(self) -> Any:
        return self.answers["velocity"]

    def pseudotime(self) -> Any:
        return self.answers["pseudotime"]


@dataclass(frozen=True, eq=False)
class Case:
    """A data set that each estimator is fitted to once. With `families`, only those and the controls are."""

    note: str
    data: Snapshots
    priors: Priors
    trials: Sequence[Trial]
    families: Collection[str] | None = None


@dataclass(frozen=True, eq=False)
class Source:
    """How to make a case.

    Attributes
    ----------
    seeds
        Those of its trials.
    pure
        Whether the case depends on nothing but `make` and its code. A function of the user's might read a
        file, so its case is made again in every run to see whether it has changed.
    heavy
        Whether `make` holds too much to send to a worker, and is called here.
    barred
        By label, the reasons why some estimators are not fitted to it.
    """

    scenario: str
    seeds: Sequence[int]
    make: Callable[[], Case]
    pure: bool = False
    heavy: bool = False
    barred: Mapping[str, str] = field(default_factory=dict)
