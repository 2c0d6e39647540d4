"""Gradients of imperative code: compute under `record()`, and then call `backward`."""

from collections.abc import Mapping, Sequence
from typing import Any

from symbind import symbol
from symbind.base import MXNetError, as_list
from symbind.base.errors import BadValue
from symbind.graph import Layer, Port
from symbind.ndarray import NDArray
from symbind.runtime.buffer import Buffer
from symbind.runtime.eager import backward as walks
from symbind.runtime.eager import tape
from symbind.runtime.eager.arithmetic import Number
from symbind.runtime.eager.imperative import fill, own_gradient
from symbind.runtime.eager.ndarray import handles, mark
from symbind.runtime.eager.tape import set_recording, set_training
from symbind.symbol import Symbol
from symbind.symbol.layers import new_layer, scoped_name

__all__ = [
    "Function",
    "backward",
    "get_symbol",
    "grad",
    "is_recording",
    "is_training",
    "mark_variables",
    "pause",
    "predict_mode",
    "record",
    "set_recording",
    "set_training",
    "train_mode",
]

Arrays = NDArray | Sequence[NDArray]
HeadGradients = NDArray | Sequence[NDArray | None] | None


def is_recording() -> bool:
    """Whether this thread's operators are being recorded."""
    return tape.is_recording()


def is_training() -> bool:
    """Whether this thread's operators, such as Dropout, are in training mode."""
    return tape.is_training()


def record(train_mode: bool = True) -> tape.Scope:
    """A `with` block whose operators are recorded, by default in training mode."""
    return tape.Scope(True, train_mode)


def pause(train_mode: bool = False) -> tape.Scope:
    """A `with` block in which nothing is recorded, by default out of training mode."""
    return tape.Scope(False, train_mode)


def train_mode() -> tape.Scope:
    """A `with` block in training mode, whether or not it is recorded."""
    return tape.Scope(None, True)


def predict_mode() -> tape.Scope:
    """A `with` block out of training mode, whether or not it is recorded."""
    return tape.Scope(None, False)


def mark_variables(
    variables: Arrays, gradients: Arrays, grad_reqs: str | Sequence[str] = "write"
) -> None:
    """Have `backward` store each variable's gradient in one of `gradients`."""
    arrays, grads = as_list(variables), as_list(gradients)
    reqs = [grad_reqs] * len(arrays) if isinstance(grad_reqs, str) else grad_reqs
    if not len(arrays) == len(grads) == len(reqs):
        raise BadValue(f"{len(arrays)} variables need as many gradients, and as many grad_reqs")
    for array, gradient, req in zip(arrays, grads, reqs, strict=True):
        mark(array, gradient, req)


def backward(
    heads: Arrays,
    head_grads: HeadGradients = None,
    retain_graph: bool = False,
    train_mode: bool = True,
) -> None:
    """Store the gradients of the marked variables. A head's own gradient is by default all ones."""
    walks.backward(*_heads(heads, head_grads), retain_graph, train_mode)


def grad(
    heads: Arrays,
    variables: Arrays,
    head_grads: HeadGradients = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    train_mode: bool = True,
) -> list[NDArray]:
    """The gradients of `variables`, as new arrays. With `create_graph` these are recorded too."""
    wanted = handles("A variable", as_list(variables))
    retain = create_graph if retain_graph is None else retain_graph
    found = walks.gradients(*_heads(heads, head_grads), wanted, retain, create_graph, train_mode)
    return list(map(NDArray, found))


def _heads(heads: Arrays, grads: HeadGradients) -> tuple[list[Buffer], list[Buffer | None]]:
    buffers = handles("A head", as_list(heads))
    given = [None] * len(buffers) if grads is None else as_list(grads)
    return buffers, [g if g is None else handles("A head's gradient", [g])[0] for g in given]


