"""Sums neighbouring pixels before a pointwise convolution, which then has fewer to mix."""

import functools
from collections import Counter
from collections.abc import Mapping, Sequence

from symbind.compiler.computation import Computation
from symbind.graph.extents import same, typical
from symbind.ops import primitives as P
from symbind.ops.primitives import Node, Tensor, Window


def pool_before_mixing(computation: Computation) -> Computation:
    """Both are linear, so they commute, as long as nothing else reads the convolution."""
    nodes = computation.nodes()
    if not (pools := [node for node in nodes if node.primitive is P.SUM_POOL]):
        return computation
    uses = Counter([*(x for node in nodes for x in node.inputs), *computation.results()])
    swapped = {pool.outputs[0]: y for pool in pools if (y := _swapped(pool, uses))}
    return computation.substituted(swapped) if swapped else computation


def _swapped(pool: Node, uses: Mapping[Tensor, int]) -> Tensor | None:
    (x,), window = pool.inputs, pool.attrs["window"]
    if 2 * typical(pool.outputs[0].size) > typical(x.size):
        return None
    axes, biases = list(range(x.ndim)), []  # The pool sees `x.transpose(axes)`.
    while (node := x.node).primitive is not P.CONVOLUTION and uses[x] == 1:
        if node.primitive is P.TRANSPOSE:
            axes = [node.attrs["axes"][axis] for axis in axes]
        elif window is window.without_padding() and (bias := _bias_of(node, axes)):
            biases.append(bias * window.taps)
        else:
            return None
        x = node.inputs[0]
    if uses[x] > 1 or axes != sorted(axes):
        return None
    own: Window = node.attrs["window"]
    if not (same((own.taps, own.stride), (1, (1,) * own.rank)) and own is own.without_padding()):
        return None
    with P.in_layer(node.layer):
        y = P.convolution(P.sum_pool(node.inputs[0], window), node.inputs[1], **node.attrs)
        return functools.reduce(P.add, biases, y)


def _bias_of(node: Node, axes: Sequence[int]) -> Tensor | None:
    """What a node adds to each channel."""
    if node.primitive is not P.add.primitive or node.sources[1].primitive is not P.BROADCAST:
        return None
    bias = P.transpose(node.sources[1].inputs[0], axes)
    return bias if same(bias.size, bias.shape[-1]) else None
