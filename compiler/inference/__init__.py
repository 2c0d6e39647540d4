"""Works out the shapes and element types of a whole graph from those of a few variables."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from symbind.base import MXNetError
from symbind.base.collection import collection_paused
from symbind.base.errors import listed
from symbind.compiler.inference.dtypes import infer_dtypes
from symbind.compiler.inference.shapes import ShapeSolver
from symbind.compiler.inference.unknowns import is_known
from symbind.graph import DType, PartialShape, Port, Shape, TensorType, layers_of
from symbind.graph.readings import other_readings
from symbind.ops.calls import variable_names
from symbind.ops.tracing import Trace

__all__ = ["Inferred", "conflict_hint", "infer", "infer_and_trace", "infer_dtypes"]


@dataclass(frozen=True)
class Inferred:
    """What is known of each port. A shape, or an extent in it, is None if it is not known."""

    outputs: tuple[Port, ...]
    variables: Mapping[str, Port]
    shapes: Mapping[Port, PartialShape | None]
    dtypes: Mapping[Port, DType]
    names: tuple[list[str], list[str]]  # of the arguments, and of the auxiliary states
    is_cut: bool = False  # whether its data decides a size, which then stays unknown

    def known_shape(self, port: Port) -> Shape | None:
        return shape if is_known(shape := self.shapes[port]) else None

    def type_of(self, port: Port) -> TensorType:
        """The type of a port. If it is unknown, the error says which variables need a shape."""
        if (shape := self.known_shape(port)) is None:
            names = [
                n for n, variable in self.variables.items() if not is_known(self.shapes[variable])
            ]
            unknown = listed(names or [port.layer.name])
            raise MXNetError(f"Cannot infer the shapes of {unknown}. Give the shape of each input.")
        return TensorType(shape, self.dtypes[port])


def infer(
    outputs: Sequence[Port], shapes: Mapping[str, PartialShape], dtypes: Mapping[str, DType]
) -> Inferred:
    """Infer all that follows from the given variables. Only a contradiction is an error.

    What is given overrides a variable's own `__shape__` and `__dtype__`. A variable whose element
    type does not follow from anything is float32.
    """
    return infer_and_trace(outputs, shapes, dtypes)[0]


def infer_and_trace(
    outputs: Sequence[Port],
    shapes: Mapping[str, PartialShape],
    dtypes: Mapping[str, DType],
    may_host: bool = False,
) -> tuple[Inferred, Trace | None]:
    """`infer` runs the operators' bodies in inference mode, which often leaves a whole trace.

    With `may_host`, control flow that is no single program cuts the graph, and its shapes are open.
    """
    try:
        return _infer(outputs, shapes, dtypes, may_host)
    except MXNetError as error:
        if hint := conflict_hint(outputs, shapes, dtypes):
            raise MXNetError(f"{error}{hint}") from None
        raise


def conflict_hint(
    outputs: Sequence[Port], shapes: Mapping[str, PartialShape], dtypes: Mapping[str, DType]
) -> str:
    """A line for an error about shapes that disagree, if they agree under another reading."""
    for reread, advice in other_readings(outputs):
        with suppress(MXNetError):
            _infer(reread, shapes, dtypes)
            return f"\n{advice}"
    return ""


@collection_paused()
def _infer(
    outputs: Sequence[Port],
    shapes: Mapping[str, PartialShape],
    dtypes: Mapping[str, DType],
    may_host: bool = False,
) -> tuple[Inferred, Trace | None]:
    layers = layers_of(outputs)
    solver = ShapeSolver(layers, shapes, infer_dtypes(outputs, dtypes, complete=True), may_host)
    solver.solve(outputs)
    variables = {layer.name: Port(layer) for layer in layers if layer.is_variable}
    inferred = Inferred(
        tuple(outputs),
        variables,
        solver.shapes(),
        solver.dtypes,
        variable_names(outputs),
        solver.is_cut,
    )
    return inferred, solver.trace(outputs)
