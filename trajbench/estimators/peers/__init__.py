"""The authors' own packages as estimators, for parity tests, benchmarks and suites."""

from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from importlib.util import find_spec
from io import StringIO
from warnings import catch_warnings

from trajbench.core.errors import InputError

_INSTALL = 'pip install -e ".[peers]" && pip install --no-deps -r peers.txt'


def require(package: str) -> None:
    if find_spec(package) is None:
        raise InputError(f"peer:{package} needs that package. In the clone, run: {_INSTALL}")


@contextmanager
def quietly() -> Iterator[None]:
    """Without their progress lines and deprecation warnings."""
    with redirect_stdout(StringIO()), redirect_stderr(StringIO()), catch_warnings(action="ignore"):
        yield
