"""Expression, migration and growth in a tissue, in 2D and in 3D. Each slice has a frame of its own."""

from dataclasses import replace
from functools import partial

import numpy as np

from trajbench.core.types import Array

from ..circuits import stvcr_expression, stvcr_migration, wave
from ..design import Design
from ..fields import hill_rate, linear, switched_rate
from ..process import Process
from ..scenario import Scenario
from ..slices import Slices
from ..splicing import Kinetics
from .rna import SEQUENCING, driven_by, fork, gene_rates

_FRAMES = "A net shift or turn of the whole tissue between slices cannot be identified."
# Unequal lobes, so that no rotation or mirror maps the tissue on to itself.
_LOBES = np.array([[0, 0, 0], [1.5, 0.1, 0], [-0.2, 1.1, 0.1], [-0.5, -0.3, 0.9]])
_LOBE_RADII, _LOBE_SHARES = np.array([0.8, 0.6, 0.4, 0.45]), np.array([0.5, 0.25, 0.12, 0.13])
_PATTERN = np.array([[1, 0, 0], [0, 1, 0], [0.3, -0.3, 1.0]])  # expression as a function of position


def _lobed(axes: int, n: int, rng: np.random.Generator) -> Array:
    lobes, directions = rng.choice(len(_LOBES), n, p=_LOBE_SHARES), rng.standard_normal((n, axes))
    radii = _LOBE_RADII[lobes] * rng.random(n) ** (1 / axes) / np.linalg.norm(directions, axis=1)
    return (_LOBES - _LOBE_SHARES @ _LOBES)[lobes, :axes] + radii[:, None] * directions


def _patterned(axes: int, pattern: float, n: int, rng: np.random.Generator) -> Array:
    positions = _lobed(axes, n, rng)
    return np.hstack(
        [pattern * positions @ _PATTERN[:, :axes].T + 0.15 * rng.standard_normal((n, 3)), positions]
    )


def _spreading(axes: int, pattern: float = 1.0) -> Process:
    """The tissue stretches unevenly. Expression relaxes to a pattern in space, and drifts with time."""
    stretch = np.diag([0.5, 0.25, 0.35][:axes])
    return Process(
        drift=linear(np.hstack([-2 * np.eye(3), 2 * pattern * _PATTERN[:, :axes]]), offset=(0, 0, 2)),
        migration=linear(np.hstack([np.zeros((axes, 3)), stretch])),
        sigma=[0.3] * 3 + [0.03] * axes,
        birth=switched_rate(0.2, 1.0, axis=0),
        start=partial(_patterned, axes, pattern),
        duration=1.0,
    )


def _two_groups(axes: int, n: int, rng: np.random.Generator) -> Array:
    kind, positions = rng.choice([-1.0, 1.0], (n, 1)), 0.6 * _lobed(axes, n, rng)
    positions[:, :1] -= 1.5 * kind
    return np.hstack([np.hstack([kind, positions[:, 1:2]]) + 0.05 * rng.standard_normal((n, 2)), positions])


def _crossing(axes: int) -> Process:
    """The first gene sets each group's direction along the first axis of space."""
    return Process(
        drift=linear(np.zeros((2, 2)), offset=(0, 0.5)),
        migration=linear(3 * np.eye(axes, 1)),
        sigma=[0.1] * 2 + [0.03] * axes,
        start=partial(_two_groups, axes),
        duration=1.0,
        fates={"leftwards": [-1.0], "rightwards": [1.0]},
    )


def _before_the_wave(axes: int, n: int, rng: np.random.Generator) -> Array:
    return np.hstack([rng.normal([0, 2], 0.1, (n, 2)), _lobed(axes, n, rng)])


def _wave(axes: int) -> Process:
    return Process(
        drift=wave(start=-1.3, speed=3.0, width=0.15, rate=10.0),
        migration=linear(np.zeros((axes, 1))),
        sigma=[0.4] * 2 + [0.0] * axes,
        start=partial(_before_the_wave, axes),
        duration=1.0,
    )


def _splicing_wave(axes: int, rng: np.random.Generator) -> Process:
    """Each gene comes on or goes off at its own stage of the change."""
    alpha, beta, gamma = gene_rates(rng, speed=15.0)
    slopes = 4 * rng.choice([-1, 1], (1, len(alpha)))
    transcription = driven_by(alpha, slopes, -slopes[0] * rng.uniform(0.3, 1.7, len(alpha)))
    return replace(
        _wave(axes), kinetics=Kinetics(transcription=transcription, splicing=beta, degradation=gamma)
    )


