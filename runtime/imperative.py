"""Runs single operators on buffers, each through a small program that is kept for the next time."""

import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from symbind import engine
from symbind.base import MXNetError, did_you_mean
from symbind.base.errors import BadValue
from symbind.compiler import Computation, Program, Target
from symbind.compiler.build import FORWARD
from symbind.compiler.ref import ReferenceProgram, ref_target
from symbind.graph import DType, Shape, TensorType
from symbind.graph.types import UINT32
from symbind.ops import primitives as P
from symbind.ops import registry
from symbind.ops.calls import FAULTS, Call, make_call
from symbind.ops.definition import Operator
from symbind.ops.primitives import Node, Tensor
from symbind.ops.tracing import SEED, Tracer
from symbind.runtime.buffer import Buffer, effects, is_same_view
from symbind.runtime.context import Context, usable
from symbind.runtime.plan import target_for
from symbind.runtime.seeds import next_seed
from symbind.runtime.steps import NO_BYTES, Step, all_steps

# NumPy needs no compiling, so it does all work below these amounts.
_LARGE = 2**20  # elements
_MANY_PRODUCTS = 2**26
_LONG_LOOP = 2**10  # elements given to a routine, which `ref` runs as plain Python

_PROGRAMS_KEPT = 1024
_PRODUCTS = (P.MATMUL, P.CONVOLUTION, P.TRANSPOSED_CONVOLUTION)

Attrs = tuple[tuple[str, str], ...]
Pairs = tuple[tuple[int, int], ...]


@dataclass(frozen=True, eq=False)
class _Traced:
    """One call of an operator. Its arrays are named by position: the inputs, then the outputs."""

    computation: Computation
    outputs: tuple[TensorType, ...]
    is_random: bool
    reference: Program | None  # None if the work is heavy enough for the default target
    cost: float | None  # nanoseconds on `ref`, unless it calls code that may block


def run_operator(
    operator: Operator | str,
    inputs: Sequence[Buffer],
    attrs: Mapping[str, str],
    out: Sequence[Buffer] | None = None,
    ctx: Context | None = None,
) -> Sequence[Buffer]:
    """The operator's outputs, which are `out` if that is given. States are updated in place."""
    operator = _operator(operator)
    given = (*inputs, *(out or ()))
    ctx = given[0].storage.ctx if ctx is None and given else usable(ctx)
    types = tuple([(x.values.shape, x.values.dtype) for x in inputs])
    traced = _trace(operator, tuple(attrs.items()), types, _in_place(inputs, out) if out else ())
    if out is None:
        out = [Buffer.allocate(type_, ctx) for type_ in traced.outputs]
    elif (offered := tuple(y.type for y in out)) != traced.outputs:
        gives, got = (", ".join(map(str, each)) for each in (traced.outputs, offered))
        raise BadValue(f"{operator.name} gives {gives}, but `out` is {got or 'empty'}")
    arrays = {str(position): buffer for position, buffer in enumerate((*inputs, *out))}
    if traced.is_random:
        arrays[SEED] = Buffer.copy_of(next_seed(ctx), UINT32, ctx)

    program = traced.reference or _compile(traced, target_for(ctx))
    nbytes = program.arena_bytes + sum([y.values.nbytes for y in out])
    push = functools.partial(engine.get().push, name=operator.name, context=ctx.name)
    for step in _steps(program, arrays, len(inputs), ctx):
        push(*step, cost=traced.cost, nbytes=nbytes, atomic_updates=True)
    return out


def output_shape(operator: str, buffer: Buffer, attrs: Mapping[str, str]) -> Shape:
    """The shape that an operator gives for one input."""
    types = ((buffer.values.shape, buffer.values.dtype),)
    return _trace(_operator(operator), tuple(attrs.items()), types, ()).outputs[0].shape


