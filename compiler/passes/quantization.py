"""Gives quantised products the forms that `cpu` has kernels for, also in loops and branches."""

import functools
from collections.abc import Callable, Sequence

from symbind.compiler.computation import Computation
from symbind.compiler.passes.clamping import form_clamps
from symbind.compiler.passes.dequantized import multiply_before_dequantizing
from symbind.compiler.passes.integers import ADJACENT, form_word_contractions
from symbind.compiler.passes.loops import STEP
from symbind.compiler.passes.nibbles import form_nibble_products, join_nibble_products
from symbind.graph import DType
from symbind.ops import primitives as P
from symbind.ops.primitives import LoopBody, Node, Tensor

_PRODUCTS = {P.INTEGER_MATMUL, P.INTEGER_CONVOLUTION, P.NIBBLE_MATMUL}
# These lay weights out. None can fail, so they may run for a branch that is not taken.
_HARMLESS = {
    *(P.CONSTANT, P.IOTA, P.RESHAPE, P.TRANSPOSE, P.BROADCAST, P.SLICE, P.SPLIT, P.ASSEMBLE),
    *(P.REDUCE, ADJACENT),
}


def quantization_pass(
    left_type: DType, lanes: int, panel_width: int
) -> Callable[[Computation], Computation]:
    """The dot product takes numbers of `left_type`, and four-bit weights lie in such panels."""

    def use_quantized_products(computation: Computation) -> Computation:
        """Multiply integers as integers, and keep weights of four bits as they are."""
        kinds = {node.primitive for node in computation.nodes()}
        if P.LOOP in kinds:
            restate = functools.partial(_loop, use_quantized_products, computation.steady_arrays())
            computation = computation.rewrite(restate, [P.LOOP])
        if kinds.isdisjoint({P.CAST, *_PRODUCTS}):
            return computation
        if P.NIBBLE_MATMUL in kinds:
            steady = _derived(computation.nodes(), computation.steady_arrays())
            computation = join_nibble_products(computation, steady)
        computation = multiply_before_dequantizing(computation)
        computation = form_word_contractions(computation, left_type, lanes)
        return form_clamps(form_nibble_products(computation, panel_width))

    return use_quantized_products


def _loop(
    run: Callable[[Computation], Computation], steady: frozenset[str], node: Node
) -> Sequence[Tensor] | None:
    """The loop with `run` applied to its body, but with the weights laid out before it."""
    if _PRODUCTS.isdisjoint(inner.primitive for inner in P.all_nodes([node])):
        return None
    body: LoopBody = node.attrs["body"]
    arrays = [P.placeholder(str(at), x.type) for at, x in enumerate(body.leaves)]
    given = dict(zip(arrays, node.inputs, strict=True))
    outside = _derived(P.nodes_of(node.inputs), steady)
    weights = frozenset(
        x.node.attrs["name"] for x in body.parts(arrays)[-1] if given[x].node in outside
    )
    results = P.substitute(body.results, dict(zip(body.leaves, arrays, strict=True)))
    step = run(Computation({STEP: {f"result {at}": y for at, y in enumerate(results)}}, weights))

    fixed = _derived(step.nodes(), weights)
    read = (x for inner in step.nodes() if inner not in fixed for x in inner.inputs)
    sources = (x.node.inputs[0] if x.node.primitive is P.BROADCAST else x for x in read)
    hoisted = [
        x
        for x in dict.fromkeys(sources)
        if x.node in fixed and x not in given and not x.node.is_constant
    ]
    leaves = {x: P.parameter(x.type) for x in (*arrays, *hoisted)}
    number, states, rows, captured = body.parts(list(leaves.values()))
    results = P.substitute(step.results(), leaves)
    parts = states, rows, captured, results[: len(states)], results[len(states) :]
    body = LoopBody(number, *map(tuple, parts))
    inputs = *node.inputs, *P.substitute(hoisted, given)
    return P.loop(*inputs, body=body, course=node.attrs["course"])


def _derived(nodes: Sequence[Node], arrays: frozenset[str]) -> set[Node]:
    """The nodes that only rearrange these arrays and constants."""
    found: set[Node] = set()
    for node in nodes:
        if node.primitive is P.PLACEHOLDER:
            is_derived = node.attrs["name"] in arrays
        else:
            is_harmless = node.primitive.elementwise or node.primitive in _HARMLESS
            is_derived = is_harmless and found.issuperset(node.sources)
        if is_derived:
            found.add(node)
    return found
