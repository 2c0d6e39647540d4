"""The small programs that eager work runs through: each is traced once, and kept for next time."""

import functools
import math
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from symbind import engine
from symbind.compiler import Computation, Program, Target
from symbind.compiler.passes import expand_composites
from symbind.graph import DType, Shape, TensorType
from symbind.ops import primitives as P
from symbind.ops.primitives import Node, Tensor
from symbind.ops.tracing import SEED
from symbind.runtime.buffer import Buffer, effects, is_same_view
from symbind.runtime.context import Context
from symbind.runtime.eager.evaluator import Evaluator
from symbind.runtime.eager.tasks import SLIDING, Definition, Pairs, Task
from symbind.runtime.plan import target_for
from symbind.runtime.steps import Linked, Step, block

# NumPy needs no compiling, so it does all work below these amounts.
_LARGE = 2**20  # elements
_MANY_PRODUCTS = 2**26
_MANY_TAPS = 2**16  # elements of a convolution, at which NumPy is slow
_LONG_LOOP = 2**10  # elements given to a routine, which `ref` runs as plain Python
# What is trained on comes again many times, so kernels pay once they beat NumPy at all.
_WORTH_A_KERNEL = 2**18  # elements, over all the steps
_WORTH_A_PRODUCT = 2**21

_PROGRAMS_KEPT = 1024
_MOST_KEPT_BYTES = 64 << 20
_PRODUCTS = (P.MATMUL, *SLIDING)
_VIEWS = (P.RESHAPE, P.TRANSPOSE, P.SLICE, P.BROADCAST)


@dataclass(frozen=True, eq=False)
class SmallProgram:
    """A definition on certain types. Its arrays are named by position: inputs, then outputs."""

    name: str
    outputs: tuple[TensorType, ...]
    reads: frozenset[int]  # the inputs whose values matter
    states: frozenset[int]  # the inputs that it updates
    moves: tuple[int, ...] | None  # if the outputs are only inputs in other shapes, which ones
    is_random: bool
    _task: Task
    _shapes: tuple[Shape, ...]
    _computation: Computation
    _evaluator: Evaluator | None  # None if the work is heavy enough for the default target
    _cost: float | None  # nanoseconds in NumPy, unless it calls code that may block

    def push(
        self, inputs: Sequence[Buffer], out: Sequence[Buffer], seed: Buffer | None, ctx: Context
    ) -> None:
        """Fill `out`, and update the states among `inputs`. Only a random program needs `seed`."""
        arrays = dict(zip(_names(len(inputs) + len(out)), (*inputs, *out), strict=True))
        if seed is not None:
            arrays[SEED] = seed
        if self._evaluator is not None:
            steps, nbytes = [_numpy_step(self._evaluator, arrays)], 0
        else:
            program = _compile(self, target_for(ctx))
            is_native = self._cost is not None
            arena = (_thread.arena if is_native else block)(nbytes := program.arena_bytes, ctx)
            linked = Linked(program, arrays, arena, [], _names(len(inputs)))
            steps = [step for stage in linked.stages for step in linked.steps(stage)]
        nbytes += sum([y.values.nbytes for y in out])
        push, name = engine.get().push, self.name
        for step in steps:
            push(
                *step,
                name=name,
                context=ctx.name,
                cost=self._cost,
                nbytes=nbytes,
                atomic_updates=True,
            )


class _Thread(threading.local):
    """A thread's programs take turns in one arena, as new memory costs a fault for each page.

    Those that call Python do not, since it may run operators in its turn.
    """

    def __init__(self) -> None:
        self._arenas: dict[Context, Buffer] = {}

    def arena(self, nbytes: int, ctx: Context) -> Buffer:
        if not 0 < nbytes <= _MOST_KEPT_BYTES:
            return block(nbytes, ctx)
        if (kept := self._arenas.get(ctx)) is None or kept.values.nbytes < nbytes:
            kept = self._arenas[ctx] = block(nbytes, ctx)
        return kept


_thread = _Thread()


def program_for(
    definition: Definition,
    inputs: Sequence[Buffer],
    out: Sequence[Buffer] | None = None,
    is_trained: bool = False,
) -> SmallProgram:
    """The program for inputs of these types. `out` is needed if it may overlap them."""
    layouts = tuple([(x.values.shape, x.values.dtype) for x in inputs])
    return _trace(definition, layouts, _in_place(inputs, out) if out else (), is_trained)


