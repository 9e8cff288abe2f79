"""A trained torch function on arrays, and the list of arithmetic steps that stands for it in a file."""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from trajbench.core.errors import InputError
from trajbench.core.types import Array
from trajbench.numerics.networks import Draws, as_array, evaluated, one_thread

_ROWS = 512  # steps hold shapes, so they run on blocks of one size
# A file may name these of torch's operators, and those that work entry by entry. None has a side effect.
_OPERATORS = (
    "_to_copy addmm alias amax argmin cat constant_pad_nd detach expand index index_select lift_fresh_copy "
    "mean mm permute select slice softplus split split_with_sizes sum t unsqueeze view"
)


@dataclass(frozen=True, eq=False)
class Network:
    """``function(x, t)`` of (points, `width`) and a time, which may be a number or a tensor of one."""

    function: Callable[[Tensor, Any], Tensor]
    width: int
    draws: Draws

    def __call__(self, x: Array, t: float = 0.0) -> Array:
        return evaluated(lambda block: self.function(block, t), self.draws, x)

    def portable(self) -> Recording:
        """Raises TypeError if the function does more than its steps say, as it may by leaving torch."""
        from torch.fx.experimental.proxy_tensor import make_fx

        traced_at, checked_at = np.random.default_rng(0).normal(0, self.width**-0.5, (2, _ROWS, self.width))
        with torch.no_grad(), one_thread():
            traced = make_fx(lambda x, t: self.function(x, t))(*map(self.draws.tensor, (traced_at, 0.3)))
        recording = Recording(_steps(traced))
        if not np.allclose(recording(checked_at, 0.9), self(checked_at, 0.9), rtol=1e-2, atol=1e-3):
            raise TypeError("a network that computes outside torch")
        return recording


@dataclass(frozen=True, eq=False)
class Recording:
    """Each step is an array, or an operator's name, arguments and keywords. The last gives the result.

    Values are numbered from x and t, and an argument ``{"value": k}`` is the one with that number.
    """

    steps: list[Any]

    def __call__(self, x: Array, t: float = 0.0) -> Array:
        blocks = np.pad(x.astype(np.float32), [(0, -len(x) % _ROWS), (0, 0)]).reshape(-1, _ROWS, x.shape[1])
        with one_thread():
            found = [self._run(torch.from_numpy(block), torch.tensor(t).float()) for block in blocks]
        return np.concatenate(found, dtype=float)[: len(x)]

    def _run(self, *inputs: Tensor) -> Array:
        values: list[Any] = list(inputs)

        def filled(argument: Any) -> Any:
            if isinstance(argument, dict):
                return values[argument["value"]]
            return list(map(filled, argument)) if isinstance(argument, list) else argument

        for step in self.steps:
            if isinstance(step, np.ndarray):
                values.append(torch.from_numpy(step))
            else:
                name, arguments, keywords = step
                values.append(_operator(name)(*filled(arguments), **keywords))
        return as_array(values[-1])


def _operator(name: str) -> Any:
    if name == "item":
        return operator.getitem
    family, _, form = name.partition(".")
    found = getattr(getattr(torch.ops.aten, family, None), form, None)
    if found is None or not (
        family in _OPERATORS.split() or torch.Tag.pointwise in getattr(found, "tags", ())
    ):
        raise InputError(f"A saved network may not use the operator {name!r}.")
    return found


def _steps(traced: Any) -> list[Any]:
    traced.graph.eliminate_dead_code()
    numbers = {node: k for k, node in enumerate(traced.graph.nodes)}

    def plain(argument: Any) -> Any:
        if isinstance(argument, torch.fx.Node):
            return {"value": numbers[argument]}
        return list(map(plain, argument)) if isinstance(argument, list | tuple) else argument

    steps: list[Any] = []
    for node in list(numbers)[2:]:
        if node.op == "get_attr":
            steps.append(as_array(getattr(traced, node.target)))
        elif node.op == "output":
            steps.append(["alias.default", plain(node.args), {}])
        else:
            name = "item" if node.target is operator.getitem else str(node.target).removeprefix("aten.")
            steps.append([name, plain(node.args), dict(node.kwargs)])
    return steps
