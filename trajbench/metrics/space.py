"""Errors of alignment and migration, without the parts that no method can know.

Positions and velocities are (cells, 2 or 3), and `time` names each cell's slice.
"""

from typing import Any

import numpy as np

from trajbench.core import checks
from trajbench.core.errors import InputError
from trajbench.core.types import Array
from trajbench.metrics.laws import energy
from trajbench.numerics.distances import radius
from trajbench.numerics.procrustes import degrees_between, moved, procrustes


def alignment_error(estimate: Any, truth: Any) -> float:
    """The root mean square error after one rigid motion of the whole series, in units of its radius."""
    estimate, truth = _positions(estimate, truth)
    return float(
        np.sqrt(
            ((moved(estimate, procrustes(estimate, truth)) - truth) ** 2).mean() / truth.var(axis=0).mean()
        )
    )


def rotation_error(estimate: Any, truth: Any, time: Any) -> float:
    """The mean angle in degrees by which each slice is wrongly turned, relative to the one before it."""
    estimate, truth = _positions(estimate, truth)
    turns = np.array(
        [procrustes(estimate[rows], truth[rows])[0] for rows in _slices(time, len(truth), least=2)]
    )
    return float(degrees_between(turns[1:], turns[:-1]).mean())


def migration_error(estimate: Any, truth: Any, positions: Any, true_positions: Any, time: Any) -> float:
    """The root mean square error of migration velocities, in units of length/time.

    `estimate` is in the frame of `positions`, and is first turned into that of `true_positions`. The net
    shift and turn of each slice are then left out. It is not relative, because a tissue may stand still.
    With `time` None there is one slice and no interval, and nothing is left out.
    """
    estimate, truth = _comparable(estimate, truth, positions, true_positions, time)
    return float(np.sqrt(np.square(estimate - truth).sum() / len(positions)))


def migration_cosine(estimate: Any, truth: Any, positions: Any, true_positions: Any, time: Any) -> float:
    """The cosine between the two whole fields, taken as for `migration_error`. A field of zeros has 0."""
    estimate, truth = _comparable(estimate, truth, positions, true_positions, time)
    return float(estimate @ truth / (np.linalg.norm(estimate) * np.linalg.norm(truth) or 1.0))


def tissue_energy(x: Any, positions: Any, true_x: Any, true_positions: Any) -> float:
    """The energy distance in expression and position together, each in units of its true radius.

    Both tissues are centred. `positions` must have been turned into the true frame.
    """
    blocks = []
    for name, found, true in (("x", x, true_x), ("positions", positions, true_positions)):
        true = checks.points(f"true_{name}", true)
        pair = checks.points(name, found, true.shape[1]), true
        blocks.append([(a - (name == "positions") * a.mean(axis=0)) / (radius(true) or 1.0) for a in pair])
    if any(len(a) != len(b) for a, b in zip(*blocks, strict=True)):
        raise InputError("Each tissue needs a position for each row of its x.")
    return energy(*map(np.hstack, zip(*blocks, strict=True)))


def _comparable(estimate: Any, truth: Any, positions: Any, true_positions: Any, time: Any) -> list[Array]:
    """Both fields flattened, in the true frame, and without each slice's net motion."""
    positions, true_positions = _positions(positions, true_positions)
    estimate, truth = checks.paired(estimate, truth)
    if truth.shape != positions.shape:
        raise InputError(
            f"The velocities have shape {truth.shape}, but the positions have {positions.shape}."
        )
    fields = [estimate @ procrustes(positions, true_positions)[0].T, truth]
    if time is None:
        return [field.ravel() for field in fields]
    slices = _slices(time, len(truth), least=1)
    return [np.concatenate([_deformation(v[rows], true_positions[rows]) for rows in slices]) for v in fields]


def _deformation(velocity: Array, positions: Array) -> Array:
    """What is left of a velocity field, flattened, when the nearest rigid motion is taken away."""
    axes = positions.shape[1]
    centred = np.pad(positions - positions.mean(axis=0), [(0, 0), (0, 3 - axes)])
    spins = np.column_stack([np.cross(axis, centred)[:, :axes].ravel() for axis in np.eye(3)])
    relative = (velocity - velocity.mean(axis=0)).ravel()
    return relative - spins @ np.linalg.lstsq(spins, relative)[0]


def _positions(estimate: Any, truth: Any) -> tuple[Array, Array]:
    estimate, truth = checks.paired(estimate, truth)
    if truth.shape[1] not in (2, 3) or not np.ptp(truth, axis=0).any():
        raise InputError(
            f"Positions must be (cells, 2 or 3) and not all alike, but their shape is {truth.shape}."
        )
    return estimate, truth


def _slices(time: Any, n_cells: int, least: int) -> list[Array]:
    time = checks.finite("time", time)
    if time.shape != (n_cells,) or len(np.unique(time)) < least:
        raise InputError(
            f"time must have an entry for each of {n_cells} cells, from at least {least} slices."
        )
    return [time == t for t in np.unique(time)]
