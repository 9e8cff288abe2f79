"""The estimators of a run, by label."""

from collections.abc import Mapping, Sequence

from trajbench.core import registry
from trajbench.core.errors import InputError
from trajbench.estimators.base import Estimator
from trajbench.harness.cases import ORACLE

type Estimators = str | Estimator | Sequence[str | Estimator] | Mapping[str, Estimator]


def labelled(chosen: Estimators, known: Mapping[str, Estimator] = {}) -> dict[str, Estimator]:
    """Each estimator under its name, unless a dict gives labels. A name in `known` is taken from there."""
    if isinstance(chosen, Mapping):
        pairs = list(chosen.items())
    else:
        pairs, items = [], [chosen] if isinstance(chosen, str | Estimator) else list(chosen)
        for item in (item for k, item in enumerate(items) if item not in items[:k]):
            if isinstance(item, str) and item in known:
                pairs.append((item, known[item]))
            else:
                estimator = item if isinstance(item, Estimator) else registry.estimator(item)
                pairs.append((estimator.name, estimator))
    estimators: dict[str, Estimator] = {}
    for label, estimator in pairs:
        if not isinstance(estimator, Estimator):
            raise InputError(f"estimators[{label!r}] must be an Estimator, not {estimator!r}.")
        check_label(label, estimator, estimators)
        estimators[label] = estimator
    return estimators


def check_label(label: str, estimator: Estimator, taken: Mapping[str, Estimator]) -> None:
    if not isinstance(label, str) or not label.strip():
        raise InputError(f"A label must be some text, not {label!r}.")
    reserved = label in registry.control_names() and estimator != registry.estimator(label)
    if label in taken or label == ORACLE or reserved:
        raise InputError(f"The label {label!r} is taken. Give each estimator a label of its own.")


def with_controls(chosen: Estimators) -> dict[str, Estimator]:
    """The chosen estimators by label, followed by every control."""
    return labelled(chosen) | labelled(registry.control_names())
