"""The gradient of a loop: one that takes the same steps the other way, from what those saved."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace

from symbind.ops import primitives as P
from symbind.ops.primitives import Course, LoopBody, Node, Tensor

# From the nodes of a graph, gradients for some results, and some leaves, to the leaves' gradients.
Differentiate = Callable[
    [Sequence[Node], Sequence[tuple[Tensor, Tensor]], Sequence[Tensor]], Mapping[Tensor, Tensor]
]

# These are computed again, not saved. Python's code may count on its forward call being the last.
_RECOMPUTED = (P.CONSTANT, P.RESHAPE, P.TRANSPOSE, P.BROADCAST, P.SLICE, P.SPLIT, P.HOST)


def loop_gradient(
    node: Node,
    grads: Sequence[Tensor | None],
    affected: Collection[Node],
    differentiate: Differentiate,
) -> list[Tensor | None]:
    """A gradient or None for each input. Only those that are `affected` need one."""
    body: LoopBody = node.attrs["body"]
    course: Course = node.attrs["course"]
    inputs = dict(zip(body.leaves, node.inputs, strict=True))
    arriving = list(zip(body.results, node.outputs[1:], grads[1:], strict=True))

    carried = [at for at, state in enumerate(body.states) if state.dtype.kind == "f"]
    states = [body.states[at] for at in carried]
    lasts = [grad or P.full_like(y, 0) for _, y, grad in map(arriving.__getitem__, carried)]
    stacked = [(y, grad) for y, _, grad in arriving[len(body.states) :] if grad is not None]
    results = [*(body.next_states[at] for at in carried), *(y for y, _ in stacked)]
    heads = [P.parameter(y.type) for y in results]
    wanted = [x for x in (*body.rows, *body.captured) if inputs[x].node in affected]
    shares = differentiate(body.nodes(), list(zip(results, heads, strict=True)), states + wanted)

    rows = [x for x in body.rows if x in shares]
    terms = [(x, term) for x in body.captured if x in shares for term in _terms(shares[x])]
    summed = [(x, term) for x, term in terms if not _factors(term)]
    factors = [factor for _, term in terms for factor in _factors(term)]
    to_stack = list(dict.fromkeys([*(shares[x] for x in rows), *factors]))
    to_carry = [*(shares.get(x) or P.full_like(x, 0) for x in states), *(t for _, t in summed)]
    sequences = _saved(node, [*to_carry, *to_stack])
    sequences |= dict(zip(heads[len(states) :], (grad for _, grad in stacked), strict=True))
    at_hand = sequences if course.takes_all else {}
    to_stack = [y for y in to_stack if y not in at_hand]

    captured = [inputs[x] for x in body.captured]

    def take_step(step: P.Step) -> tuple[Sequence[Tensor], Sequence[Tensor]]:
        values = {body.step: step.number} | dict(
            zip(body.captured, step.held or captured, strict=True)
        )
        values |= dict(zip(sequences, step.rows, strict=True))
        values |= dict(zip(heads, step.states[: len(states)], strict=False))
        found = P.substitute([*to_carry, *to_stack], values)
        parts = map(P.widen, found[len(states) : len(to_carry)])
        totals = map(P.add, step.states[len(states) :], parts)
        return [*found[: len(states)], *totals], found[len(to_carry) :]

    firsts, stacks = P.scan(
        take_step,
        course.steps,
        [*lasts, *(P.full_like(P.widen(term), 0) for _, term in summed)],
        list(sequences.values()),
        () if course.takes_all else captured,  # What is not taken must not be computed ahead.
        count=None if course.takes_all else node.outputs[0],
        reverse=not course.reverse,
    )
    whole = at_hand | dict(zip(to_stack, stacks, strict=True))
    found = dict(zip(states, firsts, strict=False)) | {x: whole[shares[x]] for x in rows}
    totals = dict(zip(summed, firsts[len(states) :], strict=True))
    for x, term in terms:
        total = totals.get((x, term)) or _over_all_steps(term, *(whole[y] for y in _factors(term)))
        found[x] = P.widen(found[x]) + P.widen(total) if x in found else total
    return [found[leaf].astype(leaf.dtype) if leaf in found else None for leaf in body.leaves]


def _saved(node: Node, results: Sequence[Tensor]) -> dict[Tensor, Tensor]:
    """Each value of a step that `results` need, with its values at all steps.

    They come from a second loop, which a pass merges with the first.
    """
    body: LoopBody = node.attrs["body"]
    kept = [y for n in body.nodes() if n.primitive not in _RECOMPUTED for y in n.outputs]
    stops = {*kept, *body.leaves}
    read = {*results, *(x for n in P.nodes_between(stops, results) for x in n.inputs)}
    needed = tuple(y for y in (*body.states, *kept) if y in read)
    saving = P.loop(*node.inputs, body=replace(body, outputs=needed), course=node.attrs["course"])
    rows = zip(body.rows, body.parts(node.inputs)[2], strict=True)
    stacks = zip(needed, saving[1 + len(body.states) :], strict=True)
    return {x: sequence for x, sequence in (*rows, *stacks) if x in read}


def _terms(total: Tensor) -> Iterator[Tensor]:
    """A sum's products and lookups, each on its own, if it has any."""
    pending, found = [total], list[Tensor]()
    while pending:
        if (term := pending.pop()).node.primitive is P.add.primitive and len(found) < 64:
            pending += term.node.inputs
        else:
            found.append(term)
    is_distinct = len(set(found)) == len(found)
    yield from found if is_distinct and any(map(_factors, found)) else [total]


def _factors(term: Tensor) -> Sequence[Tensor]:
    """What to stack of a weight's gradient, where one operation can then add up all the steps."""
    if term.node.primitive is P.MATMUL and term.ndim == 2:
        return [x.node.inputs[0] if _is_transposed(x) else x for x in term.node.inputs]
    return term.node.inputs[1:] if P.scatter_into_zeros(term) is term.node else ()


def _is_transposed(x: Tensor) -> bool:
    return x.node.primitive is P.TRANSPOSE


def _over_all_steps(term: Tensor, first: Tensor, second: Tensor) -> Tensor:
    """The sum of a term, from the stacks of its factors."""
    if term.node.primitive is P.MATMUL:
        left, right = term.node.inputs
        depth = first.shape[0] * left.shape[1]
        first = first if _is_transposed(left) else first.mT
        second = second.mT if _is_transposed(right) else second
        return first.reshape(depth, term.shape[0]).mT @ second.reshape(depth, term.shape[1])
    first, second = (P.move_axis(x, 0, 1) for x in (first, second))
    batch, _, width = term.shape
    count = first.shape[1] * first.shape[2]
    indices, updates = first.reshape(batch, count), second.reshape(batch, count, width)
    return P.scatter(P.full_like(term, 0), indices, updates, "add")
