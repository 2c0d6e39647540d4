"""An ONNX graph in the making: values that point at their inputs, and have no names yet."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from onnx import helper

from symbind.base import MXNetError
from symbind.graph import DType, Shape, topological_order
from symbind.graph.extents import at_least, is_symbolic, same
from symbind.graph.types import INT64, Array
from symbind.ops.primitives import broadcast_shapes

OPSET = 18
INPUT, CONSTANT = "Input", "Constant"
EXTENTS = "Extents"  # `numbers` that are symbolic, until `measures` computes them


class NoOnnxForm(MXNetError):
    """Something that runs here, and that ONNX cannot express."""


@dataclass(eq=False, repr=False)
class Value:
    """An input, a constant, or the last output of an ONNX node that has `output` + 1 of them."""

    kind: str
    inputs: tuple[Value, ...]
    shape: Shape
    dtype: DType
    attrs: Mapping[str, Any]
    layer: str = ""
    output: int = 0

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def array(self) -> Array | None:
        """The elements of a constant."""
        return self.attrs["value"] if self.kind == CONSTANT else None

    @property
    def number(self) -> float | None:
        """The element of a constant that has just one."""
        return self.attrs["value"].item() if self.kind == CONSTANT and self.size == 1 else None


def constant(value: ArrayLike, dtype: DType | None = None, layer: str = "") -> Value:
    """A number, or those of a flat tuple, may be symbolic."""
    if is_symbolic(value):
        numbers = value if isinstance(value, tuple) else (value,)
        shape = (len(numbers),) if numbers is value else ()
        return cast(Value(EXTENTS, (), shape, INT64, {"numbers": numbers}, layer), dtype or INT64)
    array = np.asarray(value, dtype)
    return Value(CONSTANT, (), array.shape, array.dtype, {"value": array}, layer)


def ints(numbers: Iterable[int]) -> Value:
    return constant(tuple(numbers), INT64)


def iota(count: int) -> Value:
    return apply("Range", *(constant(n, INT64) for n in (0, count, 1)), shape=(count,))


def apply(
    kind: str, *inputs: Value, shape: Shape | None = None, dtype: DType | None = None, **attrs: Any
) -> Value:
    """A node. By default its inputs broadcast, and it has the element type of the last one."""
    shape = broadcast_shapes(*(x.shape for x in inputs)) if shape is None else shape
    return Value(kind, inputs, shape, inputs[-1].dtype if dtype is None else dtype, attrs)


def restate(kind: str, x: Value, *others: Value, shape: Shape, **attrs: Any) -> Value:
    """A node that makes another shape of the elements of `x`, as `others` direct."""
    return Value(kind, (x, *others), shape, x.dtype, attrs)


def cast(x: Value, dtype: DType) -> Value:
    if x.dtype == dtype:
        return x
    if x.array is not None:
        return constant(x.array.astype(dtype), layer=x.layer)
    if x.kind == EXTENTS and x.dtype == INT64:
        return replace(x, dtype=dtype)
    return apply("Cast", x, dtype=dtype, to=helper.np_dtype_to_tensor_dtype(dtype))


def reshape(x: Value, shape: Shape) -> Value:
    if x.kind == "Reshape":
        x = x.inputs[0]
    if same(x.shape, shape):
        return x
    if x.array is not None and not is_symbolic(shape):
        return constant(x.array.reshape(shape), layer=x.layer)
    if x.kind == EXTENTS:
        return replace(x, shape=shape)
    # Where they serve, 0 for "as it is" and -1 for "the rest" spare the arithmetic.
    free = [axis for axis, extent in enumerate(shape) if is_symbolic(extent)]
    kept = [a for a in free if same(x.shape[a : a + 1], (shape[a],)) and at_least(shape[a]) > 0]
    if len(free) > len(kept) + 1 or any(same(extent, 0) for extent in shape):
        return restate("Reshape", x, ints(shape), shape=shape, allowzero=1)
    spelt = (0 if axis in kept else -1 if axis in free else n for axis, n in enumerate(shape))
    return restate("Reshape", x, ints(spelt), shape=shape)


def expand(x: Value, shape: Shape) -> Value:
    """`x`, repeated along its axes of extent 1. It has the rank of `shape`."""
    growth = tuple(new if same(old, 1) else 1 for old, new in zip(x.shape, shape, strict=True))
    return x if all(same(n, 1) for n in growth) else restate("Expand", x, ints(growth), shape=shape)


def values_of(outputs: Iterable[Value]) -> list[Value]:
    """Every value that `outputs` depend on, each after its inputs."""
    return topological_order(outputs, lambda value: value.inputs)


def credit_layers(outputs: Iterable[Value]) -> None:
    """Give each value that belongs to no layer to that of its first user."""
    unnamed = {value for value in values_of(outputs) if not value.layer}
    for value in reversed(values_of(outputs)):
        for x in unnamed.intersection(value.inputs):
            x.layer = value.layer


def rewrite(outputs: Sequence[Value], rule: Callable[[Value, Value], Value]) -> list[Value]:
    """The graph of `rule(old, new)` for each value, where `new` is `old` on its new inputs."""
    moved: dict[Value, Value] = {}
    for old in values_of(outputs):
        inputs = tuple(moved[x] for x in old.inputs)
        moved[old] = rule(old, old if inputs == old.inputs else replace(old, inputs=inputs))
    return [moved[output] for output in outputs]
