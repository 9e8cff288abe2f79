"""The networks and the fields on 2,000 cells and 200 genes, beside their authors' packages, on one core."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import trajbench as tb
from trajbench.estimators.velocity.splicing import off_the_line
from trajbench.metrics import cosine, gene_correlation, relative_error, sign_agreement

HERE = Path(__file__).parent
ONE_CORE = {f"{library}_NUM_THREADS": "1" for library in ("OMP", "OPENBLAS", "MKL", "NUMBA")}


pytestmark = pytest.mark.usefixtures("one_core")


@pytest.fixture(scope="module")
def course():
    """The peers are given our moments of the genes that we fit."""
    simulation, method = tb.simulate("splicing", rng=7, n_cells=20, n_genes=200), tb.estimator("velovi")
    data = simulation.data
    moments = method.moments(data, method.neighbours(data))
    columns, found = method.screened(moments)
    s, rest = off_the_line(moments, columns, found)
    return (
        simulation,
        moments.genes[columns],
        {"u": np.maximum(rest + found["ratio"] * s, 0), "s": s, "x": data.x},
    )


def by_authors(name, folder, **given):
    np.savez(folder / "in.npz", **given)
    python = sys.executable if name == "velovi" else HERE.parent / ".venv-older/bin/python"
    command = [python, HERE / "authors.py", name, folder / "in.npz", folder / "out.npz"]
    subprocess.run(command, env=os.environ | ONE_CORE | {"MPLBACKEND": "agg"}, check=True)
    found = np.load(folder / "out.npz")
    return found["velocity"], float(found["seconds"])


@pytest.mark.parametrize("name", ["veloae", "latentvelo", "velovi", "velovae", "deepvelo", "celldancer"])
def test_network(race, record, course, tmp_path, name):
    simulation, genes, given = course
    problem, true = f"{name}, 2,000 cells x 200 genes", simulation.truth.gene_velocity()[:, genes]

    def accuracy(rates):
        scores = (score(rates, true) for score in (gene_correlation, sign_agreement, cosine))
        return "correlation {:.3f}, sign {:.3f}, cosine {:.3f}".format(*scores)

    def ours(fit):
        if "gene_velocity" in fit.offers:
            return accuracy(fit.gene_velocity()[:, genes])
        return f"cosine in x {cosine(fit.velocity(), simulation.truth.velocity()):.3f}"

    tb.estimator(name).with_preset("smoke").fit(simulation.data, rng=0)
    race(problem, "trajbench", lambda: tb.estimator(name).fit(simulation.data, rng=0), ours, 1, threads=1)
    if name not in ("veloae", "latentvelo"):
        rates, seconds = by_authors(name, tmp_path, **given)
        record(problem, "authors", seconds, None, accuracy(rates), 1)


@pytest.mark.parametrize(("name", "dim"), [("dynamo", 2), ("dynamo", 30), ("graphvelo", 30)])
def test_field(race, record, course, tmp_path, name, dim):
    """From the true velocities with noise of half their size. GraphVelo solves its authors' very problem."""
    simulation, _, given = course
    problem, true = f"{name}, 2,000 cells x {dim} axes", simulation.truth.velocity()[:, :dim]
    given = given | {"x": given["x"][:, :dim]}
    noisy = true + 0.5 * np.sqrt(np.mean(true**2)) * np.random.default_rng(0).normal(size=true.shape)
    data, method = tb.Snapshots(given["x"], velocity=noisy), tb.estimator(name, rescale=name == "dynamo")

    def accuracy(found):
        return f"error {relative_error(found, true):.3f}"

    priors = tb.Priors(root=0, terminal={"end": [1]})
    ours = race(
        problem, "trajbench", lambda: method.fit(data, priors, rng=0).velocity(), accuracy, 3, threads=1
    )
    theirs, seconds = by_authors(name, tmp_path, **given, v=noisy)
    record(
        problem,
        "authors",
        seconds,
        None,
        f"{accuracy(theirs)}; {relative_error(ours, theirs):.1g} from ours",
        1,
    )
