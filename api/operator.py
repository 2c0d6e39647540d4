"""Operators written in Python, for use as `Custom(..., op_type=name)`."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

from symbind import ndarray
from symbind.base import MXNetError
from symbind.context import Context, cpu
from symbind.graph import TensorType
from symbind.graph.types import FLOAT32, Array, as_dtype
from symbind.ndarray import NDArray
from symbind.ops import primitives as P
from symbind.ops import registry
from symbind.ops.declaration import Operator
from symbind.ops.definition import Updated
from symbind.ops.mxnet import custom
from symbind.ops.primitives import Tensor
from symbind.runtime.buffer import Buffer
from symbind.runtime.eager import imperative, tape
from symbind.runtime.locks import new_lock

__all__ = ["CustomOp", "CustomOpProp", "get_all_registered_operators", "register"]

Arrays = list[NDArray]
PropClass = TypeVar("PropClass", bound=type)


class CustomOp:
    """The computation. Its methods run on a thread of the engine, and may use NDArrays freely."""

    def forward(
        self, is_train: bool, req: list[str], in_data: Arrays, out_data: Arrays, aux: Arrays
    ) -> None:
        """Fill `out_data`, and perhaps change `aux`."""

    def backward(
        self,
        req: list[str],
        out_grad: Arrays,
        in_data: Arrays,
        out_data: Arrays,
        in_grad: Arrays,
        aux: Arrays,
    ) -> None:
        """Fill `in_grad`, which starts as zeros."""

    def assign(self, dst: NDArray, req: str, src: Any) -> None:
        """Store `src` in `dst` as the request says: "write", "inplace", "add" or "null"."""
        if req == "add":
            dst += src
        elif req != "null":
            dst[:] = src


class CustomOpProp:
    """The declaration. A subclass's constructor gets the layer's attributes, as strings.

    A loss passes `need_top_grad=False`, since its gradient depends on none from above.
    """

    need_top_grad_ = True

    def __init__(self, need_top_grad: bool = True) -> None:
        self.need_top_grad_ = need_top_grad

    def list_arguments(self) -> Sequence[str]:
        return ["data"]

    def list_outputs(self) -> Sequence[str]:
        return ["output"]

    def list_auxiliary_states(self) -> Sequence[str]:
        return []

    def infer_shape(self, in_shape: list[list[int]]) -> Sequence[Sequence[Any]]:
        """The shapes of arguments, outputs and states, from the arguments', with [] if unknown."""
        return in_shape, [in_shape[0]] * len(self.list_outputs()), []

    def infer_type(self, in_type: list[Any]) -> Sequence[Sequence[Any]]:
        """Like `infer_shape`, with None if unknown. By default all follow the first argument."""
        first = in_type[0] if in_type else FLOAT32.type
        outputs, states = self.list_outputs(), self.list_auxiliary_states()
        return [t or first for t in in_type], [first] * len(outputs), [first] * len(states)

    def declare_backward_dependency(
        self, out_grad: list[int], in_data: list[int], out_data: list[int]
    ) -> Sequence[int]:
        """Which of these numbered arrays `backward` reads."""
        return [*(out_grad if self.need_top_grad_ else ()), *in_data, *out_data]

    def create_operator(
        self, ctx: Context, in_shapes: list[list[int]], in_dtypes: list[Any]
    ) -> CustomOp:
        return CustomOp()


def register(reg_name: str) -> Callable[[PropClass], PropClass]:
    """A decorator that makes a `CustomOpProp` class the operator of this `op_type`."""

    def decorate(prop_class: PropClass) -> PropClass:
        custom.makers[reg_name] = lambda attrs: _Declaration(reg_name, prop_class, attrs).operator()
        return prop_class

    return decorate


def get_all_registered_operators() -> list[str]:
    """The names and aliases of the built-in operators."""
    return sorted(name for op in registry.operators() for name in (op.name, *op.aliases))


