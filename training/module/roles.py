"""Sorts a symbol's variables into data, labels, states and weights."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from symbind.base import MXNetError, did_you_mean
from symbind.graph import Layer, Port, layers_of, topological_order
from symbind.io import DataDesc
from symbind.ops.calls import call_of, variable_names
from symbind.runtime.arguments import gradient_requests
from symbind.symbol import Symbol


@dataclass(frozen=True)
class Roles:
    """Names by role. `labels` also holds evident labels that the script did not name."""

    arguments: list[str]
    data: list[str]
    labels: list[str]
    states: list[str]
    fixed: list[str]
    aux: list[str]
    outputs: list[str]
    output_axes: list[int]  # the batch axis of each output
    ports: Sequence[Port]

    @staticmethod
    def of(symbol: Symbol, data: Any, labels: Any, states: Any, fixed: Any) -> Roles:
        arguments, aux = variable_names(symbol.ports)
        data, labels, states, fixed = map(_names, (data, labels, states, fixed))
        known = {*arguments, *aux}
        for role, names in {"data": data, "state": states, "fixed_param": fixed}.items():
            for name in names:
                if name not in known:
                    hint = did_you_mean(name, arguments) or f" It begins with {arguments[:5]}."
                    raise MXNetError(f"{role}_names has {name!r}, but the symbol does not.{hint}")
        named = {*data, *labels, *states}
        evident = _evident_labels(symbol.ports, [name for name in arguments if name not in named])
        return Roles(
            arguments,
            data,
            [name for name in labels if name in known] + evident,
            states,
            fixed,
            aux,
            symbol.list_outputs(),
            [DataDesc.get_batch_axis(p.layer.attrs.get("__layout__")) for p in symbol.ports],
            symbol.ports,
        )

    @cached_property
    def inputs(self) -> frozenset[str]:
        return frozenset((*self.data, *self.labels, *self.states))

    @cached_property
    def params(self) -> list[str]:
        return [name for name in self.arguments if name not in self.inputs]

    @cached_property
    def label_of_output(self) -> dict[str, str]:
        """The label of each output that is computed from just one."""
        if len(self.labels) < 2:
            return {}
        many = object()
        reached: dict[Layer, object] = {}
        for layer in layers_of(self.ports):
            found = {reached[port.layer] for port in layer.inputs if port.layer in reached}
            if layer.is_variable and layer.name in self.labels:
                found = {layer.name}
            if found:
                reached[layer] = found.pop() if len(found) == 1 else many
        pairs = zip(self.outputs, (reached.get(port.layer) for port in self.ports), strict=True)
        return {output: label for output, label in pairs if isinstance(label, str)}

    @cached_property
    def synchronizes(self) -> bool:
        """Whether a SyncBatchNorm measures the batch, which one executor must then have whole."""
        layers = layers_of(self.ports)
        calls = (call_of(layer) for layer in layers if layer.op == "_contrib_SyncBatchNorm")
        return any(call and not call.values["use_global_stats"] for call in calls)

    def fed(self, data: Sequence[DataDesc], labels: Sequence[DataDesc], trains: bool) -> Roles:
        """These roles, for an iterator that provides `data` and `labels`."""
        check_data_names(data, self.data)
        given = [desc.name for desc in labels]
        unused = [name for name in given if name not in self.arguments]
        if trains and unused and (unfed := [name for name in self.labels if name not in given]):
            raise MXNetError(f"The labels are named {unused}, but the symbol needs {unfed}")
        further = [name for name in given if name in self.params]
        return replace(self, labels=self.labels + further) if further else self

    def grad_req(self, wanted: Any, trains: bool, inputs_need_grad: bool) -> dict[str, str]:
        """The request for each argument. A dict changes only those that it names."""
        eligible = {*self.params, *(self.data if inputs_need_grad else ())} - {*self.fixed}
        if isinstance(wanted, str):
            wanted = dict.fromkeys(eligible, wanted)
        elif isinstance(wanted, Mapping):
            wanted = {**dict.fromkeys(eligible, "write"), **wanted}
        requests = gradient_requests(wanted, self.arguments) if trains else {}
        return {name: requests.get(name, "null") for name in self.arguments}


def check_data_names(data: Sequence[DataDesc], names: Sequence[str]) -> None:
    """The inputs may come in any order."""
    if sorted(given := [desc.name for desc in data]) != sorted(names):
        raise MXNetError(f"The data is named {given}, but data_names is {names}")


def _names(names: Iterable[str] | str | None) -> list[str]:
    return [names] if isinstance(names, str) else list(names or ())


def _evident_labels(outputs: Sequence[Port], arguments: Sequence[str]) -> list[str]:
    """The arguments that are named as labels are, and that reach only the `label` of layers."""

    def other_inputs(layer: Layer) -> list[Layer]:
        call = call_of(layer)
        ports = enumerate(layer.inputs)
        return [port.layer for at, port in ports if not call or call.input_name(at) != "label"]

    if not (candidates := [name for name in arguments if name.endswith("label")]):
        return []
    reached = topological_order((port.layer for port in outputs), other_inputs)
    others = {layer.name for layer in reached if layer.is_variable}
    return [name for name in candidates if name not in others]
