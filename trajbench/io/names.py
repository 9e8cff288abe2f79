"""Finding the same cells in two files, by name and never by position."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from trajbench.core.errors import InputError, listing
from trajbench.core.types import Array

_BARCODE = r"(?:^|[^A-Za-z])([ACGTN]{4,})x?(?:$|[^A-Za-z])"


def matched(names: Sequence[str], others: Sequence[str], other_file: str) -> Array:
    """For each of `names` its row among `others`, or −1.

    If no name is in both, in any letter case, the barcodes in the names are matched, as ``s1:AAACx`` is to
    ``AAAC-1``.
    """
    ours, theirs = _keys(names, others)
    repeated = ours.duplicated(keep=False) | ours.isin(theirs[theirs.duplicated(keep=False)])
    if (unclear := repeated & ours.isin(theirs.dropna())).any():
        raise InputError(
            f"{unclear.sum():,} cells have names that are ambiguous between it and {other_file}, such as "
            f"{listing(np.asarray(names)[unclear], 3)}. Give each cell one name of its own in both."
        )
    rows = pd.Series(np.arange(len(theirs)), theirs)[(theirs.notna() & ~theirs.duplicated()).to_numpy()]
    return ours.map(rows).fillna(-1).to_numpy(np.intp)


def n_shared(names: Sequence[str], others: Sequence[str]) -> int:
    ours, theirs = _keys(names, others)
    return int(ours.isin(theirs.dropna()).sum())


def as_names(values: pd.Series) -> list[str]:
    """A column as text. Whole numbers that a blank row has made fractional lose their ".0"."""
    return values.convert_dtypes().astype("string").fillna("").tolist()


def _keys(names: Sequence[str], others: Sequence[str]) -> tuple[pd.Series, pd.Series]:
    ours, theirs = (pd.Series(list(some), dtype="string").str.strip() for some in (names, others))
    for keys in ((ours, theirs), (ours.str.casefold(), theirs.str.casefold())):
        if keys[0].isin(keys[1]).any():
            return keys
    return ours.str.extract(_BARCODE)[0], theirs.str.extract(_BARCODE)[0]
