"""One graph for inputs of any size, from the graphs for a few sizes.

Those must have the same nodes. Each number that differs between them is found to be a linear
function of an extent, or of a product of extents, and is computed from that at run time.
"""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from fractions import Fraction
from typing import Any

import numpy as np

from symbind.formats.onnx.export import values as V
from symbind.formats.onnx.export.values import NoOnnxForm, Value
from symbind.graph import DType
from symbind.graph.types import FLOAT64, INT64
from symbind.ops import primitives as P
from symbind.ops.primitives import Node, Tensor

# What one quantity is in each of the graphs.
Series = tuple[Any, ...]

_MOST_FACTORS = 3
_MOST_COMBINED_EXTENTS = 32
_MOST_VARYING_ELEMENTS = 64


def varying_nodes(graphs: Sequence[Sequence[Tensor]]) -> set[Node]:
    """The nodes, of all these graphs, that depend on the size of an input."""
    varying: set[Node] = set()
    for twins in zip(*map(P.nodes_of, graphs), strict=False):
        first = twins[0]
        if any(node.primitive is not first.primitive for node in twins):
            raise _tied_to_size(first.layer)
        is_reached = any(x.node in varying for x in first.inputs)
        if is_reached or not all(_are_alike(first, node) for node in twins[1:]):
            varying.update(twins)
    return varying


def _are_alike(a: Node, b: Node) -> bool:
    if [y.type for y in a.outputs] != [y.type for y in b.outputs]:
        return False
    if a.primitive is P.CONSTANT:
        return bool(a.attrs["value"].tobytes() == b.attrs["value"].tobytes())
    return a.attrs == b.attrs


def _tied_to_size(layer: str) -> NoOnnxForm:
    return NoOnnxForm(f"what the layer {layer!r} does changes with the size of the input")


def generalize(
    inputs: Sequence[Sequence[Value]], outputs: Sequence[Sequence[Value]]
) -> list[Value]:
    """The outputs of the first graph, made to hold for all sizes of its inputs."""
    graphs = [V.values_of(values) for values in outputs]
    twins = {values[0]: values for values in zip(*graphs, strict=False)}
    extents = _Extents()
    for values in zip(*inputs, strict=True):
        extents.learn(values[0], values)

    def operand(user: Value, old: Value, new: Value) -> Value:
        if old.array is None:
            return new
        is_shape = user.kind == "Reshape" and not user.attrs
        if (computed := extents.constant(twins[old], is_shape)) is None:
            raise _tied_to_size(user.layer)
        return computed

    def rule(old: Value, new: Value) -> Value:
        if len({_signature(value) for value in twins.get(old, ())}) != 1:
            raise _tied_to_size(old.layer)
        if old.inputs:
            pairs = zip(old.inputs, new.inputs, strict=True)
            new = replace(new, inputs=tuple(operand(old, *pair) for pair in pairs))
            extents.learn(new, twins[old])
        return new

    results = V.rewrite(outputs[0], rule)
    results = [operand(old, old, new) for old, new in zip(outputs[0], results, strict=True)]
    V.credit_layers(results)
    return results


def _signature(value: Value) -> tuple[object, ...]:
    attrs = () if value.kind == V.CONSTANT else tuple(value.attrs.items())
    return value.kind, len(value.inputs), len(value.shape), value.dtype, attrs


class _Extents:
    """The extents that vary, each with the earliest value that has it."""

    def __init__(self) -> None:
        self._read: dict[Series, Value] = {}
        self._number = functools.cache(self._fit)

    def learn(self, value: Value, twins: Sequence[Value]) -> None:
        for axis, series in enumerate(zip(*(twin.shape for twin in twins), strict=True)):
            if len(set(series)) > 1 and series not in self._read:
                span = {"start": axis, "end": axis + 1}
                self._read[series] = Value("Shape", (value,), (1,), INT64, span)

    def constant(self, twins: Sequence[Value], is_shape: bool) -> Value | None:
        """A value that equals each of these constants in its graph, if one can be found."""
        first, arrays = twins[0], [twin.attrs["value"] for twin in twins]
        if any(twin.shape != first.shape for twin in twins):
            return None
        if all(x is arrays[0] or np.array_equal(x, arrays[0], equal_nan=True) for x in arrays):
            return first
        if first.size > _MOST_VARYING_ELEMENTS:
            return None
        elements = list(zip(*(array.ravel().tolist() for array in arrays), strict=True))
        varies = [len(set(series)) > 1 for series in elements]
        if is_shape and sum(varies) == 1:
            return V.ints(
                -1 if v else series[0] for series, v in zip(elements, varies, strict=True)
            )
        parts = [self._number(series, first.dtype) for series in elements]
        found = [part for part in parts if part is not None]
        if len(found) < len(parts):
            return None
        joined = V.apply("Concat", *found, shape=(len(found),), axis=0) if found[1:] else found[0]
        return V.reshape(joined, first.shape)

    def _fit(self, series: Series, dtype: DType) -> Value | None:
        if len(set(series)) == 1:
            return V.constant(series[:1], dtype)
        if series in self._read:
            return V.cast(self._read[series], dtype)
        if not all(map(math.isfinite, series)):
            return None
        for factors in self._products():
            product = tuple(map(math.prod, zip(*factors, strict=True)))
            extents = (self._read[factor] for factor in factors)
            x = functools.reduce(functools.partial(V.apply, "Mul"), extents)
            if (found := _as_function(series, dtype, product, x)) is not None:
                return V.cast(found, dtype)
        return None

    def _products(self) -> Iterator[tuple[Series, ...]]:
        known = list(self._read)
        yield from zip(known)
        for count in range(2, _MOST_FACTORS + 1):
            yield from itertools.combinations(known[-_MOST_COMBINED_EXTENTS:], count)


def _as_function(series: Series, dtype: DType, known: Series, x: Value) -> Value | None:
    """`a * x + b`, or for floats also `a / x`, where `x` is `known` in each graph."""
    (low, at_low), *_, (high, at_high) = sorted(zip(known, map(Fraction, series), strict=True))
    if low == high:
        return None
    slope = (at_high - at_low) / (high - low)
    offset = at_low - slope * low
    if all(slope * n + offset == y for n, y in zip(known, series, strict=True)):
        scale = math.lcm(slope.denominator, offset.denominator)
        wide = FLOAT64 if dtype.kind == "f" else INT64
        result = V.cast(x, wide)
        steps = ("Mul", slope * scale, 1), ("Add", offset * scale, 0), ("Div", scale, 1)
        for kind, number, neutral in steps:
            if number != neutral:
                result = V.apply(kind, result, V.constant(int(number), wide))
        return result
    if dtype.kind != "f" or low == 0:
        return None
    real, extents = V.cast(x, FLOAT64), np.array(known, FLOAT64)
    rounding = 4 * float(np.finfo(dtype).eps)
    a, b, c = (V.constant(float(number), FLOAT64) for number in (slope, offset, at_low * low))
    if np.allclose(float(slope) * extents + float(offset), series, rounding, 0):
        return V.apply("Add", V.apply("Mul", real, a), b)
    is_reciprocal = np.allclose(float(at_low * low) / extents, series, rounding, 0)
    return V.apply("Div", c, real) if is_reciprocal else None
