"""What eager programs compute, in primitives: the call of an operator, and any gradient."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from symbind.base import MXNetError
from symbind.compiler.autodiff import gradients
from symbind.graph import Shape
from symbind.ops import primitives as P
from symbind.ops.calls import Call, make_call
from symbind.ops.declaration import Operator
from symbind.ops.primitives import Tensor
from symbind.ops.tracing import Tracer
from symbind.runtime.eager.tasks import Definition

Traced = tuple[Sequence[Tensor], Mapping[Tensor, Tensor]]


class OperatorCall(NamedTuple):
    operator: Operator
    attrs: tuple[tuple[str, str], ...]
    is_train: bool = False

    @property
    def name(self) -> str:
        return self.operator.name

    def trace(self, inputs: Sequence[Tensor]) -> Traced:
        call = make_call(self.operator, dict(self.attrs), len(inputs))
        _check_shapes(call, [x.shape for x in inputs])
        tracer = Tracer(self.is_train)
        return tracer.call(call, inputs), tracer.updates


class Gradient(NamedTuple):
    """The gradients for the inputs that are `wanted`, given one for each output that is `reached`.

    It takes the inputs of `forward`, then its outputs, then the given gradients. Whatever else it
    needs of `forward` is computed again, from the same seed.
    """

    forward: Definition
    wanted: tuple[bool, ...]
    reached: tuple[bool, ...]

    @property
    def name(self) -> str:
        return f"_backward_{self.forward.name}"

    def trace(self, inputs: Sequence[Tensor]) -> Traced:
        start, stop = len(self.wanted), len(self.wanted) + len(self.reached)
        arguments, saved, arriving = inputs[:start], inputs[start:stop], inputs[stop:]
        outputs, _ = self.forward.trace(arguments)
        heads = [y for y, is_reached in zip(outputs, self.reached, strict=True) if is_reached]
        wanted = [x for x, is_wanted in zip(arguments, self.wanted, strict=True) if is_wanted]
        known = dict(zip(outputs, saved, strict=True))
        return _reusing(known, gradients(heads, arriving, wanted)), {}


def _reusing(known: Mapping[Tensor, Tensor], results: Sequence[Tensor]) -> list[Tensor]:
    """`results`, where they read the values of `known` in place of computing its keys."""
    moved = {y: x for y, x in known.items() if y.node.inputs and not y.node.is_constant}
    for node in P.nodes_of(results):
        rebuilt = node.with_inputs(tuple(map(moved.get, node.inputs, node.inputs)))
        for old, new in zip(node.outputs, rebuilt.outputs, strict=True):
            moved.setdefault(old, new)
    return [moved[y] for y in results]


def _check_shapes(call: Call, shapes: Sequence[Shape]) -> None:
    """Hold the inputs to the operator's rules, as inference does in a graph."""
    expected = [(at, shapes[0]) for at in range(len(shapes)) if call.operator.same_shape]
    for rule in call.operator.shape_rules:
        expected += call.by_position(rule(call.by_name(shapes)) or {}).items()
    for position, wanted in expected:
        found = shapes[position]
        pairs = zip(wanted, found, strict=False)
        if len(wanted) != len(found) or any(want not in (None, have) for want, have in pairs):
            name = call.input_name(position)
            raise MXNetError(f"expected {name} to have shape {tuple(wanted)}, but it has {found}")
