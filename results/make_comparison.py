"""Run the suites `full` and `priors`, and keep each task's scores. Stop it, and it resumes from runs/."""

from make_results import write

import trajbench as tb
from trajbench.harness.results import TASK


def tables(results):
    """How each task that applied ended, and its scores. A score that is uninformative has no skill."""
    tasks = results[["family", "status", "cpu_seconds", "peak_mb", "message"]].to_dataframe(list(TASK))
    scores = results[["value", "skill"]].to_dataframe([*TASK, "metric"])
    return {"tasks": tasks.query("status != 'not applicable'"), "scores": scores.dropna(subset="value")}


if __name__ == "__main__":
    for suite in ("full", "priors"):
        for name, table in tables(tb.run(suite, out=f"runs/{suite}")).items():
            write(table, f"{suite}_{name}")
