"""A graph with its weights and the types of its inputs, as export and the command line need it."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from symbind.base import MXNetError
from symbind.compiler import Computation, passes
from symbind.compiler.build import FORWARD, build_computation, trace_graph
from symbind.compiler.inference import Inferred, infer
from symbind.compiler.pieces import PieceStep, cut
from symbind.formats.params import variable_name
from symbind.graph import DType, Layer, Port, Shape, TensorType, layers_of, map_layers
from symbind.graph.types import FLOAT16, Array
from symbind.ops import primitives as P
from symbind.ops.calls import call_of, variable_names
from symbind.ops.primitives import Tensor
from symbind.ops.tracing import variable_array
from symbind.runtime.buffer import Buffer
from symbind.runtime.eager.ndarray import as_source

_DROPPED_LABEL = "__dropped_label__"
_LOSS_HEADS = ("Output", "Softmax", "WarpCTC")  # the ends of their operators' names
_VIEWS = (P.BROADCAST, P.CAST, P.RESHAPE, P.SLICE, P.SPLIT, P.TRANSPOSE)


@contextlib.contextmanager
def allocating() -> Iterator[None]:
    """Reports a lack of memory as the bad input that it is."""
    try:
        yield
    except MemoryError as error:
        raise MXNetError(f"There is not enough memory for these shapes. {error}") from None


@dataclass(frozen=True)
class Network:
    """Variables that are neither `weights` nor `inputs`, such as labels, have no values."""

    graph: Inferred
    weights: Mapping[str, Array]
    inputs: Mapping[str, TensorType]

    @classmethod
    def of(
        cls,
        outputs: Sequence[Port],
        stored: Mapping[str, Array],
        shapes: Mapping[str, Shape],
        dtypes: Mapping[str, DType],
    ) -> Network:
        """The inputs are the variables in `shapes`. What the graph does not use is left out."""
        used = {layer.name for layer in layers_of(outputs) if layer.is_variable}
        shapes = {name: shape for name, shape in shapes.items() if name in used}
        weights = {name: x for name, x in stored.items() if name in used and name not in shapes}
        graph = infer(
            outputs,
            {name: x.shape for name, x in weights.items()} | shapes,
            {name: x.dtype for name, x in weights.items()}
            | {name: dtypes[name] for name in shapes if name in dtypes},
        )
        return cls(graph, weights, {n: graph.type_of(graph.variables[n]) for n in shapes})

    @classmethod
    def in_pieces(
        cls, outputs: Sequence[Port], stored: Mapping[str, Array], inputs: Mapping[str, TensorType]
    ) -> Network:
        """For a graph that only a `Session` can run. Nothing is known of its layers' types."""
        variables = {x.name: Port(x) for x in layers_of(outputs) if x.is_variable}
        inputs = {name: type_ for name, type_ in inputs.items() if name in variables}
        weights = {n: x for n, x in stored.items() if n in variables and n not in inputs}
        types = {variables[name]: TensorType(x.shape, x.dtype) for name, x in weights.items()}
        types |= {variables[name]: type_ for name, type_ in inputs.items()}
        shapes = {port: x.shape for port, x in types.items()}
        dtypes = {port: x.dtype for port, x in types.items()}
        graph = Inferred(tuple(outputs), variables, shapes, dtypes, variable_names(outputs), True)
        return cls(graph, weights, inputs)

    def resized(self, shapes: Mapping[str, Shape]) -> Network:
        dtypes = {name: type_.dtype for name, type_ in self.inputs.items()}
        return Network.of(self.graph.outputs, self.weights, shapes, dtypes)

    def cut(self, outputs: Sequence[Port]) -> Network:
        """The part that leads to these ports."""
        variables = {x.name: Port(x) for x in layers_of(outputs) if x.is_variable}
        return Network(
            replace(self.graph, outputs=tuple(outputs), variables=variables),
            {name: x for name, x in self.weights.items() if name in variables},
            {name: x for name, x in self.inputs.items() if name in variables},
        )

    def computation(self) -> Computation:
        return build_computation(trace_graph(self.graph, False), {}, frozenset(self.weights))

    def inference(self) -> Computation:
        """The outputs alone, with nothing that only gradients need."""
        return passes.drop_gradient_marks(
            Computation({FORWARD: self.computation().stages[FORWARD]})
        )

    def unrolled(self) -> Computation:
        """`inference`, with a copy of each loop's body for each of its steps."""
        return passes.drop_gradient_marks(passes.unroll_loops(self.inference()))

    @allocating()
    def sample_inputs(self, seed: int = 0) -> dict[str, Array]:
        """Random inputs from 0 to 1, except that those which index a table range over it."""
        limits = self._first_index_limits()
        generator = np.random.default_rng(seed)

        def sample(name: str, type_: TensorType) -> Array:
            limit = limits.get(variable_array(name))
            if limit is None and type_.dtype.kind == "f":
                return np.asarray(generator.random(type_.shape), type_.dtype)
            if type_.dtype.kind in "iu":
                limit = min(limit or 2, np.iinfo(type_.dtype).max)
            return np.asarray(generator.integers(0, limit or 2, type_.shape)).astype(type_.dtype)

        return {name: sample(name, type_) for name, type_ in self.inputs.items()}

    def _first_index_limits(self) -> dict[str, int]:
        """Of a graph that its data cuts, only the first piece can be traced ahead of a run."""
        if not self.graph.is_cut:
            return _index_limits(self.inference())
        course = cut(self.graph.outputs, self.weights)
        first = course.steps[0] if course and course.steps else None
        if not isinstance(first, PieceStep) or first.readings:
            return {}
        shapes = {name: type_.shape for name, type_ in self.inputs.items()}
        dtypes = {name: type_.dtype for name, type_ in self.inputs.items()}
        return _index_limits(Network.of(first.outputs, self.weights, shapes, dtypes).inference())

    def tolerance(self) -> float:
        """The `relative_error` that rounding alone can explain."""
        return 2e-2 if FLOAT16 in self.graph.dtypes.values() else 1e-3


