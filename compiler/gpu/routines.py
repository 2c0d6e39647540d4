"""Parallel kernels for the routines that stand for gather, scatter, cumsum and argsort."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from symbind.compiler.computation import Computation
from symbind.compiler.cpu import routines
from symbind.compiler.gpu.expressions import expression
from symbind.compiler.gpu.launches import Geometry, KernelWriter, Launch, power_of_two_within
from symbind.compiler.gpu.loops import copy_loop, loop_launches
from symbind.compiler.schedule.buffers import View
from symbind.compiler.schedule.steps import Call
from symbind.graph import DType, TensorType
from symbind.graph.types import FLOAT32, FLOAT64, Array
from symbind.ops import primitives as P
from symbind.ops.primitives import Node, Tensor

_GATHER = """\
line = item // {width}
row = min(max(indices[line], 0), {rows} - 1)
result[item] = x[(line // {count} * {rows} + row) * {width} + item % {width}]
"""

# Each thread owns one column of some rows, and applies their updates in order.
_SCATTER = """\
column = item % {width}
share, b = item // {width} % {shares}, item // ({width} * {shares})
for line in range(b * {count}, (b + 1) * {count}):
    row = min(max(indices[line], 0), {rows} - 1)
    if row & ({shares} - 1) == share:
        at = (b * {rows} + row) * {width} + column
        old, new = result[at], updates[line * {width} + column]
        result[at] = {joined}
"""

_CUMSUM = """\
at = item // {width} * {count} * {width} + item % {width}
old = x[at]
result[at] = old
for _ in range(1, {count}):
    at += {width}
    new = x[at]
    old = {joined}
    result[at] = old
"""

# Merges sorted runs in pairs: each element counts, by bisection, those of the other run before it.
_MERGE = """\
place = item % {count}
row = item - place
own = place // {run} * {run}
is_right = place // {run} % 2 == 1
other = own - {run} if is_right else min(own + {run}, {count})
index = place if {run} == 1 else earlier[item]
key = keys[row + index]
low, high = other, min(other + {run}, {count})
while low < high:
    middle = (low + high) // 2
    rival = keys[row + (middle if {run} == 1 else earlier[row + middle])]
    left, right = (rival, key) if is_right else (key, rival)
    if (right < left or (left != left and right == right)) != is_right:
        low = middle + 1
    else:
        high = middle
order[row + min(own, other) + place - own + low - other] = index
"""


def gather_rows(x: Array, indices: Array, result: Array) -> None:
    for b in range(indices.shape[0]):
        for i in range(indices.shape[1]):
            row = min(max(indices[b, i], 0), x.shape[1] - 1)
            for j in range(x.shape[2]):
                result[b, i, j] = x[b, row, j]


def use_routines(computation: Computation) -> Computation:
    """As for `cpu`, but without the routines that save work by being sequential."""
    parallel = computation.rewrite(_in_parallel, only=(P.ARGSORT, P.CUMSUM, P.GATHER, P.SCATTER))
    return routines.use_routines(parallel)


def _in_parallel(node: Node) -> Tensor | None:
    (y,) = node.outputs
    if node.primitive is P.GATHER:
        return P.routine(gather_rows, node.inputs, [y.type], batched=True, only_moves=True)[0]
    if node.primitive is P.ARGSORT:
        return P.argsort(node.inputs[0])[..., : node.attrs["count"]]
    if y.dtype != FLOAT32 or node.attrs.get("combine", "add") != "add":
        return None
    wide = [x.astype(FLOAT64) if x.dtype == FLOAT32 else x for x in node.inputs]
    return node.primitive(wide, TensorType(y.shape, FLOAT64), **node.attrs).astype(FLOAT32)


def routine_launches(call: Call, geometry: Geometry) -> list[Launch] | None:
    """None if the call has to run on the host."""
    launches = _ON_DEVICE.get(call.node.attrs["function"])
    if launches is None:
        return None
    return launches(call, geometry) if call.outputs[0].size else []


class _Template(NamedTuple):
    """The work of one `item`. It sees each view as a flat array, and its fields are numbers."""

    name: str
    text: str
    inputs: Mapping[str, View]
    outputs: Mapping[str, View]

    def launch(self, call: Call, geometry: Geometry, items: int, **numbers: int) -> Launch:
        writer = KernelWriter(geometry)
        arrays = {key: writer.input(view) for key, view in self.inputs.items()}
        arrays |= {key: writer.output(view) for key, view in self.outputs.items()}
        text = self.text.format(**{key: writer.word(value) for key, value in numbers.items()})
        each, blocks = writer.for_each_item(items, text.splitlines())
        lines = [*(f"{key} = {array}[{start}:]" for key, (array, start) in arrays.items()), *each]
        summary = f"{self.name} {list(call.outputs[0].shape)}"
        return writer.launch(summary, call.layers, lines, blocks)


def _joining(text: str, combine: str, dtype: DType) -> str:
    """A template, with the expression that joins `old` and `new` filled in."""
    joined = "new" if combine == "replace" else expression(combine, ["old", "new"], dtype, dtype)
    return text.replace("{joined}", joined)


def _gather(call: Call, geometry: Geometry) -> list[Launch]:
    (x, indices), (result,) = call.inputs, call.outputs
    template = _Template("gather", _GATHER, {"x": x, "indices": indices}, {"result": result})
    rows, (_, count, width) = x.shape[1], result.shape
    return [template.launch(call, geometry, result.size, rows=rows, count=count, width=width)]


def _scatter(call: Call, geometry: Geometry) -> list[Launch]:
    (x, indices, updates), (result,) = call.inputs, call.outputs
    launches = loop_launches(copy_loop(x, result, call.layers), geometry)
    if not updates.size:
        return launches
    batch, rows, width = x.shape
    shares = power_of_two_within(min(rows, geometry.blocks * geometry.threads // (batch * width)))
    text = _joining(_SCATTER, routines.COMBINES[call.node.attrs["scalars"][0]], x.dtype)
    inputs = {"indices": indices, "updates": updates, "result": result}
    template = _Template("scatter", text, inputs, {"result": result})
    numbers = {"rows": rows, "count": indices.shape[1], "width": width, "shares": shares}
    return [*launches, template.launch(call, geometry, batch * shares * width, **numbers)]


def _cumsum(call: Call, geometry: Geometry) -> list[Launch]:
    (x,), (result, _) = call.inputs, call.outputs
    template = _Template("cumsum", _joining(_CUMSUM, "add", x.dtype), {"x": x}, {"result": result})
    batch, count, width = x.shape
    return [template.launch(call, geometry, batch * width, count=count, width=width)]


def _argsort(call: Call, geometry: Geometry) -> list[Launch]:
    """The rounds alternate between the two outputs, and end in the first."""
    (keys,), count = call.inputs, call.inputs[0].shape[1]
    rounds, launches = max((count - 1).bit_length(), 1), []
    for done in range(rounds):
        earlier, order = call.outputs[:: 1 if (rounds - done) % 2 == 0 else -1]
        template = _Template(
            "argsort", _MERGE, {"keys": keys, "earlier": earlier}, {"order": order}
        )
        launches.append(template.launch(call, geometry, keys.size, count=count, run=2**done))
    return launches


_ON_DEVICE: dict[object, Callable[[Call, Geometry], list[Launch]]] = {
    gather_rows: _gather,
    routines.scatter_rows: _scatter,
    routines.running_sum: _cumsum,
    routines.merge_sort: _argsort,
}
