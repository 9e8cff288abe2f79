"""Text tables as people save them: finding the separator and the header, and reading the numbers."""

import csv
import gzip
import re
import zlib
from collections import Counter
from collections.abc import Sequence
from io import BytesIO
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd

from trajbench.core.errors import InputError
from trajbench.io.columns import name_columns, plain

_SEPARATORS = "\t;|, "  # the comma late, because it may also be the decimal mark
_HEAD_LINES = 200
_NUMBER_LIKE = re.compile(r"[^\w]*\d[\d\s.,']*(?:[eE][-+]?\d+)?[^\w]*")
_DECIMAL_COMMA = re.compile(r"[-+]?\d*,\d+(?:[eE][-+]?\d+)?")
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")


def read_delimited(
    path: Path, known_column: str | None, as_written: Sequence[str | None]
) -> tuple[list[str], pd.DataFrame]:
    """The column names, and the rows indexed by line number. Blank rows and lines above the header go.

    Identifiers and the columns `as_written` stay text, so that clusters 1.1 and 1.10 are two.
    """
    try:
        with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rt", encoding="utf-8-sig") as file:
            text = file.read().removesuffix("\n") + "\n"
    except UnicodeError as error:
        raise InputError("It is not UTF-8 text. Save it as CSV UTF-8.") from error
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"It cannot be read: {error}.") from error
    try:
        separator, header_line, names, width = _layout(text, known_column)
        rows = pd.read_csv(
            BytesIO(text.split("\n", header_line)[-1].encode()),
            sep=separator,
            header=None,
            names=range(width),
            dtype=dict.fromkeys(name_columns(names, as_written), "string"),
            index_col=False,
            skip_blank_lines=False,
            skipinitialspace=True,
            low_memory=False,
        )
    except (pd.errors.ParserError, csv.Error) as error:
        raise InputError(
            f"Its rows do not fit its header: {str(error).strip()} (counted from the header)."
        ) from error
    rows.index += header_line + 1
    for k in rows.select_dtypes(exclude=["number", "bool"]):
        stripped = rows[k].astype("string").str.strip()
        rows[k] = stripped.mask(stripped == "")
    if rows[0].hasnans:
        rows = rows.dropna(how="all")
    if rows.empty:
        raise InputError("It has a header and no rows.")
    return names, rows


def _layout(text: str, known_column: str | None) -> tuple[str, int, list[str], int]:
    """The separator, the header's last line, a name for each column, and the number of columns."""
    head = [line[0] for line in islice(re.finditer(".*\n", text), _HEAD_LINES)]
    for separator in _SEPARATORS:
        reader = csv.reader(head, delimiter=separator, skipinitialspace=True)
        rows = [(reader.line_num, [cell.strip() for cell in row]) for row in reader]
        rows = [(line, row) for line, row in rows if any(row)]
        usual = Counter(len(row) for _, row in reversed(rows)).most_common(1)
        if usual and usual[0][0] > 1:
            break
    else:
        raise InputError("It is empty, or has only one column.")
    filled = max(sum(map(bool, row)) for _, row in rows if len(row) == usual[0][0])
    wide = [k for k, (_, row) in enumerate(rows) if sum(map(bool, row)) >= max(2, filled - 1)] or [0]
    named = [k for k in wide if known_column and plain(known_column) in map(plain, rows[k][1])]
    first = (named or wide)[0]
    (line, names), below = rows[first], [row for _, row in rows[first + 1 :]]
    if not named and all(_NUMBER_LIKE.fullmatch(name) for name in names if name):
        raise InputError(f"Line {line} holds numbers where the column names should be. Add a header row.")
    if below and all(len(row) == len(names) + 1 and row[-1] for row in below):
        names = ["", *names]  # R leaves out the heading of its row names
    width = max(map(len, [names, *below]))
    return separator, line, names + [""] * (width - len(names)), width


def is_numeric(column: pd.Series) -> bool:
    """Whether most of a column's entries are meant as numbers."""
    if pd.api.types.is_numeric_dtype(column):
        return not pd.api.types.is_bool_dtype(column)
    return bool(column.dropna().str.fullmatch(_NUMBER_LIKE).mean() >= 0.5) if column.notna().any() else True


def with_decimal_points(columns: pd.DataFrame) -> pd.DataFrame:
    """Turn decimal commas into points, unless the commas could just as well mark thousands."""
    text = columns.select_dtypes("string")
    entries = text.stack().dropna() if text.size else pd.Series([], dtype="string")
    commas = entries[entries.str.fullmatch(_DECIMAL_COMMA)]
    if commas.empty:
        return columns
    fractions = (columns.select_dtypes("number").fillna(0) % 1 != 0).any(axis=None)
    points = fractions or entries.str.fullmatch(r"[-+]?\d*\.\d+").any()
    if points or commas.str.fullmatch(_THOUSANDS).all():
        raise InputError(
            f"Line {commas.index[0][0]} has {commas.iloc[0]!r}, and its comma could mark decimals or "
            "thousands. Save all numbers with decimal points and no thousands separator."
        )
    columns = columns.copy()
    for k in text:
        columns[k] = text[k].str.replace(r"(?<=\d),(?=\d)|^,", ".", regex=True)
    return columns


def numbers(column: pd.Series, name: str) -> np.ndarray:
    """A column as finite numbers, or an error that names the first entry that is not one."""
    if pd.api.types.is_numeric_dtype(column):
        values = column.to_numpy(dtype=float)
    else:
        values = np.array([_number(entry) for entry in column.fillna("")])
    if len(bad := np.flatnonzero(~np.isfinite(values))):
        entry = column.iloc[bad[0]]
        found = "no value" if pd.isna(entry) else f"{str(entry)!r}, which is not a finite number,"
        raise InputError(
            f"Line {column.index[bad[0]]} has {found} in column {name!r}. Correct or remove that row."
        )
    return values


def _number(text: str) -> float:
    try:
        return float(text.replace("\N{MINUS SIGN}", "-"))
    except ValueError:
        return np.nan
