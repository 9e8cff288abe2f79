"""StemID's transcriptome entropy."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from trajbench.core import checks
from trajbench.core.priors import Priors
from trajbench.core.snapshots import Snapshots
from trajbench.core.types import Matrix
from trajbench.estimators.base import setting
from trajbench.estimators.pseudotime.potency import Potency, unusable
from trajbench.estimators.references import cite
from trajbench.fits.fit import Solution
from trajbench.numerics.entropies import downsampled, transcriptome_entropy
from trajbench.numerics.neighbours import rescaled
from trajbench.numerics.preprocessing import is_counts

_PUBLISHED_DEPTH = 3000


@dataclass(frozen=True, kw_only=True)
class StemID(Potency):
    """The entropy of a cell's counts over the genes, as a share of log genes, after equalising depth.

    Parameters
    ----------
    depth
        The total that each cell is brought to. By default 3,000, or the total that 95% of cells reach if that
        is less. Shallower cells are scaled up, and not dropped.
    downsample
        False scales all cells, by default to the median total.
    pseudocount
        Added to every entry.
    """

    name = "stemid"
    citation = "Grün et al. 2016, Cell Stem Cell"
    bibtex = cite("grun2016")

    depth: int | None = setting(None, checks.count)
    downsample: bool = setting(True, checks.flag)
    pseudocount: float = setting(0.1, checks.between(0))

    def why_not(self, data: Snapshots, priors: Priors) -> str | None:
        counts = _counts(data)
        if counts is None or (self.downsample and not is_counts(counts)):
            return "needs raw counts, as counts or spliced, and the data has none"
        return super().why_not(data, priors) or unusable(data, counts)

    def solve(self, data: Snapshots, priors: Priors, rng: np.random.Generator) -> Solution:
        counts = sparse.csr_array(_counts(data), dtype=float)
        totals = counts.sum(axis=1)
        depth = self.depth or np.median(totals)
        if self.downsample:
            depth = self.depth or min(_PUBLISHED_DEPTH, int(np.quantile(totals, 0.05, method="lower")))
            counts, totals = downsampled(counts, depth, rng), np.minimum(totals, depth)
        scores = transcriptome_entropy(rescaled(counts, depth / totals), self.pseudocount)
        return self.scored(data, scores, depth=depth)


def _counts(data: Snapshots) -> Matrix | None:
    return data.spliced if data.counts is None else data.counts
