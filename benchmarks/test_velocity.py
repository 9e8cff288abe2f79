"""From counts to the velocity graph, with the principal components, beside scVelo."""

import subprocess
import sys
from itertools import product

import pytest

import trajbench as tb

PEERS = {
    "velocyto": "peer:scvelo-steady-state",
    "scvelo-stochastic": "peer:scvelo-stochastic",
    "scvelo-dynamical": "peer:scvelo-dynamical",
}


ENTRIES = [*product(PEERS, ["trajbench", "scVelo"]), ("scvelo-dynamical", "scvelo-rs")]


@pytest.mark.parametrize("n_cells", [1500, 5000])
@pytest.mark.parametrize(("method", "entrant"), ENTRIES)
def test_beside_scvelo(race, monkeypatch, method, entrant, n_cells):
    """The peers get our principal components, and are spared the neighbours' neighbours in their graph."""
    simulation = tb.simulate("splicing", rng=7, n_cells=n_cells // 100)
    counts, true = simulation.data, simulation.truth.gene_velocity()
    estimator = (
        tb.estimator(method, n_neighbours=30)
        if entrant == "trajbench"
        else tb.estimator(PEERS[method], recurse=False)
    )
    if entrant == "scvelo-rs":
        import scvelo_rs

        for name in ("recover_dynamics", "velocity_graph"):  # its velocity is scVelo's
            monkeypatch.setattr(f"scvelo.tl.{name}", getattr(scvelo_rs.tl, name))
    race(
        f"{method}, {n_cells:,} cells x 400 genes",
        entrant,
        lambda: estimator.fit(tb.Snapshots(spliced=counts.spliced, unspliced=counts.unspliced), rng=0),
        lambda fit: f"correlation {tb.metrics.gene_correlation(fit.gene_velocity(), true):.3f}",
        rounds=1 if entrant != "trajbench" and method == "scvelo-dynamical" else 3,
    )


PROGRAM = """
import re, time
import numpy as np
from scipy import sparse
import trajbench as tb
from trajbench.simulators import Coordinates

# Twenty draws of 100 genes' counts on one course, so that nearly every gene is fitted.
course = tb.simulate("splicing", rng=0, n_cells=1000, observation=Coordinates()).data
rng = np.random.default_rng(0)
spliced, unspliced = (
    sparse.hstack([sparse.csr_array(rng.poisson(0.03 * m).astype("f4")) for _ in range(20)], format="csr")
    for m in (course.spliced, course.unspliced)
)
start = time.perf_counter()
fit = tb.estimator({name!r}).fit(tb.Snapshots(spliced=spliced, unspliced=unspliced, copy=False), rng=0)
peak = int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) * 1024 / 1e6
print(time.perf_counter() - start, peak, len(fit.gene_parameters()))
"""


@pytest.mark.parametrize("method", [*PEERS, "unitvelo"])
def test_memory(record, method):
    seconds, megabytes, fitted = map(
        float, subprocess.check_output([sys.executable, "-c", PROGRAM.format(name=method)]).split()
    )
    record(
        f"{method}, 100,000 cells x 2,000 genes",
        "trajbench",
        seconds,
        megabytes,
        f"{fitted:.0f} genes fitted",
    )
    assert megabytes < 8000
