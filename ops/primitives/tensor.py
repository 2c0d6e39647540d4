"""The graph of primitives: what operators decompose into and passes rewrite."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from operator import attrgetter
from types import EllipsisType
from typing import Any, TypeAlias

from numpy.typing import DTypeLike

import symbind.ops.primitives as P
from symbind.graph import DType, Shape, TensorType, topological_order

_node_of = attrgetter("node")


class in_layer:
    """Credits the nodes made in this block to the layer `name`, which may change within it."""

    __slots__ = ("_token", "name")

    def __init__(self, name: str) -> None:
        self.name = name

    def __enter__(self) -> in_layer:
        self._token = _scope.set(self)
        return self

    def __exit__(self, *_: object) -> None:
        _scope.reset(self._token)


_NO_LAYER = in_layer("")
_scope: ContextVar[in_layer] = ContextVar("scope", default=_NO_LAYER)


@dataclass(frozen=True, eq=False, repr=False)
class Primitive:
    """One kind of node.

    `reference(*arrays, **attrs)` computes it in NumPy. `gradient(grad, result, *inputs, **attrs)`
    gives a tensor or None per input. `decomposition(*inputs, **attrs)`, which only composites
    have, restates it for targets that lack a kernel. With `multiple` outputs, `result` and `grad`
    are tuples, and `grad` holds None where no gradient arrives.
    """

    name: str
    reference: Callable[..., Any]
    gradient: Callable[..., Sequence[Tensor | None]] | None = None
    decomposition: Callable[..., Any] | None = None
    multiple: bool = False
    elementwise: bool = False
    pure: bool = True  # False where the inputs and attributes do not decide the result

    def __call__(self, inputs: Sequence[Tensor], result: TensorType, /, **attrs: Any) -> Tensor:
        return Node(self, inputs, (result,), attrs).outputs[0]

    def __repr__(self) -> str:
        return self.name


class Node:
    """A primitive applied to tensors. Immutable, and equal only to itself."""

    __slots__ = (
        "_types",
        "attrs",
        "inputs",
        "is_constant",
        "layer",
        "outputs",
        "primitive",
        "sources",
    )

    def __init__(
        self,
        primitive: Primitive,
        inputs: Sequence[Tensor],
        types: Iterable[TensorType],
        attrs: Mapping[str, Any],
        layer: str | None = None,
    ) -> None:
        self.primitive = primitive
        self.inputs = tuple(inputs)
        self.attrs = attrs
        self._types = types = tuple(types)
        self.layer = _scope.get().name if layer is None else layer
        self.sources = tuple(map(_node_of, self.inputs))
        self.is_constant: bool = primitive.pure
        for source in self.sources:
            self.is_constant &= source.is_constant
        self.outputs: tuple[Tensor, ...] = (
            (Tensor(self, 0, types[0]),)
            if len(types) == 1
            else tuple([Tensor(self, index, type_) for index, type_ in enumerate(types)])
        )

    def with_inputs(self, inputs: tuple[Tensor, ...]) -> Node:
        """This node on other inputs of the same types."""
        if inputs == self.inputs:
            return self
        return Node(self.primitive, inputs, self._types, self.attrs, self.layer)


Operand: TypeAlias = "Tensor | float"
Subscript: TypeAlias = int | slice | EllipsisType | None


class Tensor:
    """One output of a node. Arithmetic broadcasts as in NumPy, but never mixes element types.

    `==` is identity, so that tensors can be keys: compare values with `equal`.
    """

    __slots__ = ("dtype", "index", "ndim", "node", "shape", "size", "type")
    __array_ufunc__ = None  # Makes `numpy_scalar * tensor` come here.

    def __init__(self, node: Node, index: int, type_: TensorType) -> None:
        self.node = node
        self.index = index
        self.type = type_
        self.shape: Shape = type_.shape
        self.dtype: DType = type_.dtype
        self.ndim = len(type_.shape)
        self.size = type_.size

    def astype(self, dtype: DTypeLike) -> Tensor:
        return P.cast(self, dtype)

    def reshape(self, *shape: int) -> Tensor:
        return P.reshape(self, shape)

    def transpose(self, *axes: int) -> Tensor:
        return P.transpose(self, axes)

    @property
    def mT(self) -> Tensor:
        """Each matrix, transposed."""
        return P.move_axis(self, -1, -2)

    def __getitem__(self, key: Subscript | tuple[Subscript, ...]) -> Tensor:
        return P.subscript(self, key if isinstance(key, tuple) else (key,))

    def __neg__(self) -> Tensor:
        return P.negative(self)

    def __abs__(self) -> Tensor:
        return P.absolute(self)

    def __invert__(self) -> Tensor:
        return P.invert(self)

    def __add__(self, other: Operand) -> Tensor:
        return P.add(self, other)

    def __radd__(self, other: float) -> Tensor:
        return P.add(other, self)

    def __sub__(self, other: Operand) -> Tensor:
        return P.subtract(self, other)

    def __rsub__(self, other: float) -> Tensor:
        return P.subtract(other, self)

    def __mul__(self, other: Operand) -> Tensor:
        return P.multiply(self, other)

    def __rmul__(self, other: float) -> Tensor:
        return P.multiply(other, self)

    def __truediv__(self, other: Operand) -> Tensor:
        return P.divide(self, other)

    def __rtruediv__(self, other: float) -> Tensor:
        return P.divide(other, self)

    def __pow__(self, other: Operand) -> Tensor:
        return P.power(self, other)

    def __matmul__(self, other: Tensor) -> Tensor:
        return P.matmul(self, other)

    def __and__(self, other: Operand) -> Tensor:
        return P.bitwise_and(self, other)

    def __or__(self, other: Operand) -> Tensor:
        return P.bitwise_or(self, other)

    def __xor__(self, other: Operand) -> Tensor:
        return P.bitwise_xor(self, other)

    def __lshift__(self, other: Operand) -> Tensor:
        return P.shift_left(self, other)

    def __rshift__(self, other: Operand) -> Tensor:
        return P.shift_right(self, other)

    def __lt__(self, other: Operand) -> Tensor:
        return P.less(self, other)

    def __le__(self, other: Operand) -> Tensor:
        return P.less_equal(self, other)

    def __gt__(self, other: Operand) -> Tensor:
        return P.less(other, self)

    def __ge__(self, other: Operand) -> Tensor:
        return P.less_equal(other, self)

    def __repr__(self) -> str:
        return f"<{self.node.primitive.name}: {self.type}>"


def nodes_of(tensors: Iterable[Tensor]) -> list[Node]:
    """Every node that `tensors` depend on, each after its inputs."""
    return topological_order(map(_node_of, tensors), attrgetter("sources"))
