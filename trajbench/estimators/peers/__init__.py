"""The authors' own packages as estimators, for parity tests, benchmarks and suites."""

from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from importlib.util import find_spec
from io import StringIO
from typing import ClassVar
from warnings import catch_warnings

from trajbench.core.errors import InputError

_INSTALL = 'pip install -c constraints.txt -e ".[peers]" && pip install --no-deps -r peers.txt'


class Peer:
    """The first of a peer's bases. It cannot be made unless its `package` is installed."""

    family: ClassVar[str] = "peers"
    package: ClassVar[str]

    def __post_init__(self) -> None:
        super().__post_init__()  # type: ignore[misc]
        if find_spec(self.package) is None:
            raise InputError(f"This peer needs the package {self.package}. In the clone, run: {_INSTALL}")


@contextmanager
def quietly() -> Iterator[None]:
    """Without their progress lines and deprecation warnings."""
    with redirect_stdout(StringIO()), redirect_stderr(StringIO()), catch_warnings(action="ignore"):
        yield
