"""Do the metrics rank correctly? Spoil a true answer by degrees, and score each version."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from trajbench import metrics
from trajbench.core import registry
from trajbench.core.types import Array

DEGREES = (0.0, 0.25, 0.5, 0.75, 1.0)
Answer = dict[str, Array]
_N_DRAWS, _N_TRANSPORT = 1500, 300
_POINTS = ("law", "paths", "velocity", "growth", "tissue")
_PER_CELL = ("fates", "velocity", "order", "growth", "aligned", "migration")


@dataclass(frozen=True)
class Probe:
    """A metric as a loss. It reads one part of an answer, and is given the answer and the truth."""

    reads: str
    loss: Callable[[Answer, Answer], float]
    ranked: bool = True


def _plain(
    part: str, metric: Callable[[Any, Any], float], most: int | None = None, ranked: bool = True
) -> Probe:
    return Probe(part, lambda a, t: metric(a[part][:most], t[part][:most]), ranked)


def _migration(a: Answer, t: Answer) -> float:
    return metrics.migration_error(a["migration"], t["migration"], a["aligned"], t["aligned"], t["slice"])


def _tissue(a: Answer, t: Answer) -> float:
    (x, z), (true_x, true_z) = (np.hsplit(side["tissue"], [-t["aligned"].shape[1]]) for side in (a, t))
    return metrics.tissue_energy(x, z, true_x, true_z)


def _boundaries(a: Answer, t: Answer) -> float:
    stages = np.searchsorted([0.25, 0.55, 0.85], t["order"])
    return 1 - metrics.cross_boundary_direction(a["velocity"], t["x"], stages, [(0, 1), (1, 2), (2, 3)])


PROBES = {
    "energy": _plain("law", metrics.energy),
    "path_energy": _plain("paths", metrics.path_energy),
    "total_variation": _plain("fates", metrics.total_variation),
    "brier": _plain("fates", metrics.brier),
    "relative_error": _plain("velocity", metrics.relative_error),
    "1 − spearman": _plain("order", lambda a, t: 1 - metrics.spearman(a, t)),
    "growth_error": _plain("growth", metrics.growth_error),
    "alignment_error": _plain("aligned", metrics.alignment_error),
    "migration_error": Probe("migration", _migration),
    "tissue_energy": Probe("tissue", _tissue),
    "wasserstein": _plain("law", metrics.wasserstein, _N_TRANSPORT, ranked=False),
    "1 − cosine": _plain("velocity", lambda a, t: 1 - metrics.cosine(a, t), ranked=False),
    "1 − consistency": Probe(
        "velocity", lambda a, t: 1 - metrics.velocity_consistency(a["velocity"], t["x"]), False
    ),
    "1 − cross-boundary": Probe("velocity", _boundaries, ranked=False),
}


def _shift(a: Answer, degree: float, rng: np.random.Generator) -> Answer:
    return {
        part: a[part] + degree * _sd(a[part]) * rng.choice([-1, 1], a[part].shape[-1]) / 2 for part in _POINTS
    }


def _collapse(a: Answer, degree: float, rng: np.random.Generator) -> Answer:
    parts = (*_POINTS, "fates", "migration")
    return {part: a[part] + degree * (a[part].mean(axis=0) - a[part]) for part in parts}


def _blur(a: Answer, degree: float, rng: np.random.Generator) -> Answer:
    parts = (*_POINTS, "order", "aligned", "migration")
    noisy = {part: a[part] + degree * _sd(a[part]) * rng.standard_normal(a[part].shape) for part in parts}
    return {**noisy, "fates": a["fates"] + degree * (rng.dirichlet([1, 1], len(a["fates"])) - a["fates"])}


def _drop_branch(a: Answer, degree: float, rng: np.random.Generator) -> Answer:
    spoiled = {"fates": a["fates"] + degree * ([1, 0] - a["fates"])}
    for part in ("law", "paths"):
        lower = a[part].reshape(len(a[part]), -1, a["across"].size)[:, -1] @ a["across"] < 0
        others = a[part][rng.choice(np.flatnonzero(~lower), len(lower))]
        spoiled[part] = _some(a[part], others, degree * lower, rng)
    return spoiled


def _shuffle(a: Answer, degree: float, rng: np.random.Generator) -> Answer:
    """Paths keep their true marginals exactly."""
    paths, share = a["paths"].copy(), round(degree * len(a["paths"]))
    cells = {part: _some(a[part], rng.permutation(a[part]), degree, rng) for part in _PER_CELL}
    for k in range(paths.shape[1]):
        paths[:share, k] = rng.permutation(paths[:share, k])
    return {**cells, "paths": paths}


def _reverse(a: Answer, degree: float, rng: np.random.Generator) -> Answer:
    backwards = {"paths": a["paths"][:, ::-1], "order": 1 - a["order"]}
    backwards |= {part: -a[part] for part in ("velocity", "growth", "migration")}
    return {part: _some(a[part], other, degree, rng) for part, other in backwards.items()}


def _zero(a: Answer, degree: float, rng: np.random.Generator) -> Answer:
    slowed = {part: (1 - degree) * a[part] for part in ("velocity", "growth", "migration")}
    return {**slowed, "paths": a["paths"] + degree * (a["paths"][:, :1] - a["paths"])}


def _mirror(a: Answer, degree: float, rng: np.random.Generator) -> Answer:
    """Mirror one more slice for each degree."""
    flip = np.ones_like(a["aligned"])
    flip[a["slice"] > 1 - degree, 1] = -1
    return {part: a[part] * flip for part in ("aligned", "migration")}


SPOILERS = {
    "shift": _shift,
    "collapse": _collapse,
    "blur": _blur,
    "drop a branch": _drop_branch,
    "shuffle the pairing": _shuffle,
    "reverse time": _reverse,
    "zero the field": _zero,
    "mirror a slice": _mirror,
}


def calibrate(dim: int, seed: int = 0) -> pd.DataFrame:
    """Losses: a row for each spoiler and each metric that reads what it spoils, a column for each degree.

    Laws, paths and velocities come from a fork lifted to `dim` noisy dimensions. The tissue is 2D if `dim`
    is 2, and otherwise 3D. Degree 0 is a second true sample.
    """
    answer, truth = _true_answers(dim, seed)
    losses = {}
    for spoiler, spoil in SPOILERS.items():
        versions = [spoil(answer, degree, np.random.default_rng(seed)) for degree in DEGREES]
        for name, probe in PROBES.items():
            if probe.reads in versions[0]:
                losses[spoiler, name] = [probe.loss(answer | version, truth) for version in versions]
    return pd.DataFrame(losses, index=DEGREES).T.rename_axis(["spoiler", "metric"])


def _true_answers(dim: int, seed: int) -> tuple[Answer, Answer]:
    fork = registry.simulate("bifurcation-lifted", rng=seed, n_genes=dim, noise=0.1, n_times=21, n_cells=50)
    tissue = registry.simulate("spreading" if dim == 2 else "spreading-3d", rng=seed, n_cells=300).truth
    ends = [fork.data.x[rows].mean(axis=0) for rows in (fork.priors.terminal or {}).values()]
    shared = {
        "x": fork.data.x,
        "across": ends[0] - ends[1],
        "velocity": fork.truth.velocity(),
        "order": fork.truth.pseudotime(),
        "growth": tissue.growth()[:, None],
        "aligned": tissue.aligned(),
        "migration": tissue.migration(),
        "slice": tissue.pseudotime(),
    }

    def sample(rng: np.random.Generator) -> Answer:
        law, paths = (
            fork.truth.marginal(1.0, _N_DRAWS, rng),
            fork.truth.paths(np.linspace(0, 1, 6), _N_DRAWS, rng),
        )
        drawn = {"law": law, "paths": paths, "fates": fork.truth.fates(rng).to_numpy()}
        cells = tissue.tissue(0.5, _N_DRAWS, rng)
        return {**shared, **drawn, "tissue": np.hstack([cells.x, np.asarray(cells.spatial)])}

    first, second = np.random.default_rng(seed).spawn(2)
    return sample(first), sample(second)


def _sd(values: Array) -> float:
    """The spread across cells, as a root mean square over the other axes."""
    return float(np.sqrt(values.var(axis=0).mean()))


def _some(values: Array, others: Array, share: Any, rng: np.random.Generator) -> Array:
    """Each row, replaced by the other's with the chance `share`."""
    swapped = rng.random(len(values)) < share
    return np.where(swapped.reshape(-1, *[1] * (values.ndim - 1)), others, values)
