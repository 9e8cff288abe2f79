"""The bibliography of the built-in methods."""

from pathlib import Path

_TEXT = Path(__file__).with_suffix(".bib").read_text(encoding="utf-8")
_ENTRIES = {entry[entry.index("{") + 1 : entry.index(",")]: entry for entry in _TEXT.strip().split("\n\n")}


def cite(*keys: str) -> str:
    """The BibTeX entries with these keys."""
    return "\n\n".join(_ENTRIES[key] for key in keys)
