"""The loop primitive. A scan, a `while` and a branch are all loops of some most steps."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from symbind.base import MXNetError
from symbind.graph import TensorType, topological_order
from symbind.graph.types import BOOL, INT64, Array
from symbind.ops.primitives import views
from symbind.ops.primitives.elementwise import where
from symbind.ops.primitives.evaluation import evaluate_node
from symbind.ops.primitives.routines import HOST
from symbind.ops.primitives.sources import CONSTANT, PLACEHOLDER, constant
from symbind.ops.primitives.tensor import Node, Primitive, Tensor, nodes_of

MAX_UNROLLED_STEPS = 50_000
_COUNT = TensorType((), INT64)

PARAMETER = Primitive("parameter", PLACEHOLDER.reference, pure=False)


def parameter(type_: TensorType) -> Tensor:
    """A value that a loop gives to its body."""
    return PARAMETER((), type_, name="a loop's parameter")


def nodes_between(leaves: Collection[Tensor], results: Sequence[Tensor]) -> list[Node]:
    """The nodes that lead from `leaves` to `results`, each after its inputs."""

    def sources(tensors: Sequence[Tensor]) -> list[Node]:
        return [x.node for x in tensors if x not in leaves]

    return topological_order(sources(results), lambda node: sources(node.inputs))


def substitute(results: Sequence[Tensor], values: Mapping[Tensor, Tensor]) -> list[Tensor]:
    """`results`, computed from other values."""
    moved = dict(values)
    for node in nodes_between(values, results):
        again = node.with_inputs(tuple(moved.get(x, x) for x in node.inputs))
        for old, new in zip(node.outputs, again.outputs, strict=True):
            moved.setdefault(old, new)
    return [moved[y] for y in results]


@dataclass(frozen=True, eq=False, repr=False)
class LoopBody:
    """One step: from its `step` number, `states`, `rows` and what it has `captured`, to results.

    A loop's inputs stand in place of these by position, so rewriting the graph leaves a body alone.
    """

    step: Tensor
    states: tuple[Tensor, ...]
    rows: tuple[Tensor, ...]
    captured: tuple[Tensor, ...]
    next_states: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]

    @property
    def leaves(self) -> tuple[Tensor, ...]:
        """One for each input of the loop, whose first is the number of steps to take."""
        return self.step, *self.states, *self.rows, *self.captured

    @property
    def results(self) -> tuple[Tensor, ...]:
        return *self.next_states, *self.outputs

    def nodes(self) -> list[Node]:
        return nodes_between(set(self.leaves), self.results)

    def parts(self, inputs: Sequence[Any]) -> tuple[Any, list[Any], list[Any], list[Any]]:
        """A loop's count, first states, sequences and captured values."""
        rows = 1 + len(self.states)
        captured = rows + len(self.rows)
        return inputs[0], list(inputs[1:rows]), list(inputs[rows:captured]), list(inputs[captured:])

    def __repr__(self) -> str:
        return " ".join(node.primitive.name for node in self.nodes())


class Course(NamedTuple):
    """Of `steps`, a loop takes as many as its first input says, or all unless it `is_counted`.

    One that `stops` also ends once its first state is false. One in `reverse` begins with the last
    of those that it takes.
    """

    steps: int
    reverse: bool = False
    is_counted: bool = False
    stops: bool = False

    @property
    def takes_all(self) -> bool:
        return not (self.is_counted or self.stops)


def _loop_reference(*arrays: Array, body: LoopBody, course: Course) -> list[Array]:
    count, states, sequences, captured = body.parts(arrays)
    stacks = [np.zeros((course.steps, *y.shape), y.dtype) for y in body.outputs]
    nodes, taken = body.nodes(), 0
    while taken < count and (not course.stops or states[0]):
        at = count - 1 - taken if course.reverse else taken
        given = np.asarray(at, INT64), *states, *(x[at, ...] for x in sequences), *captured
        values = dict(zip(body.leaves, given, strict=True))
        for node in nodes:
            results = evaluate_node(node, [values[x] for x in node.inputs])
            values.update(zip(node.outputs, results, strict=True))
        states = [values[y] for y in body.next_states]
        for stack, y in zip(stacks, body.outputs, strict=True):
            stack[at] = values[y]
        taken += 1
    return [np.asarray(taken), *states, *stacks]


