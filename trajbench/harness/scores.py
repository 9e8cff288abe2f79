"""Which scores exist, and how an answer is held against a reference to get them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any

import numpy as np

from trajbench import metrics
from trajbench.core.errors import unknown_name
from trajbench.core.types import Array
from trajbench.harness.space import SpaceReference
from trajbench.metrics.laws import energy_from

_PICTURED_PATHS, _PICTURED_STEPS, _PICTURED_CELLS = 60, 50, 400


@dataclass(frozen=True)
class Metric:
    """A score. Only `ranked` ones order the leaderboard; the others are reported because papers do.

    One of your own has a ``function(answer, reference, rng)``, which is called for each fit that offers
    `output`. It returns a number, or None where the reference lacks what it needs.
    """

    title: str
    ranked: bool = False
    higher_is_better: bool = False
    output: str = ""
    function: Callable[[Any, Reference, np.random.Generator], float | None] | None = None

    def __post_init__(self) -> None:
        if self.function is not None and self.output not in _SCORERS:
            raise unknown_name("output to score", self.output, _SCORERS)


METRICS = {
    "law_energy": Metric("Laws at observed times: energy distance", ranked=True),
    "law_w1": Metric("Laws at observed times: W1"),
    "law_w2": Metric("Laws at observed times: W2"),
    "heldout_energy": Metric("Laws at held-out times: energy distance", ranked=True),
    "heldout_w1": Metric("Laws at held-out times: W1"),
    "heldout_w2": Metric("Laws at held-out times: W2"),
    "path_energy": Metric("Paths: energy distance", ranked=True),
    "path_w2": Metric("Paths: W2"),
    "fate_tv": Metric("Fates: total variation", ranked=True),
    "clone_brier": Metric("Fates against each cell's clone: Brier score", ranked=True),
    "drift_error": Metric("Drift: relative L2 error", ranked=True),
    "drift_cosine": Metric("Drift: cosine", higher_is_better=True),
    "order_spearman": Metric("Order, where times are hidden: Spearman", ranked=True, higher_is_better=True),
    "gene_correlation": Metric("Gene velocities: correlation", higher_is_better=True),
    "gene_sign": Metric("Gene velocities: right sign", higher_is_better=True),
    "topology_distance": Metric("Topology: share of edges unmatched"),
    "growth_error": Metric("Growth rates: root mean square error"),
    "growth_correlation": Metric("Growth rates: correlation", higher_is_better=True),
    "alignment_error": Metric("Aligned positions: error over the tissue's radius", ranked=True),
    "rotation_error": Metric("Turns between slices: error in degrees"),
    "migration_error": Metric("Migration: root mean square error", ranked=True),
    "migration_cosine": Metric("Migration: cosine", higher_is_better=True),
    "tissue_energy": Metric("Tissue at held-out times: energy distance", ranked=True),
}


@dataclass(frozen=True, eq=False, kw_only=True)
class Reference:
    """What answers are compared with. A missing piece leaves its scores out.

    Attributes
    ----------
    laws
        For "law" and "heldout": a true sample at each scored time.
    n_draws, n_transport
        Points drawn from a fit's law, and how many of them enter the Wasserstein distances.
    scored_cells
        A mask of the cells whose fates count: those not named in ``priors.terminal``.
    fates_are_named
        False if methods find their own states, which are then matched to the true ones.
    clone_fates
        For some cells, by row, the shares of their late sisters in each fate.
    ordered_cells
        The rows that `hidden_time` is for, if not all.
    compared
        The arguments of `cell_answers`, where methods are held against each other.
    space
        The truth about positions.
    wanted
        The metrics to compute.
    """

    laws: Mapping[str, Mapping[float, Array]] = field(default_factory=dict)
    n_draws: int
    n_transport: int
    path_times: Array | None = None
    paths: Array | None = None
    fates: Any = None
    scored_cells: Array | None = None
    fates_are_named: bool = True
    drift: Array | None = None
    hidden_time: Array | None = None
    clone_fates: Any = None
    ordered_cells: Array | None = None
    compared: tuple[Array, Array, list[str]] | None = None
    topology: list[tuple[str, str]] | None = None
    gene_velocity: Array | None = None
    growth: Array | None = None
    space: SpaceReference | None = None
    wanted: Mapping[str, Metric] = field(default_factory=METRICS.copy)

    def content(self) -> list[Any]:
        """All that a score depends on, which a metric's title and its place in the ranking are not."""
        wanted = [(name, metric.output, metric.function) for name, metric in self.wanted.items()]
        return [wanted, *(getattr(self, f.name) for f in fields(self) if f.name != "wanted")]

    @cached_property
    def energy_at(self) -> dict[float, Callable[[Array], float]]:
        """The distance from each true sample. The oracle is scored first, so this is made once for a case."""
        return {t: energy_from(true) for samples in self.laws.values() for t, true in samples.items()}


def score(answer: Any, reference: Reference, seed: np.random.SeedSequence) -> dict[str, float]:
    """Every score that `answer`, a fit or an oracle, offers the output for.

    Each draw starts from the same `seed`, so that two fits with one law get one score.
    """
    scores: dict[str, float] = {}
    for output, scorer in _SCORERS.items():
        if output in answer.offers:
            scores |= scorer(answer, reference, np.random.default_rng(seed))
    for name, metric in reference.wanted.items():
        if metric.function is not None and metric.output in answer.offers:
            value = metric.function(answer, reference, np.random.default_rng(seed))
            scores |= {} if value is None else {name: float(value)}
    return {name: value for name, value in scores.items() if name in reference.wanted}