@functools.lru_cache(64)
def _names(count: int) -> tuple[str, ...]:
    return tuple(map(str, range(count)))


def _numpy_step(evaluator: Evaluator, arrays: Mapping[str, Buffer]) -> Step:
    reads, writes = [arrays[n] for n in evaluator.reads], [arrays[n] for n in evaluator.writes]
    read, written, updated = effects(reads, writes)
    may_overlap = bool(updated) or any(y.storage.is_exposed for y in writes)
    values = [x.values for x in reads], [y.values for y in writes]
    return Step(functools.partial(evaluator, *values, may_overlap), read, written, updated)


def _in_place(inputs: Sequence[Buffer], out: Sequence[Buffer]) -> Pairs:
    """The position of each output that is also an input, and the position of that input."""
    return tuple(
        (output, position)
        for output, y in enumerate(out)
        for position, x in enumerate(inputs)
        if x.storage is y.storage and is_same_view(x.values, y.values)
    )


@functools.lru_cache(_PROGRAMS_KEPT)
def _compile(small: SmallProgram, target: Target) -> Program:
    if not target.takes_extents or small._cost is None:
        return target.compile(small._computation)
    return small._task.program(small._shapes, target)


@functools.lru_cache(_PROGRAMS_KEPT)
def _trace(
    definition: Definition,
    layouts: tuple[tuple[Shape, DType], ...],
    in_place: Pairs,
    is_trained: bool,
) -> SmallProgram:
    task = Task(definition, tuple([dtype for _, dtype in layouts]), in_place)
    shapes = tuple([shape for shape, _ in layouts])
    computation, inputs, outputs, states = task.trace(shapes)
    nodes = computation.nodes()
    read = {node.attrs["name"] for node in nodes if node.primitive is P.PLACEHOLDER}
    may_block = P.calls_python(nodes)
    is_heavy = any(map(_is_heavy, nodes)) or (
        is_trained and _is_worth_kernels(expand_composites(computation).nodes())
    )
    return SmallProgram(
        definition.name,
        tuple(y.type for y in outputs),
        frozenset(map(int, read - {SEED})),
        frozenset(map(inputs.index, states)),
        _moves(inputs, outputs),
        SEED in read,
        task,
        shapes,
        computation,
        None if is_heavy else Evaluator(expand_composites(computation), definition.name),
        None if may_block else sum(y.size for node in nodes for y in node.outputs),
    )


def _moves(inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> tuple[int, ...] | None:
    sources = []
    for y in outputs:
        while y.node.primitive is P.RESHAPE:
            (y,) = y.node.inputs
        sources.append(y)
    return tuple(map(inputs.index, sources)) if set(sources) <= set(inputs) else None


def _is_heavy(node: Node) -> bool:
    """Whether compiled kernels would soon repay the wait for them."""
    tensors: tuple[Tensor, ...] = (*node.inputs, *node.outputs)
    largest = max(x.size for x in tensors)
    if node.primitive is P.LOOP:
        body = node.attrs["body"].nodes()
        return node.attrs["course"].steps * len(body) >= _LONG_LOOP or any(map(_is_heavy, body))
    if node.primitive in SLIDING:
        return largest >= _MANY_TAPS
    is_large = largest >= (_LONG_LOOP if node.primitive is P.ROUTINE else _LARGE)
    return is_large or _products(node) >= _MANY_PRODUCTS


def _is_worth_kernels(nodes: Sequence[Node]) -> bool:
    steps = [node for node in nodes if node.inputs and node.primitive not in _VIEWS]
    work = sum(max(x.size for x in (*node.inputs, *node.outputs)) for node in steps)
    return work >= _WORTH_A_KERNEL or sum(map(_products, steps)) >= _WORTH_A_PRODUCT


def _products(node: Node) -> int:
    # A product of m x k by k x n has tensors of mk, kn and mn elements.
    sizes = (x.size for x in (*node.inputs, *node.outputs))
    return math.isqrt(math.prod(sizes)) if node.primitive in _PRODUCTS else 0
