"""Matrix products and Einstein sums."""

import math
import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from symbind.base import MXNetError
from symbind.ops import primitives as P
from symbind.ops.onnx.definition import onnx_operator
from symbind.ops.primitives import Tensor
from symbind.ops.shared.axes import transposed


@onnx_operator("MatMul")
def matmul(a: Tensor, b: Tensor) -> Tensor:
    if b.ndim == 1:
        return P.squeeze(matmul(a, b[:, None]), -1)
    return P.squeeze(a[None] @ b, -2) if a.ndim == 1 else a @ b


@onnx_operator("Gemm")
def gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: bool = False,
    transB: bool = False,
) -> Tensor:
    def scaled(x: Tensor, factor: float) -> Tensor:
        if x.dtype.kind != "f" and factor != int(factor):
            raise MXNetError(f"integers cannot be scaled by {factor}")
        return x if factor == 1 else x * factor

    left, right = a.mT if transA and a.ndim > 1 else a, transposed(b, (1, 0)) if transB else b
    y = scaled(matmul(P.widen(left), P.widen(right)), alpha)  # Only the result must fit float16.
    if c is not None and beta != 0:
        y += P.broadcast_to(scaled(P.widen(c), beta), y.shape)
    return y.astype(P.common_dtype([a, b]))


Label = str | int  # A letter, or the place of an axis of the ellipsis, counted from its end.


class _Term(NamedTuple):
    tensor: Tensor
    labels: Sequence[Label]

    def arranged(self, *groups: Sequence[Label]) -> Tensor:
        """The tensor with one axis for each group of labels."""
        axes = [[self.labels.index(label) for label in group] for group in groups]
        moved = P.transpose(self.tensor, (axis for group in axes for axis in group))
        return P.reshape(moved, (math.prod(self.tensor.shape[a] for a in group) for group in axes))


def _labels(text: str, ellipsis_rank: int) -> list[Label]:
    before, dots, after = text.partition("...")
    if not re.fullmatch("[A-Za-z]*", before + after):
        raise MXNetError(f"{text!r} is not a term of an equation")
    return [*before, *(range(-ellipsis_rank, 0) if dots else ()), *after]


def _diagonal(term: _Term) -> _Term:
    """The term with each label once."""
    x, labels = term.tensor, list(term.labels)
    for label, count in Counter(labels).items():
        if count > 1:
            others = [axis for axis, other in enumerate(labels) if other != label]
            x = P.transpose(x, [*others, *(a for a in range(x.ndim) if a not in others)])
            extent = x.shape[-1]
            stride = sum(extent**power for power in range(count))
            x = x.reshape(*x.shape[: len(others)], extent**count)[..., ::stride]
            labels = [*(labels[axis] for axis in others), label]
    return _Term(x, labels)


def _summed(term: _Term, kept: Collection[Label]) -> _Term:
    axes = [axis for axis, label in enumerate(term.labels) if label not in kept]
    return _Term(P.reduce_sum(term.tensor, axes), [label for label in term.labels if label in kept])


def _contract(a: _Term, b: _Term, kept: Collection[Label], extents: Mapping[Label, int]) -> _Term:
    a, b = _summed(a, {*kept, *b.labels}), _summed(b, {*kept, *a.labels})
    shared = [label for label in a.labels if label in b.labels]
    batch = [label for label in shared if label in kept]
    inner = [label for label in shared if label not in kept]
    rows, columns = ([label for label in t.labels if label not in shared] for t in (a, b))
    product = a.arranged(batch, rows, inner) @ b.arranged(batch, inner, columns)
    labels = [*batch, *rows, *columns]
    return _Term(P.reshape(product, (extents[label] for label in labels)), labels)


@onnx_operator("Einsum")
def einsum(*operands: Tensor, equation: str) -> Tensor:
    """Operands are contracted in pairs, from the left."""
    left, arrow, right = equation.replace(" ", "").partition("->")
    texts = left.split(",")
    spelt = [
        _labels(text, x.ndim - len(text) + 3) for text, x in zip(texts, operands, strict=False)
    ]
    if len(texts) != len(operands) or list(map(len, spelt)) != [x.ndim for x in operands]:
        raise MXNetError(f"the equation {equation!r} does not fit its inputs")
    extents: dict[Label, int] = {}
    for x, labels in zip(operands, spelt, strict=True):
        for label, extent in zip(labels, x.shape, strict=True):
            (extents[label],) = P.broadcast_shapes((extents.get(label, 1),), (extent,))
    if not arrow:
        right = "..." + "".join(sorted(c for c in left if c.isalpha() and left.count(c) == 1))
    wanted = _labels(right, sum(isinstance(label, int) for label in extents))
    if not extents.keys() >= set(wanted):
        raise MXNetError(f"the result of {equation!r} has a label that no input has")

    result, *pending = (
        _diagonal(_Term(P.broadcast_to(x, (extents[label] for label in labels)), labels))
        for x, labels in zip(operands, spelt, strict=True)
    )
    while pending:
        term = pending.pop(0)
        kept = {*wanted, *(label for later in pending for label in later.labels)}
        result = _contract(result, term, kept, extents)
    return _summed(result, wanted).arranged(*([label] for label in wanted))
