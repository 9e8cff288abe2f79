"""A limit on the time of a whole comparison."""

import math
from time import monotonic

from trajbench.core import checks
from trajbench.estimators.base import Estimator

OVER_BUDGET = "did not fit in the time budget. Raise it, or run again to go on from here"
_QUICK_SECONDS, _QUICK_SHARE = 5.0, 1 / 3


class Budget:
    """Methods take turns, the quickest first. It starts when it is made, and never stops a control.

    A method that is usually quick gets a third of what is left, so that one surprise cannot starve the rest.
    """

    def __init__(self, seconds: float) -> None:
        self._end, self._allowed = monotonic() + checks.positive("budget", seconds), dict[str, float]()

    @staticmethod
    def turn(estimator: Estimator) -> tuple[bool, float, bool]:
        """Sorts the methods. Of two that are as quick, one that gives laws can be tested in more ways."""
        return estimator.family != "controls", estimator.usual_seconds, "marginal" not in estimator.outputs

    def seconds_for(self, label: str, estimator: Estimator, rounds: int) -> float:
        """The limit of a method's next task, or 0 if it is not worth starting. Its tasks take `rounds`."""
        if estimator.family == "controls":
            return math.inf
        left, share = (
            self._end - monotonic(),
            _QUICK_SHARE if estimator.usual_seconds <= _QUICK_SECONDS else 1,
        )
        allowed = min(self._allowed.setdefault(label, share * left / rounds), left)
        return allowed if allowed >= estimator.usual_seconds / 2 else 0.0

    def give_up(self, label: str) -> None:
        self._allowed[label] = 0.0
