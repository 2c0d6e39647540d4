"""Outputs that are an input with more rows after it, as a language model's cache is."""

import math
import operator
from collections import Counter
from typing import NamedTuple

from symbind.compiler.computation import Computation
from symbind.compiler.schedule.buffers import Buffer, View
from symbind.compiler.schedule.usage import gaps_are_borders
from symbind.graph.extents import extents_in, indicator, is_symbolic, length, same
from symbind.ops import primitives as P
from symbind.ops.primitives import Region, Tensor

# The name of a setting. Where it is more than 1, each such output has one row fewer than that to
# spare at its end, and holds its input already, which is then not read.
ROOM = "room", "in caches"  # No input's axis can have this name.


class Append(NamedTuple):
    """The array `present` starts with the array `past`, which nothing else reads."""

    present: str
    past: str
    axis: int


def find_appends(computation: Computation) -> dict[Tensor, Append]:
    """By the values that are stored. Only inference on a past of varying length has any."""
    stores, *others = computation.stages.values() or [{}]
    joined = {y: name for name, y in stores.items() if y.node.primitive is P.ASSEMBLE}
    if any(others) or not joined:
        return {}
    nodes = computation.nodes()
    read = Counter(node.attrs["name"] for node in nodes if node.primitive is P.PLACEHOLDER)
    uses = Counter([*(x for node in nodes for x in node.inputs), *stores.values()])
    found = {}
    for y, name in joined.items():
        past, region = y.node.inputs[0], y.node.attrs["regions"][0]
        if past.node.primitive is not P.PLACEHOLDER or name in read or uses[past] > 1:
            continue
        source = past.node.attrs["name"]
        grown = [at for at, part in enumerate(region) if not same(length(part), y.shape[at])]
        is_whole = len(y.node.inputs) > 1 and gaps_are_borders(y.node)
        is_at_start = is_whole and same(region, P.whole(past.shape))
        is_alone = read[source] == 1 and source not in stores
        if is_at_start and is_alone and len(grown) == 1 and is_symbolic(past.shape[grown[0]]):
            found[y] = Append(name, source, grown[0])
    return found


def in_room(present: Tensor, append: Append) -> View:
    """Where the output lies in its array."""
    axis = append.axis
    shape = P.with_extent(present.shape, axis, present.shape[axis] + _room(present) - 1)
    buffer = Buffer(math.prod(shape), present.dtype, append.present)
    return View.dense(buffer, shape).sliced(P.whole(present.shape))


def rows_to_copy(past: Tensor, append: Append) -> Region:
    """All of the input, or none of it."""
    rows = past.shape[append.axis] * indicator(_room(past), operator.eq, 1)
    return P.whole(P.with_extent(past.shape, append.axis, rows))


def _room(x: Tensor) -> int:
    return next(iter(extents_in(x.shape))).family.setting(ROOM)