def stored_arrays(params: Mapping[str, Any]) -> dict[str, Array]:
    """NumPy arrays by the names of their variables, which a checkpoint puts a prefix on."""
    sources = {str(key): as_source(value) for key, value in params.items()}
    return {
        variable_name(key): x.to_numpy() if isinstance(x, Buffer) else x
        for key, x in sources.items()
    }


def without_labels(outputs: Sequence[Port]) -> tuple[Port, ...]:
    """The graph in which each loss head has a label of its own, whose shape follows from it."""
    numbers = itertools.count()

    def detach(layer: Layer) -> Layer:
        call = call_of(layer)
        if call is None or "label" not in call.input_names:
            return layer
        if not call.operator.name.endswith(_LOSS_HEADS):
            return layer
        inputs = list(layer.inputs)
        label = Layer(None, f"{layer.name}{_DROPPED_LABEL}{next(numbers)}")
        inputs[call.input_names.index("label")] = Port(label)
        return replace(layer, inputs=tuple(inputs))

    return map_layers(outputs, detach)


def variables_of(outputs: Sequence[Port]) -> list[str]:
    """The names of the variables, in order, but for the labels of `without_labels`."""
    names = dict.fromkeys(layer.name for layer in layers_of(outputs) if layer.is_variable)
    return [name for name in names if _DROPPED_LABEL not in name]


def _index_limits(computation: Computation) -> dict[str, int]:
    """For each array whose elements are used as indices, the shortest axis that they index."""
    limits: dict[Tensor, int] = {}
    found = {}
    for node in reversed(computation.nodes()):
        limit = min((limits[y] for y in node.outputs if y in limits), default=None)
        is_whole = node.primitive.elementwise and node.outputs[0].dtype.kind != "f"
        indices = node.inputs if is_whole or node.primitive in _VIEWS else ()
        if node.primitive in (P.GATHER, P.SCATTER):
            indices, limit = node.inputs[1:2], node.inputs[0].shape[1]
        if limit is None:
            continue
        limits.update((x, min(limit, limits.get(x, limit))) for x in indices)
        if node.primitive is P.PLACEHOLDER:
            found[node.attrs["name"]] = limit
    return found
