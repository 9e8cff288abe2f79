"""What the tables and figures are made from, each part computed once."""

from dataclasses import dataclass
from functools import cached_property

import pandas as pd
import xarray as xr

from trajbench.harness import ranking, statistics


@dataclass(frozen=True, eq=False)
class Summary:
    results: xr.Dataset

    @cached_property
    def board(self) -> pd.DataFrame:
        return ranking.leaderboard(self.results)

    @cached_property
    def intervals(self) -> xr.Dataset:
        return statistics.intervals(self.results)

    @cached_property
    def pairs(self) -> pd.DataFrame:
        return statistics.paired(self.results)

    @cached_property
    def ties(self) -> set[tuple[str, str, str, str]]:
        """Scenario, metric and two estimators, in both orders, that a paired test does not tell apart."""
        tied = self.pairs[self.pairs["better"] == ""]
        both = (("first", "second"), ("second", "first"))
        return {row for pair in both for row in tied[["scenario", "metric", *pair]].itertuples(False, None)}

    @property
    def order(self) -> list[str]:
        """The estimators, best first."""
        return list(self.board.index)

    @property
    def methods(self) -> list[str]:
        """Those that are not controls."""
        return list(self.board.index[self.board["family"] != "controls"])

    @property
    def skills(self) -> list[str]:
        """The ranked metrics."""
        return list(self.results["metric"].values[self.results["ranked"].values])
