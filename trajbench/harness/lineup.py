"""The methods that are tried on a user's data, and why the others are not."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import xarray as xr

from trajbench.core import registry
from trajbench.core.priors import Priors
from trajbench.core.snapshots import Snapshots
from trajbench.estimators.base import Estimator
from trajbench.harness.budget import OVER_BUDGET, Budget
from trajbench.harness.cases import ORACLE, Source
from trajbench.harness.entrants import Estimators, labelled, with_controls
from trajbench.harness.results import collect
from trajbench.harness.runner import Records
from trajbench.harness.tasks import Record


@dataclass(frozen=True, eq=False)
class Lineup:
    """By label: the `methods` to run, those of them that the user `named`, and why others are `left_out`."""

    methods: dict[str, Estimator]
    named: frozenset[str]
    left_out: dict[str, str]

    @classmethod
    def of(cls, estimators: Estimators | None, data: Snapshots, priors: Priors, wanted: set[str]) -> Lineup:
        """Those that are named, or else all that apply and give one of the `wanted` outputs. And controls."""
        named = {} if estimators is None else labelled(estimators)
        methods, left_out = {}, {}
        for label, method in with_controls(
            registry.estimator_names() if estimators is None else named
        ).items():
            reason = method.why_not(data, priors)
            if not (reason or wanted & method.offers(data, priors)):
                reason = "gives nothing that is scored or compared here"
            if not reason or label in named:
                methods[label] = method
            elif method.family != "controls":
                left_out[label] = reason
        return cls(methods, frozenset(named), left_out)

    def budget(self, seconds: float | None, usual: float) -> Budget | None:
        """By default there is one only if no method was named."""
        is_open = not self.named and any(method.family != "controls" for method in self.methods.values())
        seconds = (usual if is_open else math.inf) if seconds is None else seconds
        return None if seconds == math.inf else Budget(seconds)

    def results(
        self, groups: Sequence[Sequence[Source]], records: Records, notes: Mapping[str, str], **about: Any
    ) -> xr.Dataset:
        """A method that did not finish a group of cases counts in none of that group."""
        records, methods, left_out = dict(records), dict(self.methods), dict(self.left_out)
        for label in self.methods:
            everywhere = []
            for group in groups:
                keys = [(source.scenario, label, seed) for source in group for seed in source.seeds]
                if not all(key in records for key in keys):
                    records |= dict.fromkeys(keys, Record(status="not applicable", message=OVER_BUDGET))
                everywhere += [records[key] for key in keys]
            if label not in self.named and all(record.status == "not applicable" for record in everywhere):
                reasons = [record.message for record in everywhere]
                left_out[label] = OVER_BUDGET if OVER_BUDGET in reasons else reasons[-1]
                del methods[label]
        kept = {key: record for key, record in records.items() if key[1] in (*methods, ORACLE)}
        results = collect(kept, methods, notes, **about)
        if left_out:
            results = results.assign_coords(absent=list(left_out)).assign(
                left_out=("absent", [*left_out.values()])
            )
        return results
