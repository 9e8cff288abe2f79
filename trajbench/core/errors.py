"""The named failures."""

from collections.abc import Iterable
from difflib import get_close_matches


class TrajbenchError(Exception):
    """Base of every error that trajbench raises on purpose."""


class InputError(TrajbenchError, ValueError):
    """The data, a prior or a setting cannot be used."""


class TooLarge(InputError, MemoryError):
    """The work would not fit in memory, and was not started."""


class NotOffered(TrajbenchError):
    """A fit was asked for something that its method does not give."""


class BadAnswer(TrajbenchError):
    """A method gave something that cannot be scored."""


class NotConverged(TrajbenchError):
    """A solver missed its tolerance."""


def listing(values: Iterable[object], most: int = 12) -> str:
    """Quote some values for a message, and count the rest."""
    items = [repr(str(value)) for value in values]
    rest = f" and {len(items) - most} more" if len(items) > most else ""
    return ", ".join(items[:most]) + rest


def unknown_name(kind: str, name: object, valid: Iterable[str]) -> InputError:
    """The error for a misspelt name, with the nearest valid one."""
    names = {str(item).casefold(): str(item) for item in valid}
    nearest = get_close_matches(str(name).casefold(), names, n=1, cutoff=0.5)
    hint = f" Did you mean {names[nearest[0]]!r}?" if nearest else ""
    choices = f"Choose from {listing(names.values(), most=30)}." if names else "There are none."
    return InputError(f"Unknown {kind} {name!r}.{hint} {choices}")
