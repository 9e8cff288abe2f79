"""From cells to pseudotime or fates, neighbours included, beside the authors' packages.

Each entrant runs in a process of its own, after a small fit that loads and compiles it. A peer that is still
running after five minutes is stopped.
"""

import json
import subprocess
import sys

import pytest

CAP = 300
RACES = {
    "dpt": ("peer:scanpy", 2),
    "palantir": ("peer:palantir", 10),
    "slingshot": ("peer:pyslingshot", 10),
    "cellrank-pseudotime": ("peer:cellrank", 10),
}
PROGRAM = """
import json, re, signal, time
import numpy as np
from support import pooled_fork
import trajbench as tb

name, n_cells, cap = {case}
method = tb.estimator(name)

def run(simulation):
    # CellRank has to find its terminal states, by GPCCA.
    priors = simulation.priors.replace(terminal=None, n_states=2) if "cellrank" in name else simulation.priors
    fit = method.fit(simulation.data, priors, rng=0)
    return fit.fates() if "cellrank" in name else (fit.pseudotime(), "fates" in fit.offers and fit.fates())[0]

run(pooled_fork(9000 if name in ("peer:scanpy", "peer:palantir") else 300 if "peer" in name else 2000))
simulation, times = pooled_fork(n_cells, seed=7), []
while len(times) < 7 and sum(times) < 5:
    signal.alarm(cap)
    start = time.perf_counter()
    answer = run(simulation)
    times.append(time.perf_counter() - start)
    signal.alarm(0)
peak = int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) * 1024 / 1e6
if "cellrank" in name:
    true = simulation.truth.fates(repeats=40 if n_cells < 1e6 else 10)
    accuracy = f"fate error {{tb.metrics.total_variation(tb.metrics.match_states(answer, true), true):.3f}}"
else:
    accuracy = f"Spearman {{tb.metrics.spearman(answer, simulation.truth.pseudotime()):.3f}}"
print(json.dumps([np.median(times), peak, accuracy]))
"""


def entered(record, method, name, n_cells):
    """The seconds, and the megabytes of the whole process. A peer that fails has no time."""
    program = PROGRAM.format(case=(name, n_cells, CAP if name != method else 0))
    done = subprocess.run([sys.executable, "-c", program], cwd="tests", capture_output=True, text=True)
    is_too_large = name == "peer:cellrank" and n_cells >= 200_000  # for its dense Schur decomposition
    assert done.returncode in (0, -14) or is_too_large, done.stderr
    if done.returncode == 0:
        seconds, megabytes, accuracy = json.loads(done.stdout.splitlines()[-1])
    elif done.returncode == -14:
        seconds, megabytes, accuracy = CAP, None, "stopped unfinished"
    else:
        seconds, megabytes, accuracy = float("nan"), None, "failed, or did not fit in memory"
    entrant = "trajbench" if name == method else name.removeprefix("peer:")
    record(f"{method}, {n_cells:,} cells", entrant, seconds, megabytes, accuracy)
    return seconds, megabytes


@pytest.mark.parametrize("n_cells", [2000, 20_000, 200_000])
@pytest.mark.parametrize("method", RACES)
def test_beside_the_peer(record, method, n_cells):
    peer, factor = RACES[method]
    ours, theirs = (entered(record, method, name, n_cells)[0] for name in (method, peer))
    assert not theirs < factor * ours


@pytest.mark.parametrize("method", ["dpt", "palantir", "cellrank-pseudotime"])
def test_a_million_cells(record, method):
    assert entered(record, method, method, 1_000_000)[1] < 8000
