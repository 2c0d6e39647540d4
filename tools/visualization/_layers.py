"""What the pictures of a symbol say of its layers."""

import contextlib
import math
import re
from collections.abc import Mapping, Sequence

from numpy.typing import DTypeLike

from symbind.base import MXNetError
from symbind.base.errors import BadType
from symbind.compiler.inference import Inferred, infer
from symbind.graph import Layer, Port, layers_of
from symbind.graph.types import as_dtype
from symbind.ops.calls import output_counts, variable_names
from symbind.runtime.arguments import as_partial_shape
from symbind.runtime.plan import evident_parameters
from symbind.symbol import Symbol
from symbind.symbol.inference import require_variables
from symbind.visualization import _markup as markup

Shapes = Mapping[str, Sequence[int | None]]
DTypes = Mapping[str, DTypeLike]

# By a part of the name of an operator or a primitive. The first that matches counts.
_COLOURS = {
    "output|loss|softmax": markup.PINK,
    "conv|connected|dot|matmul|gemm|rnn|lstm|gru|embed|contract|correlation|filter": markup.ORANGE,
    "norm|lrn|standardize": markup.PURPLE,
    "pool|reduce|mean|sum": markup.BLUE,
    "activation|elu|sigmoid|tanh": markup.YELLOW,
    "shape|flatten|transpose|concat|slice|split|squeeze|broadcast$|assemble|constant": markup.GREY,
}


class Survey:
    """A symbol with all that can be inferred of it.

    What the caller gives must fit. If nothing is given, any graph will do, and `problem` says why
    it has no shapes.
    """

    def __init__(self, symbol: Symbol, shape: Shapes | None, dtype: DTypes | None) -> None:
        if not isinstance(symbol, Symbol):
            raise BadType(f"Expected a Symbol, not {type(symbol).__name__}")
        for given in (shape, dtype):
            if not isinstance(given, Mapping | None):
                raise BadType(f"Give shapes and types in a dict, by variable, not as {given!r}")
            require_variables(given or (), symbol.list_inputs())
        shapes = {name: as_partial_shape(name, value) for name, value in (shape or {}).items()}
        dtypes = {name: as_dtype(value) for name, value in (dtype or {}).items()}

        self.layers = layers_of(symbol.ports)
        self.problem = ""
        self._output_counts = output_counts(symbol.ports)
        try:
            self.graph = infer(symbol.ports, shapes, dtypes)
        except MXNetError as error:
            if shapes or dtypes:
                raise
            self.graph, self.problem = Inferred(symbol.ports, {}, {}, {}, ([], [])), str(error)
        self._weights: frozenset[str] = frozenset()
        self._states: frozenset[str] = frozenset()
        with contextlib.suppress(MXNetError):  # It is the problem that was found above.
            self._states = frozenset(variable_names(symbol.ports)[1])
            self._weights = evident_parameters(self.graph) | self._states
        self._weights -= {port.layer.name for port in symbol.ports}

    def is_weight(self, layer: Layer) -> bool:
        return layer.is_variable and layer.name in self._weights

    def shown(self, hide_weights: bool) -> list[Layer]:
        return [layer for layer in self.layers if not (hide_weights and self.is_weight(layer))]

    def outputs_of(self, layer: Layer) -> list[Port]:
        return [Port(layer, output) for output in range(self._output_counts[layer])]

    def extents(self, port: Port) -> list[str] | None:
        shape = self.graph.shapes.get(port)
        return None if shape is None else ["?" if n is None else str(n) for n in shape]

    def parameter_count(self, layers: Sequence[Layer]) -> int:
        """The learnt numbers that these layers read, as far as their shapes are known."""
        shapes = {
            port.layer.name: self.graph.known_shape(port)
            for layer in layers
            for port in layer.inputs
            if self.is_weight(port.layer) and port in self.graph.shapes
        }
        return sum(math.prod(s) for name, s in shapes.items() if s and name not in self._states)


def colour_of(operation: str | None) -> str:
    """A variable has no operation."""
    if operation is None:
        return markup.GREEN
    matching = (c for pattern, c in _COLOURS.items() if re.search(pattern, operation.lower()))
    return next(matching, markup.TEAL)


def operation_of(layer: Layer) -> str:
    """The operator and the attributes that people know it by, as in "Convolution 3x3/2x2, 64"."""
    if layer.op is None:
        return ""
    attrs = layer.attrs

    def extents(*keys: str) -> str:
        return "x".join(re.findall(r"\d+", "".join(attrs.get(key, "") for key in keys)))

    window = extents("kernel", "kernel_shape")
    if window and (stride := extents("stride", "strides")).strip("1x"):
        window += f"/{stride}"
    if attrs.get("global_pool") in ("True", "true", "1"):
        window = "global"
    kinds = map(attrs.get, ("act_type", "pool_type", "mode", "op_type"))
    sizes = map(attrs.get, ("num_filter", "num_hidden", "state_size", "output_dim", "scalar"))
    return f"{layer.op} {', '.join(filter(None, [*kinds, window, *sizes]))}".strip()
