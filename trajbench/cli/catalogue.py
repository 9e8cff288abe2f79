"""What `trajbench list` prints."""

from collections.abc import Callable

from rich.console import Console
from rich.table import Table
from rich.text import Text

from trajbench.core import registry


def show(topic: str) -> None:
    table = Table(topic.capitalize(), "", box=None, pad_edge=False)
    table.columns[0].no_wrap = True
    for name, summary in _TOPICS[topic]().items():
        table.add_row(Text(name), Text(summary))
    Console().print(table, "")


def _estimators() -> dict[str, str]:
    made = map(registry.estimator, registry.estimator_names())
    return {e.name: f"({e.family}) {(e.__doc__ or '').partition(chr(10))[0]}" for e in made}


def _scenarios() -> dict[str, str]:
    return {name: s.summary for name, s in registry.scenarios().items()}


def _metrics() -> dict[str, str]:
    from trajbench.harness.scores import METRICS

    return {name: metric.title + " (ranked)" * metric.ranked for name, metric in METRICS.items()}


def _suites() -> dict[str, str]:
    from trajbench.harness.suites import SUITES

    return {name: suite.summary for name, suite in SUITES.items()}


_TOPICS: dict[str, Callable[[], dict[str, str]]] = {
    "estimators": _estimators,
    "scenarios": _scenarios,
    "metrics": _metrics,
    "suites": _suites,
}
