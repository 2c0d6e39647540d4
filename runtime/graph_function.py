"""A whole graph that is called like one eager operator, and is one entry of autograd's tape."""

from collections.abc import Mapping, Sequence
from typing import Any

from symbind.base import MXNetError
from symbind.graph import Port, rebuild
from symbind.runtime.buffer import Buffer, copy
from symbind.runtime.context import Context
from symbind.runtime.eager import tape
from symbind.runtime.eager.tape import Gradients, Leaf
from symbind.runtime.locks import new_lock
from symbind.runtime.piece import Call
from symbind.runtime.relay import RelayCall
from symbind.runtime.session import Session

Buffers = Mapping[str, Buffer]


class GraphFunction:
    """It has a session for each context, for as long as the same weights come there."""

    def __init__(self, outputs: Sequence[Port], name: str, **options: Any) -> None:
        """`options` are those of `Session`."""
        self.outputs, self.name, self._options = tuple(outputs), name, options
        self._placed: dict[Context, _Placed] = {}

    def __call__(self, inputs: Buffers, weights: Buffers, ctx: Context) -> list[Buffer]:
        """The outputs. `inputs` are copied in, while `weights` are read and updated in place."""
        placed = self._placed.get(ctx)
        if placed is None or placed.session.weights != weights:
            session = Session(self.outputs, weights, ctx, **self._options)
            placed = self._placed[ctx] = _Placed(session)
        is_train = tape.is_training()
        variables = {**inputs, **weights}
        learning = _learning(variables) if tape.is_recording() else {}
        places = {n: placed.place_for(n, x) for n, x in learning.items() if n in weights}
        call = placed.session.call(inputs, is_train, learning, places)
        outputs = list(map(_copy, call.outputs))
        if learning:
            _Recorded(self, placed, call, is_train, variables, places, outputs)
        return outputs


class _Placed:
    """A session, and where its calls store the gradients of its weights.

    That is the weight's own gradient, until it turns out to have parts from elsewhere too. From
    then on it is a scratch buffer, which all calls use in turn.
    """

    def __init__(self, session: Session) -> None:
        self.session = session
        self.scratch: dict[str, Buffer] = {}
        self.lock = new_lock()

    def place_for(self, name: str, weight: Buffer) -> Buffer:
        leaf = weight.history
        if name not in self.scratch:
            is_written = type(leaf) is Leaf and leaf.req == "write"
            if is_written and leaf.grad.values.dtype == weight.values.dtype:
                return leaf.grad  # type: ignore[no-any-return]
            self.scratch[name] = Buffer.like(weight)
        return self.scratch[name]


class _Recorded(tape.Entry):
    __slots__ = ("_call", "_function", "_is_train", "_names", "_placed", "_places")

    def __init__(
        self,
        function: GraphFunction,
        placed: _Placed,
        call: Call | RelayCall,
        is_train: bool,
        variables: Buffers,
        places: Buffers,
        outputs: Sequence[Buffer],
    ) -> None:
        super().__init__(function.name, list(variables.values()), outputs)
        self._function, self._placed, self._call = function, placed, call
        self._is_train, self._names, self._places = is_train, list(variables), places

    def gradients(self, arriving: Gradients, wanted: Sequence[bool], into: Gradients) -> Gradients:
        if tape.is_recording():
            raise MXNetError(
                f"{self.name} is compiled, so it has no gradients of higher order. "
                "Call hybridize(False) on it."
            )
        self.require_intact(filter(self._matters, self.overwritten()))
        heads = [
            g or Buffer.like(y, zeroed=True) for g, y in zip(arriving, self.outputs, strict=True)
        ]
        offered, scratch = dict(zip(self._names, into, strict=True)), self._placed.scratch
        with self._placed.lock:
            # Gradients that the call is bound to, but may not change after all, are put back.
            borrowed = {
                name: _copy(place)
                for name, place in self._places.items()
                if place is not offered[name] and place is not scratch.get(name)
            }
            found = self._call.backward(dict(enumerate(heads)))
            shares = [
                _delivered(found[name], place) if is_wanted and name in found else None
                for (name, place), is_wanted in zip(offered.items(), wanted, strict=True)
            ]
            for name, kept in borrowed.items():
                copy(kept, self._places[name])
                scratch.setdefault(name, kept)
        return shares

    def _matters(self, position: int) -> bool:
        """Whether the gradients would be wrong, or differ from those of the eager operators."""
        if position >= len(self._names):
            return False  # The call has its own outputs.
        name = self._names[position]
        is_read, is_state = self._call.uses(name, self._is_train)
        return not is_state if name in self._placed.session.weights else is_read

    def as_layers(self, inputs: Sequence[Port], make_layer: tape.MakeLayer) -> Sequence[Port]:
        ports = dict(zip(self._names, inputs, strict=True))
        return rebuild(self._function.outputs, lambda variable: ports.get(variable.name))

    def free(self) -> None:
        super().free()
        del self._call, self._placed, self._places, self._function


def _learning(variables: Buffers) -> Buffers:
    return {
        name: x
        for name, x in variables.items()
        if (history := tape.history_of(x)) and (type(history) is not Leaf or history.req != "null")
    }


def _copy(buffer: Buffer) -> Buffer:
    return _delivered(buffer, None)


def _delivered(buffer: Buffer, place: Buffer | None) -> Buffer:
    if place is not buffer:
        copy(buffer, place := place or Buffer.like(buffer))
    return place
