"""The one door for eager work on buffers, where autograd records it.

Most work is an operator that runs here. What is done a shorter way (arithmetic, views, subscripts
and copies) is noted here as the operator that it stands for, which then gives its gradient.
"""

from collections.abc import Callable, Mapping, Sequence
from weakref import WeakKeyDictionary

from symbind.base import MXNetError, did_you_mean
from symbind.base.errors import BadValue
from symbind.graph import Port, Shape
from symbind.graph.types import UINT32
from symbind.ops import registry
from symbind.ops.attributes import to_text
from symbind.ops.declaration import Operator
from symbind.runtime.buffer import Buffer, copy, fitted
from symbind.runtime.context import Context, usable
from symbind.runtime.eager import tape
from symbind.runtime.eager.definitions import Gradient, OperatorCall
from symbind.runtime.eager.programs import SmallProgram, program_for
from symbind.runtime.eager.tape import Gradients
from symbind.runtime.eager.tasks import Definition
from symbind.runtime.seeds import next_seed

# Operators in users' Python keep state from forward to backward, so they record themselves.
recorders = WeakKeyDictionary[Operator, Callable[[Sequence[Buffer]], Sequence[Buffer]]]()


def run_operator(
    operator: Operator | str,
    inputs: Sequence[Buffer],
    attrs: Mapping[str, str],
    out: Sequence[Buffer] | None = None,
    ctx: Context | None = None,
) -> Sequence[Buffer]:
    """The operator's outputs, which are `out` if that is given. States are updated in place."""
    given = (*inputs, *(out or ()))
    ctx = given[0].storage.ctx if ctx is None and given else usable(ctx)
    call = _call(operator, attrs)
    is_recorded = tape.follows(inputs)
    program = program_for(call, inputs, out, is_recorded)
    if out is not None and (offered := tuple(y.type for y in out)) != program.outputs:
        gives, got = (", ".join(map(str, each)) for each in (program.outputs, offered))
        raise BadValue(f"{program.name} gives {gives}, but `out` is {got or 'empty'}")
    if is_recorded:
        tape.require_recordable(call.name, inputs, out or ())
        if recorder := recorders.get(call.operator):
            return list(map(fill, out, recorder(inputs))) if out else recorder(inputs)
    if out is None:
        out = [Buffer.allocate(type_, ctx) for type_ in program.outputs]
    seed = Buffer.copy_of(next_seed(ctx), UINT32, ctx) if program.is_random else None
    kept = _kept_inputs(call, program, inputs, out) if is_recorded and program.states else inputs
    program.push(inputs, out, seed, ctx)
    if is_recorded:
        Recorded(call, kept, out, seed)
    return out


def note(
    operator: str, inputs: Sequence[Buffer], attrs: Mapping[str, str], result: Buffer
) -> Buffer:
    """Record that `result`, which is returned, is what this operator gives."""
    Recorded(_call(operator, attrs), inputs, [result], None)
    return result


def reshaped(buffer: Buffer, shape: Shape) -> Buffer:
    """A view. One extent may be -1."""
    view = buffer.view(buffer.values.reshape(shape))
    if not tape.follows([buffer]):
        return view
    if view.values.size and view.shape:
        return note("Reshape", [buffer], {"shape": to_text(view.shape)}, view)
    return note("reshape_like", [buffer, view], {}, view)  # To `Reshape`, 0 and () are codes.


def fill(destination: Buffer, source: Buffer) -> Buffer:
    """Copy `source`, broadcast and converted, to `destination`, which is returned."""
    if not tape.follows([source]):
        copy(source, destination)
        return destination
    tape.require_recordable("A copy", [source], [destination])
    if (shape := destination.shape) != source.shape:
        extents = fitted(source.values, shape).shape
        padded = reshaped(source, (1,) * (len(shape) - len(extents)) + extents)
        (source,) = run_operator("broadcast_to", [padded], {"shape": to_text(shape)})
    copy(source, destination)
    return note("Cast", [source], {"dtype": destination.type.dtype.name}, destination)


def output_shape(operator: str, buffer: Buffer, attrs: Mapping[str, str]) -> Shape:
    """The shape that an operator gives for one input."""
    return program_for(_call(operator, attrs), [buffer]).outputs[0].shape


class Recorded(tape.Entry):
    """A run of a definition. Its gradient is one too, and is recorded for higher orders."""

    __slots__ = ("_seed", "definition")

    def __init__(
        self,
        definition: Definition,
        inputs: Sequence[Buffer],
        outputs: Sequence[Buffer],
        seed: Buffer | None,
    ) -> None:
        super().__init__(definition.name, inputs, outputs)
        self.definition, self._seed = definition, seed

    def gradients(self, arriving: Gradients, wanted: Sequence[bool], into: Gradients) -> Gradients:
        gradient = Gradient(
            self.definition, tuple(wanted), tuple([g is not None for g in arriving])
        )
        is_recorded = tape.is_recording()
        inputs = [*(self.with_histories() if is_recorded else self.saved), *filter(None, arriving)]
        program = program_for(gradient, inputs, is_trained=True)
        self.require_intact([at for at in program.reads if at < len(self.saved)])
        positions = [at for at, is_wanted in enumerate(wanted) if is_wanted]
        if program.moves is not None:
            moves = zip(program.moves, positions, strict=True)
            out = [reshaped(inputs[source], inputs[at].shape) for source, at in moves]
        else:
            out = [into[at] or Buffer.like(inputs[at]) for at in positions]
            program.push(inputs, out, self._seed, self.saved[-1].storage.ctx)
            if is_recorded:
                Recorded(gradient, inputs, out, self._seed)
        found = dict(zip(positions, out, strict=True))
        return list(map(found.get, range(len(wanted))))

    def as_layers(self, inputs: Sequence[Port], make_layer: tape.MakeLayer) -> Sequence[Port]:
        if not isinstance(self.definition, OperatorCall):
            return super().as_layers(inputs, make_layer)
        layer = make_layer(self.name, inputs, dict(self.definition.attrs))
        return [Port(layer, position) for position in range(len(self.outputs))]


def own_gradient(arriving: Buffer | None, output: Buffer) -> Buffer:
    """The gradient of an output, or else zeros, in a buffer that users' code may change."""
    own = Buffer.like(output, zeroed=arriving is None)
    return own if arriving is None else fill(own, arriving)


def _kept_inputs(
    call: OperatorCall, program: SmallProgram, inputs: Sequence[Buffer], outputs: Sequence[Buffer]
) -> list[Buffer]:
    """`inputs`, with a copy of each state that is about to change though the gradient reads it."""
    gradient = Gradient(call, (True,) * len(inputs), (True,) * len(outputs))
    needed = program.states & program_for(gradient, [*inputs, *outputs, *outputs]).reads
    return [fill(Buffer.like(x), x) if at in needed else x for at, x in enumerate(inputs)]


def _call(operator: Operator | str, attrs: Mapping[str, str]) -> OperatorCall:
    operator = _operator(operator)
    is_train = "is_train" in operator.supplied and tape.is_training()
    return OperatorCall(operator, tuple(attrs.items()), is_train)


def _operator(operator: Operator | str) -> Operator:
    if isinstance(operator, Operator):
        return operator
    if (found := registry.find(operator)) is None:
        hint = did_you_mean(operator, (known.name for known in registry.operators()))
        raise MXNetError(f"There is no operator called {operator!r}.{hint}")
    return found
