"""The scores of a few queries, as in decoding. In a register tile, most lanes would be idle."""

import functools
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

from llvmlite import ir
from numba import types

from symbind.compiler.cpu.kernels.access import load_floats, pointer_to, store_adjacent
from symbind.compiler.cpu.kernels.lanes import (
    WORD,
    Lanes,
    combined,
    folded,
    rolled_loop,
    shuffle,
    transposed,
)
from symbind.compiler.cpu.kernels.records import FEW_QUERIES
from symbind.compiler.cpu.kernels.staging import unstaged
from symbind.compiler.cpu.kernels.tiles import emit_prefetch
from symbind.graph.types import FLOAT32
from symbind.native.intrinsics import already_tuned, intrinsic

_KEYS_AHEAD = 16


class Scoring(NamedTuple):
    """`queries` lie end to end. They and the keys are `size` adjacent floats, in whole vectors.

    Each key gives a vector of `scores`, with a lane for each query. Meanwhile its value is fetched
    into the cache, as memory gives more to two streams than to one.
    """

    queries: Any
    size: Any
    count: Any
    keys: Any
    key_stride: Any
    values: Any
    value_stride: Any
    scores: Any
    score_stride: Any


def few_scorer(lanes: int) -> Callable[..., Any]:
    """`score(address of a Scoring, number of queries)`."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        scoring = unstaged(builder, Scoring, values[0])
        for queries in range(1, FEW_QUERIES + 1):
            with builder.if_then(builder.icmp_signed("==", values[1], WORD(queries))):
                _emit_scores(builder, lanes, queries, scoring)
        return WORD(0)

    @intrinsic
    def emit(_: Any, address: Any, queries: Any) -> Any:
        return types.int64(types.int64, types.int64), generate

    @already_tuned
    def score(address: int, queries: int) -> Any:
        return emit(address, queries)

    return score


def _emit_scores(builder: Any, lanes: int, queries: int, job: Scoring) -> None:
    def row(start: Any, stride: Any, index: Any) -> Any:
        return builder.add(start, builder.mul(stride, index))

    zero = Lanes(builder, ir.VectorType(ir.FloatType(), lanes)(None), FLOAT32)
    rows = [row(job.queries, job.size, WORD(4 * at)) for at in range(queries)]
    with rolled_loop(builder, job.count) as key:
        own = row(job.keys, job.key_stride, key)
        later = row(own, job.key_stride, WORD(_KEYS_AHEAD)), row(job.values, job.value_stride, key)

        def add(index: Any, *sums: Lanes) -> list[Lanes]:
            offset = builder.mul(index, WORD(4 * lanes))
            for start in later:
                emit_prefetch(builder, pointer_to(builder, WORD, start, offset))
            part, *others = (load_floats(builder, lanes, start, offset) for start in (own, *rows))
            return [part.times_plus(*each) for each in zip(others, sums, strict=True)]

        sums = folded(builder, builder.udiv(job.size, WORD(lanes)), [zero] * queries, add)
        square = [
            combined(sums[at % queries], operator.add, FEW_QUERIES) for at in range(FEW_QUERIES)
        ]
        scores = functools.reduce(operator.add, transposed(square)).value
        spread = shuffle(builder, scores, scores, [lane % FEW_QUERIES for lane in range(lanes)])
        store_adjacent(builder, spread, row(job.scores, job.score_stride, key))
