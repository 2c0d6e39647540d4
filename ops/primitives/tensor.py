"""The graph of primitives: what operators decompose into and passes rewrite."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from operator import attrgetter
from types import EllipsisType
from typing import Any, ClassVar, TypeAlias

from numpy.typing import DTypeLike

from symbind.base import MXNetError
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


def current_layer() -> str:
    return _scope.get().name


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
_Unary: TypeAlias = Callable[["Tensor"], "Tensor"]
_Binary: TypeAlias = Callable[["Tensor", Operand], "Tensor"]


class Tensor:
    """One output of a node. Arithmetic broadcasts as in NumPy, but never mixes element types.

    `==` is identity, so that tensors can be keys: compare values with `equal`.
    """

    __slots__ = ("dtype", "index", "ndim", "node", "shape", "size", "type")
    __array_ufunc__ = None  # Makes `numpy_scalar * tensor` come here.

    # These apply primitives, which are built on this class. So `methods` supplies them.
    astype: ClassVar[Callable[[Tensor, DTypeLike], Tensor]]
    _move_axis: ClassVar[Callable[[Tensor, int, int], Tensor]]
    _reshape: ClassVar[Callable[[Tensor, Shape], Tensor]]
    _subscript: ClassVar[Callable[[Tensor, tuple[Subscript, ...]], Tensor]]
    _sum: ClassVar[Callable[[Tensor, tuple[int, ...], bool], Tensor]]
    _transpose: ClassVar[Callable[[Tensor, tuple[int, ...]], Tensor]]
    __matmul__: ClassVar[Callable[[Tensor, Tensor], Tensor]]
    __neg__: ClassVar[_Unary]
    __abs__: ClassVar[_Unary]
    __invert__: ClassVar[_Unary]
    __add__: ClassVar[_Binary]
    __radd__: ClassVar[_Binary]
    __sub__: ClassVar[_Binary]
    __rsub__: ClassVar[_Binary]
    __mul__: ClassVar[_Binary]
    __rmul__: ClassVar[_Binary]
    __truediv__: ClassVar[_Binary]
    __rtruediv__: ClassVar[_Binary]
    __pow__: ClassVar[_Binary]
    __and__: ClassVar[_Binary]
    __or__: ClassVar[_Binary]
    __xor__: ClassVar[_Binary]
    __lshift__: ClassVar[_Binary]
    __rshift__: ClassVar[_Binary]
    __lt__: ClassVar[_Binary]
    __le__: ClassVar[_Binary]
    __gt__: ClassVar[_Binary]
    __ge__: ClassVar[_Binary]

    def __init__(self, node: Node, index: int, type_: TensorType) -> None:
        self.node = node
        self.index = index
        self.type = type_
        self.shape: Shape = type_.shape
        self.dtype: DType = type_.dtype
        self.ndim = len(type_.shape)
        self.size = type_.size

    def reshape(self, *shape: int) -> Tensor:
        return self._reshape(shape)

    def transpose(self, *axes: int) -> Tensor:
        return self._transpose(axes)

    def sum(self, axes: Iterable[int], keepdims: bool = False) -> Tensor:
        return self._sum(tuple(axes), keepdims)

    @property
    def mT(self) -> Tensor:
        """Each matrix, transposed."""
        return self._move_axis(-1, -2)

    def __getitem__(self, key: Subscript | tuple[Subscript, ...]) -> Tensor:
        return self._subscript(key if isinstance(key, tuple) else (key,))

    def __repr__(self) -> str:
        return f"<{self.node.primitive.name}: {self.type}>"


def common_dtype(operands: Iterable[Operand]) -> DType:
    """The one element type of the tensors among `operands`."""
    dtypes = {x.dtype for x in operands if isinstance(x, Tensor)}
    if len(dtypes) != 1:
        names = " and ".join(sorted(dtype.name for dtype in dtypes))
        raise MXNetError(f"expected inputs of one element type, not {names or 'none at all'}")
    return dtypes.pop()


def nodes_of(tensors: Iterable[Tensor]) -> list[Node]:
    """Every node that `tensors` depend on, each after its inputs."""
    return topological_order(map(_node_of, tensors), attrgetter("sources"))