def _laws(answer: Any, reference: Reference, rng: np.random.Generator) -> dict[str, float]:
    scores, n = {}, reference.n_transport
    for kind, samples in reference.laws.items():
        drawn = {t: answer.marginal(t, reference.n_draws, rng) for t in samples}
        scores[f"{kind}_energy"] = float(np.mean([reference.energy_at[t](x) for t, x in drawn.items()]))
        for p in [p for p in (1, 2) if f"{kind}_w{p}" in reference.wanted]:
            distances = [metrics.wasserstein(x[:n], samples[t][:n], p) for t, x in drawn.items()]
            scores[f"{kind}_w{p}"] = float(np.mean(distances))
    return scores


def _paths(answer: Any, reference: Reference, rng: np.random.Generator) -> dict[str, float]:
    if reference.paths is None:
        return {}
    paths, n = answer.paths(reference.path_times, len(reference.paths), rng), reference.n_transport
    scores = {"path_energy": metrics.path_energy(paths, reference.paths)}
    if "path_w2" in reference.wanted:
        scores["path_w2"] = metrics.path_wasserstein(paths[:n], reference.paths[:n])
    return scores


def _fates(answer: Any, reference: Reference, rng: np.random.Generator) -> dict[str, float]:
    if (clones := reference.clone_fates) is not None:
        return {"clone_brier": metrics.brier(answer.fates().iloc[clones.index], clones)}
    if reference.fates is None:
        return {}
    found, true = answer.fates()[reference.scored_cells], reference.fates[reference.scored_cells]
    found = found if reference.fates_are_named else metrics.match_states(found, true)
    return {"fate_tv": metrics.total_variation(found, true)}


def _order(answer: Any, reference: Reference, rng: np.random.Generator) -> dict[str, float]:
    if reference.hidden_time is None or answer.saw_times:
        return {}
    rows = slice(None) if reference.ordered_cells is None else reference.ordered_cells
    return {"order_spearman": metrics.spearman(answer.pseudotime()[rows], reference.hidden_time)}


def _topology(answer: Any, reference: Reference, rng: np.random.Generator) -> dict[str, float]:
    if reference.topology is None or "topology_distance" not in reference.wanted:
        return {}
    return {"topology_distance": metrics.topology_distance(answer.topology(), reference.topology)}


def _genes(answer: Any, reference: Reference, rng: np.random.Generator) -> dict[str, float]:
    if reference.gene_velocity is None:
        return {}
    pair = answer.gene_velocity(), reference.gene_velocity
    return {"gene_correlation": metrics.gene_correlation(*pair), "gene_sign": metrics.sign_agreement(*pair)}


def _drift(answer: Any, reference: Reference, rng: np.random.Generator) -> dict[str, float]:
    if reference.drift is None:
        return {}
    velocity = answer.velocity()
    scores = {"drift_cosine": metrics.cosine(velocity, reference.drift)}
    if answer.velocity_kind == "drift":  # a flow or a direction is another quantity
        scores["drift_error"] = metrics.relative_error(velocity, reference.drift)
    return scores


def _growth(answer: Any, reference: Reference, rng: np.random.Generator) -> dict[str, float]:
    if reference.growth is None or {"growth_error", "growth_correlation"}.isdisjoint(reference.wanted):
        return {}
    pair = answer.growth(), reference.growth
    return {
        "growth_error": metrics.growth_error(*pair),
        "growth_correlation": metrics.growth_correlation(*pair),
    }


def _space(answer: Any, reference: Reference, rng: np.random.Generator) -> dict[str, float]:
    return {} if reference.space is None else reference.space.scores(answer, rng)


_SCORERS: dict[str, Callable[[Any, Reference, np.random.Generator], dict[str, float]]] = {
    "marginal": _laws,
    "paths": _paths,
    "fates": _fates,
    "velocity": _drift,
    "pseudotime": _order,
    "topology": _topology,
    "gene_velocity": _genes,
    "growth": _growth,
    "aligned": _space,
}


def cell_answers(answer: Any, rows: Array, axes: Array, fates: list[str]) -> dict[str, Array]:
    """For the cells at `rows`, their chances of these fates, and their unit velocities along these axes."""
    found = {}
    if fates and "fates" in answer.offers:
        found["cell_fates"] = answer.fates().reindex(columns=fates, fill_value=0.0).to_numpy()[rows]
    if "velocity" in answer.offers:
        velocities = answer.velocity()[rows] @ axes.T
        found["cell_directions"] = velocities / (np.linalg.norm(velocities, axis=1, keepdims=True) + 1e-300)
    return found


def sketch(answer: Any, reference: Reference, seed: np.random.SeedSequence) -> Array | None:
    """(samples, steps, 2) for the report: a few paths, or else the first held-out law as single steps.

    The two axes are the features along which the reference varies most.
    """
    rng = np.random.default_rng(seed)
    if reference.paths is not None and reference.path_times is not None:
        if "paths" not in answer.offers:
            return None
        times = np.linspace(reference.path_times[0], reference.path_times[-1], _PICTURED_STEPS)
        drawn, true = answer.paths(times, _PICTURED_PATHS, rng), np.concatenate(reference.paths)
    else:
        if "marginal" not in answer.offers or not reference.laws:
            return None
        t, true = next(iter(reference.laws["heldout"].items()))
        drawn = answer.marginal(t, _PICTURED_CELLS, rng)[: min(len(true), _PICTURED_CELLS), None]
    widest = np.sort(np.argsort(-true.var(axis=0))[:2])
    return drawn[..., np.resize(widest, 2)]
