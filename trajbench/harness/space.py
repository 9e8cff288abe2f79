"""Scores and pictures of a spatial answer, after one rigid motion of the whole series on to the truth."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from trajbench import metrics
from trajbench.core.types import Array
from trajbench.numerics.procrustes import moved, procrustes
from trajbench.numerics.sampling import spread_rows

# The columns of a map. Each but the first and the last has two.
TIME, OBSERVED, ALIGNED, MIGRATION, GROWTH = 0, slice(1, 3), slice(3, 5), slice(5, 7), 7
_MAPPED_CELLS, _FILMED_CELLS, _FRAMES = 1500, 400, 17


@dataclass(frozen=True, eq=False)
class SpaceReference:
    """`time` is None for one slice. `tissues` has a true x and true positions for each held-out time."""

    time: Array | None
    observed: Array
    aligned: Array
    migration: Array
    tissues: Mapping[float, tuple[Array, Array]]

    def scores(self, answer: Any, rng: np.random.Generator) -> dict[str, float]:
        found, scores = answer.aligned(), {}
        if self.time is not None:
            scores["alignment_error"] = metrics.alignment_error(found, self.aligned)
            scores["rotation_error"] = metrics.rotation_error(found, self.aligned, self.time)
        if "migration" in answer.offers:
            fields = answer.migration(), self.migration, found, self.aligned, self.time
            if self.time is not None and answer.velocity_kind != "direction":
                scores["migration_error"] = metrics.migration_error(*fields)
            if self.migration.any():
                scores["migration_cosine"] = metrics.migration_cosine(*fields)
        if "tissue" in answer.offers and self.tissues:
            turn = procrustes(found, self.aligned)[0]
            drawn = [(answer.tissue(t, len(true[0]), rng), true) for t, true in self.tissues.items()]
            distances = [
                metrics.tissue_energy(cells.x, cells.spatial @ turn.T, *true) for cells, true in drawn
            ]
            scores["tissue_energy"] = float(np.mean(distances))
        return scores

    def pictures(self, answer: Any, seed: np.random.SeedSequence) -> dict[str, Array]:
        """For the report, on the first two true axes: a (cells, 8) map, and a (cells, frames, 2) film."""
        if "aligned" not in answer.offers:
            return {}
        motion, table = (
            procrustes(found := answer.aligned(), self.aligned),
            np.full((len(self.aligned), 8), np.nan),
        )
        table[:, TIME] = 0 if self.time is None else self.time
        table[:, OBSERVED], table[:, ALIGNED] = self.observed[:, :2], moved(found, motion)[:, :2]
        if "migration" in answer.offers:
            table[:, MIGRATION] = answer.migration() @ motion[0][:2].T
        if "growth" in answer.offers:
            table[:, GROWTH] = answer.growth()
        pictures = {"tissue_map": table[spread_rows(len(table), _MAPPED_CELLS)]}
        if "tissue" in answer.offers and self.time is not None:
            times = np.linspace(self.time.min(), self.time.max(), _FRAMES)
            frames = [answer.tissue(t, _FILMED_CELLS, np.random.default_rng(seed)).spatial for t in times]
            pictures["tissue_film"] = moved(np.stack(frames, axis=1), motion)[..., :2]
        return pictures
