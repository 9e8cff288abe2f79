"""Values and objects of declared kinds in a NumPy archive: arrays, and one JSON text that joins them.

Nothing in it is code. Reading makes only the classes that the reader declares, and only fills in their
declared attributes.
"""

import json
from collections.abc import Mapping
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import numpy as np
from scipy import sparse

from trajbench.core.types import Array
from trajbench.io.files import atomically

# For each kind's name, where its class is and the attributes that are kept.
Kinds = Mapping[str, tuple[str, str]]
_COLLECTIONS = {"list": list, "tuple": tuple}
_LARGE, _MOSTLY_ZERO = 100_000, 0.25


class Writer:
    """An object with a method `portable` is stored as what that returns."""

    def __init__(self, kinds: Kinds) -> None:
        self._kinds = {home: (name, kept.split()) for name, (home, kept) in kinds.items()}
        self._arrays: dict[str, Any] = {}
        self._objects: list[Any] = []
        self._seen: dict[int, tuple[Any, Any]] = {}  # it holds the value too, so that its id stays its own

    def add(self, value: Any) -> Any:
        """The value as JSON. Raises TypeError if it has no stored form."""
        if value is None or isinstance(value, np.generic | bool | int | float | str):
            return value.item() if isinstance(value, np.generic) else value
        if isinstance(value, list | tuple):
            return {"list" if isinstance(value, list) else "tuple": list(map(self.add, value))}
        if isinstance(value, Mapping):
            return {"dict": [list(map(self.add, item)) for item in value.items()]}
        if isinstance(value, slice):
            return {"slice": list(map(self.add, (value.start, value.stop, value.step)))}
        if id(value) not in self._seen:
            self._seen[id(value)] = value, self._shared(value)
        return self._seen[id(value)][1]

    def _shared(self, value: Any) -> Any:
        if sparse.issparse(value):
            matrix = sparse.csr_array(value)
            parts = matrix.data, matrix.indices, matrix.indptr
            return {"sparse": [*map(self._array, parts), list(map(int, matrix.shape))]}
        if isinstance(value, np.ndarray) and not value.dtype.hasobject:
            is_table = value.ndim == 2 and value.size > _LARGE and value.dtype.kind == "f"
            if is_table and np.count_nonzero(value) < _MOSTLY_ZERO * value.size:
                return {"dense": self._shared(sparse.csr_array(value))}
            return {"array": self._array(value)}
        if hasattr(value, "portable"):
            return self.add(value.portable())
        home = f"{type(value).__module__}:{type(value).__qualname__}".removeprefix("trajbench.")
        if home not in self._kinds:
            raise TypeError(f"an object of the class {type(value).__name__}")
        kind, names = self._kinds[home]
        kept = {name.lstrip("_"): self.add(vars(value)[name]) for name in names if name in vars(value)}
        self._objects.append([kind, kept])
        return {"object": len(self._objects) - 1}

    def _array(self, array: Array) -> str:
        self._arrays[name := str(len(self._arrays))] = array
        return name

    def write(self, path: Path, contents: Mapping[str, Any]) -> None:
        """`contents` are results of `add`."""
        text = json.dumps({**contents, "objects": self._objects}).encode()
        path.parent.mkdir(parents=True, exist_ok=True)
        with atomically(path) as draft, draft.open("wb") as file:
            np.savez(file, contents=np.frombuffer(text, np.uint8), **self._arrays)


class Reader:
    def __init__(self, path: Path, kinds: Kinds) -> None:
        with path.open("rb") as file, np.load(file, allow_pickle=False) as archive:
            self._arrays = dict(archive)
        self.contents = json.loads(self._arrays["contents"].tobytes())
        self._kinds, self._made = kinds, dict[int, Any]()

    def value(self, stored: Any) -> Any:
        """The inverse of `Writer.add`."""
        if not isinstance(stored, dict):
            return stored
        ((form, inner),) = stored.items()
        match form:
            case "array":
                return self._arrays[inner]
            case "sparse":
                matrix = sparse.csr_array(tuple(self._arrays[name] for name in inner[:3]), tuple(inner[3]))
                matrix.check_format()
                return matrix
            case "dense":
                return self.value(inner).toarray()
            case "dict":
                return {self.value(key): self.value(item) for key, item in inner}
            case "slice":
                return slice(*inner)
            case "object":
                return self._object(inner)
        return _COLLECTIONS[form](map(self.value, inner))

    def _object(self, number: int) -> Any:
        if number not in self._made:
            kind, kept = self.contents["objects"][number]
            home, names = self._kinds[kind]
            made = self._made[number] = object.__new__(resolve_name(f"trajbench.{home}"))
            for name in names.split():
                if name.lstrip("_") in kept:
                    vars(made)[name] = self.value(kept[name.lstrip("_")])
        return self._made[number]
