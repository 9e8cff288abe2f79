"""From data to fates at the size of an atlas. Each runs in a new process, whose whole memory is counted."""

import subprocess
import sys

import pytest

CASES = {
    "wot, 39 times x 6,411 cells": ("wot", {"epsilon": 0.05}, 39, 6411, 4),
    "moscot, 2 x 100,000 cells": ("moscot", {"epsilon": 0.05}, 2, 100_000, 4),
    "moscot-lowrank, 2 x 1,000,000 cells": ("moscot-lowrank", {}, 2, 1_000_000, 8),
    "gwot, 10 times x 2,000 cells": ("gwot", {}, 10, 2000, 4),
}
PROGRAM = """
import re
import time
import numpy as np
from support import clusters, course
import trajbench as tb
from trajbench.simulators import Lift

name, settings, n_times, n_cells = {case}
if n_times == 2:
    data = course(clusters(n_cells))
    priors = tb.Priors(terminal={{"a": n_cells + np.arange(50), "b": n_cells + np.arange(50, 100)}})
else:
    seen = {{}} if name == "gwot" else {{"observation": Lift(n_genes=30, noise=0.1)}}
    simulation = tb.simulate("tree", rng=0, n_times=n_times, n_cells=n_cells, **seen)
    data, priors = simulation.data, simulation.priors
start = time.perf_counter()
fates = tb.estimator(name, **settings).fit(data, priors, rng=0).fates()
assert np.allclose(fates.sum(axis=1), 1)
peak = int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) * 1024 / 1e9
print(time.perf_counter() - start, peak)
"""


@pytest.mark.parametrize("case", CASES)
def test_memory(race, case):
    def run():
        program = PROGRAM.format(case=CASES[case][:4])
        return tuple(
            map(float, subprocess.check_output([sys.executable, "-c", program], cwd="tests").split())
        )

    _, gigabytes = race(
        case,
        "trajbench",
        run,
        lambda found: "{:.0f} s from data to fates; {:.2f} GB in all".format(*found),
        rounds=1,
    )
    assert gigabytes < CASES[case][4]
