"""Runs single operators on buffers."""

from collections.abc import Mapping, Sequence

from symbind.base import MXNetError, did_you_mean
from symbind.base.errors import BadValue
from symbind.graph import Shape
from symbind.graph.types import UINT32
from symbind.ops import registry
from symbind.ops.declaration import Operator
from symbind.runtime.buffer import Buffer
from symbind.runtime.context import Context, usable
from symbind.runtime.eager.definitions import OperatorCall
from symbind.runtime.eager.programs import program_for
from symbind.runtime.seeds import next_seed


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
    program = program_for(OperatorCall(_operator(operator), tuple(attrs.items())), inputs, out)
    if out is None:
        out = [Buffer.allocate(type_, ctx) for type_ in program.outputs]
    elif (offered := tuple(y.type for y in out)) != program.outputs:
        gives, got = (", ".join(map(str, each)) for each in (program.outputs, offered))
        raise BadValue(f"{program.name} gives {gives}, but `out` is {got or 'empty'}")
    seed = Buffer.copy_of(next_seed(ctx), UINT32, ctx) if program.is_random else None
    program.push(inputs, out, seed, ctx)
    return out


def output_shape(operator: str, buffer: Buffer, attrs: Mapping[str, str]) -> Shape:
    """The shape that an operator gives for one input."""
    call = OperatorCall(_operator(operator), tuple(attrs.items()))
    return program_for(call, [buffer]).outputs[0].shape


def _operator(operator: Operator | str) -> Operator:
    if isinstance(operator, Operator):
        return operator
    if (found := registry.find(operator)) is None:
        hint = did_you_mean(operator, (known.name for known in registry.operators()))
        raise MXNetError(f"There is no operator called {operator!r}.{hint}")
    return found
