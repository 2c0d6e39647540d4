"""Element types, by rule alone: they must be had before any shape is known."""

from collections.abc import Hashable, Mapping, Sequence

import numpy as np

from symbind.compiler.inference.sweeps import identity, known_call, ports_of, sweep
from symbind.graph import DType, Layer, Port, layers_of
from symbind.graph.types import FLOAT32
from symbind.ops.attributes import parser_for
from symbind.ops.calls import blamed_on, bodies_of, require_known_operators

_parse_dtype = parser_for(DType)


def infer_dtypes(
    outputs: Sequence[Port], given: Mapping[str, DType], complete: bool = False
) -> dict[Port, DType]:
    """The element types that follow from `given`; with `complete`, float32 fills the gaps.

    Types that disagree are not an error here: tracing the layer finds them.
    """
    layers = layers_of(outputs)
    require_known_operators(layers)
    known: dict[Hashable, DType] = dict(given.items())
    for layer in layers:
        if layer.is_variable and layer.attrs.get("__dtype__", "-1") != "-1":
            with blamed_on(layer):
                known.setdefault(layer.name, _parse_dtype(layer.attrs["__dtype__"]))

    calls = [layer for layer in layers if not layer.is_variable]
    unfinished = sweep(calls, lambda layer: _visit(layer, known), known.__len__)
    if complete:
        for layer in filter(unfinished.__contains__, calls):
            _complete(layer, known)
        for layer in layers:
            known.setdefault(identity(Port(layer)), FLOAT32)
    keys = {port: identity(port) for layer in layers for port in ports_of(layer)}
    return {port: known[key] for port, key in keys.items() if key in known}


def _complete(layer: Layer, known: dict[Hashable, DType]) -> None:
    for port in (*layer.inputs, *ports_of(layer)):
        if identity(port) not in known and not _visit(layer, known):
            known.setdefault(identity(port), FLOAT32)
    _visit(layer, known)


def _visit_bodies(layer: Layer, known: dict[Hashable, DType]) -> bool:
    results: dict[Port, DType] = {}
    for outputs, feeds in bodies_of(layer):
        outer = {name: identity(layer.inputs[feed.position]) for name, feed in feeds.items()}
        found = infer_dtypes(outputs, {n: known[key] for n, key in outer.items() if key in known})
        for port, dtype in found.items():
            if port.layer.is_variable:
                known.setdefault(outer[port.layer.name], dtype)
        pairs = zip(ports_of(layer), outputs, strict=False)
        results = {port: found[inner] for port, inner in pairs if inner in found}
    for key, dtype in results.items():
        known.setdefault(key, dtype)
    return all(identity(port) in known for port in (*layer.inputs, *ports_of(layer)))


def _visit(layer: Layer, known: dict[Hashable, DType]) -> bool:
    if layer.subgraphs and bodies_of(layer):
        return _visit_bodies(layer, known)
    call = known_call(layer)
    operator = call.operator
    inputs, outputs = list(map(identity, layer.inputs)), ports_of(layer)
    stated: dict[Hashable, DType] = {}
    if isinstance(declared := call.values.get("dtype"), np.dtype):
        stated.update(dict.fromkeys(outputs, declared))
    answer: Mapping[str, DType] | None = {}
    if operator.dtype_rule is not None:
        with blamed_on(layer):
            answer = operator.dtype_rule(call.by_name([known.get(key) for key in inputs]))
    if answer:
        stated.update((inputs[at], dtype) for at, dtype in call.by_position(answer).items())
        named = zip(call.output_names, outputs, strict=True)
        stated.update((port, answer[name]) for name, port in named if name in answer)
    if answer is not None:
        names = call.parameters(len(inputs))
        tied = [key for key, n in zip(inputs, names, strict=True) if n not in operator.any_type]
        tied = [key for key in (*tied, *outputs) if key not in stated]
        if shared := [known[key] for key in tied if key in known]:
            stated.update(dict.fromkeys(tied, shared[0]))
    for key, dtype in stated.items():
        known.setdefault(key, dtype)
    return known.keys() >= {*inputs, *outputs}
