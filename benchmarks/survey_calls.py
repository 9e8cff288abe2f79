"""One row of the survey through the API, in a new process whose cache of compiled code is empty."""

import json
import sys
import time
from pathlib import Path
from statistics import median

START = time.perf_counter()
_ENOUGH_SECONDS, _MOST_ROUNDS = 0.5, 9


def cost(call):
    """The median seconds of a few calls, and the most megabytes that one added."""
    from trajbench.execution.clock import Clock

    with Clock().fitting() as first:  # which leaves out any further compilation
        call()
    times = [first.seconds]
    while sum(times) < _ENOUGH_SECONDS and len(times) < _MOST_ROUNDS:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return median(times), first.peak_mb


def main(kind, name, folder):
    import survey_cases as cases

    kind, folder, row = cases.KINDS[kind], Path(folder), {}
    if warm_up := kind.warm_up(name, folder):
        warm_up()
    else:
        kind.call(name, 1, folder)()
        row["cold"] = time.perf_counter() - START
    row["warm"], row["megabytes"] = cost(kind.call(name, 1, folder))
    row["tenfold"], row["tenfold_megabytes"] = cost(kind.call(name, 10, folder))
    if peer := kind.peer(name, 1, folder):
        row["peer"], call = peer
        call()
        row["peer_warm"], row["peer_tenfold"] = cost(call)[0], cost(kind.peer(name, 10, folder)[1])[0]
    print(json.dumps(row))


if __name__ == "__main__":
    main(*sys.argv[1:])
