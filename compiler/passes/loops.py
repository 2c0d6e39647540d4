"""Keeps loops as loops, for a target that can walk them, or leaves them to the host."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NoReturn

from symbind.base import MXNetError
from symbind.compiler.computation import Computation
from symbind.graph.extents import is_symbolic
from symbind.ops import primitives as P
from symbind.ops.primitives import Course, LoopBody, Node, Primitive, Tensor

STEP = "step"  # the one stage of a body
_MOST_UNROLLED_STEPS = 2


def _only_on_targets(*_: Any, **attrs: Any) -> NoReturn:
    raise MXNetError("a compiled loop has no reference")


# A LOOP whose `step` is a computation. That reads and stores arrays which are named by position:
# the step's number, so many `states` and `rows`, the loop's other inputs, and then its outputs.
REPEAT = Primitive("repeat", _only_on_targets, multiple=True, pure=False)


def loops_pass(
    optimise: Callable[[Computation], Computation],
) -> Callable[[Computation], Computation]:
    def keep_loops(computation: Computation) -> Computation:
        """Compile the body of each loop on its own. Only the shortest loops are unrolled."""
        while any(node.primitive is P.LOOP for node in computation.nodes()):
            computation = _merged(computation).rewrite(restate, only=[P.LOOP])
        return computation

    def restate(node: Node) -> Sequence[Tensor]:
        course: Course = node.attrs["course"]
        if P.calls_python([node]):
            return _on_host(node)
        if (
            course.takes_all
            and not is_symbolic(course.steps)
            and course.steps <= _MOST_UNROLLED_STEPS
        ):
            assert node.primitive.decomposition is not None
            unrolled: Sequence[Tensor] = node.primitive.decomposition(*node.inputs, **node.attrs)
            return unrolled
        body: LoopBody = node.attrs["body"]
        arrays = {x: P.placeholder(str(at), x.type) for at, x in enumerate(body.leaves)}
        places = [
            *range(1, 1 + len(body.states)),
            *range(len(arrays), len(arrays) + len(body.outputs)),
        ]
        stores = dict(zip(map(str, places), P.substitute(body.results, arrays), strict=True))
        attrs = {
            "step": optimise(Computation({STEP: stores})),
            "states": len(body.states),
            "rows": len(body.rows),
            "course": course,
        }
        return Node(REPEAT, node.inputs, (y.type for y in node.outputs), attrs).outputs

    return keep_loops


def leave_choices_to_host(computation: Computation) -> Computation:
    """Run on the host each loop whose steps depend on the data. The others can be unrolled."""

    def restate(node: Node) -> Sequence[Tensor] | None:
        loops = (inner for inner in P.all_nodes([node]) if inner.primitive is P.LOOP)
        return None if all(x.attrs["course"].takes_all for x in loops) else _on_host(node)

    return _merged(computation).rewrite(restate, only=[P.LOOP])


def _on_host(node: Node) -> Sequence[Tensor]:
    if any(map(P.varies, P.all_nodes([node]))):
        raise MXNetError("a loop that calls Python is planned for one shape")
    run = functools.partial(node.primitive.reference, **node.attrs)
    return P.on_host(run, node.inputs, [y.type for y in node.outputs])


def _merged(computation: Computation) -> Computation:
    """One loop for all that differ only in their outputs, and only with what is needed of those."""
    if not any(node.primitive is P.LOOP for node in computation.nodes()):
        return computation
    live = set(computation.results())
    bodies: dict[Tensor, LoopBody] = {}  # by their step numbers, which such loops share
    for node in reversed(computation.nodes()):
        if live.isdisjoint(node.outputs):
            continue
        if node.primitive is not P.LOOP:
            live.update(node.inputs)
            continue
        body = node.attrs["body"]
        bodies[body.step] = pruned = _pruned(node, live, bodies.get(body.step))
        kept = set(pruned.leaves)
        live.update(x for leaf, x in zip(body.leaves, node.inputs, strict=True) if leaf in kept)

    made: dict[tuple[Tensor, ...], Sequence[Tensor]] = {}

    def merge(node: Node) -> list[Tensor] | None:
        body = node.attrs["body"]
        if (pruned := bodies.get(body.step)) is None:
            return None
        given = dict(zip(body.leaves, node.inputs, strict=True))
        if (key := (body.step, *(given[leaf] for leaf in pruned.leaves))) not in made:
            made[key] = P.loop(*key[1:], body=pruned, course=node.attrs["course"])
        taken, *results = made[key]
        lasts = dict(zip(pruned.states, results, strict=False))
        stacks = dict(zip(pruned.outputs, results[len(lasts) :], strict=True))
        found = taken, *map(lasts.get, body.states), *map(stacks.get, body.outputs)
        return [new or old for new, old in zip(found, node.outputs, strict=True)]

    return computation.rewrite(merge, only=[P.LOOP])


def _pruned(node: Node, live: set[Tensor], other: LoopBody | None) -> LoopBody:
    """The part of a loop's body that gives its `live` outputs, and all that `other` gives."""
    body: LoopBody = node.attrs["body"]
    following = dict(zip(body.states, body.next_states, strict=True))
    lasts, stacks = node.outputs[1 : 1 + len(following)], node.outputs[1 + len(following) :]
    outputs = [y for y, stack in zip(body.outputs, stacks, strict=True) if stack in live]
    needed = {state for state, last in zip(body.states, lasts, strict=True) if last in live}
    needed.update(body.states[: node.attrs["course"].stops])
    if other is not None:
        outputs += other.outputs
        needed.update(other.states)
    while True:
        results = [*outputs, *(following[state] for state in body.states if state in needed)]
        read = {
            *results,
            *(x for n in P.nodes_between(set(body.leaves), results) for x in n.inputs),
        }
        if needed >= (states := read & following.keys()):
            break
        needed |= states
    kept = tuple(state for state in body.states if state in needed)
    return replace(
        body,
        states=kept,
        rows=tuple(x for x in body.rows if x in read),
        captured=tuple(x for x in body.captured if x in read),
        next_states=tuple(map(following.__getitem__, kept)),
        outputs=tuple(dict.fromkeys(outputs)),
    )
