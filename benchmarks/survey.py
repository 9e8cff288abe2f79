"""Time every estimator, scenario, metric and reader: cold and warm, by API and command, at two sizes.

    python benchmarks/survey.py OUT.csv [KIND or NAME ...]

Each measurement has a process of its own with one thread, and one runs on each core. Rows that are not
named keep what OUT.csv holds.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor, as_completed
from functools import partial
from pathlib import Path

import pandas as pd
import survey_cases as cases
from conftest import processor
from joblib import cpu_count

ONE_THREAD = {f"{library}_NUM_THREADS": "1" for library in ("NUMBA", "OMP", "OPENBLAS", "MKL")}
ONE_THREAD["POT_BACKEND_DISABLE_JAX"] = "1"  # only the peers bring JAX
ONE_THREAD["PYTHONDONTWRITEBYTECODE"] = ""  # an installed package has its bytecode


def timed(words, cache):
    """The seconds that a Python process takes, and what it prints."""
    start = time.perf_counter()
    env = os.environ | ONE_THREAD | {"NUMBA_CACHE_DIR": str(cache)}
    done = subprocess.run([sys.executable, *map(str, words)], env=env, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{words} failed: {done.stderr[-2000:]}")
    return time.perf_counter() - start, done.stdout


def measure(folder, kind, name):
    scratch = Path(tempfile.mkdtemp(dir=folder))
    script = Path(__file__).with_name("survey_calls.py")
    row = json.loads(timed([script, kind, name, folder], scratch / "calls")[1].splitlines()[-1])
    runs = {"command_cold": 1} | ({} if "cold" not in row else {"command_warm": 1, "command_tenfold": 10})
    for column, scale in runs.items():
        if words := cases.KINDS[kind].command(name, scale, folder):
            words = ["-m", "trajbench", *words, "--out", scratch / "out.h5ad", "--overwrite"]
            row[column] = timed(words, scratch / "command")[0]
    shutil.rmtree(scratch)
    return {"kind": kind, "name": name, **row, "processor": processor()}


def main(path, *only):
    everything = [(kind, name) for kind, of in cases.KINDS.items() for name in of.names()]
    wanted = [pair for pair in everything if not only or set(pair) & set(only)]
    rows = pd.read_csv(path).to_dict("records") if Path(path).exists() else []
    rows = {(row["kind"], row["name"]): row for row in rows}
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(cpu_count()) as pool:
        for kind in dict(wanted):
            cases.KINDS[kind].prepare(Path(folder))
        work = partial(measure, Path(folder))
        for future in as_completed([pool.submit(work, *pair) for pair in wanted]):
            if error := future.exception():
                print(error, flush=True)
                continue
            print(row := future.result(), flush=True)
            rows[row["kind"], row["name"]] = row
            table = pd.DataFrame([rows[pair] for pair in everything if pair in rows])
            table.to_csv(path, index=False, float_format="%.3g")
    return any(pair not in rows for pair in wanted)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
