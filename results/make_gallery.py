"""Write docs/gallery.md and its pictures from the named scenarios."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from trajbench.simulators.catalogue import FAMILIES

from trajbench.numerics.preprocessing import principal_axes

DOCS = Path(__file__).parent.parent / "docs"
COLUMNS, MOST_CELLS, ARROWS = 4, 3000, 70
INTRO = """# Scenarios

`results/make_gallery.py` writes this page. Each picture is seed 0, coloured by true time from purple to
yellow, with true velocities as arrows. Data with more than two features is shown on its first two principal
axes. A tissue's picture shows its first, middle and last slices as observed, and beneath them as they truly
lie, coloured by the first gene and with arrows of migration. [Simulators](simulators.md) explains the parts.
"""


def scatter(axes, points, colours, arrows, rng, **style):
    shown, chosen = rng.permutation(len(points))[:MOST_CELLS], rng.permutation(len(points))[:ARROWS]
    axes.scatter(points[shown, 0], points[shown, 1], c=colours[shown], s=3, linewidths=0, **style)
    if arrows is not None and arrows.any():
        axes.quiver(
            *points[chosen, :2].T, *arrows[chosen, :2].T, angles="xy", scale_units="xy", scale=1, width=0.004
        )


def draw_cells(axes, simulation, rng):
    x, velocity, time = simulation.data.x, simulation.truth.velocity(), simulation.truth.pseudotime()
    view = principal_axes(x, 2).T if x.shape[1] > 2 else np.eye(2)
    points, arrows = x @ view, velocity @ view
    length = 0.07 * np.ptp(points, axis=0).max() / (np.quantile(np.linalg.norm(arrows, axis=1), 0.8) or 1)
    scatter(axes, points, time, arrows * length, rng)


def draw_tissue(axes, simulation, rng):
    data, true, migration = simulation.data, simulation.truth.aligned(), simulation.truth.migration()
    pitch = 2.05 * np.linalg.norm(true - true.mean(axis=0), axis=1).max()
    style = {"cmap": "coolwarm", "vmin": data.x[:, 0].min(), "vmax": data.x[:, 0].max()}
    for column, k in enumerate([0, len(data.times) // 2, -1]):
        rows = data.rows_by_time[k]
        seen = data.spatial[rows, :2] - data.spatial[rows, :2].mean(axis=0)
        scatter(axes, seen + np.array([column * pitch, pitch]), data.x[rows, 0], None, rng, **style)
        arrows = 0.3 * migration[rows] * (rng.random((len(rows), 1)) < 0.4)
        scatter(axes, true[rows, :2] + [column * pitch, 0], data.x[rows, 0], arrows, rng, **style)


def picture(scenarios):
    rows = -(-len(scenarios) // COLUMNS)
    figure = Figure(figsize=(3 * COLUMNS, 2.4 * rows), layout="constrained")
    for k, (name, scenario) in enumerate(scenarios.items()):
        axes, simulation = (
            figure.add_subplot(rows, COLUMNS, k + 1, xticks=[], yticks=[]),
            scenario.simulate(0),
        )
        (draw_tissue if simulation.data.spatial is not None and len(simulation.data.times) else draw_cells)(
            axes, simulation, np.random.default_rng(0)
        )
        axes.set_aspect("equal", adjustable="datalim")
        axes.set_title(name)
        axes.spines[:].set_color("#c9ced4")
    return figure


if __name__ == "__main__":
    (DOCS / "gallery").mkdir(exist_ok=True)
    page = [INTRO]
    for family, scenarios in FAMILIES.items():
        file = f"gallery/{family.lower().replace(' ', '-')}.png"
        picture(scenarios).savefig(DOCS / file, dpi=90)
        page += [f"## {family}\n", f"![{family}: {', '.join(scenarios)}]({file})\n"]
        page += ["| Name | System | What the snapshots identify |", "|---|---|---|"]
        page += [*(f"| `{name}` | {s.summary} | {s.identifies} |" for name, s in scenarios.items()), ""]
    (DOCS / "gallery.md").write_text("\n".join(page), encoding="utf-8")
