"""A model with its weights, and the pieces that run on them."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence

from symbind import engine as engines
from symbind.base import MXNetError
from symbind.base.recent import Recent
from symbind.compiler import Program, Target
from symbind.compiler.families import Declared
from symbind.compiler.pieces import cut
from symbind.graph import DType, Port, TensorType
from symbind.graph.types import Array
from symbind.runtime.buffer import Buffer
from symbind.runtime.context import Context, usable
from symbind.runtime.piece import Call, Home, Inputs, Piece
from symbind.runtime.plan import target_for
from symbind.runtime.relay import Relay, RelayCall


class SeveralPrograms(MXNetError):
    """What was asked for exists only for a model that is one program."""


class Session:
    """Runs a graph on inputs of any shape, from any number of threads at once.

    The graph is one `Piece`, unless its data decides sizes or branches. All calls share `weights`,
    and what is prepared from them. A change to one is seen.

    dtypes: the types that inputs are converted to. Any other input keeps its own.
    declared: what is known of the inputs' shapes.
    max_plans: how many programs are kept for each piece.
    frozen: a promise that `weights` never change, so that `run` needs no engine and no copies.
    """

    def __init__(
        self,
        outputs: Sequence[Port],
        weights: Mapping[str, Buffer],
        ctx: Context | None = None,
        *,
        dtypes: Mapping[str, DType] = {},
        declared: Mapping[str, Declared] = {},
        target: Target | str | None = None,
        engine: engines.Engine | str | None = None,
        max_plans: int = 16,
        frozen: bool = False,
    ) -> None:
        self.outputs = tuple(outputs)
        self.weights = dict(weights)
        self.ctx = usable(ctx)
        self.target = target_for(self.ctx, target)
        chosen = None if engine is None else engines.get(engine)
        self._home = Home(self.weights, self.ctx, dtypes, self.target, chosen, max_plans, frozen)
        self._declared = declared
        self._whole = Piece(self.outputs, self._home)
        self._usual: Relay | Piece | None = None  # for `run`, while no input overrides a weight
        self._relays: Recent[Hashable, Relay | Piece] = Recent(max_plans)

    @property
    def plan_count(self) -> int:
        """How many programs are kept."""
        return sum(piece.plan_count for piece in self._pieces())

    def explain(self) -> str:
        """The symbolic shapes of each program that is kept, and the guard that caused it."""
        texts = filter(None, (piece.explain() for piece in self._pieces()))
        return "\n".join(texts) or "No program has been planned yet."

    def run(self, inputs: Inputs) -> list[Array]:
        """The outputs of inference, as NumPy arrays that the caller owns.

        A sequence is a list of arrays, and an optional that is empty is None.
        """
        if not self.weights.keys().isdisjoint(inputs):
            return self._for(inputs, is_call=False).run(inputs, self._declared)
        self._usual = self._usual or self._for(inputs, is_call=False)
        return self._usual.run(inputs, self._declared)

    def program(self, inputs: Mapping[str, TensorType]) -> Program:
        """What `run` would run on inputs of these types."""
        if self._for(inputs, is_call=False) is not self._whole:
            raise SeveralPrograms("The model is several programs, with Python between them")
        return self._whole.program(inputs, self._declared)

    def call(
        self,
        inputs: Inputs,
        is_train: bool,
        differentiate: Collection[str] = (),
        gradients: Mapping[str, Buffer] = {},
    ) -> Call | RelayCall:
        """Push a forward pass, whose gradients for the variables `differentiate` can follow.

        `gradients` gives the buffers that some of them are stored to.
        """
        chosen = self._for(inputs, is_call=True)
        return chosen.call(inputs, self._declared, is_train, differentiate, gradients)

    def _for(self, inputs: Collection[str], is_call: bool) -> Relay | Piece:
        overridden = frozenset(filter(self.weights.__contains__, inputs))

        def make() -> Relay | Piece:
            course = cut(self.outputs, self.weights.keys() - overridden, may_host=not is_call)
            return self._whole if course is None else Relay(course, self._home)

        return self._relays.get((overridden, is_call), make)

    def _pieces(self) -> Iterator[Piece]:
        yield self._whole
        for relay in self._relays.values():
            yield from relay.pieces() if isinstance(relay, Relay) else ()
