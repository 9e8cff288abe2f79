"""A short vector of floats for numba loops, held in registers.

numba vectorises only innermost loops over memory. Sparse products with several columns, and distances to a
block of points, need sums that stay in registers. LLVM splits a vector to suit any processor.
"""

import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, overload, register_model

_CONTRACT = ("contract",)


class Lanes(types.Type):
    def __init__(self, dtype: Any, count: int) -> None:
        self.dtype, self.count = dtype, count
        super().__init__(f"Lanes({dtype} x {count})")


@register_model(Lanes)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        single = manager.lookup(lanes.dtype).get_value_type()
        super().__init__(manager, lanes, ir.VectorType(single, lanes.count))


def width(count: int) -> tuple[int, ...]:
    """The argument that tells a kernel its number of lanes. A tuple's length is known when it is compiled."""
    return (0,) * count


def _address(context: Any, builder: Any, array: Any, value: Any, offset: Any, lanes: Lanes) -> Any:
    start = builder.gep(context.make_array(array)(context, builder, value).data, [offset])
    return builder.bitcast(start, context.get_value_type(lanes).as_pointer())


def _as_lanes(context: Any, builder: Any, value: Any, kind: Any, lanes: Lanes) -> Any:
    if isinstance(kind, Lanes):
        return value
    empty = ir.Constant(context.get_value_type(lanes), ir.Undefined)
    first = builder.insert_element(empty, context.cast(builder, value, kind, lanes.dtype), ir.IntType(32)(0))
    return builder.shuffle_vector(first, empty, ir.VectorType(ir.IntType(32), lanes.count)(None))


@intrinsic
def load(_: Any, array: Any, offset: Any, width: Any) -> Any:
    """The entries of a C-contiguous array from a flat offset. Bounds are not checked."""
    lanes = Lanes(array.dtype, len(width))

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, array, values[0], values[1], lanes), align=4)

    return (lanes(array, types.intp, width), build) if array.layout == "C" else None


@intrinsic
def store(_: Any, array: Any, offset: Any, lanes: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        builder.store(values[2], _address(context, builder, array, values[0], values[1], lanes), align=4)

    return (types.void(array, types.intp, lanes), build) if array.layout == "C" else None


@intrinsic
def zeros(_: Any, array: Any, width: Any) -> Any:
    """Zeros of the array's type."""
    lanes = Lanes(array.dtype, len(width))
    return lanes(array, width), lambda context, *_: context.get_value_type(lanes)(None)


@intrinsic
def below(_: Any, lanes: Any, limit: Any) -> Any:
    """An integer whose bit k says whether lane k is below the limit, or below the limit's lane k."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        flags = builder.fcmp_ordered("<", values[0], _as_lanes(context, builder, values[1], limit, lanes))
        return builder.zext(builder.bitcast(flags, ir.IntType(lanes.count)), ir.IntType(64))

    return types.uint64(lanes, limit), build


def _define(operation: Any, instruction: str) -> None:
    """Arithmetic of lanes with lanes or with a number."""

    @intrinsic
    def apply(_: Any, left: Any, right: Any) -> Any:
        def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            other = _as_lanes(context, builder, values[1], right, left)
            return getattr(builder, instruction)(values[0], other, flags=_CONTRACT)

        return left(left, right), build

    @overload(operation, strict=False)
    def _(left: Any, right: Any) -> Any:
        return (lambda left, right: apply(left, right)) if isinstance(left, Lanes) else None


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
