"""A fit as the scorers see it: its answers are checked, and their time is the method's."""

from typing import Any

import numpy as np

from trajbench.core import checks
from trajbench.core.errors import BadAnswer, InputError
from trajbench.core.snapshots import Snapshots
from trajbench.core.types import Array
from trajbench.execution.clock import Clock
from trajbench.fits.fit import Fit

_SUM_TOLERANCE = 1e-4


class Answers:
    def __init__(self, fit: Fit, clock: Clock, sees_time: bool) -> None:
        self._fit, self._clock, self._cells, self._dim = fit, clock, len(fit.data), fit.data.dim
        self.offers, self.velocity_kind = fit.offers, fit.velocity_kind
        self._space = getattr(fit.data.spatial, "shape", ())
        self._given: dict[str, Any] = {}
        self.saw_times = sees_time and fit.data.time is not None

    def marginal(self, t: float, n: int, rng: np.random.Generator) -> Array:
        return self._ask("marginal", (n, self._dim), t, n, rng)

    def paths(self, times: Array, n: int, rng: np.random.Generator) -> Array:
        return self._ask("paths", (n, len(times), self._dim), times, n, rng)

    def velocity(self) -> Array:
        return self._ask("velocity", (self._cells, self._dim))

    def gene_velocity(self) -> Array:
        return self._ask("gene_velocity", getattr(self._fit.data.spliced, "shape", None))

    def pseudotime(self) -> Array:
        return self._ask("pseudotime", (self._cells,))

    def growth(self) -> Array:
        return self._ask("growth", (self._cells,))

    def aligned(self) -> Array:
        return self._ask("aligned", self._space)

    def migration(self) -> Array:
        return self._ask("migration", self._space)

    def tissue(self, t: float, n: int, rng: np.random.Generator) -> Snapshots:
        try:
            with self._clock.running("answer"):
                cells = self._fit.tissue(t, n, rng)
        except InputError as error:
            raise BadAnswer(f"The answer for tissue is not valid: {error}") from None
        if (cells.dim, np.asarray(cells.spatial).shape[1:]) != (self._dim, self._space[1:]):
            raise BadAnswer("The answer for tissue does not have the data's features and axes.")
        return cells

    def topology(self) -> list[tuple[Any, Any]]:
        with self._clock.running("answer"):
            edges = self._fit.topology()
        try:
            return [(start, end) for start, end in edges]
        except (TypeError, ValueError) as error:
            raise BadAnswer(f"The topology must be a list of pairs of names: {error}.") from None

    def fates(self) -> Any:
        fates = self._ask("fates", None)
        table = fates.to_numpy()
        if table.min() < -_SUM_TOLERANCE or np.abs(table.sum(axis=1) - 1).max() > _SUM_TOLERANCE:
            raise BadAnswer("The fates are not probabilities that sum to 1 for each cell.")
        return fates

    def _ask(self, output: str, shape: tuple[int, ...] | None, *arguments: Any) -> Any:
        if output in self._given:
            return self._given[output]
        with self._clock.running("answer"):
            answer = getattr(self._fit, output)(*arguments)
        try:
            found = checks.finite(f"The answer for {output}", answer).shape
        except InputError as error:
            raise BadAnswer(str(error).removesuffix(" Remove or replace them.")) from None
        if shape not in (None, found):
            raise BadAnswer(f"The answer for {output} has shape {found}, where {shape} is needed.")
        if not arguments:
            self._given[output] = answer
        return answer
