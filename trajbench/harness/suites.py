"""The built-in suites."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Suite:
    """Which estimators run on which scenarios, and with how many seeds. The controls always run too."""

    summary: str
    scenarios: tuple[str, ...]
    estimators: tuple[str, ...]
    seeds: int


SUITES = {
    "quick": Suite(
        summary="The transport methods on sparse and dense time courses; about two minutes",
        scenarios=("ou", "bistable-sparse", "bistable-dense", "tristable-sparse", "tristable-dense"),
        estimators=("exact-ot", "entropic-ot", "wot", "gwot"),
        seeds=5,
    ),
}
