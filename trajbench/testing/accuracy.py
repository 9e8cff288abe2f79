"""The accuracy gate, for one's own method in one's own tests."""

from pathlib import Path

from trajbench.harness import gate
from trajbench.harness.entrants import Estimators
from trajbench.harness.runner import Options
from trajbench.harness.suite import plan


def check_accuracy(
    estimators: Estimators,
    baseline: str | Path,
    *,
    update: bool = False,
    suite: str | Path = "gate",
    jobs: int | None = None,
) -> None:
    """Raise AssertionError, naming each score that is worse than in the file `baseline`.

    `update` measures the baseline and writes the file instead. The rest is as in `trajbench.run`.
    """
    planned, options = plan(suite, estimators), Options(jobs=jobs)
    if update:
        gate.update(planned, Path(baseline), options)
    elif faults := gate.check(planned, Path(baseline), options).faults:
        raise AssertionError("\n".join(faults))
