"""Errors of alignment and migration, without the parts that no method can know.

Positions and velocities are (cells, 2 or 3), and `time` names each cell's slice.
"""

from typing import Any

import numpy as np

from trajbench.core import checks
from trajbench.core.errors import InputError
from trajbench.core.types import Array
from trajbench.numerics.procrustes import procrustes


def alignment_error(estimate: Any, truth: Any) -> float:
    """The root mean square error after one rigid motion of the whole series, in units of its radius."""
    estimate, truth = _positions(estimate, truth)
    rotation, shift = procrustes(estimate, truth)
    return float(np.sqrt(((estimate @ rotation.T + shift - truth) ** 2).mean() / truth.var(axis=0).mean()))


def rotation_error(estimate: Any, truth: Any, time: Any) -> float:
    """The mean angle in degrees by which each slice is wrongly turned, relative to the one before it."""
    estimate, truth = _positions(estimate, truth)
    turns = np.array(
        [procrustes(estimate[rows], truth[rows])[0] for rows in _slices(time, len(truth), least=2)]
    )
    chords = np.linalg.norm(np.diff(turns, axis=0), axis=(1, 2)) / np.sqrt(8)
    return float(np.degrees(2 * np.arcsin(np.minimum(chords, 1))).mean())


def migration_error(estimate: Any, truth: Any, positions: Any, true_positions: Any, time: Any) -> float:
    """The root mean square error of migration velocities, in units of length/time.

    `estimate` is in the frame of `positions`, and is first turned into that of `true_positions`. The net
    shift and turn of each slice are then left out. It is not relative, because a tissue may stand still.
    """
    positions, true_positions = _positions(positions, true_positions)
    estimate, truth = checks.paired(estimate, truth)
    if truth.shape != positions.shape:
        raise InputError(
            f"The velocities have shape {truth.shape}, but the positions have {positions.shape}."
        )
    error = estimate @ procrustes(positions, true_positions)[0].T - truth
    left = [_deformation(error[rows], true_positions[rows]) for rows in _slices(time, len(truth), least=1)]
    return float(np.sqrt((np.concatenate(left) ** 2).sum() / len(truth)))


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
