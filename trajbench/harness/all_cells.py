"""The case that shows all of a user's cells, and holds the answers against clones and a known order."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from trajbench.core import checks
from trajbench.core.errors import InputError, listing
from trajbench.core.priors import Priors, rows_named
from trajbench.core.snapshots import Snapshots
from trajbench.core.types import Array
from trajbench.estimators.base import Estimator
from trajbench.fits.terminal import TerminalStates
from trajbench.harness.cases import Case, Known, Source, Trial, stream
from trajbench.harness.scores import Reference
from trajbench.numerics.preprocessing import principal_axes
from trajbench.numerics.sampling import spread_rows

ALL_CELLS, PER_CELL_OUTPUTS = "all cells", {"fates", "velocity", "pseudotime"}
_MOST_COMPARED, _MOST_AXES, _LEAST = 5000, 10, 4


@dataclass(frozen=True, eq=False)
class AllCells:
    """`ranks` is each cell's place in the known order, or NaN. `note` says which priors were added."""

    data: Snapshots
    priors: Priors
    ranks: Array | None
    note: str

    @classmethod
    def of(cls, data: Snapshots, priors: Priors, order: Any = None) -> AllCells:
        """Methods can be compared only with one root and one set of fates, so missing ones are supplied."""
        ranks, note = None if order is None else _ranks(data, order), [f"{len(data):,} cells shown."]
        is_course = len(data.times) > 1
        if priors.root is None and (is_course or ranks is not None):
            stages: Any = data.time if is_course else ranks
            priors = priors.replace(root=data.most_central(np.flatnonzero(stages == np.nanmin(stages))))
            note.append(f"The root is the most central cell of the first {'time' if is_course else 'stage'}.")
        if priors.terminal is None and is_course:
            found = TerminalStates.of(data, priors)
            priors = priors.replace(
                terminal={n: found.rows[found.states == k] for k, n in enumerate(found.names)}
            )
            if priors.root in found.rows:
                priors = priors.replace(terminal=None)
            else:
                note.append(f"The fates are those of the last time: {listing(found.names)}.")
        if priors.terminal is None:
            note.append("Fates are not compared, as no terminal states were given.")
        return cls(data, priors, ranks, " ".join(note))

    @cached_property
    def compared(self) -> tuple[Array, Array]:
        """The rows of the cells whose answers are kept, and the axes along which their velocities are."""
        by_content = np.lexsort(self.data.x.T[1::-1])
        rows = by_content[spread_rows(len(by_content), _MOST_COMPARED)]
        return np.sort(rows), principal_axes(self.data.x[rows], _MOST_AXES)

    def source(self, methods: Mapping[str, Estimator], seeds: int) -> Source:
        barred = {
            label: "gives no answers for single cells"
            for label, method in methods.items()
            if not PER_CELL_OUTPUTS & method.offers(self.data, self.priors)
        }
        return Source(ALL_CELLS, range(seeds), partial(self._case, seeds), heavy=True, barred=barred)

    def _case(self, seeds: int) -> Case:
        """Each trial scores a random half of the clones, and of the ordered cells."""
        data, (clones, said), trials = self.data, self._clone_fates(), []
        oracle = Known(
            fates=None if clones is None else clones.reindex(range(len(data))), pseudotime=self.ranks
        )
        ranks, fates = np.zeros(0) if self.ranks is None else self.ranks, list(self.priors.terminal or ())
        ordered = np.flatnonzero(~np.isnan(ranks))
        ends = [np.flatnonzero(ranks == end(ranks)) for end in (np.nanmin, np.nanmax) if len(ordered)]
        for seed in range(seeds):
            rng, pieces = np.random.default_rng(stream(seed, "reference")), dict[str, Any]()
            if clones is not None:
                names = np.asarray(data.clones)[clones.index]
                half = rng.permutation(distinct := np.unique(names))[: len(distinct) // 2]
                pieces["clone_fates"] = clones[np.isin(names, half)]
            if ends:
                rows = np.union1d(rng.permutation(ordered)[: len(ordered) // 2], list(map(rng.choice, ends)))
                pieces |= {"ordered_cells": rows, "hidden_time": ranks[rows]}
            reference = Reference(n_draws=0, n_transport=0, compared=(*self.compared, fates), **pieces)
            trials.append(Trial(seed, reference, oracle))
        shown = data.replace(x=data.x, clones=None, copy=False)
        if not data.x_is_given:
            shown, said = shown.made_by(data.preprocessing), f"{said} Preprocessing: {data.preprocessing}."
        return Case(f"{self.note}{said}", shown, self.priors, trials)

    def _clone_fates(self) -> tuple[pd.DataFrame | None, str]:
        """For each undecided cell that has late sisters, by its row, the shares of them in each fate."""
        data = self.data
        if data.clones is None or self.priors.terminal is None:
            return None, ""
        states = TerminalStates.of(data, self.priors)
        late = data.rows_by_time[-1] if len(data.times) > 1 else states.rows
        late = late[data.clones[late] != ""]
        early = np.setdiff1d(np.flatnonzero(np.isin(data.clones, data.clones[late])), [*late, *states.rows])
        if (n_clones := len(np.unique(data.clones[early]))) < _LEAST:
            return (
                None,
                f" Clones are not scored: {n_clones} join early and late cells, and {_LEAST} are needed.",
            )
        ends = pd.DataFrame(states.indicators(data.x[late]), data.clones[late], states.names)
        shares = ends.groupby(level=0).mean().loc[data.clones[early]].set_axis(early)
        return shares, f" {len(early):,} cells in {n_clones:,} clones have late sisters."


def _ranks(data: Snapshots, order: Any) -> Array:
    order = [order] if isinstance(order, str) else list(order)
    if len(order) == len(data) and all(isinstance(value, int | float | np.number) for value in order):
        ranks = np.array(order, float)
        checks.finite("order", ranks[~np.isnan(ranks)])
    else:
        ranks = np.full(len(data), np.nan)
        for k, level in enumerate(order):
            for name in np.atleast_1d(level):
                if not np.isnan(ranks[rows := rows_named(data, name)]).all():
                    raise InputError(f"order names {str(name)!r} twice.")
                ranks[rows] = k
    if len(np.unique(ranks[~np.isnan(ranks)])) < 2:
        raise InputError("order must have at least two stages.")
    return ranks
