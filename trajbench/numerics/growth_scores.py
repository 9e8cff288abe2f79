"""Waddington-OT's growth prior, from the expression of genes for proliferation and for apoptosis."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.special import expit

from trajbench.core import checks
from trajbench.core.errors import InputError, listing
from trajbench.core.snapshots import Snapshots
from trajbench.core.types import Array
from trajbench.numerics.preprocessing import log_normalised

_LARGEST_Z = 5


def gene_score(data: Snapshots, genes: Sequence[str]) -> Array:
    """(cells,) the mean z-score of the logged expression of `genes`, each clipped at ±5.

    Letter case is ignored, so a human list serves for mouse. Genes that were not measured are left out,
    unless that is most of them.
    """
    if data.genes is None or data.gene_names is None:
        raise InputError("A gene score needs data with a gene matrix and gene_names.")
    wanted = {str(gene).casefold(): gene for gene in ([genes] if isinstance(genes, str) else genes)}
    names = np.array([name.casefold() for name in data.gene_names])
    missing = [gene for key, gene in wanted.items() if key not in names]
    if 2 * len(missing) > len(wanted) or not wanted:
        raise InputError(f"The data lacks {len(missing)} of the {len(wanted)} genes: {listing(missing)}.")
    values = checks.finite(
        "expression", log_normalised(data.genes)[:, np.flatnonzero(np.isin(names, list(wanted)))]
    )
    spread = values.std(axis=0)
    z = (values - values.mean(axis=0)) / np.where(spread > 1e-12 * np.abs(values).max(), spread, np.inf)
    return np.clip(z, -_LARGEST_Z, _LARGEST_Z).mean(axis=1)


def growth_from_scores(proliferation: Any, apoptosis: Any = None, day: float = 1.0) -> Array:
    """Rates for ``Priors(growth=...)``: birth minus death, each a logistic curve from 0.3 to 1.7 a day.

    `day` is the length of a day in the data's time, such as 24 for hours. Without an apoptosis score nothing
    dies.
    """
    rates = 0.3 + 1.4 * expit(4 * (checks.finite("proliferation", proliferation) - 0.25) / 0.5)
    if apoptosis is not None:
        if (scores := checks.finite("apoptosis", apoptosis)).shape != np.shape(rates):
            raise InputError(f"The scores have different shapes, {np.shape(rates)} and {scores.shape}.")
        rates = rates - (0.3 + 1.4 * expit(4 * (scores - 0.1) / 0.2))
    return rates / checks.positive("day", day)
