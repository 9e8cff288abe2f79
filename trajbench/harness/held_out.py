"""Cases that leave out one inner time of a user's time course."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from trajbench.core.errors import listing
from trajbench.core.priors import Priors
from trajbench.core.snapshots import LAYERS, Snapshots
from trajbench.core.types import Array
from trajbench.estimators.base import Estimator
from trajbench.harness.cases import Case, Source, Trial, stream
from trajbench.harness.scores import Reference
from trajbench.numerics.preprocessing import Preprocessing, out_of_sample_scale

_LEAST_CELLS = 4  # two halves, each with a pair for the energy distance
_N_DRAWS, _N_TRANSPORT, _MOST_REFERENCE, _MOST_IN_A_HURRY = 2000, 500, 5000, 4


def usable_times(data: Snapshots) -> tuple[list[int], str]:
    """The positions of the times that can be held out, and in words why others cannot."""
    if len(data.times) < 3:
        return [], f"Leaving out an inner time needs at least 3 times, but the data has {len(data.times)}."
    inner = range(1, len(data.times) - 1)
    usable = [k for k in inner if len(data.rows_by_time[k]) >= _LEAST_CELLS]
    if not usable:
        return [], (
            f"A held-out time needs at least {_LEAST_CELLS} cells, and none of the {len(inner)} inner times "
            "has that many. The time must be the time of capture, which many cells share."
        )
    small = [data.times[k] for k in inner if k not in usable]
    return usable, f"Not held out, having under {_LEAST_CELLS} cells: time {listing(small)}." * bool(small)


def sources(
    data: Snapshots,
    priors: Priors,
    held: Sequence[int],
    methods: Mapping[str, Estimator],
    seeds: int,
    is_hurried: bool,
) -> tuple[list[Source], str]:
    """One for each of the `held` times, or in a hurry for a few, which the words then say."""
    remark = ""
    if is_hurried and len(held) > _MOST_IN_A_HURRY:
        remark = f"For the time budget, {_MOST_IN_A_HURRY} of {len(held)} times are held out."
        held = [part[len(part) // 2] for part in np.array_split(held, _MOST_IN_A_HURRY)]
    barred = {
        label: "gives no laws" for label, m in methods.items() if "marginal" not in m.offers(data, priors)
    }
    unused = set(LAYERS).difference(
        *(m.needs | m.uses for label, m in methods.items() if label not in barred)
    )
    make = partial(_case, data, priors, seeds, sorted(unused))
    return [
        Source(f"time {data.times[k]:.10g}", range(seeds), partial(make, k), heavy=True, barred=barred)
        for k in held
    ], remark


def _case(data: Snapshots, priors: Priors, seeds: int, unused: list[str], k: int) -> Case:
    t, held = data.times[k], data.rows_by_time[k]
    kept = np.flatnonzero(data.time != t)
    note = f"{len(held):,} cells held out, and {len(kept):,} shown."
    if data.x_is_given:
        x = data.x
    else:
        genes: Any = data.genes
        names = np.arange(len(data)).astype(str) if data.cell_names is None else data.cell_names
        steps = Preprocessing.fit(genes[kept], names[kept])
        x = steps.transform(genes, names)
        x[kept] *= out_of_sample_scale(genes[kept], x[kept])
        note += f" Preprocessing, fitted on the cells shown: {steps.describe()}."
    cells = x[held][np.lexsort(x[held].T[::-1])]  # sorted, so that the splits ignore the file's row order
    trials = [_trial(t, cells, seed) for seed in range(seeds)]
    shown = data.subset(kept, x=x[kept], clones=None, **dict.fromkeys(unused))
    return Case(note, shown, priors.subset(kept, len(data), shown.labels), trials)


def _trial(t: float, cells: Array, seed: int) -> Trial:
    cells = np.random.default_rng(stream(seed, "reference")).permutation(cells)
    size = min(len(cells) // 2, _MOST_REFERENCE)
    laws = {"heldout": {t: cells[:size]}}
    reference = Reference(laws=laws, n_draws=_N_DRAWS, n_transport=min(size, _N_TRANSPORT))
    return Trial(seed, reference, _OtherHalf(cells[size:]))


@dataclass(frozen=True, eq=False)
class _OtherHalf:
    cells: Array
    offers = frozenset({"marginal"})

    def marginal(self, t: float, n: int, _: Any) -> Array:
        return self.cells[:n]
