"""Shape and type inference, in the forms that MXNet's scripts give and expect."""

import contextlib
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeVar

from symbind.base import MXNetError, did_you_mean
from symbind.base.errors import listed
from symbind.base.numpy_shapes import is_np_shape, unknown_extent
from symbind.compiler import inference
from symbind.graph import DType, PartialShape, Port, layers_of
from symbind.graph.types import as_dtype
from symbind.ops.calls import variable_names
from symbind.runtime.arguments import as_partial_shape

Fact = TypeVar("Fact")
# For the arguments, the outputs and the auxiliary states; or three times None.
Answer = tuple[Any, Any, Any]


def infer_shapes(
    outputs: Sequence[Port], args: Sequence[Any], kwargs: Mapping[str, Any], partial: bool
) -> Answer:
    """Unknown extents are answered as None if the caller wrote one so, and else as MXNet does."""
    given = _by_name(outputs, args, kwargs)
    shapes = {name: as_partial_shape(name, shape) for name, shape in given.items()}
    shapes = {name: shape for name, shape in shapes.items() if shape or is_np_shape()}
    found = inference.infer(outputs, shapes, {}).shapes
    speaks_none = any(extent is None for shape in given.values() for extent in shape)

    def is_settled(port: Port) -> bool:
        return (shape := found[port]) is not None and (speaks_none or None not in shape)

    def spell(port: Port) -> PartialShape | None:
        shape = found[port]
        if speaks_none or (shape is None and is_np_shape()):
            return shape
        return tuple(unknown_extent() if extent is None else extent for extent in shape or ())

    return _answer(outputs, spell, None if partial else is_settled, "shapes")


def infer_types(
    outputs: Sequence[Port], args: Sequence[Any], kwargs: Mapping[str, Any], partial: bool
) -> Answer:
    given = {name: as_dtype(dtype) for name, dtype in _by_name(outputs, args, kwargs).items()}
    found = inference.infer_dtypes(outputs, given)
    is_anchored = any(port.layer.is_variable for port in found)
    if not partial and is_anchored and all(port in found for port in outputs):
        # Labels and indices may have any type. Answer with the one that `simple_bind` picks.
        found = inference.infer_dtypes(outputs, given, complete=True)
        found |= _types_at_declared_shapes(outputs, given)

    def spell(port: Port) -> type | None:
        return found[port].type if port in found else None

    return _answer(outputs, spell, None if partial else found.__contains__, "types")


def _types_at_declared_shapes(
    outputs: Sequence[Port], given: Mapping[str, DType]
) -> Mapping[Port, DType]:
    """The type of a position, such as that of `argmax`, is wider along a long axis."""
    with contextlib.suppress(MXNetError):  # Shapes that disagree are for `infer_shape` to report.
        graph = inference.infer(outputs, {}, given)
        if None not in map(graph.known_shape, graph.variables.values()):
            return graph.dtypes
    return {}


def _by_name(
    outputs: Sequence[Port], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> dict[str, Any]:
    arguments, states = variable_names(outputs)
    if len(args) > len(arguments):
        raise MXNetError(f"The symbol has {len(arguments)} arguments, but got {len(args)}")
    require_variables(kwargs, [*arguments, *states])
    given = dict(zip(arguments, args, strict=False)) | dict(kwargs)
    return {name: fact for name, fact in given.items() if fact is not None}


def require_variables(names: Iterable[str], known: Sequence[str]) -> None:
    if unknown := sorted(set(names).difference(known)):
        hint = did_you_mean(unknown[0], known) or f" It has {listed(known) or 'none'}."
        raise MXNetError(f"The symbol has no variable called {unknown[0]!r}.{hint}")


def _answer(
    outputs: Sequence[Port],
    spell: Callable[[Port], Fact],
    is_settled: Callable[[Port], bool] | None,
    facts: str,
) -> Answer:
    variables = {layer.name: Port(layer) for layer in layers_of(outputs) if layer.is_variable}
    if is_settled is not None:
        ports = (*variables.values(), *outputs)
        if unsettled := [port.layer.name for port in ports if not is_settled(port)]:
            message = f"Cannot infer the {facts} of {listed(unsettled)}. Give those of the inputs."
            warnings.warn(message, stacklevel=4)
            return None, None, None
    arguments, states = ([spell(variables[n]) for n in names] for names in variable_names(outputs))
    return arguments, list(map(spell, outputs)), states
