"""One look for all figures, at the width of a journal's page."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from io import BytesIO
from itertools import cycle
from typing import Any

import matplotlib
import xarray as xr
from matplotlib.figure import Figure

WIDTH = 7.0  # inches: two columns
GREY = "#7d8791"
# Okabe and Ito's colours, which colour-blind readers can tell apart.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
_MARKERS = "osD^vP<X>*p"
_SETTINGS: Any = {
    "font.size": 8,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "text.parse_math": False,  # a label is text, whatever signs it holds
    "pdf.fonttype": 42,  # journals refuse Type 3 fonts
    "svg.fonttype": "none",
    "svg.hashsalt": "trajbench",
}
_NO_DATE = {"svg": {"Date": None, "Creator": None}, "pdf": {"CreationDate": None}, "png": {}}


@contextmanager
def styled() -> Iterator[None]:
    with matplotlib.rc_context(_SETTINGS):
        yield


def rendered(figure: Figure, form: str, dpi: int = 300) -> bytes:
    """The same bytes each time. Call it inside `styled`."""
    buffer = BytesIO()
    figure.savefig(buffer, format=form, dpi=dpi, metadata=_NO_DATE[form])
    return buffer.getvalue()


def looks(results: xr.Dataset, labels: Sequence[str]) -> dict[str, dict[str, Any]]:
    """A colour and a marker for each estimator. Controls are grey."""
    family, colours = results["family"].to_series(), cycle(_COLOURS)
    return {
        label: {"color": GREY if family[label] == "controls" else next(colours), "marker": marker}
        for label, marker in zip(labels, cycle(_MARKERS), strict=False)
    }
