"""Digests of objects together with all the code that they can reach.

Functions and classes are followed by the names that they use, so a digest changes with any code that could
change a result, and with no other. Comments, docstrings and line numbers do not count. An installed
package counts by its version.
"""

import dis
import hashlib
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import Field, dataclass, field, fields, is_dataclass
from functools import cache, cached_property
from importlib import import_module, metadata, util
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from trajbench.core import registry

_ANNOTATIONS = {"__annotations__", "__annotate_func__", "__annotations_cache__"}
_IGNORED = {"__doc__", "__module__", "__firstlineno__", "__slotnames__", "_abc_impl", *_ANNOTATIONS}
_DESCRIPTIONS = {"citation", "bibtex"}  # of a class or a dataclass; they change no result
_PLAIN = (type(None), bool, int, float, complex, str, bytes, type(...), range, slice)


@dataclass(frozen=True)
class Fingerprint:
    """`sources` are the modules whose code went into the digest, and `packages` the other ones used."""

    digest: str
    sources: frozenset[str]
    packages: frozenset[str]


@dataclass
class _Node:
    """One function, class or value, with links to the functions, classes and modules in it."""

    hasher: Any = field(default_factory=hashlib.sha256)
    links: list[Any] = field(default_factory=list)
    sources: set[str] = field(default_factory=set)
    packages: set[str] = field(default_factory=set)
    path: list[int] = field(default_factory=list)

    def write(self, *words: Any) -> None:
        self.hasher.update(repr(words).encode())