def _steps(
    program: Program, arrays: Mapping[str, Buffer], input_count: int, ctx: Context
) -> list[Step]:
    if not isinstance(program, ReferenceProgram) or len(program.writes[FORWARD]) > 1:
        return all_steps(program, arrays, list(arrays)[:input_count], ctx)
    # The common case, in short: NumPy needs no arena, and allows for overlap in a single store.
    values = {name: buffer.values for name, buffer in arrays.items()}
    (body,) = program.instantiate(values, NO_BYTES, NO_BYTES)[FORWARD]
    assert callable(body)
    reads, stores = program.reads[FORWARD], program.writes[FORWARD]
    return [Step(body, *effects(map(arrays.__getitem__, reads), map(arrays.__getitem__, stores)))]


def _in_place(inputs: Sequence[Buffer], out: Sequence[Buffer]) -> Pairs:
    """The position of each output that is also an input, and the position of that input."""
    return tuple(
        (output, position)
        for output, y in enumerate(out)
        for position, x in enumerate(inputs)
        if x.storage is y.storage and is_same_view(x.values, y.values)
    )


def _operator(operator: Operator | str) -> Operator:
    if isinstance(operator, Operator):
        return operator
    if (found := registry.find(operator)) is None:
        hint = did_you_mean(operator, (known.name for known in registry.operators()))
        raise MXNetError(f"There is no operator called {operator!r}.{hint}")
    return found


@functools.lru_cache(_PROGRAMS_KEPT)
def _compile(traced: _Traced, target: Target) -> Program:
    return target.compile(traced.computation)


@functools.lru_cache(_PROGRAMS_KEPT)
def _trace(
    operator: Operator, attrs: Attrs, layouts: tuple[tuple[Shape, DType], ...], in_place: Pairs
) -> _Traced:
    types = [TensorType(*layout) for layout in layouts]
    inputs = [P.placeholder(str(position), type_) for position, type_ in enumerate(types)]
    tracer = Tracer()
    try:
        call = make_call(operator, dict(attrs), len(inputs))
        _check_shapes(call, [type_.shape for type_ in types])
        with P.in_layer(operator.name):
            outputs = tracer.call(call, inputs)
    except FAULTS as error:
        details = f"\n  inputs: {', '.join(map(str, types))}" if types else ""
        cause = None if isinstance(error, MXNetError) else error
        raise MXNetError(f"{operator.name}: {error}{details}") from cause
    stores = {x.node.attrs["name"]: new.astype(x.dtype) for x, new in tracer.updates.items()}
    stores |= {str(dict(in_place).get(i, len(inputs) + i)): y for i, y in enumerate(outputs)}
    computation = Computation({FORWARD: stores})
    nodes = computation.nodes()
    may_block = any(node.primitive is P.HOST for node in nodes)
    cost = None if may_block else sum(y.size for node in nodes for y in node.outputs)
    is_random = any(
        node.primitive is P.PLACEHOLDER and node.attrs["name"] == SEED for node in nodes
    )
    reference = None if any(map(_is_heavy, nodes)) else ref_target().compile(computation)
    return _Traced(computation, tuple(y.type for y in outputs), is_random, reference, cost)


def _check_shapes(call: Call, shapes: Sequence[Shape]) -> None:
    """Hold the inputs to the operator's rules, as inference does in a graph."""
    expected = [(at, shapes[0]) for at in range(len(shapes)) if call.operator.same_shape]
    for rule in call.operator.shape_rules:
        expected += call.by_position(rule(call.by_name(shapes)) or {}).items()
    for position, wanted in expected:
        found = shapes[position]
        pairs = zip(wanted, found, strict=False)
        if len(wanted) != len(found) or any(want not in (None, have) for want, have in pairs):
            name = call.input_name(position)
            raise MXNetError(f"expected {name} to have shape {tuple(wanted)}, but it has {found}")


def _is_heavy(node: Node) -> bool:
    """Whether compiled kernels would soon repay the wait for them."""
    tensors: tuple[Tensor, ...] = (*node.inputs, *node.outputs)
    largest = max(x.size for x in tensors)
    if node.primitive in _PRODUCTS:
        # A product of m x k by k x n has tensors of mk, kn and mn elements.
        return math.isqrt(math.prod(x.size for x in tensors)) >= _MANY_PRODUCTS or largest >= _LARGE
    return largest >= (_LONG_LOOP if node.primitive is P.ROUTINE else _LARGE)
