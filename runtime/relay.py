"""Runs a graph that has been cut: each piece in turn, and control flow between them."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from symbind.base import MXNetError
from symbind.base.errors import BadValue
from symbind.base.recent import Recent
from symbind.compiler.families import Declarations, Declared
from symbind.compiler.pieces import Course, HostStep, PieceStep, carriers
from symbind.compiler.pieces.restating import inner_name
from symbind.graph import TensorType, layers_of, rebuild
from symbind.graph.types import FLOAT16, FLOAT32, Array
from symbind.ops.calls import blamed_on, call_of
from symbind.ops.primitives import convert
from symbind.ops.roles import Value, argument, captures, roles_of
from symbind.runtime.buffer import Buffer, copy, submit
from symbind.runtime.piece import Call, Home, Inputs, Piece


class _Values(dict[str, Any]):
    """Those of one run, by name."""

    def __missing__(self, name: str) -> Any:
        raise BadValue(f"Neither the parameters nor the inputs give {name}")


class Relay:
    """Any number of threads may run it at once."""

    def __init__(self, course: Course, home: Home) -> None:
        self._results, self._constants, self._home = course.results, course.constants, home
        self._legs = [
            _PieceLeg(step, home) if isinstance(step, PieceStep) else _HostLeg(step, home)
            for step in course.steps
        ]
        last_uses = {name: at for at, step in enumerate(course.steps) for name in step.inputs}
        self._spent: list[list[str]] = [[] for _ in course.steps]
        for name in last_uses.keys() - set(course.results):
            self._spent[last_uses[name]].append(name)
        # What is not a piece's own result may be an input, a constant, or a view of another.
        is_plain = all(isinstance(step, PieceStep) for step in course.steps)
        stored = {name for step in course.steps for name in step.results} if is_plain else set()
        self._is_fresh = [
            name in stored and self._results.count(name) == 1 for name in self._results
        ]

    def pieces(self) -> Iterator[Piece]:
        for leg in self._legs:
            yield from leg.pieces()

    def run(self, inputs: Inputs, declared: Declarations) -> list[Any]:
        arrays = {name: _as_array(name, x, self._home) for name, x in inputs.items()}
        results = zip(self.results(arrays, declared), self._is_fresh, strict=True)
        return [y if is_fresh else _owned(y) for y, is_fresh in results]

    def results(self, inputs: Mapping[str, Value], declared: Declarations) -> list[Value]:
        """Nothing may change them, as they may share memory with anything."""
        values, known = _Values(self._constants, **inputs), dict(declared)
        for leg, spent in zip(self._legs, self._spent, strict=True):
            leg.run(values, known, is_last=leg is self._legs[-1])
            for name in spent:
                values.pop(name, None)
        return [values[name] for name in self._results]

    def types(self, inputs: Mapping[str, Value]) -> list[TensorType | None]:
        """Those of the results, as far as they follow without a run."""
        values, types = _Values(self._constants, **inputs), {}
        with contextlib.suppress(MXNetError):
            if self._legs and isinstance(leg := self._legs[0], _PieceLeg):
                types = leg.types(values)
        types |= {name: _type_of(x) for name, x in values.items() if isinstance(x, np.ndarray)}
        return list(map(types.get, self._results))

    def call(
        self,
        inputs: Inputs,
        declared: Declarations,
        is_train: bool,
        differentiate: Collection[str] = (),
        gradients: Mapping[str, Buffer] = {},
    ) -> RelayCall:
        values, known = _Values(self._constants, **inputs), dict(declared)
        learning, calls, home = set(differentiate), [], self._home
        places = dict(gradients)  # Only one piece may store to each.
        for leg in self._legs:
            assert isinstance(leg, _PieceLeg)
            piece, given = leg.ready(values)
            wanted = [name for name in leg.variables if name in learning]
            own = {name: places.pop(name) for name in wanted if name in places}
            calls.append((leg, call := piece.call(given, known, is_train, wanted, own), wanted))
            values.update(results := dict(zip(leg.step.results, call.outputs, strict=True)))
            known.update(zip(results, piece.declare_outputs(given, known, wanted), strict=True))
            learning.update(n for n, y in results.items() if wanted and y.values.dtype.kind == "f")
        ends = [values[name] for name in self._results]
        outputs = [
            y if isinstance(y, Buffer) else Buffer.copy_of(y, y.dtype, home.ctx) for y in ends
        ]
        variables = {name: values.get(name, home.weights.get(name)) for name in differentiate}
        return RelayCall(calls, self._results, outputs, variables, gradients, home)


class RelayCall:
    """A `Call` of each piece."""

    def __init__(
        self,
        calls: Sequence[tuple[_PieceLeg, Call, Sequence[str]]],
        results: Sequence[str],
        outputs: list[Buffer],
        variables: Mapping[str, Any],
        places: Mapping[str, Buffer],
        home: Home,
    ) -> None:
        self._calls, self._results, self._ctx = calls, results, home.ctx
        self._types = {name: _type_of(x) for name, x in variables.items()}
        self._places, self.outputs = dict(places), outputs

    def backward(self, head_gradients: Mapping[int, Buffer | Array]) -> dict[str, Buffer]:
        sums: dict[str, Buffer] = {}

        def gather(name: str, part: Buffer) -> None:
            if (before := sums.setdefault(name, part)) is not part:
                dtype = FLOAT32 if part.type.dtype == FLOAT16 else part.type.dtype
                sums[name] = Buffer.allocate(TensorType(part.shape, dtype), self._ctx)
                add(before, part, sums[name])

        for at, head in head_gradients.items():
            y = self.outputs[at]
            if head.shape != y.shape:
                raise BadValue(f"Output {at} has shape {y.shape}, but its gradient {head.shape}")
            (part := Buffer.like(y)).assign(head)
            gather(self._results[at], part)
        for leg, call, wanted in reversed(self._calls):
            heads = {
                at: sums.pop(name) if name in sums else Buffer.like(y, zeroed=True)
                for at, (name, y) in enumerate(zip(leg.step.results, call.outputs, strict=True))
                if wanted and (name in sums or name not in self._results)
            }
            for name, part in call.backward(heads).items():
                gather(name, part)
        for name in self._types.keys() - sums.keys():
            sums[name] = Buffer.allocate(self._types[name], self._ctx, zeroed=True)
        found = {name: self._places.get(name, sums[name]) for name in self._types}
        for name, type_ in self._types.items():
            if name not in self._places and sums[name].type.dtype != type_.dtype:
                found[name] = Buffer.allocate(type_, self._ctx)
            if found[name] is not sums[name]:
                copy(sums[name], found[name])
        return found

    def uses(self, name: str, is_train: bool) -> tuple[bool, bool]:
        found = [call.uses(name, is_train) for _, call, _ in self._calls]
        return any(is_read for is_read, _ in found), any(is_state for _, is_state in found)


class _PieceLeg:
    """It has a piece for each pattern of the values that it is planned for."""

    def __init__(self, step: PieceStep, home: Home) -> None:
        self.step, self._home = step, home
        self.variables = list(
            dict.fromkeys(x.name for x in layers_of(step.outputs) if x.is_variable)
        )
        self._pieces: Recent[Hashable, Piece] = Recent(home.max_plans)

    def pieces(self) -> list[Piece]:
        return self._pieces.values()

    def ready(self, values: _Values) -> tuple[Piece, dict[str, Any]]:
        """The piece for these values, and its inputs. A label may be missing."""
        step, patterns = self.step, []
        given = {name: _tensor(name, values[name]) for name in step.given if name in values}
        read = {
            name: _tensor(source, _as_array(source, values[source], self._home))
            for name, source in step.readings.items()
        }
        for name, value in read.items():
            pattern, arrays = carriers.carried(name, value)
            patterns.append(pattern)
            given |= arrays

        def make() -> Piece:
            told = {name: carriers.told(name, value) for name, value in read.items()}
            return Piece(rebuild(step.outputs, lambda x: told.get(x.name)), self._home)

        return self._pieces.get(tuple(patterns), make), given

    def run(self, values: _Values, declared: dict[str, Declared], is_last: bool) -> None:
        piece, given = self.ready(values)
        if is_last:
            results = piece.run(given, declared)
        else:
            results, found = piece.run_declared(given, declared)
            declared.update(zip(self.step.results, found, strict=True))
        values.update(zip(self.step.results, results, strict=True))

    def types(self, values: _Values) -> dict[str, TensorType]:
        piece, given = self.ready(values)
        types = {name: _type_of(x) for name, x in given.items()}
        try:
            found = piece.output_types(types)
        except MXNetError:  # A loop over no rows has none to take, but they still have a shape.
            found = piece.output_types({name: _not_empty(x) for name, x in types.items()})
        return dict(zip(self.step.results, found, strict=True))


class _HostLeg:
    def __init__(self, step: HostStep, home: Home) -> None:
        layer, call, walk = step.layer, call_of(step.layer), roles_of(step.layer).on_host
        assert call is not None and walk is not None
        self._step, self._walk = step, walk
        self._bodies = [Relay(course, home) for course in step.bodies]
        self._captured = {
            inner_name(layer, n): step.inputs[at] for n, at in captures(layer).items()
        }
        self._arguments = [inner_name(layer, argument(at)) for at in range(len(step.inputs) + 2)]
        named = dict(zip(call.input_names, step.inputs, strict=False))
        others = step.inputs[len(named) : len(step.inputs) - len(self._captured)]
        self._inputs = [*map(named.get, call.operator.inputs), *others]
        self._attrs = {key: x for key, x in call.values.items() if key != "optional_inputs"}

    def pieces(self) -> Iterator[Piece]:
        for body in self._bodies:
            yield from body.pieces()

    def run(self, values: _Values, declared: dict[str, Declared], is_last: bool) -> None:
        inputs, attrs = [None if n is None else values[n] for n in self._inputs], self._attrs
        if self._bodies:
            outer = {inner: values[name] for inner, name in self._captured.items()}
            known = {inner: declared.get(name, ()) for inner, name in self._captured.items()}
            bodies = [_Body(body, self._arguments, outer, known) for body in self._bodies]
            attrs = {**attrs, "bodies": bodies}
        with blamed_on(self._step.layer):
            values.update(zip(self._step.results, self._walk(*inputs, **attrs), strict=False))


class _Body:
    """A `Subroutine`."""

    def __init__(
        self, relay: Relay, names: Sequence[str], outer: dict[str, Value], declared: Declarations
    ) -> None:
        self._relay, self._names, self._outer, self._declared = relay, names, outer, declared

    def __call__(self, arguments: Sequence[Value]) -> list[Any]:
        return self._relay.results(self._inputs(arguments), self._declared)

    def types(self, arguments: Sequence[Value]) -> Sequence[TensorType | None]:
        return self._relay.types(self._inputs(arguments))

    def _inputs(self, arguments: Sequence[Value]) -> dict[str, Value]:
        return dict(zip(self._names, arguments, strict=False)) | self._outer


def add(a: Buffer, b: Buffer, total: Buffer) -> None:
    """Push a sum, which is computed in the type of `total`."""
    quietly, dtype = np.errstate(all="ignore")(np.add), total.type.dtype
    add_up = functools.partial(quietly, a.values, b.values, total.values, dtype=dtype)
    submit(add_up, (a, b), (total,), "add")


def _as_array(name: str, x: Any, home: Home) -> Any:
    x = x.to_numpy() if isinstance(x, Buffer) else x
    return convert(x, home.dtypes[name]) if name in home.dtypes else x


def _tensor(name: str, x: Any) -> Any:
    if not isinstance(x, np.ndarray | Buffer):
        raise BadValue(f"{name} is used as a tensor, but is a sequence or an empty optional")
    return x


def _type_of(x: Buffer | Array) -> TensorType:
    return x.type if isinstance(x, Buffer) else TensorType(x.shape, x.dtype)


def _not_empty(type_: TensorType) -> TensorType:
    return TensorType(tuple(extent or 1 for extent in type_.shape), type_.dtype)


def _owned(value: Value) -> Any:
    if value is None:
        return None
    return value.copy() if isinstance(value, np.ndarray) else list(map(_owned, value))
