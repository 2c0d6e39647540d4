"""Ways out, for algorithms that no other primitive expresses. They have no gradient."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from symbind.base import MXNetError
from symbind.graph import TensorType
from symbind.graph.extents import pinned
from symbind.graph.types import BOOL, FLOAT16, FLOAT32, Array
from symbind.ops.primitives.elementwise import where, widen
from symbind.ops.primitives.reductions import reduce_min
from symbind.ops.primitives.tensor import Node, Primitive, Tensor
from symbind.ops.primitives.views import full_like

_STALE = 85  # What a routine finds in its outputs on `ref`, so that a missed write shows.


def _routine_reference(
    *arrays: Array,
    function: Callable[..., int | None],
    results: Sequence[TensorType],
    scalars: Sequence[float],
    batched: bool,
    failure: str,
) -> list[Array]:
    outputs = [np.full(result.shape, _STALE, result.dtype) for result in results]
    if function(*arrays, *outputs, *pinned(tuple(scalars))):
        raise MXNetError(failure)
    return outputs


ROUTINE = Primitive("routine", _routine_reference, multiple=True)


def routine(
    function: Callable[..., int | None],
    inputs: Sequence[Tensor],
    results: Sequence[TensorType],
    scalars: Sequence[float] = (),
    *,
    batched: bool = False,
    failure: str = "",
    only_moves: bool = False,
) -> list[Tensor]:
    """Run plain loops: `function(*input arrays, *output arrays, *scalars)`.

    `ref` calls the function as it is, and `cpu` compiles its source with numba. So it may use
    `math`, NumPy's scalar types, numbers and plain functions of its own module, and indexing with
    integers (`boxes[i]` is a view), but may not allocate or raise: ask for scratch space as another
    result. Outputs start with any contents, and no index is checked. Float16 is seen as float32.

    With `batched`, all arrays share their first axis, and calls may get any part of it. With
    `failure`, the function returns 0, or another integer to raise that message. One that
    `only_moves` elements gets float16 as it is, or as its bits.
    """
    types = tuple(results)
    if not only_moves:
        inputs = [widen(x) for x in inputs]
        types = tuple(TensorType(r.shape, FLOAT32) if r.dtype == FLOAT16 else r for r in types)
    attrs = {
        "function": function,
        "results": types,
        "scalars": tuple(scalars),
        "batched": batched,
        "failure": failure,
    }
    outputs = Node(ROUTINE, inputs, types, attrs).outputs
    return [y.astype(result.dtype) for y, result in zip(outputs, results, strict=True)]


def _pass_if_true(flag: Array, passed: Array) -> int:
    passed[0] = flag[0]
    return 0 if flag[0] else 1


def require(x: Tensor, condition: Tensor, failure: str) -> Tensor:
    """`x`, whose computation raises `failure` unless all of `condition` holds."""
    flag = reduce_min(condition).reshape(1)
    (passed,) = routine(_pass_if_true, [flag], [TensorType((1,), BOOL)], failure=failure)
    return where(passed.reshape(), x, full_like(x, 0))


def _host_reference(*arrays: Array, function: Callable[..., Sequence[Any]]) -> Sequence[Any]:
    return function(*arrays)


HOST = Primitive("host", _host_reference, multiple=True, pure=False)


def on_host(
    function: Callable[..., Sequence[Any]], inputs: Sequence[Tensor], results: Sequence[TensorType]
) -> tuple[Tensor, ...]:
    """Call Python between kernels: `function(*arrays)` returns an array per result.

    It must not keep or change its arguments. The call is never folded or merged with another.
    """
    types = (*(x.type for x in inputs), *results)
    pinned(tuple(type_.shape for type_ in types))  # The function may have kept an extent.
    return Node(HOST, inputs, results, {"function": function}).outputs