def get_symbol(x: NDArray) -> Symbol:
    """The recorded work that gave `x`, as a symbol with the variables var0, var1 and so on."""
    if (head := tape.history_of(x.handle)) is None:
        raise MXNetError("This array is not in autograd's record")
    variables: dict[object, Port] = {}
    results: dict[tape.Entry, Sequence[Port]] = {}

    def port_of(source: tape.History | None, buffer: Buffer) -> Port:
        if isinstance(source, tape.Result):
            return results[source.entry][source.position]
        if isinstance(buffer, Number):
            return symbol.full(buffer.shape, buffer.values.item(), buffer.values.dtype).ports[0]
        key = source or id(buffer.values)
        return variables.setdefault(key, symbol.var(f"var{len(variables)}").ports[0])

    for entry in walks.entries_behind([head]):
        inputs = list(map(port_of, entry.sources, entry.saved))
        results[entry] = entry.as_layers(inputs, _layer)
    return Symbol([port_of(head, x.handle)])


def _layer(op: str, inputs: Sequence[Port], attrs: Mapping[str, str]) -> Layer:
    return new_layer(op, scoped_name(None, op), inputs, attrs)


class Function:
    """A step with a gradient of your own: define `forward` and `backward`, and call an instance.

    What `forward` computes is not recorded. Each instance serves one call.
    """

    saved_tensors: tuple[Any, ...] = ()
    _is_used = False

    def forward(self, *inputs: NDArray) -> Any:
        """An array, or a tuple of them."""
        raise NotImplementedError(f"{type(self).__name__} must define forward")

    def backward(self, *output_grads: NDArray) -> Any:
        """A gradient for each input of `forward`, given one for each of its outputs."""
        raise NotImplementedError(f"{type(self).__name__} must define backward")

    def save_for_backward(self, *arrays: Any) -> None:
        """Keep these as `saved_tensors`."""
        self.saved_tensors = arrays

    def __call__(self, *inputs: NDArray) -> Any:
        if self._is_used:
            raise MXNetError(f"Make a new {type(self).__name__} for each call")
        self._is_used = True
        with tape.Scope(False, None):
            result = self.forward(*inputs)
        buffers = handles("A Function's input", inputs) if is_recording() else []
        if not tape.follows(buffers):
            return result
        # New arrays, as `forward` may have kept its results, or have returned an input.
        outputs = [y.view(y.values) for y in handles("A Function's output", as_list(result))]
        _FunctionCall(self, buffers, outputs)
        arrays = list(map(NDArray, outputs))
        return arrays[0] if isinstance(result, NDArray) else type(result)(arrays)


class _FunctionCall(tape.Entry):
    __slots__ = ("_function", "_kept")

    def __init__(
        self, function: Function, inputs: Sequence[Buffer], outputs: Sequence[Buffer]
    ) -> None:
        super().__init__(type(function).__name__, inputs, outputs)
        self._function = function
        held = [*function.saved_tensors, *vars(function).values()]
        variables = [x.handle.storage.variable for x in held if isinstance(x, NDArray)]
        self._kept = {variable: variable.version for variable in variables}

    def gradients(
        self, arriving: tape.Gradients, wanted: Sequence[bool], into: tape.Gradients
    ) -> tape.Gradients:
        if any(variable.version != version for variable, version in self._kept.items()):
            raise tape.overwritten(f"An array that {self.name} saved")
        if tape.is_recording():
            raise MXNetError(f"The Function {self.name} has no gradients of higher order")
        given = map(own_gradient, arriving, self.outputs)
        grads = as_list(self._function.backward(*map(NDArray, given)))
        if len(grads) != len(wanted):
            raise BadValue(f"{self.name} has {len(wanted)} inputs, but {len(grads)} gradients")
        return [
            fill(Buffer.like(x), handles(f"A gradient of {self.name}", [g])[0]) if w else None
            for x, g, w in zip(self.saved, grads, wanted, strict=False)
        ]

    def free(self) -> None:
        super().free()
        del self._function, self._kept