@contextlib.contextmanager
def _users_code(op_type: str, method: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        cause = f"{type(error).__name__}: {error}"
        raise MXNetError(f"{method} of the custom operator {op_type!r} raised {cause}") from error


class _Declaration:
    """A user's `CustomOpProp`, restated as an operator's rules and body."""

    def __init__(self, op_type: str, prop_class: type, attrs: Mapping[str, str]) -> None:
        self.op_type = op_type
        with _users_code(op_type, "The declaration"):
            self.prop: CustomOpProp = prop_class(**attrs)
            self.arguments = list(self.prop.list_arguments())
            self.outputs = list(self.prop.list_outputs())
            self.states = list(self.prop.list_auxiliary_states())

    def operator(self) -> Operator:
        names = self.arguments, self.states, self.outputs
        made = custom.custom_operator(self._body, *names, self._shapes, self._dtypes)
        imperative.recorders[made] = self._record
        return made

    def _infer(self, method: str, facts: list[Any]) -> tuple[dict[str, Any], list[Any]]:
        """What the user's method says of the inputs, by name, and of the outputs."""
        with _users_code(self.op_type, method):
            arguments, outputs, *states = getattr(self.prop, method)(facts[: len(self.arguments)])
            if (len(arguments), len(outputs)) != (len(self.arguments), len(self.outputs)):
                raise ValueError(f"it must answer for each of {self.arguments} and {self.outputs}")
            answers = [*arguments, *(states[0] if states else ())]
        return dict(zip(self.arguments + self.states, answers, strict=False)), list(outputs)

    def _shapes(self, shapes: list[Any]) -> dict[str, Any] | None:
        if shapes and shapes[0] is None:
            return None
        try:
            inputs, _ = self._infer("infer_shape", [list(shape or ()) for shape in shapes])
        except MXNetError as error:
            if None in shapes and isinstance(error.__cause__, IndexError | AssertionError):
                return None  # It needs a shape that is not known yet.
            raise
        return {
            n: tuple(int(e) or None for e in shape) for n, shape in inputs.items() if len(shape)
        }

    def _dtypes(self, dtypes: list[Any]) -> dict[str, Any] | None:
        if dtypes and dtypes[0] is None:
            return None
        inputs, outputs = self._infer("infer_type", [t if t is None else t.type for t in dtypes])
        named = dict(zip(self.outputs, outputs, strict=True)) | inputs
        return {name: as_dtype(dtype) for name, dtype in named.items() if dtype is not None}

    def _output_types(self, inputs: Sequence[TensorType]) -> list[TensorType]:
        _, shapes = self._infer("infer_shape", [list(x.shape) for x in inputs])
        _, dtypes = self._infer("infer_type", [x.dtype.type for x in inputs])
        return [
            TensorType(tuple(map(int, shape)), as_dtype(dtype))
            for shape, dtype in zip(shapes, dtypes, strict=True)
        ]

    def _record(self, inputs: Sequence[Buffer]) -> list[Buffer]:
        """Run at once for autograd, with a `CustomOp` for this call alone."""
        types, count = [x.type for x in inputs], len(self.arguments)
        outputs = self._output_types(types)
        layer = _Layer(self, types[:count], outputs, tape.is_training())
        values = layer.forward(*(x.to_numpy() for x in inputs))
        for state, value in zip(inputs[count:], values[len(outputs) :], strict=True):
            state.assign(value)
        ctx = inputs[0].storage.ctx
        results = [Buffer.copy_of(y, y.dtype, ctx) for y in values[: len(outputs)]]
        _Call(self.op_type, layer, inputs, results)
        return results

    def _body(self, *inputs: Tensor, op_type: str, is_train: bool) -> Updated:
        types = self._output_types([x.type for x in inputs])
        count = len(self.arguments)
        arguments = inputs[:count]
        layer = _Layer(self, [x.type for x in arguments], types, is_train)
        results = P.on_host(layer.forward, inputs, [*types, *(x.type for x in inputs[count:])])
        outputs, states = results[: len(types)], results[len(types) :]
        is_read = self._gradients_read()

        def backward(*grads: Tensor) -> Sequence[Tensor]:
            read = [g if r else P.full_like(g, 0) for g, r in zip(grads, is_read, strict=True)]
            return P.on_host(layer.backward, [*arguments, *read, *results], layer.arguments)

        outputs = P.custom_gradients(outputs, arguments, backward)
        if not any(is_read):  # A loss, so `backward` must run though no gradient arrives.
            outputs = tuple(P.loss(y, [y], lambda grad: [grad]) for y in outputs)
        return Updated(outputs, dict(zip(self.states, states, strict=True)))

    def _gradients_read(self) -> list[bool]:
        numbers = iter(range(2 * len(self.outputs) + len(self.arguments)))
        groups = [[next(numbers) for _ in g] for g in (self.outputs, self.arguments, self.outputs)]
        with _users_code(self.op_type, "declare_backward_dependency"):
            needed = set(self.prop.declare_backward_dependency(*groups))
        return [number in needed for number in range(len(self.outputs))]


class _Layer:
    """One `CustomOp` in one program, called on copies of the program's arrays."""

    def __init__(
        self,
        declaration: _Declaration,
        arguments: list[TensorType],
        outputs: list[TensorType],
        is_train: bool,
    ) -> None:
        self.arguments = arguments
        self._declaration = declaration
        self._outputs = outputs
        self._is_train = is_train
        self._op: CustomOp | None = None  # Made at the first run: inference traces the body too.
        self._lock = new_lock()  # Threads may share a program.

    def forward(self, *arrays: Array) -> list[Array]:
        count = len(self.arguments)
        in_data, aux = _copies(arrays[:count]), _copies(arrays[count:])
        out_data = _zeros(self._outputs)
        with self._running("forward") as op:
            op.forward(self._is_train, ["write"] * len(out_data), in_data, out_data, aux)
            states = [TensorType(x.shape, x.dtype) for x in arrays[count:]]
            return _values([*out_data, *aux], [*self._outputs, *states])

    def backward(self, *arrays: Array) -> list[Array]:
        rest = iter(_copies(arrays))
        groups = self.arguments, self._outputs, self._outputs
        in_data, out_grad, out_data = ([next(rest) for _ in group] for group in groups)
        in_grad = _zeros(self.arguments)
        with self._running("backward") as op:
            op.backward(["write"] * len(in_grad), out_grad, in_data, out_data, in_grad, list(rest))
            return _values(in_grad, self.arguments)

    @contextlib.contextmanager
    def _running(self, method: str) -> Iterator[CustomOp]:
        op_type, prop = self._declaration.op_type, self._declaration.prop
        with self._lock:
            if self._op is None:
                shapes = [list(type_.shape) for type_ in self.arguments]
                dtypes = [type_.dtype.type for type_ in self.arguments]
                with _users_code(op_type, "create_operator"):
                    self._op = prop.create_operator(cpu(), shapes, dtypes)
            with _users_code(op_type, method), tape.Scope(False, self._is_train):
                yield self._op


class _Call(tape.Entry):
    __slots__ = ("_layer",)

    def __init__(
        self, name: str, layer: _Layer, inputs: Sequence[Buffer], outputs: Sequence[Buffer]
    ) -> None:
        super().__init__(name, inputs, outputs)
        self._layer = layer

    def gradients(
        self, arriving: tape.Gradients, wanted: Sequence[bool], into: tape.Gradients
    ) -> tape.Gradients:
        if tape.is_recording():
            raise MXNetError(f"The custom operator {self.name!r} has no gradients of higher order")
        count, stop = len(self._layer.arguments), len(wanted)
        self.require_intact([*range(count), *range(stop, len(self.saved))])
        arguments, states = self.saved[:count], self.saved[count:stop]
        given = map(imperative.own_gradient, arriving, self.outputs)
        arrays = [x.to_numpy() for x in (*arguments, *given, *self.outputs, *states)]
        pairs = zip(self._layer.backward(*arrays), arguments, strict=True)
        return [
            *(Buffer.copy_of(g, g.dtype, x.storage.ctx) for g, x in pairs),
            *[None] * len(states),
        ]

    def free(self) -> None:
        super().free()
        del self._layer


def _copies(arrays: Sequence[Array]) -> Arrays:
    return [ndarray.array(x, cpu(), x.dtype) for x in arrays]


def _zeros(types: Sequence[TensorType]) -> Arrays:
    return [ndarray.zeros(type_.shape, cpu(), type_.dtype) for type_ in types]


def _values(arrays: Arrays, types: Sequence[TensorType]) -> list[Array]:
    """The user's code may have put other arrays in the lists that it was given."""
    pairs = zip(arrays, types, strict=True)
    return [x.asnumpy().astype(t.dtype, copy=False).reshape(t.shape) for x, t in pairs]
