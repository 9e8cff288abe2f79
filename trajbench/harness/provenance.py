"""Which code a run uses, and making sure that its workers use the same."""

import platform
import subprocess
import sys
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from importlib import import_module, metadata
from pathlib import Path
from typing import Any

import cloudpickle

from trajbench import __version__
from trajbench.core import registry
from trajbench.core.errors import TrajbenchError
from trajbench.harness.fingerprint import Fingerprint, file_digest, versions


@cache
def commit() -> str:
    """The commit of the clone that trajbench runs from, with "-dirty" if it has changes. Else empty."""
    clone = Path(__file__).parents[2]
    if (clone / ".git").exists():
        with suppress(OSError):
            command = [
                "git",
                "-C",
                str(clone),
                "describe",
                "--always",
                "--dirty",
                "--abbrev=12",
                "--exclude=*",
            ]
            return subprocess.run(command, capture_output=True, text=True, check=False).stdout.strip()
    return ""


def versions_used(*prints: Fingerprint) -> str:
    """Python, trajbench and every package that this code reaches."""
    found = versions(package for fingerprint in prints for package in fingerprint.packages)
    found = {"python": platform.python_version(), "trajbench": __version__, **found}
    return ", ".join(f"{name} {version}" for name, version in found.items())


@dataclass(frozen=True)
class Setup:
    """The first call to each worker: load the run's code, and refuse if it is not the same code."""

    folders: list[str]
    files: Mapping[str, str]
    versions: Mapping[str, str]
    registered: bytes

    @classmethod
    def of(cls, prints: Iterable[Fingerprint]) -> Setup:
        """Also arranges that modules which a worker could not import are pickled whole."""
        prints, files, folders = list(prints), {}, set()
        for name in sorted({name for fingerprint in prints for name in fingerprint.sources} - {"__main__"}):
            if (module := sys.modules.get(name)) is None:
                continue
            if not _can_be_imported(name):
                cloudpickle.register_pickle_by_value(module)
            elif file := getattr(module, "__file__", None):
                files[name] = file_digest(Path(file))
                if name.partition(".")[0] != "trajbench":
                    folders.add(str(Path(file).parents[name.count(".") + hasattr(module, "__path__")]))
        registered = b""
        if "trajbench.core.registry" in files:
            with suppress(Exception):
                registered = cloudpickle.dumps(registry.registered())
        return cls(sorted(folders), files, versions(p for f in prints for p in f.packages), registered)

    def __call__(self, *_: Any) -> tuple[None, None]:
        sys.path.extend(folder for folder in self.folders if folder not in sys.path)
        for name, version in self.versions.items():
            if metadata.version(name) != version:
                raise TrajbenchError(f"It has {name} {metadata.version(name)}, and the run has {version}.")
        for name, digest in self.files.items():
            if file_digest(file := Path(str(import_module(name).__file__))) != digest:
                raise TrajbenchError(f"{file} is not the code that the run began with. Run it again.")
        for estimator in cloudpickle.loads(self.registered) if self.registered else ():
            registry.register(estimator)
        return None, None


def _can_be_imported(name: str) -> bool:
    """Whether a new process would find this module. pytest, for one, loads modules that it would not."""
    package = name.partition(".")[0]
    spec = next(filter(None, (finder.find_spec(package, None) for finder in sys.meta_path)), None)
    if spec is None:
        return False
    file = Path(getattr(sys.modules[name], "__file__", None) or "").resolve()
    places = [Path(place).resolve() for place in spec.submodule_search_locations or [spec.origin or ""]]
    return package == "trajbench" or any(file.is_relative_to(place) for place in places)
