"""Reverse-mode differentiation. Gradients are ordinary primitives, which later passes optimise."""

from collections.abc import Sequence

from symbind.compiler.loop_gradients import loop_gradient
from symbind.ops import primitives as P
from symbind.ops.primitives import Node, Tensor


def gradients(
    outputs: Sequence[Tensor], output_grads: Sequence[Tensor], inputs: Sequence[Tensor]
) -> list[Tensor]:
    """The gradient for each of `inputs`, given one for each of `outputs`. Only floats have one."""
    nodes = P.nodes_of(outputs) if inputs else []
    totals = _differentiate(nodes, list(zip(outputs, output_grads, strict=True)), inputs)
    return [totals.get(x) or _no_gradient(x) for x in inputs]


def _differentiate(
    nodes: Sequence[Node], heads: Sequence[tuple[Tensor, Tensor]], inputs: Sequence[Tensor]
) -> dict[Tensor, Tensor]:
    """The gradient of each tensor that has one, given those of some outputs of `nodes`."""
    affected: set[Node] = {x.node for x in inputs}
    for node in nodes:
        if any(x.node in affected for x in node.inputs):
            affected.add(node)

    totals: dict[Tensor, Tensor] = {}
    sums: dict[Tensor, Tensor] = {}  # of several shares, before they are rounded to float16

    def contribute(x: Tensor, grad: Tensor | None) -> None:
        if grad is not None and x.dtype.kind == "f" and x.node in affected:
            assert grad.type == x.type, f"{x} got a gradient of type {grad.type}"
            if x in totals:
                grad = sums[x] = (sums.get(x) or P.widen(totals[x])) + P.widen(grad)
            totals[x] = grad.astype(x.dtype)

    for output, output_grad in heads:
        contribute(output, output_grad)
    for node in reversed(nodes):
        primitive = node.primitive
        grads = tuple(map(totals.get, node.outputs))
        if not (any(grads) or _holds_loss(node)):
            continue
        grad, result = (grads, node.outputs) if primitive.multiple else (grads[0], node.outputs[0])
        with P.in_layer(node.layer):
            shares: Sequence[Tensor | None]
            if primitive is P.LOOP:
                shares = loop_gradient(node, grads, affected, _differentiate)
            elif primitive.gradient is not None:
                shares = primitive.gradient(grad, result, *node.inputs, **node.attrs)
            else:
                continue
            for x, share in zip(node.inputs, shares, strict=True):
                contribute(x, share)
    return totals


def _holds_loss(node: Node) -> bool:
    """A loss is a source of gradient, even if none arrives."""
    if node.primitive is P.LOOP:
        return any(map(_holds_loss, node.attrs["body"].nodes()))
    return node.primitive is P.LOSS


def _no_gradient(x: Tensor) -> Tensor:
    """No layer makes these zeros, so a profile shows them under the name of the array."""
    with P.in_layer(x.node.attrs.get("name", x.node.layer)):
        return P.full_like(x, 0)
