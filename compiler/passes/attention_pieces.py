"""Finds attention, and its gradient, among the primitives that spell them out."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from symbind.compiler.computation import Computation
from symbind.compiler.passes.simplify import uniform_value
from symbind.graph.extents import same
from symbind.ops import primitives as P
from symbind.ops.primitives import Node, Primitive, Tensor

_MOST_ADJUSTMENTS = 8
# By an elementwise primitive, and the place of the adjusted value among its operands.
_NAMES = {
    **{(name, at): name for name in ("add", "multiply", "maximum") for at in (0, 1)},
    **{(name, 0): name for name in ("subtract", "divide", "tanh")},
    ("where", 1): "keep",
    ("where", 2): "replace",
}


class Adjustment(NamedTuple):
    """Something done to each score or weight, such as scaling, masking or dropout."""

    name: str
    operands: Sequence[Tensor]


class Gradient(NamedTuple):
    """From the gradient `arriving` for the result to those that are wanted. The keys' is mT."""

    arriving: Tensor
    to_softmax: Sequence[Adjustment]
    to_product: Sequence[Adjustment]
    of_queries: Tensor | None
    of_keys: Tensor | None
    of_values: Tensor | None


class Pieces(NamedTuple):
    """`result = of_weights(softmax(of_scores(product))) @ values`, but for reshapes of its rows."""

    product: Tensor
    of_scores: Sequence[Adjustment]
    of_weights: Sequence[Adjustment]
    result: Tensor
    gradient: Gradient | None


class _Chain(NamedTuple):
    """Adjustments in turn, with all the tensors that they go through. The last is their result."""

    adjustments: list[Adjustment]
    tensors: list[Tensor]


def find_attention(computation: Computation) -> Iterator[Pieces]:
    """Each attention whose scores and weights nothing else needs."""
    graph = _Graph(computation)
    products = (node for node in computation.nodes() if node.primitive is P.MATMUL)
    return filter(None, (graph.attention_from(node.outputs[0]) for node in products))


def is_transposing(node: Node) -> bool:
    """Whether it swaps the last two axes, and no others."""
    if node.primitive is not P.TRANSPOSE:
        return False
    last = node.outputs[0].ndim - 1
    return tuple(node.attrs["axes"]) == (*range(last - 1), last, last - 1)


