"""The authors' own packages as estimators, for parity tests, benchmarks and suites."""

from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from importlib.util import find_spec
from io import StringIO
from warnings import catch_warnings

from trajbench.core.errors import InputError


def require(package: str) -> None:
    if find_spec(package) is None:
        raise InputError(f'peer:{package} needs that package. In the clone, run: pip install -e ".[peers]"')


@contextmanager
def quietly() -> Iterator[None]:
    """Without their progress lines and deprecation warnings."""
    with redirect_stdout(StringIO()), catch_warnings(action="ignore"):
        yield
