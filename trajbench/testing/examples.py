"""Small inputs for the contract, and a fit's outputs as arrays that can be compared."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from trajbench.core.priors import Priors
from trajbench.core.snapshots import Snapshots
from trajbench.core.types import Array
from trajbench.fits.fit import Fit

N_DRAWS = 9
# The powers of length and of time in each output's unit.
UNITS = {
    "velocity": (1, -1),
    "drift": (1, -1),
    "marginal": (1, 0),
    "paths": (1, 0),
    "growth": (0, -1),
    **dict.fromkeys(("field", "flow"), (1, -1)),
    **dict.fromkeys(("gene_velocity", "gene_velocity_sd", "velocity_of"), (0, -1)),
    **dict.fromkeys(("migration", "migration_field", "flux", "free_energy"), (0, -1)),
}
_VECTORS: tuple[str, ...] = (
    "branches",
    "entropy",
    "potential",
    "terminal_states",
    "trapped",
    "passage_times",
)
_VECTORS += ("uncertainty", "inliers", "evolved")
_TABLES: tuple[str, ...] = (
    "lineages",
    "lineage_pseudotimes",
    "embedding",
    "gene_entropies",
    "gene_times",
    "fate_intervals",
    "macrostates",
)
_TABLES += ("gene_velocity_sd", "latent_velocity", "branch_codes", "velocity_of")
BETWEEN_CELLS = ("transition_matrix", "rate_matrix", "attention")
PER_CELL = (
    "pseudotime",
    "fates",
    "velocity",
    "gene_velocity",
    "growth",
    "aligned",
    "migration",
    "migration_field",
    "field",
    *_VECTORS,
    *_TABLES,
)


def example(
    seed: int = 0, sizes: Sequence[int] = (24, 31, 20, 27), dim: int = 3, speed: float = 1.0
) -> tuple[Snapshots, Priors]:
    """A fork seen at uneven times, with every kind of measurement and every prior. Rows are shuffled."""
    rng = np.random.default_rng(seed)
    times = np.array([1.0, 1.5, 2.5, 4.0])[: len(sizes)]
    time = rng.permutation(np.repeat(times, sizes))
    progress, side = speed * (time - 1), rng.choice([-1.0, 1.0], len(time))
    x = 0.4 * rng.standard_normal((len(time), dim))
    x[:, 0] += progress
    x[:, 1] += 0.5 * side * progress
    means = np.exp(1.5 + 0.3 * x[:, :2] @ rng.standard_normal((2, 12)))
    spliced, unspliced = rng.poisson(means) + 1, rng.poisson(means / 2)
    positions = x[:, :2] + 0.1 * rng.standard_normal((len(time), 2))
    labels = np.where(time == 1, "stem", np.where(side > 0, "up", "down"))
    data = Snapshots(x, time, spliced, unspliced, spliced + unspliced, positions, labels)

    last = data.rows_by_time[-1]
    last = last[np.argsort(x[last, 1])]
    return data, Priors(
        sigma=0.4,
        root=int(data.rows_by_time[0][0]),
        terminal={"up": last[-4:], "down": last[:4]},
        growth=0.2 + 0.1 * np.tanh(x[:, 1]),
        population={t: float(np.exp(0.2 * t)) for t in times},
        network=np.triu(rng.random((12, 12)) < 0.4, 1),
    )


def questions(data: Snapshots) -> dict[str, tuple[Any, ...]]:
    """Arguments for the outputs that take some, at observed times and between them."""
    first, last = data.times[[0, -1]]
    between = first + 0.3125 * (last - first)
    return {
        "marginal": (between, N_DRAWS, 0),
        "tissue": (between, N_DRAWS, 0),
        "positions_of": (np.quantile(data.x, np.linspace(0.1, 0.9, 25), axis=0),),
        "paths": ([first, between, last], N_DRAWS, 0),
        "coupling": (first, last),
        **dict.fromkeys(
            ("drift", "flow", "log_density"), (np.quantile(data.x, [0.25, 0.5], axis=0), between)
        ),
        "passage_times": (data.x[:, 0] >= np.median(data.x[:, 0]),),
        "transition_paths": ("a", "b"),
        "cell_parameters": ("a",),
        "velocity_of": (ranks := data.x.argsort(axis=0).argsort(axis=0),),
        "evolved": (ranks[:, 0], 0.01),
        **dict.fromkeys(("mass", "proportions", "flux"), (between,)),
    }


def answers(fit: Fit) -> dict[str, Array]:
    """Each output that the fit offers, as an array."""
    asked = questions(fit.data)
    as_array: dict[str, Any] = {
        "coupling": lambda coupling: coupling.to_array(),
        **dict.fromkeys((*BETWEEN_CELLS, "regulation"), lambda matrix: matrix.toarray()),
        "field": lambda field: field(),
        "migration_field": lambda field: field(fit.aligned()),
        "tissue": lambda tissue: tissue.spatial,
        "log_density": np.diff,
        "macrostates": lambda states: np.asarray(states.memberships),
        "branches": lambda names: np.unique(names, return_inverse=True)[1],
        "terminal_states": lambda states: np.isin(range(len(fit.data)), np.concatenate([*states.values()])),
    }
    return {
        name: as_array.get(name, np.asarray)(getattr(fit, name)(*asked.get(name, ())))
        for name in sorted(fit.offers - {"topology", "transition_paths", "cell_parameters"})
    }


def shapes(data: Snapshots) -> dict[str, tuple[int | None, ...]]:
    """The shape of each of `answers`. None stands for any size."""
    n, dim = data.x.shape
    assert data.spliced is not None
    assert data.spatial is not None
    return {
        "pseudotime": (n,),
        "fates": (n, None),
        "velocity": (n, dim),
        "gene_velocity": data.spliced.shape,
        "growth": (n,),
        "marginal": (N_DRAWS, dim),
        "paths": (N_DRAWS, 3, dim),
        "coupling": (len(data.rows_by_time[0]), len(data.rows_by_time[-1])),
        **dict.fromkeys(("drift", "flow"), (2, dim)),
        "log_density": (1,),
        "mass": (),
        "proportions": (None,),
        "flux": (None, None),
        "free_energy": (None, None),
        **dict.fromkeys(_VECTORS, (n,)),
        **dict.fromkeys(_TABLES, (n, None)),
        "gene_parameters": (None, None),
        "connectivities": (None, None),
        **dict.fromkeys(BETWEEN_CELLS, (n, n)),
        "regulation": (None, None),
        "field": (n, dim),
        **dict.fromkeys(("aligned", "migration", "migration_field"), data.spatial.shape),
        **dict.fromkeys(("tissue", "positions_of"), (None, data.spatial.shape[1])),
    }