def _unrolled(*inputs: Tensor, body: LoopBody, course: Course) -> list[Tensor]:
    """Every step is computed, and masks choose the results of those that are taken."""
    if course.steps > MAX_UNROLLED_STEPS:
        raise MXNetError(f"a loop that is unrolled has at most {MAX_UNROLLED_STEPS} steps")
    count, states, sequences, captured = body.parts(inputs)
    taken, columns = constant(0, INT64), [list[Tensor]() for _ in body.outputs]
    for at in range(course.steps)[:: -1 if course.reverse else 1]:
        step = constant(at, INT64)
        given = step, *states, *(x[at] for x in sequences), *captured
        results = substitute(body.results, dict(zip(body.leaves, given, strict=True)))
        following, outputs = results[: len(states)], results[len(states) :]
        if not course.takes_all:
            runs = (step < count) & states[0] if course.stops else step < count
            following = [where(runs, *pair) for pair in zip(following, states, strict=True)]
            outputs = [where(runs, y, 0) for y in outputs]
            taken += runs.astype(INT64)
        states = following
        for column, y in zip(columns, outputs, strict=True):
            column.insert(0 if course.reverse else len(column), y)
    stacks = [
        views.stack(column) if column else views.full((0, *y.shape), 0, y.dtype)
        for column, y in zip(columns, body.outputs, strict=True)
    ]
    return [count if course.takes_all else taken, *states, *stacks]


# It gives the steps that it took, its last states, and each output of the body, stacked. Rows of
# steps that were not taken are zeros. `compiler.autodiff` has its gradient, which is a loop too.
LOOP = Primitive("loop", _loop_reference, None, _unrolled, multiple=True, pure=False)


def loop(*inputs: Tensor, body: LoopBody, course: Course) -> tuple[Tensor, ...]:
    stacks = (TensorType((course.steps, *y.shape), y.dtype) for y in body.outputs)
    types = _COUNT, *(state.type for state in body.states), *stacks
    return Node(LOOP, inputs, types, {"body": body, "course": course}).outputs


class Step(NamedTuple):
    """What a loop gives each of its steps."""

    number: Tensor
    states: Sequence[Tensor]
    rows: Sequence[Tensor]
    held: Sequence[Tensor]


def scan(
    take_step: Callable[[Step], tuple[Sequence[Tensor], Sequence[Tensor]]],
    steps: int,
    states: Sequence[Tensor] = (),
    sequences: Sequence[Tensor] = (),
    held: Sequence[Tensor] = (),
    *,
    count: Tensor | None = None,
    reverse: bool = False,
    stops: bool = False,
) -> tuple[Sequence[Tensor], Sequence[Tensor]]:
    """The last states and the stacked outputs of `take_step`, which gives a step's of each.

    It is traced once, and may use any tensor. What follows from those alone is computed before the
    loop, unless it comes by way of `held`. `count` is how many of the `steps` to take.
    """
    if any(x.shape[:1] != (steps,) for x in sequences):
        raise MXNetError("the data to loop over differ in their first extents")
    if stops and states[0].type != TensorType((), BOOL):
        raise MXNetError("a condition must be a single truth value")
    rows = [parameter(TensorType(x.shape[1:], x.dtype)) for x in sequences]
    step = Step(
        parameter(_COUNT), *([parameter(x.type) for x in xs] for xs in (states, rows, held))
    )
    following, outputs = take_step(step)
    if [y.type for y in following] != [x.type for x in states]:
        before, after = (", ".join(str(x.type) for x in xs) for xs in (states, following))
        raise MXNetError(f"a step must keep the types of its states, not ({before}) and ({after})")
    outer = _invariants([step.number, *step.states, *step.rows, *step.held], [*following, *outputs])
    body = LoopBody(
        step.number,
        tuple(step.states),
        tuple(step.rows),
        (*step.held, *outer),
        tuple(following),
        tuple(outputs),
    )
    bound = constant(steps, INT64) if count is None else count.astype(INT64).reshape()
    course = Course(steps, reverse, count is not None, stops)
    _, *results = loop(bound, *states, *sequences, *held, *outer, body=body, course=course)
    return results[: len(states)], results[len(states) :]


def _invariants(parameters: Sequence[Tensor], results: Sequence[Tensor]) -> list[Tensor]:
    """The tensors from outside that a body reads. Broadcasts and constants cost it nothing."""
    inside = {x.node for x in parameters}
    read = list(results)
    for node in nodes_of(results):
        if not inside.isdisjoint(node.sources):
            inside.add(node)
            read += node.inputs
    found: dict[Tensor, None] = {}
    for x in read:
        if x.node in inside:
            continue
        while x.node.primitive is views.BROADCAST:
            (x,) = x.node.inputs
        if x.node.primitive is not CONSTANT or x.size > 1:
            found[x] = None
    return list(found)


def all_nodes(nodes: Sequence[Node]) -> list[Node]:
    """These nodes, and those in their bodies."""
    found = list(nodes)
    for node in found:  # It grows on the way.
        if node.primitive is LOOP:
            found += node.attrs["body"].nodes()
    return found


def calls_python(nodes: Sequence[Node]) -> bool:
    return any(node.primitive is HOST for node in all_nodes(nodes))