class Fingerprints:
    """Remembers each function and class that it has read. The `own` packages are read even if installed."""

    def __init__(self, own: Iterable[str] = ()) -> None:
        self._own = {"trajbench", "__main__", *own}  # in a notebook, __main__ seems to be installed
        self._nodes: dict[int, tuple[Any, _Node]] = {}

    def of(self, *values: Any) -> Fingerprint:
        nodes, numbers, total = [_Node()], dict[int, int](), hashlib.sha256()
        self._value(values, nodes[0])
        for node in nodes:  # it grows as the search goes on
            for link in node.links:
                if id(link) not in numbers:
                    numbers[id(link)] = len(nodes)
                    nodes.append(self._node(link))
            total.update(node.hasher.digest() + repr([numbers[id(link)] for link in node.links]).encode())
        sources, packages = (
            frozenset().union(*(getattr(n, k) for n in nodes)) for k in ("sources", "packages")
        )
        total.update(repr(versions(packages)).encode())
        return Fingerprint(total.hexdigest(), sources, packages)

    def _node(self, thing: Any) -> _Node:
        if id(thing) not in self._nodes:
            self._nodes[id(thing)] = thing, (node := _Node())
            if isinstance(thing, FunctionType):
                self._function(thing, node)
            elif isinstance(thing, ModuleType):
                if self._is_source(thing.__name__, node):
                    names = [name for name in dir(thing) if not name.startswith("__")]
                    self._value({name: getattr(thing, name, None) for name in names}, node)
            elif self._is_source(thing.__module__, node):
                members = {k: v for k, v in vars(thing).items() if k not in _IGNORED | _DESCRIPTIONS}
                self._value((thing.__name__, thing.__bases__, dict(sorted(members.items()))), node)
            else:
                node.write(thing.__qualname__)
        return self._nodes[id(thing)][1]

    def _is_source(self, module: str, node: _Node) -> bool:
        """Whether to read this module's code. If not, its name and its package's version stand for it."""
        package = module.partition(".")[0]
        if package in self._own or not _is_installed(package):
            node.sources.add(module)
            file = getattr(sys.modules.get(module), "__file__", None) or ""
            if file.endswith((".so", ".pyd")):
                node.write(file_digest(Path(file)))
            return True
        node.write(module)
        node.packages.add(package)
        return False

    def _value(self, value: Any, node: _Node) -> None:
        if type(value) in _PLAIN:
            node.write(value)
        elif isinstance(value, FunctionType | ModuleType | type):
            node.write("link")
            node.links.append(value)
        elif isinstance(value, np.ndarray) and not value.dtype.hasobject:
            node.write(value.dtype.str, value.shape)
            node.hasher.update(np.ascontiguousarray(value).reshape(-1).view(np.uint8))
        elif id(value) in node.path:
            node.write("cycle", node.path.index(id(value)))
        else:
            parts = self._parts(value)
            node.write(type(value).__name__, len(parts))
            node.path.append(id(value))
            for part in parts:
                self._value(part, node)
            node.path.pop()

    def _parts(self, value: Any) -> list[Any]:
        """What a value is made of, without its caches."""
        if type(value) in (list, tuple):
            return list(value)
        if isinstance(value, set | frozenset):
            return sorted(
                value, key=lambda item: repr(item) if type(item) in _PLAIN else self.of(item).digest
            )
        if isinstance(value, Mapping) and type(value).__module__ == "builtins":
            return list(value.items())
        if isinstance(value, Field):
            # A check only refuses a value, or turns a name into the estimator that the instance then holds.
            return [value.name, value.default, {k: v for k, v in value.metadata.items() if k != "check"}]
        if isinstance(value, MethodType):
            return [value.__func__, value.__self__]
        if isinstance(value, property):
            return [value.fget, value.fset]
        if isinstance(value, cached_property):
            return [value.func]
        if isinstance(value, classmethod | staticmethod):
            return [value.__func__]
        if "__wrapped__" in (state := getattr(value, "__dict__", {})):  # numba, caches and the like
            return [type(value), state["__wrapped__"], state.get("targetoptions")]
        if type(value).__module__.startswith(("numba.core.types", "numba.core.typing")):
            return [str(value)]  # they also hold serial numbers, which depend on what has been compiled
        if is_dataclass(value):
            return [
                type(value),
                *(getattr(value, f.name) for f in fields(value) if f.name not in _DESCRIPTIONS),
            ]
        try:
            recipe = value.__reduce_ex__(4)
        except Exception:
            return [type(value)]
        if isinstance(recipe, str):
            return [type(value), getattr(value, "__module__", None), recipe]
        return [list(part) if isinstance(part, Iterator) else part for part in recipe]

    def _function(self, function: FunctionType, node: _Node) -> None:
        self._value(getattr(function, "__wrapped__", None), node)
        if not self._is_source(function.__globals__.get("__name__") or "builtins", node):
            node.write(function.__qualname__)
            return
        cells = []
        for cell in function.__closure__ or ():
            with suppress(ValueError):  # an empty cell
                cells.append(cell.cell_contents)
        self._value((function.__defaults__, function.__kwdefaults__, cells), node)
        self._code(function.__code__, function.__globals__, node)
        if function is registry.estimator:  # it finds its classes by name
            self._value([type(registry.estimator(name)) for name in registry.built_in_names()], node)

    def _code(self, code: CodeType, scope: dict[str, Any], node: _Node) -> None:
        steps = list(dis.get_instructions(code))
        node.write(code.co_varnames[: code.co_argcount + code.co_kwonlyargcount], code.co_exceptiontable)
        for k, step in enumerate(steps):
            node.write(step.opname)
            if isinstance(step.argval, CodeType):
                self._code(step.argval, scope, node)
                continue
            self._value(step.argval, node)
            if step.opname in ("LOAD_GLOBAL", "LOAD_NAME") and step.argval in scope:
                self._use(scope[step.argval], steps[k + 1 :], node)
            elif step.opname == "IMPORT_NAME":
                level, names = [s.argval for s in steps[:k] if s.opname != "EXTENDED_ARG"][-2:]
                self._import("." * level + step.argval, names, scope.get("__package__"), node)

    def _use(self, value: Any, after: Iterable[dis.Instruction], node: _Node) -> None:
        """Of a module, only the attribute that the code goes on to read."""
        for step in after:
            if not isinstance(value, ModuleType) or not self._is_source(value.__name__, node):
                break
            if step.opname in ("LOAD_ATTR", "LOAD_METHOD"):
                value = getattr(value, step.argval, None)
            elif step.opname != "EXTENDED_ARG":
                break
        self._value(value, node)

    def _import(self, name: str, names: tuple[str, ...] | None, package: str | None, node: _Node) -> None:
        """An import inside a function. One that fails here is left for the task to report."""
        with suppress(Exception):
            name = util.resolve_name(name, package)
            if self._is_source(name, node):
                module = __import__(name, fromlist=names) if names else import_module(name)
                self._value([getattr(module, member) for member in names] if names else module, node)


def file_digest(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def versions(packages: Iterable[str]) -> dict[str, str]:
    """The versions of the distributions that provide these top-level modules."""
    names = {name for package in packages for name in _distributions().get(package, ())}
    return {name: _version(name) for name in sorted(names, key=str.casefold)}


_distributions, _version = cache(metadata.packages_distributions), cache(metadata.version)


@cache
def _is_installed(package: str) -> bool:
    """Whether a top-level module is Python's own or in site-packages. Finding it does not import it."""
    if package in sys.stdlib_module_names:
        return True
    try:
        spec = util.find_spec(package)
    except ImportError, ValueError:
        return False
    places = [spec.origin or "", *(spec.submodule_search_locations or ())] if spec else []
    libraries = {"site-packages", "dist-packages"}
    return any(libraries & set(Path(place).parts) for place in places)
