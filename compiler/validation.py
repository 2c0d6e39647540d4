"""Checks what a pass has left. `Target` does so after each one, under SYMBIND_CHECK_PASSES=1."""

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from symbind.base import MXNetError
from symbind.compiler.computation import Computation
from symbind.compiler.passes import (
    attention,
    clamping,
    contractions,
    depthwise,
    integer_tiles,
    integers,
    lines,
    loops,
    nibbles,
    softmax,
    sparse_gradients,
    tilings,
    winograd,
)
from symbind.graph import TensorType
from symbind.ops import primitives as P
from symbind.ops.primitives import Node, Primitive, Tensor

Builder = Callable[..., Tensor | Sequence[Tensor]]


class InvalidComputation(AssertionError):
    """A fault of the compiler's. It is no `MXNetError`, which code may catch and pass over."""


def validate(computation: Computation, after: str) -> None:
    """Raise unless each node's types follow from its inputs, and each array has one type."""
    _raise_first(_faults(computation, computation.nodes()), after)


def validate_pass(name: str, before: Computation, after: Computation) -> None:
    """`validate` what is new since `before`, whose arrays the pass must also have kept."""
    if after is not before:
        _raise_first(_changes(before, after), name)
        _raise_first(_faults(after, _new_nodes(before, after)), name)


def _new_nodes(before: Computation, after: Computation) -> Iterator[Node]:
    """Most nodes have only moved to other inputs of the same types, and kept their attributes."""
    originals = {id(node.attrs): node for node in before.nodes()}
    for node in after.nodes():
        old = originals.get(id(node.attrs))
        if old is not node and (old is None or _signature(old) != _signature(node)):
            yield node


def _signature(node: Node) -> tuple[Primitive, list[TensorType], list[TensorType]]:
    return node.primitive, [x.type for x in node.inputs], [y.type for y in node.outputs]


def _raise_first(faults: Iterable[str], after: str) -> None:
    for fault in faults:
        raise InvalidComputation(f"After {after}, {fault}")


def _changes(before: Computation, after: Computation) -> Iterator[str]:
    if list(before.stages) != list(after.stages):
        yield f"the stages are {list(after.stages)}, not {list(before.stages)}"
    for stage in before.stages:
        old, new = ({name: y.type for name, y in c.stages[stage].items()} for c in (before, after))
        for name in old | new:
            if old.get(name) != new.get(name):
                yield f"{stage} stores {new.get(name)} in {name}, not {old.get(name)}"
    known = dict(_reads(before))
    for name, type_ in _reads(after):
        if known.get(name) != type_:
            yield f"{name} is read as {type_}, not as {known.get(name)}"


def _reads(computation: Computation) -> Iterator[tuple[str, TensorType]]:
    for node in computation.nodes():
        if node.primitive is P.PLACEHOLDER:
            yield node.attrs["name"], node.outputs[0].type


def _faults(computation: Computation, nodes: Iterable[Node]) -> Iterator[str]:
    stores = ((name, y.type) for stage in computation.stages.values() for name, y in stage.items())
    arrays: dict[str, TensorType] = {}
    for name, type_ in (*_reads(computation), *stores):
        if arrays.setdefault(name, type_) != type_:
            yield f"{name} is both {arrays[name]} and {type_}"
    for node in nodes:
        if fault := _fault_of(node):
            operands = ", ".join(str(x.type) for x in node.inputs)
            yield f"{node.primitive}({operands}) in layer {node.layer!r} {fault}"