def _outgrowth(axes: int, rng: np.random.Generator) -> Process:
    """Cells leave a source along the first axis of space, and each branch of a fork turns its own way."""
    process = fork(rng)
    return replace(
        process,
        migration=linear(np.outer(np.eye(axes)[1], [0, 1.5]), offset=3 * np.eye(axes)[0]),
        sigma=[process.sigma] * 2 + [0.15] * axes,
        start=lambda n, rng: np.hstack(
            [np.tile(process.start, (n, 1)), 0.15 * rng.standard_normal((n, axes))]
        ),
    )


def _rectangle(axes: int, n: int, rng: np.random.Generator) -> Array:
    """Equal numbers of outer, inner and background cells."""
    group = rng.integers(3, size=n)
    positions = rng.uniform(-1, 1, (n, axes)) * [1, 3, 1][:axes]
    positions[:, 0] = positions[:, 0] * np.array([0.5, 0.5, 2])[group] + 1.5 * np.sign(positions[:, 0]) * (
        group == 0
    )
    return np.hstack([0.1 * rng.standard_normal((n, 3)) + np.outer(group == 2, [0, 0, 2]), positions])


def _stvcr(axes: int) -> Process:
    """Recovered from the authors' data. The early signal and the growth rates are our own stand-ins."""
    return Process(
        drift=stvcr_expression(),
        migration=stvcr_migration(axes),
        sigma=np.sqrt(0.05) * np.array([0.05, 0.05, 0.01, *[0.001] * axes]),
        birth=hill_rate(0.7, axis=0, fourth_power=True),
        death=hill_rate(0.6, axis=1, fourth_power=True),
        start=partial(_rectangle, axes),
        duration=2.5,
        nonnegative=True,
        fates={"red": (1.8, 0.2, 0), "green": (0.2, 1.8, 0), "background": (0, 0, 2)},
    )


def _family(axes: int) -> dict[str, Scenario]:
    design = Design(n_times=5, n_cells=1000)
    spreading = Scenario(
        _spreading(axes),
        design=design,
        summary="A tissue without symmetry that spreads, grows on one side and changes its expression",
        identifies=f"Shape and expression both reveal each slice's rotation. {_FRAMES}",
    )
    return {
        "spreading": spreading,
        "shape-only": Scenario(
            replace(_spreading(axes, pattern=0.0), birth=None),
            design=design,
            summary="A spreading tissue whose expression is the same everywhere",
            identifies=f"Only the shape reveals each slice's rotation. {_FRAMES}",
        ),
        "crossing": Scenario(
            _crossing(axes),
            design=design,
            summary="Two populations that pass through each other",
            identifies=f"Positions suggest that they bounce; expression shows that they cross. {_FRAMES}",
        ),
        "wave": Scenario(
            _wave(axes),
            design=design,
            summary="A wave of differentiation through cells that stand still",
            identifies=f"Expression suggests migration; the fixed shape shows that there is none. {_FRAMES}",
        ),
        "wave-splicing": Scenario(
            partial(_splicing_wave, axes),
            SEQUENCING,
            Design(n_times=5, n_cells=400),
            summary="That wave, measured as spliced and unspliced counts",
            identifies=f"RNA suggests migration; the fixed shape shows that there is none. {_FRAMES}",
        ),
        "outgrowth": Scenario(
            partial(_outgrowth, axes),
            SEQUENCING,
            Design(n_times=100, n_cells=15, pooled=True),
            Slices(rotation=0, shift=0),
            summary="One slice of cells that leave a source and part ways as they differentiate",
            identifies="One slice cannot tell moving cells from a moving pattern, and gives no speed.",
        ),
        "partial-overlap": spreading.changed(
            overlap=0.7,
            summary="The spreading tissue, with a different 70% of it in each slice",
            identifies=f"A missing part cannot be told from death or from movement. {_FRAMES}",
        ),
        "spots": spreading.changed(
            spot_size=0.15 if axes == 2 else 0.3,
            n_cells=4000,
            summary="The spreading tissue, measured in spots that pool cells",
            identifies=f"Spots hide the density of cells, and so their growth. {_FRAMES}",
        ),
        "stvcr": Scenario(
            _stvcr(axes),
            design=Design(n_times=6, n_cells=1500),
            slices=Slices(rotation=80),
            summary="After stVCR (Peng et al. 2024): red cells divide and move out, and green ones die",
            identifies=f"A half turn maps the tissue on to itself, so slices turn by under 90°. {_FRAMES}",
        ),
    }


SCENARIOS = _family(2) | {f"{name}-3d": s.changed(summary=f"{name}, in 3D") for name, s in _family(3).items()}
