"""Algebraic identities. Each rule takes a node of one kind, and may offer a cheaper equal."""

import functools
from collections.abc import Callable, Sequence

from symbind.compiler.computation import Computation
from symbind.graph import TensorType
from symbind.graph.extents import same
from symbind.ops import primitives as P
from symbind.ops.primitives import Node, Primitive, Tensor


def simplify(computation: Computation) -> Computation:
    """Shorten chains of views, drop neutral and empty work, and broadcast as late as possible."""
    return computation.rewrite(_simplify)


def _simplify(node: Node) -> Tensor | Sequence[Tensor] | None:
    if not node.inputs or not node.primitive.pure or node.primitive.multiple:
        return None
    if (y := node.outputs[0]).size == 0:
        return P.full_like(y, 0)
    rule = _RULES.get(node.primitive)
    shorter = rule(*node.inputs, **node.attrs) if rule else None
    return shorter or (_before_broadcast(node) if node.primitive.elementwise else None)


def _made_by(x: Tensor, primitive: Primitive) -> Tensor | None:
    """The first input of the node that made `x`, if that node is of this kind."""
    return x.node.inputs[0] if x.node.primitive is primitive else None


def uniform_value(x: Tensor) -> float | None:
    """The number that a broadcast scalar constant holds."""
    while x.node.primitive in (P.BROADCAST, P.RESHAPE):
        x = x.node.inputs[0]
    is_scalar = x.node.primitive is P.CONSTANT and x.size == 1
    return x.node.attrs["value"].item() if is_scalar else None


def _before_broadcast(node: Node) -> Tensor | None:
    """Work on the distinct elements only."""
    for source in node.sources:
        if source.primitive is not P.BROADCAST:
            return None
    sources = [source.inputs[0] for source in node.sources]
    shape, (y,) = P.broadcast_shapes(*(x.shape for x in sources)), node.outputs
    if same(shape, y.shape):
        return None
    inputs = [P.broadcast_to(x, shape) for x in sources]
    return P.broadcast_to(node.primitive(inputs, TensorType(shape, y.dtype), **node.attrs), y.shape)


def _reshape(x: Tensor, shape: tuple[int, ...]) -> Tensor | None:
    if (source := _made_by(x, P.BROADCAST)) and same(source.size, 1):
        return P.broadcast_to(source.reshape(), shape)
    return P.reshape(source, shape) if (source := _made_by(x, P.RESHAPE)) else None


def _transpose(x: Tensor, axes: tuple[int, ...]) -> Tensor | None:
    if source := _made_by(x, P.TRANSPOSE):
        return P.transpose(source, [x.node.attrs["axes"][axis] for axis in axes])
    return None


def _broadcast(x: Tensor, shape: tuple[int, ...]) -> Tensor | None:
    return P.broadcast_to(source, shape) if (source := _made_by(x, P.BROADCAST)) else None


def _drop_neutral(neutral: int, a: Tensor, b: Tensor, commutes: bool = True) -> Tensor | None:
    if uniform_value(b) == neutral:
        return a
    return b if commutes and uniform_value(a) == neutral else None


def _power(base: Tensor, exponent: Tensor) -> Tensor | None:
    value = uniform_value(exponent)
    if value in (1, 2, 3, 4):
        return functools.reduce(P.multiply, [base] * int(value))
    if base.dtype.kind == "f" and value in (0.5, -0.5, -1):
        root = base if value == -1 else P.sqrt(base)
        return root if value > 0 else 1 / root
    return None


def _reduce(x: Tensor, combine: str, axes: tuple[int, ...]) -> Tensor | None:
    shape = [1 if axis in axes else extent for axis, extent in enumerate(x.shape)]
    return None if x.size else P.full(shape, P.identity_of(combine, x.dtype), x.dtype)


_RULES: dict[Primitive, Callable[..., Tensor | None]] = {
    P.RESHAPE: _reshape,
    P.TRANSPOSE: _transpose,
    P.BROADCAST: _broadcast,
    P.REDUCE: _reduce,
    P.add.primitive: functools.partial(_drop_neutral, 0),
    P.subtract.primitive: functools.partial(_drop_neutral, 0, commutes=False),
    P.multiply.primitive: functools.partial(_drop_neutral, 1),
    P.divide.primitive: functools.partial(_drop_neutral, 1, commutes=False),
    P.power.primitive: _power,
}
