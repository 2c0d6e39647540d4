"""Stores a float32 model's weights in half precision, where that saves memory.

Only weights that products, filters and lookups alone read become float16. All arithmetic stays
float32, so every value keeps its range.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from symbind.formats.onnx.conversion import make_layer, make_variable
from symbind.graph import Layer, Port, layers_of
from symbind.graph.types import FLOAT16, FLOAT32, Array
from symbind.ops.calls import call_of
from symbind.ops.onnx.definition import PREFIX
from symbind.ops.roles import ROLES, Roles

_VIEWS = {
    PREFIX + op
    for op in ("Buffer", "Identity", "Reshape", "Slice", "Squeeze", "Transpose", "Unsqueeze")
}
_RECURRENT = ("input_weight", "hidden_weight")
# The inputs that average out the rounding of a weight, or pass it on to layers that do.
_READERS = {
    PREFIX + op: roles
    for op, roles in {
        **dict.fromkeys(("Conv", "ConvTranspose"), ("weight",)),
        **dict.fromkeys(("Gemm", "MatMul"), ("a", "b")),
        **dict.fromkeys(("GRU", "LSTM", "RNN"), _RECURRENT),
        "Gather": ("x",),
    }.items()
}


def to_half(
    outputs: Sequence[Port], weights: Mapping[str, Array]
) -> tuple[tuple[Port, ...], dict[str, Array]]:
    """The converted graph and weights."""
    layers = layers_of(outputs)
    exact = {layer.name for layer in _read_exactly(layers, outputs) if layer.is_variable}
    halved = {n: x.astype(FLOAT16) for n, x in weights.items() if n not in exact and _fits(x)}
    wide: dict[Layer, Layer] = {}  # What stands for each layer, with its element type as it was.
    narrow: dict[Layer, Port] = {}  # The weights and their views, in float16.

    def widened(port: Port) -> Port:
        return Port(wide[port.layer], port.output)

    for layer in layers:
        inputs, name = layer.inputs, layer.name
        if layer.is_variable and name in halved:
            narrow[layer] = make_variable(name, halved[name].shape, FLOAT16, is_parameter=True)
            wide[layer] = make_layer("Cast", f"{name}/float32", [narrow[layer]], to=FLOAT32)
        elif layer.op in (*_VIEWS, PREFIX + "Gather") and inputs[0].layer in narrow:
            viewed = (narrow[inputs[0].layer], *map(widened, inputs[1:]))
            narrow[layer] = Port(replace(layer, name=f"{name}/float16", inputs=viewed))
            wide[layer] = make_layer("Cast", name, [narrow[layer]], to=FLOAT32)
        else:
            wide[layer] = replace(layer, inputs=tuple(map(widened, inputs)))
    return tuple(map(widened, outputs)), {**weights, **halved}


def _read_exactly(layers: Sequence[Layer], outputs: Sequence[Port]) -> set[Layer]:
    """The layers whose values reach anything but a reader, be it through views."""
    exact = {port.layer for port in outputs}
    for layer in reversed(layers):
        if (call := call_of(layer)) is None:
            continue
        op = call.operator.name
        if op == PREFIX + "Einsum" or (op in _VIEWS and layer not in exact):
            continue
        spared = {*_READERS.get(op, ()), *ROLES.get(op, Roles()).measured}
        for position, port in enumerate(layer.inputs):
            if call.input_name(position) not in spared:
                exact.add(port.layer)
    return exact


def _fits(weight: Array) -> bool:
    """Whether it is a matrix within float16's range. Whole numbers may be ids, and must stay."""
    if weight.dtype != FLOAT32 or sum(extent > 1 for extent in weight.shape) < 2 or not weight.size:
        return False
    limits, largest = np.finfo(FLOAT16), max(-weight.min(), weight.max())
    if not (largest == 0 or limits.smallest_normal <= largest <= limits.max):
        return False
    if largest <= 2 ** (limits.nmant + 1):
        return True
    return bool((weight % 1).any() or (weight.astype(FLOAT16) == weight).all())
