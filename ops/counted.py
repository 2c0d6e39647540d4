"""Operators whose data decides the size of an output.

Such a body returns `Counted`. If the count is a constant, the layer is like any other. Otherwise a
session runs it as two: its `survey` ends one piece, and its `finish` belongs to a later one.
"""

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from symbind.base import MXNetError
from symbind.graph import Layer, PartialShape, TensorType
from symbind.graph.extents import same
from symbind.graph.types import BOOL, INT64, Array
from symbind.ops import primitives as P
from symbind.ops import registry
from symbind.ops.calls import call_of
from symbind.ops.declaration import Rule
from symbind.ops.definition import Function
from symbind.ops.primitives import Tensor
from symbind.ops.roles import ROLES, Roles
from symbind.ops.tracing import Tracer

SURVEY, FINISH = ".survey", ".finish"  # what the names of the two operators end in

Outputs = Tensor | Sequence[Tensor]


class Counted(NamedTuple):
    """`finish(count, *findings)` gives the outputs. Findings spare it the work of counting."""

    count_: Tensor
    finish: Callable[..., Outputs]
    findings: Sequence[Tensor] = ()


def counted(name: str, findings: int = 0) -> Callable[[Function], Function]:
    """Stands above the decorator that registers the operator `name`."""

    def register(body: Function) -> Function:
        operator = registry.find(name)
        assert operator is not None
        start, named = operator.body, len(operator.inputs)

        @functools.wraps(start)
        def finish(*inputs: Tensor, **attrs: Any) -> Outputs:
            begun: Counted = start(*inputs[:named], **attrs)
            count, *found = inputs[named:] or (begun.count_, *begun.findings)
            if not count.node.is_constant:
                raise MXNetError("the data decides the shape of its output")
            return begun.finish(*P.known_integers(count), *found)

        def survey(*inputs: Tensor, **attrs: Any) -> Outputs:
            begun: Counted = start(*inputs, **attrs)
            return begun.count_, *begun.findings

        half = replace(operator, aliases=(), any_type=frozenset({*operator.inputs, "found"}))
        outputs = Rule(lambda: 1 + findings)
        registry.add(replace(operator, body=finish))
        registry.add(replace(half, name=name + FINISH, body=finish, variadic="found"))
        registry.add(
            replace(half, name=name + SURVEY, body=survey, outputs_rule=outputs, dtype_rule=None)
        )
        roles = ROLES[name + SURVEY] = ROLES[name + FINISH] = ROLES.get(name, Roles())
        ROLES[name] = replace(roles, is_counted=True)
        return body

    return register


def half_of(layer: Layer, ending: str) -> Layer:
    """The layer as its `SURVEY` or its `FINISH`, still on the same inputs."""
    call = call_of(layer)
    assert call is not None
    return replace(layer, op=call.operator.name + ending)


def open_shapes(layer: Layer, inputs: Sequence[Tensor]) -> list[PartialShape]:
    """Those of a layer's outputs, with None for each extent that follows the count."""
    tracer, finish = Tracer(), half_of(layer, FINISH)
    _, *findings = tracer.layer(half_of(layer, SURVEY), inputs)
    one, two = (tracer.layer(finish, [*inputs, P.constant(n), *findings]) for n in (1, 2))
    return [
        tuple(m if same(m, n) else None for m, n in zip(a.shape, b.shape, strict=True))
        for a, b in zip(one, two, strict=True)
    ]


def selecting(mask: Tensor, select: Callable[[Tensor], Outputs]) -> Counted:
    """`select(positions)`, for the flat positions at which `mask` is not zero."""
    chosen = (mask if mask.dtype == BOOL else P.not_equal(mask, 0)).reshape(mask.size)

    def finish(count: int) -> Outputs:
        return select(*P.routine(_list_positions, [chosen], [TensorType((count,), INT64)]))

    return Counted(P.reduce_sum(chosen.astype(INT64)), finish)


def _list_positions(chosen: Array, positions: Array) -> None:
    count = 0
    for at in range(chosen.shape[0]):
        if count < positions.shape[0]:
            positions[count] = at
            count += 1 if chosen[at] else 0
