"""What a target compiles: primitives that read named arrays and store into named arrays."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from symbind.graph import topological_order
from symbind.ops import primitives as P
from symbind.ops.primitives import Node, Primitive, Tensor


@dataclass(frozen=True)
class Computation:
    """Stages that run in order, at separate times if need be, and share intermediate values.

    Each stage maps the names of arrays to what it stores in them. A placeholder reads the array of
    its name as it was before any of these stores, so an array can be updated in place. Arrays of
    different names must not overlap, unless neither is stored to.

    `steady` names arrays that seldom change, such as weights in inference. A target may keep what
    it derives from them alone. A stage in `skippable` computes nothing that a later one needs.
    """

    stages: Mapping[str, Mapping[str, Tensor]]
    steady: frozenset[str] = frozenset()
    skippable: frozenset[str] = frozenset()

    def results(self) -> list[Tensor]:
        return [value for stores in self.stages.values() for value in stores.values()]

    def steady_arrays(self) -> frozenset[str]:
        """Those of `steady` that no stage stores to."""
        return self.steady.difference(*self.stages.values())

    def nodes(self) -> Sequence[Node]:
        """Every node, each after its inputs."""
        return self._nodes

    @cached_property
    def _nodes(self) -> tuple[Node, ...]:
        return tuple(P.nodes_of(self.results()))

    def nodes_by_stage(self) -> dict[str, list[Node]]:
        """Each node, in order, under the first stage that needs it and cannot be skipped.

        A placeholder comes no later than the first store to its array.
        """
        nodes, start = self.nodes(), 0
        position = {node: index for index, node in enumerate(nodes)}
        found: dict[str, list[Node]] = {stage: [] for stage in self.stages}
        owner = next(iter(self.stages), "")
        stored_by: dict[str, str] = {}
        for stage, stores in self.stages.items():
            owner = owner if stage in self.skippable else stage
            stop = max([start, *(position[value.node] + 1 for value in stores.values())])
            for node in nodes[start:stop]:
                is_stale = node.primitive is P.PLACEHOLDER and node.attrs["name"] in stored_by
                found[stored_by[node.attrs["name"]] if is_stale else owner].append(node)
            for name in stores:
                stored_by.setdefault(name, owner)
            start = stop
        return found

    def rewrite(
        self,
        rule: Callable[[Node], Tensor | Sequence[Tensor] | None],
        only: Collection[Primitive] | None = None,
    ) -> "Computation":
        """Offer each node, already on its new inputs, to `rule`, which may replace its outputs.

        With `only`, nodes of other primitives are not offered. Whatever no store depends on any
        more is gone: a graph holds no dead code.
        """
        moved: dict[Tensor, Tensor] = {}
        untouched = moved.keys().isdisjoint
        with P.in_layer("") as scope:
            for old in self.nodes():
                node = old
                if not untouched(old.inputs):
                    node = old.with_inputs(tuple(map(moved.get, old.inputs, old.inputs)))
                new: Tensor | Sequence[Tensor] = node.outputs
                if only is None or node.primitive in only:
                    scope.name = node.layer
                    new = rule(node) or new
                if len(old.outputs) > 1:
                    if isinstance(new, Tensor):
                        raise ValueError(f"A rule must replace all outputs of {node.primitive}")
                    moved.update(
                        (a, b) for a, b in zip(old.outputs, new, strict=True) if a is not b
                    )
                elif new is not old.outputs:
                    (moved[old.outputs[0]],) = [new] if isinstance(new, Tensor) else new
        if not moved:
            return self
        stages = {
            stage: {name: moved.get(value, value) for name, value in stores.items()}
            for stage, stores in self.stages.items()
        }
        return replace(self, stages=stages)

    def substituted(self, substitutes: Mapping[Tensor, Tensor]) -> "Computation":
        """With other tensors in the place of some. Those may be built on any in this graph."""

        def sources(tensors: Iterable[Tensor]) -> list[Node]:
            return [substitutes.get(x, x).node for x in tensors]

        def find(x: Tensor) -> Tensor:
            return moved[substitutes.get(x, x)]

        moved: dict[Tensor, Tensor] = {}
        for old in topological_order(sources(self.results()), lambda node: sources(node.inputs)):
            new = old.with_inputs(tuple(map(find, old.inputs)))
            moved.update(zip(old.outputs, new.outputs, strict=True))
        stages = {
            stage: {name: find(value) for name, value in stores.items()}
            for stage, stores in self.stages.items()
        }
        return replace(self, stages=stages)

    def __str__(self) -> str:
        names: dict[Tensor, str] = {}
        lines = []
        for stage, nodes in self.nodes_by_stage().items():
            lines.append(f"{stage}:")
            for node in nodes:
                names.update({y: f"%{len(names) + i}" for i, y in enumerate(node.outputs)})
                outputs = ", ".join(f"{names[y]}: {y.type}" for y in node.outputs)
                operands = [*map(names.__getitem__, node.inputs), *_shown_attrs(node)]
                comment = f"  # {node.layer}" if node.layer else ""
                lines.append(f"  {outputs} = {node.primitive}({', '.join(operands)}){comment}")
            lines += [f"  {name} <- {names[value]}" for name, value in self.stages[stage].items()]
        return "\n".join(lines)


def _shown_attrs(node: Node) -> list[str]:
    shown = {key: getattr(value, "__name__", value) for key, value in node.attrs.items()}
    return [f"{key}={' '.join(str(value).split()):.120}" for key, value in shown.items()]
