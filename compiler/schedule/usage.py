"""How each tensor is used, which decides whether, where and when it is put in memory."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from symbind.compiler.computation import Computation
from symbind.compiler.passes.clamping import CLAMPS
from symbind.graph.extents import typical
from symbind.ops import primitives as P
from symbind.ops.primitives import Node, Region, Tensor

_FREE_VIEWS = (P.RESHAPE, P.TRANSPOSE, P.SLICE)
_MOST_NESTED_HOMES = 64


class Home(NamedTuple):
    """The place of a tensor inside a larger one: `whole[region]` is `tensor.transpose(axes)`."""

    whole: Tensor
    region: Region
    axes: tuple[int, ...]


@dataclass
class Usage:
    """Uses are traced through views."""

    elements_read: defaultdict[Tensor, int] = field(default_factory=lambda: defaultdict(int))
    # Read by something that cannot evaluate a formula, or that would evaluate it many times over.
    needed_in_memory: set[Tensor] = field(default_factory=set)
    # Pieces of a concatenation or padding, which can be computed straight into it.
    homes: dict[Tensor, Home] = field(default_factory=dict)
    # Nodes that follow from steady arrays alone, and so need not be computed at every run.
    steady: set[Node] = field(default_factory=set)
    arrays_read: set[str] = field(default_factory=set)
    # Arrays that a stage stores to, while a later one depends on what they held.
    overwritten_early: set[str] = field(default_factory=set)

    def is_shared(self, x: Tensor) -> bool:
        return self.elements_read[x] > typical(x.size)


def analyse(computation: Computation) -> Usage:
    nodes = computation.nodes()
    usage = Usage(steady=_steady_nodes(computation, nodes), arrays_read=_array_names(nodes))
    updated: set[str] = set()
    for stores in computation.stages.values():
        if updated:
            usage.overwritten_early |= updated & _array_names(P.nodes_of(stores.values()))
        for name, value in stores.items():
            usage.elements_read[value] += typical(value.size)
            if name in usage.arrays_read:  # It is stored last, and its operands need not wait.
                usage.needed_in_memory.add(value)
                updated.add(name)

    nesting: Counter[Tensor] = Counter()
    for node in reversed(nodes):
        primitive, y = node.primitive, node.outputs[0]
        if primitive in _FREE_VIEWS:
            usage.elements_read[node.inputs[0]] += usage.elements_read[y]
            if y in usage.needed_in_memory:
                usage.needed_in_memory.add(node.inputs[0])
            continue
        for x in set(node.inputs):
            usage.elements_read[x] += typical(x.size)
        if primitive in CLAMPS.values():  # Bytes are the cheapest form in which to wait.
            usage.needed_in_memory.add(y)
        if not (primitive.elementwise or primitive in (P.REDUCE, P.ASSEMBLE, P.FOLD)):
            usage.needed_in_memory.update(node.inputs)
        if primitive is P.ASSEMBLE and nesting[y] < _MOST_NESTED_HOMES and gaps_are_borders(node):
            for piece, region in zip(node.inputs, node.attrs["regions"], strict=True):
                source, axes = piece, tuple(range(piece.ndim))
                if piece.node.primitive is P.TRANSPOSE:
                    source, axes = piece.node.inputs[0], piece.node.attrs["axes"]
                if (source.node in usage.steady) == (node in usage.steady):
                    usage.homes[source] = Home(y, region, axes)
                    nesting[source] = nesting[y] + 1
    return usage


def _array_names(nodes: Sequence[Node]) -> set[str]:
    return {node.attrs["name"] for node in nodes if node.primitive is P.PLACEHOLDER}


def gaps_are_borders(assembly: Node) -> bool:
    """Whether what the pieces leave can be filled afterwards: it is nothing, or a frame."""
    first, *others = assembly.attrs["regions"]
    if not others:
        return all(indices.step == 1 and indices for indices in first)
    return sum(piece.size for piece in assembly.inputs) == assembly.outputs[0].size


def _steady_nodes(computation: Computation, nodes: Sequence[Node]) -> set[Node]:
    names = computation.steady_arrays()
    unchanging: set[Node] = set()
    for node in nodes:
        if node.primitive is P.PLACEHOLDER:
            if node.attrs["name"] in names:
                unchanging.add(node)
        elif node.primitive.pure and unchanging.issuperset(node.sources) and not P.varies(node):
            unchanging.add(node)
    # Of the constants, only those that feed such a node.
    found = {node for node in unchanging if not node.is_constant}
    for node in reversed(nodes):
        if node in found:
            found.update(node.sources)
    return found
