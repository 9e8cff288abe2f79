"""What `trajbench list` prints."""

from collections.abc import Callable

from rich.console import Console
from rich.table import Table
from rich.text import Text

from trajbench.core import registry
from trajbench.core.errors import InputError


def show(topic: str) -> None:
    table = Table(topic.capitalize(), "", box=None, pad_edge=False)
    table.columns[0].no_wrap = True
    for name, summary in _TOPICS[topic]().items():
        table.add_row(Text(name), Text(summary))
    Console().print(table, "")


def _estimators() -> dict[str, str]:
    return {name: _summary(name) for name in (*registry.estimator_names(), *registry.PEERS)}


def _summary(name: str) -> str:
    try:
        estimator = registry.estimator(name)
    except InputError as error:  # a missing peer or a broken entry point must not hide the rest
        return str(error)
    return f"({estimator.family}) {(estimator.__doc__ or '').partition(chr(10))[0]}"


def _scenarios() -> dict[str, str]:
    return {name: s.summary for name, s in registry.scenarios().items()}


def _metrics() -> dict[str, str]:
    from trajbench.harness.scores import METRICS

    return {name: metric.title + " (ranked)" * metric.ranked for name, metric in METRICS.items()}


def _suites() -> dict[str, str]:
    from trajbench.harness.suite_file import BUILT_IN, read

    return {name: read(path).summary for name, path in BUILT_IN.items()}


def _datasets() -> dict[str, str]:
    from trajbench.io.datasets import DATA_SETS

    return {name: f"{entry.summary} ({entry.credit})" for name, entry in DATA_SETS.items()}


_TOPICS: dict[str, Callable[[], dict[str, str]]] = {
    "estimators": _estimators,
    "scenarios": _scenarios,
    "metrics": _metrics,
    "suites": _suites,
    "datasets": _datasets,
}
