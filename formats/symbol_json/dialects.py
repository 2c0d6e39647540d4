"""What older releases of MXNet wrote, in today's terms."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from symbind.formats.symbol_json.old_pooling import MAY_ROUND_UP
from symbind.graph import Layer, Port
from symbind.graph.names import BARE_ANNOTATIONS, is_annotation, stored_key
from symbind.ops import registry
from symbind.ops.declaration import Operator
from symbind.ops.variables import implicit_variable, input_annotations

_RENAMED = {"CuDNNBatchNorm": "BatchNorm"}
_WITH_SCALAR_ON_LEFT = {f"_{n}_scalar": f"_r{n}_scalar" for n in ("minus", "div", "power")}
_UNVERSIONED = 800  # Files tell their version since 0.9.


@dataclass
class Node:
    """An entry of a file's list of nodes. An input is a node's index and one of its outputs."""

    op: str | None
    name: str
    inputs: list[tuple[int, int]]
    attrs: dict[str, str]
    subgraphs: tuple[tuple[Port, ...], ...]
    has_param: bool  # Up to 0.8, a node listed every attribute, under "param".

    def as_layer(self, inputs: tuple[Port, ...], origin: str) -> Layer:
        """The layer, with variables for its states if, as up to 0.8, the file leaves them out."""
        layer = Layer(self.op, self.name, inputs, self.attrs, self.subgraphs, origin)
        operator = registry.find(self.op or "")
        absent = operator.inputs[len(inputs) :] if operator else ()
        if operator is None or not absent or not operator.states.issuperset(absent):
            return layer
        return replace(layer, inputs=(*inputs, *(implicit_variable(layer, n) for n in absent)))


@dataclass
class Dialect:
    version: int | None
    legacy_pooling: bool
    _unknown: dict[str, None] = field(default_factory=dict)

    def upgrade(self, nodes: Sequence[Node]) -> None:
        for node in nodes:
            node.attrs = {stored_key(key): value for key, value in node.attrs.items()}
        for node in nodes:
            if node.op is not None and (op := registry.find(_RENAMED.get(node.op, node.op))):
                node.op = op.name
                self._annotate_inputs(node, op, nodes)
                self._upgrade_attributes(node)
                unknown = (k for k in node.attrs if not (op.accepts(k) or is_annotation(k)))
                self._unknown.update((f"{key[:80]!r} of {op.name}", None) for key in unknown)

    def warn_of_unknown_attributes(self, source: str) -> None:
        """They may be someone's notes, but they may also belong to a modified MXNet."""
        if self._unknown:
            listed = ", ".join(list(self._unknown)[:10])
            message = f"These attributes in {source} are unknown, and have no effect: {listed}"
            warnings.warn(message, stacklevel=4)

    def _is_before(self, version: int) -> bool:
        return (self.version or _UNVERSIONED) < version

    def _annotate_inputs(self, node: Node, operator: Operator, nodes: Sequence[Node]) -> None:
        """Move `weight_lr_mult` and its like to the variable that they speak of."""
        for name, (index, _) in zip(operator.inputs, node.inputs, strict=False):
            keys = (key for key in BARE_ANNOTATIONS if f"{name}_{key}" in node.attrs)
            moved = {stored_key(key): node.attrs.pop(f"{name}_{key}") for key in keys}
            if (source := nodes[index]).op is None:
                implied = input_annotations(operator.name, name) if self._is_before(904) else {}
                source.attrs = implied | source.attrs | moved

    def _upgrade_attributes(self, node: Node) -> None:
        attrs = node.attrs
        if node.op in ("argmax", "argmin") and self._is_before(905) and attrs.get("axis") == "-1":
            del attrs["axis"]  # It meant all axes.
        if node.op in ("Pooling", "Pooling_v1") and "pooling_convention" not in attrs:
            if self.legacy_pooling:
                attrs.pop(MAY_ROUND_UP, None)
                attrs["pooling_convention"] = "full"
            elif node.has_param:
                attrs[MAY_ROUND_UP] = "1"
        if attrs.pop("scalar_on_left", "").lower() in ("true", "1"):
            node.op = _WITH_SCALAR_ON_LEFT.get(node.op or "", node.op)