def _fault_of(node: Node) -> str | None:
    """Build the node again, with the function that checks its inputs and works out its types."""
    build = BUILDERS.get(node.primitive, node.primitive.decomposition)
    if build is None:
        return None
    try:
        built = build(*node.inputs, **node.attrs)
    except (MXNetError, TypeError, ValueError, IndexError) as error:
        return f"cannot be built: {error}"
    outputs = [built] if isinstance(built, Tensor) else built
    declared, derived = ([y.type for y in each] for each in (node.outputs, outputs))
    if declared != derived:
        return f"is marked {', '.join(map(str, declared))}, not {', '.join(map(str, derived))}"
    again = outputs[0].node
    if (
        node.primitive.decomposition
        or again.primitive is not node.primitive
        or again in node.sources
    ):
        return None
    if [x.type for x in again.inputs] != [x.type for x in node.inputs]:  # It had to adapt them.
        return f"needs inputs of {', '.join(str(x.type) for x in again.inputs)}"
    return None


def _of_types(types: Iterable[TensorType]) -> list[Tensor]:
    return [P.placeholder("", type_) for type_ in types]


def _contract(left: Tensor, right: Tensor, batch_rank: int) -> list[Tensor]:
    batch, depth = right.shape[:batch_rank], right.shape[batch_rank:-1]
    if (left.shape[:batch_rank], left.shape[left.ndim - len(depth) :]) != (batch, depth):
        raise ValueError("their batches or depths differ")
    P.common_dtype([left, right if right.dtype == left.dtype else P.widen(right)])
    return _of_types([contractions.contract(left, right, batch_rank).type])


