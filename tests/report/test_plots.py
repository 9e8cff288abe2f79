"""Each plot shows the field that it was given."""

import io

import numpy as np
import pytest
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

import trajbench as tb

CELLS = np.random.default_rng(0).uniform(-1.5, 1.5, (600, 2))
WELLS = tb.Field(lambda x: np.column_stack([x[:, 0] - x[:, 0] ** 3, -x[:, 1:]]), CELLS, 0.5)


@pytest.fixture
def ax():
    figure = Figure()
    yield figure.subplots()
    figure.savefig(io.BytesIO())


def strokes(ax):
    """The starts of the streamlines' segments, and their steps."""
    lines = next(c for c in ax.collections if isinstance(c, LineCollection)).get_segments()
    return np.vstack([line[:-1] for line in lines]), np.vstack([np.diff(line, axis=0) for line in lines])


def test_streamlines_follow_the_flow_into_a_bent_embedding(ax):
    rightwards = tb.Field(
        lambda x: np.tile([1.0, 0.0, 0.0], (len(x), 1)), np.column_stack([CELLS, CELLS[:, 0] / 9])
    )
    fan = (3 + CELLS[:, 1:]) * np.column_stack([np.cos(CELLS[:, 0]), np.sin(CELLS[:, 0])])
    at, steps = strokes(tb.plots.streamlines(rightwards, fan, np.where(CELLS[:, 0] > 0, "_a", r"$\b$"), ax))
    assert tb.metrics.cosine(steps, at[:, ::-1] * [-1, 1]) > 0.97
    assert np.hypot(*at.T).min() > 1.1
    assert [text.get_text().strip() for text in ax.get_legend().get_texts()] == [r"$\b$", "_a"]


@pytest.mark.parametrize("quantity", ["divergence", "curl", "curvature"])
def test_geometry(ax, quantity):
    assert np.array_equal(
        tb.plots.geometry(WELLS, quantity, ax=ax).collections[0].get_array(), getattr(WELLS, quantity)()
    )


def test_vectors_and_jacobians(ax):
    tb.plots.jacobian(WELLS, 0, 0, ax=tb.plots.geometry(WELLS, "acceleration", ax=ax))
    assert np.allclose(ax.collections[0].get_array(), np.hypot(*WELLS.acceleration().T))
    assert np.allclose(ax.collections[1].get_array(), 1 - 3 * CELLS[:, 0] ** 2, atol=1e-4)


def test_a_knockout(ax):
    at, steps = strokes(tb.plots.perturbation(WELLS, {1: 0.0}, ax=ax))
    away = np.abs(at[:, 1]) > 0.3
    assert tb.metrics.cosine(steps[away], at[away] * [0, 1]) > 0.9


@pytest.mark.parametrize("turn", [1, -1])
def test_fixed_points_and_paths_on_any_embedding(ax, turn):
    embedding = None if turn == 1 else -CELLS
    tb.plots.fixed_points(WELLS, embedding=embedding, ax=ax)
    marks = {c.get_label(): c.get_offsets().data for c in ax.collections}
    assert marks["stable"] == pytest.approx(turn * np.array([[-1, 0], [1, 0]]), abs=0.15)
    path = WELLS.least_action([-1, 0], [1, 0])
    assert tb.plots.least_action(WELLS, path, embedding, ax).lines[0].get_xydata() == pytest.approx(
        turn * path.path, abs=0.2
    )


@pytest.mark.parametrize("dim", [1, 2, 3])
def test_landscapes(ax, dim):
    field = tb.Field(WELLS._function, CELLS[:, [0, 1, 1][:dim]], 0.4)
    dots = tb.plots.landscape(field.landscape(resolution=15), ax).collections[-1].get_offsets()
    assert np.sort(dots[:, 0].data) == pytest.approx([-1, 1], abs=0.15)


def test_bad_requests(ax):
    with pytest.raises(tb.InputError, match=r"shape \(600, 2\)"):
        tb.plots.streamlines(WELLS, CELLS[:5], ax=ax)
    with pytest.raises(tb.InputError, match="Did you mean 'curl'"):
        tb.plots.geometry(WELLS, "Curl", ax=ax)
