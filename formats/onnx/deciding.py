"""Finds the variables whose values decide shapes, axes or branches, as `bind` needs them to."""

from collections import defaultdict
from collections.abc import Collection, Sequence

from symbind.graph import Layer, Port, layers_of
from symbind.ops.calls import call_of
from symbind.ops.onnx.definition import PREFIX
from symbind.ops.roles import ROLES, Roles, argument, captured


def settled_variables(outputs: Sequence[Port], small: Collection[str]) -> set[str]:
    """The variables that decide something together with none but `small` ones.

    Made constants, they spare a cut. What any other variable decides is read at run time.
    """
    deciding = deciding_variables(outputs)
    at_run_time = set[Layer]().union(*(deciding[name] for name in deciding.keys() - set(small)))
    return {name for name, needers in deciding.items() if needers - at_run_time}


def deciding_variables(
    outputs: Sequence[Port], needed: Sequence[set[Layer]] = ()
) -> dict[str, set[Layer]]:
    """Those variables by name, each with the layers that need it.

    `needed` lists, for the first of `outputs`, the layers further out that need their values.
    """
    users: defaultdict[Layer, set[Layer]] = defaultdict(set)
    for port, needers in zip(outputs, needed, strict=False):
        users[port.layer] |= needers
    layers = layers_of(outputs)
    for layer in reversed(layers):
        if (call := call_of(layer)) is None:
            continue
        roles, own = ROLES.get(call.operator.name, Roles()), call.operator.name.removeprefix(PREFIX)
        names = [*call.input_names, *[""] * len(layer.inputs)]
        for name, port in zip(names, layer.inputs, strict=False):
            if name in roles.known or (roles.is_counted and name not in roles.measured):
                users[port.layer].add(layer)
            elif name not in roles.measured and not layer.subgraphs:
                users[port.layer] |= users[layer]
        for body in layer.subgraphs:
            wanted = [users[layer]] * len(body)
            if own == "Loop" and "condition" in call.input_names:
                wanted[:1] = [users[layer] | {layer}]
            given = _body_inputs(layer, len(call.input_names), own == "Loop")
            for name, needers in deciding_variables(body, wanted).items():
                if name in given:
                    users[given[name].layer] |= needers
    return {layer.name: users[layer] for layer in layers if layer.is_variable and users[layer]}


def _body_inputs(layer: Layer, named: int, is_loop: bool) -> dict[str, Port]:
    """What a body's variables start from. A loop's first two are its counter and its condition."""
    inputs = layer.inputs[named:]
    own = len(inputs) - int(layer.attrs.get("num_captured", len(inputs)))
    arguments = {argument(at): port for at, port in enumerate(inputs[:own], 2 if is_loop else 0)}
    return arguments | {captured(at): port for at, port in enumerate(inputs[own:])}