class _Graph:
    def __init__(self, computation: Computation) -> None:
        self._stored = set(computation.results())
        self._users: defaultdict[Tensor, list[Node]] = defaultdict(list)
        for node in computation.nodes():
            for x in node.inputs:
                self._users[x].append(node)

    def attention_from(self, product: Tensor) -> Pieces | None:
        scores = self._follow(product)
        softmax = self._made(P.SOFTMAX, scores.tensors[-1])
        if softmax is None or softmax.node.attrs["axis"] != softmax.ndim - 1:
            return None
        weights = self._follow(softmax)
        if (result := self._made(P.MATMUL, weights.tensors[-1], None)) is None:
            return None
        pieces = Pieces(product, scores.adjustments, weights.adjustments, result, None)
        inner = {*scores.tensors, *weights.tensors}
        if self._is_closed(pieces, inner):
            return pieces
        pieces = pieces._replace(gradient=self._gradient(pieces, softmax, inner))
        return pieces if self._is_closed(pieces, inner) else None

    def _gradient(self, pieces: Pieces, softmax: Tensor, inner: set[Tensor]) -> Gradient | None:
        """It adds the tensors that it goes through to `inner`."""
        (queries, keys), (weights, values) = pieces.product.node.inputs, pieces.result.node.inputs
        if (steps := self._softmax_gradient(softmax)) is None:
            return None
        starts = (y for x in self._transposes(values) for y in self._all_made(P.MATMUL, None, x))
        chains = (self._follow(start, until=steps[0]) for start in starts)
        if (before := next((c for c in chains if c.tensors[-1] is steps[0]), None)) is None:
            return None
        arriving, after = before.tensors[0].node.inputs[0], self._follow(steps[-1])
        known = {x for each in (*pieces.of_scores, *pieces.of_weights) for x in each.operands}
        operands = (x for each in before.adjustments + after.adjustments for x in each.operands)
        if not all(x in known or x.node.is_constant for x in operands):
            return None
        by_key, grad = self._transposes(weights), after.tensors[-1]
        inner.update(before.tensors, steps, after.tensors, by_key)
        return Gradient(
            arriving,
            before.adjustments,
            after.adjustments,
            self._product_of([grad], self._transposes(keys)),
            self._product_of(self._transposes(queries), [grad]),
            self._product_of(by_key, [arriving]),
        )

    def _softmax_gradient(self, y: Tensor) -> list[Tensor] | None:
        """The steps from `grad` to `y * (grad - sum(grad * y))`."""
        for terms in self._all_made(P.multiply.primitive, None, y):
            grad, total = terms.node.inputs[0], self._made(P.REDUCE, terms)
            if total is None or total.node.attrs != {"combine": "add", "axes": (y.ndim - 1,)}:
                continue
            if (
                (spread := self._made(P.BROADCAST, total))
                and (centred := self._made(P.subtract.primitive, grad, spread))
                and (result := self._made(P.multiply.primitive, y, centred))
            ):
                return [grad, terms, total, spread, centred, result]
        return None

    def _is_closed(self, pieces: Pieces, inner: set[Tensor]) -> bool:
        """Whether `inner` is dead once the results are computed in another way."""
        adjustments = [*pieces.of_scores, *pieces.of_weights]
        results: list[Tensor | None] = [pieces.result]
        given = [pieces.result.node.inputs[1], *(x for each in adjustments for x in each.operands)]
        if gradient := pieces.gradient:
            results += gradient.of_queries, gradient.of_keys, gradient.of_values
            given.append(gradient.arriving)
        used = (node.outputs[0] for x in inner for node in self._users[x])
        return inner.isdisjoint([*given, *self._stored]) and inner.union(results).issuperset(used)

    def _follow(self, x: Tensor, until: Tensor | None = None) -> _Chain:
        """From user to first user, for as long as they are adjustments or keep the rows whole."""
        chain = _Chain([], [x])
        while x is not until and self._users[x] and len(chain.adjustments) < _MOST_ADJUSTMENTS:
            node = self._users[x][0]
            y = node.outputs[0]
            if guarded := self._without_nan(x):
                chain.adjustments.append(Adjustment("drop_nan", ()))
                chain.tensors.append(guarded.node.inputs[0])
                y = guarded
            elif name := _NAMES.get((node.primitive.name, at := node.inputs.index(x))):
                chain.adjustments.append(Adjustment(name, node.inputs[:at] + node.inputs[at + 1 :]))
            elif node.primitive is not P.RESHAPE or not same(y.shape[-1:], x.shape[-1:]):
                break
            chain.tensors.append(x := y)
        return chain

    def _without_nan(self, x: Tensor) -> Tensor | None:
        """`where(is_nan(x), 0, x)`, by which PyTorch mends the rows in which all is masked."""
        is_nan = self._made(P.not_equal.primitive, x, x)
        y = is_nan and self._made(P.WHERE, is_nan, None, x)
        return y if y and uniform_value(y.node.inputs[1]) == 0 else None

    def _all_made(self, primitive: Primitive, *inputs: Tensor | None) -> Iterator[Tensor]:
        """What `primitive` makes of these inputs. None stands for any."""
        for node in self._users[next(filter(None, inputs))]:
            pairs = zip(inputs, node.inputs, strict=True)
            if node.primitive is primitive and all(wanted in (None, x) for wanted, x in pairs):
                yield node.outputs[0]

    def _made(self, primitive: Primitive, *inputs: Tensor | None) -> Tensor | None:
        return next(self._all_made(primitive, *inputs), None)

    def _transposes(self, x: Tensor) -> list[Tensor]:
        return [node.outputs[0] for node in self._users[x] if is_transposing(node)]

    def _product_of(self, lefts: Sequence[Tensor], rights: Sequence[Tensor]) -> Tensor | None:
        return next((y for a in lefts for b in rights if (y := self._made(P.MATMUL, a, b))), None)
