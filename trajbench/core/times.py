"""Capture times as people write them: 2, "10", "D10", "day 0", "E9.5", "36h"."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from trajbench.core import checks
from trajbench.core.errors import InputError, listing
from trajbench.core.types import Array

_LABEL = re.compile(r"([^\W\d_]*)[\s_]*(-?\d+(?:\.\d+)?)[\s_]*([^\W\d_]*)")
_SPELLINGS = {
    "min": ("min", "mins", "minute", "minutes"),
    "h": ("h", "hr", "hrs", "hour", "hours"),
    "d": ("d", "day", "days"),
    "w": ("w", "wk", "wks", "week", "weeks"),
}
_UNITS = {word: unit for unit, words in _SPELLINGS.items() for word in words}
_MISSING = {"", "nan", "na", "n/a", "none", "null", "<na>", "nat"}
_HOW_TO_MAP = (
    "Give each a number: time_map={'early': 0, 'late': 2} in Python, or --time-map early=0 --time-map late=2."
)


def parse_times(values: Any, time_map: Mapping[Any, float] | None = None) -> Array:
    """One number for each cell's time label.

    Labels may carry one unit or prefix between them. Anything else must be in `time_map`.
    """
    array = np.asarray(values)
    if array.ndim != 1:
        raise InputError(f"time must hold one value for each cell, but its shape is {array.shape}.")
    if array.dtype.kind in "iuf" and not time_map:
        return checks.finite("time", values)
    labels, index = np.unique(np.char.strip(array.astype(str)), return_inverse=True)
    given = {_key(label): checks.number(f"time_map[{label!r}]", t) for label, t in (time_map or {}).items()}

    numbers, units, unread = np.empty(len(labels)), set(), []
    for k, label in enumerate(labels):
        if _key(label) in given:
            numbers[k] = given[_key(label)]
        elif label.casefold() in _MISSING:
            rows = np.flatnonzero(index == k)
            raise InputError(
                f"The time is missing for {len(rows)} of the cells, first at row {rows[0]}. The times are "
                f"{listing(labels)}. Remove those cells or fill in their time. {_HOW_TO_MAP}"
            )
        elif read := _read(label):
            numbers[k] = read[0]
            units.add(read[1])
        else:
            unread.append(label)
    if unread:
        raise InputError(
            f"Cannot read {listing(unread)} as a time. The times are {listing(labels)}. {_HOW_TO_MAP}"
        )
    # A bare 0 is the same in every unit; any other bare number beside a unit is a guess.
    if len(units - {None}) > 1:
        raise InputError(f"The times mix units: {listing(labels)}. {_HOW_TO_MAP}")
    return numbers[index]


def _key(label: object) -> float | str:
    """A label as a dictionary key under which 2, "2.0" and " 2" are one, as are "Early" and "early"."""
    text = str(label).strip().casefold()
    try:
        return float(text) if np.isfinite(float(text)) else text
    except ValueError:
        return text


def _read(label: str) -> tuple[float, str | None] | None:
    """The number in a label and its unit, or None if it is not one number."""
    key = _key(label)
    if isinstance(key, float):
        return key, "" if key else None
    match = _LABEL.fullmatch(key)
    # "D-2" may be day 2 or day −2.
    if not match or (match[1] and "-" in key):
        return None
    return float(match[2]), "".join(_UNITS.get(word, word) for word in (match[1], match[3]))