def _word_contract(left: Tensor, right: Tensor, batch_rank: int) -> Tensor:
    *outer, words, columns = right.shape
    numbers = TensorType(
        (*outer, words * right.dtype.itemsize // left.dtype.itemsize, columns), left.dtype
    )
    _contract(left, P.placeholder("", numbers), batch_rank)
    return integers.word_contract(left, right, batch_rank)


def _nibble_product(a: Tensor, codes: Tensor, scales: Tensor, zeros: Tensor) -> Tensor:
    panels, blocks, words, width = codes.shape
    whole = P.broadcast_shapes(scales.shape, zeros.shape)
    if a.shape[1] != 8 * words * blocks or {scales.shape, whole} != {(panels, blocks, width)}:
        raise ValueError("their blocks differ")
    return nibbles.nibble_product(a, codes, scales, zeros)


def _tiled_convolution(x: Tensor, filters: Tensor, window: P.Window, span: int) -> Tensor:
    tiling = tilings.Tiling(window, span)
    wanted = tiling.taps() ** 2, len(tiling.phases) * x.shape[-1]
    return _convolution_in_tiles(x, filters, window, wanted)


def _word_tiles(x: Tensor, filters: Tensor, window: P.Window, span: int) -> Tensor:
    wanted = span * span, x.shape[-1] // 2
    return _convolution_in_tiles(x.astype(filters.dtype), filters, window, wanted)


def _convolution_in_tiles(
    x: Tensor, filters: Tensor, window: P.Window, wanted: tuple[int, int]
) -> Tensor:
    if filters.shape[:2] != wanted:
        raise ValueError(f"the filters' shape must begin with {wanted}")
    shape = (*window.kernel, x.shape[-1], filters.shape[-1])
    (taps,) = _of_types([TensorType(shape, filters.dtype)])
    return P.convolution(x, taps, window)


def _line_convolution(x: Tensor, filters: Tensor, window: P.Window, span: int) -> Tensor:
    size, channels = lines.group_size(window.taps), x.shape[-1]
    if filters.shape[:2] != (size, -(-window.taps // size) * channels):
        raise ValueError(f"the filters must have groups of {size} taps")
    (taps,) = _of_types([TensorType((window.taps, channels, filters.shape[-1]), filters.dtype)])
    return P.convolution(x, taps, window)


def _tiled_correlation(
    x: Tensor, grad: Tensor, window: P.Window, span: int, shape: tuple[int, ...]
) -> list[Tensor]:
    channels, outputs = _filter_gradient(x, grad, window, 1).shape[-2:]
    if shape[1:3] != (channels, span * span) or shape[3] < outputs:
        raise ValueError(f"the sums do not fit in {shape}")
    return _of_types([TensorType(shape, x.dtype)])


def _filter_gradient(x: Tensor, grad: Tensor, window: P.Window, groups: int) -> Tensor:
    filters = P.filter_gradient(x, grad, window, groups)
    if (result := P.convolution(x, filters, window, groups)).type != grad.type:
        raise ValueError(f"the convolution's result is {result.type}")
    return filters


def _loop(*inputs: Tensor, body: P.LoopBody, course: P.Course) -> list[Tensor]:
    count, states, sequences, captured = body.parts(inputs)
    rows = _of_types(TensorType(x.shape[1:], x.dtype) for x in sequences)
    if [x.type for x in (count, *states, *rows, *captured)] != [x.type for x in body.leaves]:
        raise ValueError("its inputs do not fit its body")
    return _of_types(y.type for y in P.loop(*inputs, body=body, course=course))


def _routine(*inputs: Tensor, results: Sequence[TensorType], **attrs: Any) -> list[Tensor]:
    if attrs["batched"] and any(
        x.shape[0] != results[0].shape[0] for x in (*inputs, *_of_types(results))
    ):
        raise ValueError("its arrays differ in their batch")
    return _of_types(results)


# How each primitive is made from its inputs and attributes. A composite needs no entry, as its
# decomposition serves. None stands for one whose types are declared, and follow from nothing.
BUILDERS: dict[Primitive, Builder | None] = {
    **{each.primitive: each for each in vars(P).values() if isinstance(each, P.Elementwise)},
    P.ARGSORT: P.argsort,
    P.ASSEMBLE: lambda *pieces, **attrs: P.assemble(pieces, **attrs),
    P.BROADCAST: P.broadcast_to,
    P.CAST: P.cast,
    P.CONSTANT: lambda value: _of_types([TensorType(value.shape, value.dtype)]),
    P.CONVOLUTION: P.convolution,
    P.CUMSUM: P.cumsum,
    P.FILTER_GRADIENT: _filter_gradient,
    P.FOLD: P.fold,
    P.GATHER: P.gather,
    P.HOST: None,
    P.IOTA: P.iota,
    P.LOOP: _loop,
    P.PARAMETER: None,
    loops.REPEAT: None,
    P.MATMUL: P.matmul,
    P.PLACEHOLDER: None,
    P.REDUCE: lambda x, combine, axes: P.reduce(combine, x, axes, keepdims=True),
    P.RESHAPE: P.reshape,
    P.ROUTINE: _routine,
    P.SCATTER: P.scatter,
    P.SLICE: P.take_region,
    P.TABLE: P.table,
    P.TRANSPOSE: P.transpose,
    P.TRANSPOSED_CONVOLUTION: P.transposed_convolution,
    P.WHERE: P.where,
    P.WINDOWS: P.windows,
    **{each: functools.partial(clamping.clamp, t) for t, each in clamping.CLAMPS.items()},
    attention.ATTENTION: attention.attention,
    attention.ATTENTION_GRADIENT: attention.attention_gradient,
    contractions.CONTRACT: _contract,
    depthwise.DEPTHWISE: depthwise.depthwise,
    integer_tiles.WORD_TILES: _word_tiles,
    integers.ADJACENT: integers.adjacent,
    integers.WHOLE_TO_INT32: integers.whole_to_int32,
    integers.WORD_CONTRACT: _word_contract,
    lines.LINE_CONVOLUTION: _line_convolution,
    nibbles.NIBBLE_PRODUCT: _nibble_product,
    softmax.ROW_SOFTMAX: softmax.row_softmax,
    sparse_gradients.SPARSE_DATA_GRADIENT: sparse_gradients.data_gradient,
    sparse_gradients.SPARSE_FILTER_GRADIENT: sparse_gradients.filter_gradient,
    winograd.TILED_CONVOLUTION: _tiled_convolution,
    winograd.TILED_CORRELATION: _tiled_correlation,
}
