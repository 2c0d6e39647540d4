"""Computes a float16 model in float32, as ONNX Runtime does on a CPU.

That spares a rounding after each layer, and lets weights be packed. They take twice the memory.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace

from symbind.formats.onnx.conversion import make_layer
from symbind.graph import Layer, Port, layers_of, map_layers
from symbind.graph.types import FLOAT16, FLOAT32, Array
from symbind.ops.onnx.definition import PREFIX


def to_single(
    outputs: Sequence[Port], weights: Mapping[str, Array], halves: Collection[str]
) -> tuple[tuple[Port, ...], dict[str, Array]] | None:
    """The converted graph and weights. Inputs keep their type, and so do the outputs `halves`.

    None, if the model may read the bits of a float16.
    """
    if any(layer.op == PREFIX + "BitCast" for layer in _with_bodies(outputs)):
        return None

    def widen(layer: Layer) -> Layer:
        attrs = dict(layer.attrs)
        if layer.subgraphs:
            attrs["output_dtypes"] = attrs["output_dtypes"].replace(FLOAT16.name, FLOAT32.name)
            bodies = tuple(map_layers(body, widen) for body in layer.subgraphs)
            return replace(layer, attrs=attrs, subgraphs=bodies)
        if layer.is_variable and layer.name in weights and weights[layer.name].dtype == FLOAT16:
            return replace(layer, attrs=attrs | {"__dtype__": FLOAT32.name})
        if FLOAT16.name not in map(
            attrs.get, ("__dtype__", "dtype", "output_dtype", "output_datatype", "to")
        ):
            return layer
        if layer.is_variable:
            return make_layer("Cast", f"{layer.name}/float32", [Port(layer)], to=FLOAT32)
        rounded = replace(layer, name=f"{layer.name}/float16")  # as the layer asks
        return make_layer("Cast", layer.name, [Port(rounded)], to=FLOAT32)

    def free_name(layer: Layer) -> Layer:
        is_taken = layer.name in halves and not layer.is_variable
        return replace(layer, name=f"{layer.name}/float32") if is_taken else layer

    results = map_layers(map_layers(outputs, widen), free_name)
    ends = (
        Port(make_layer("Cast", name, [y], to=FLOAT16)) if (name := old.layer.name) in halves else y
        for old, y in zip(outputs, results, strict=True)
    )
    wide = {name: x.astype(FLOAT32) for name, x in weights.items() if x.dtype == FLOAT16}
    return tuple(ends), {**weights, **wide}


def _with_bodies(outputs: Sequence[Port]) -> Iterator[Layer]:
    for layer in layers_of(outputs):
        yield layer
        for body in layer.subgraphs:
            yield from _with_bodies(body)
