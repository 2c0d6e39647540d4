"""Transposes and broadcasts are put off until an operator needs them done, which few ever do."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

from symbind.formats.onnx.export import values as V
from symbind.formats.onnx.export.values import Value
from symbind.graph import DType, Shape
from symbind.graph.extents import same, typical

Order = tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Held:
    """A tensor of `shape`, whose axis `order[i]` is axis i of `value`, or a broadcast of that."""

    value: Value
    order: Order
    shape: Shape
    _copies: dict[Order, Value] = field(default_factory=dict)  # of `value`, by permutation

    @classmethod
    def of(cls, value: Value, order: Sequence[int] | None = None) -> Held:
        axes = tuple(range(len(value.shape)) if order is None else order)
        return cls(value, axes, tuple(value.shape[axes.index(a)] for a in range(len(axes))))

    @property
    def dtype(self) -> DType:
        return self.value.dtype

    @property
    def distinct(self) -> Shape:
        """`shape`, with 1 along the axes that are broadcast."""
        return Held.of(self.value, self.order).shape

    def places(self, axes: Iterable[int]) -> list[int]:
        """Where axes of the tensor are in `value`."""
        return [self.order.index(axis) for axis in axes]

    def transposed(self, axes: Order) -> Held:
        shape = tuple(self.shape[axis] for axis in axes)
        return replace(self, order=tuple(map(axes.index, self.order)), shape=shape)

    def reshaped(self, shape: Shape) -> Held:
        if same(_long(shape), _long(self.shape)):  # Only axes of extent 1 come or go.
            pairs = zip(self.distinct, self.shape, strict=True)
            kept = iter(n for n, full in pairs if not same(full, 1))
            distinct = tuple(1 if same(extent, 1) else next(kept) for extent in shape)
            return replace(Held.of(V.reshape(self._row_major(), distinct)), shape=shape)
        source = self._row_major() if same(self.distinct, self.shape) else self.whole()
        return Held.of(V.reshape(source, shape))

    def compact(self, order: Sequence[int] | None = None) -> Value:
        """A value with the tensor's axes in `order`, which is not yet broadcast."""
        moves = tuple(self.places(range(len(self.shape)) if order is None else order))
        if moves == tuple(sorted(moves)):
            return self.value
        if (array := self.value.array) is not None:
            return V.constant(array.transpose(moves), layer=self.value.layer)
        if moves not in self._copies:
            shape = tuple(self.value.shape[axis] for axis in moves)
            self._copies[moves] = V.restate("Transpose", self.value, shape=shape, perm=moves)
        return self._copies[moves]

    def whole(self, order: Sequence[int] | None = None) -> Value:
        """A value with all of the tensor's elements, and its axes in `order`."""
        return V.expand(self.compact(order), in_order(self.shape, order))

    def _row_major(self) -> Value:
        """A value of any shape, that has the distinct elements in the tensor's order."""
        long = [
            axis for axis, n in zip(self.order, self.value.shape, strict=True) if not same(n, 1)
        ]
        return self.value if long == sorted(long) else self.compact()


def in_order(shape: Shape, order: Sequence[int] | None) -> Shape:
    return shape if order is None else tuple(shape[axis] for axis in order)


def common_order(operands: Sequence[Held]) -> Order:
    """The order that moves the fewest elements at run time."""
    weights = dict.fromkeys((x.order for x in operands), 0)
    for x in operands:
        weights[x.order] += typical(x.value.size) if x.value.array is None else 0
    return max(weights, key=weights.__getitem__)


def _long(shape: Shape) -> Shape:
    return tuple(extent for extent in shape if not same(extent, 1))
