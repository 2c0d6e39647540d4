"""Tiles of one row and several panels, which take a step for each set bit of the row's mask."""

import functools
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

from llvmlite import ir
from numba import types
from numba.core import cgutils

from symbind.compiler.cpu.kernels.access import entry_of, pointer_to
from symbind.compiler.cpu.kernels.lanes import (
    WORD,
    Lanes,
    element_type,
    folded,
    repeat,
    rolled_loop,
)
from symbind.compiler.cpu.kernels.masks import lane_bits, set_bits
from symbind.compiler.cpu.kernels.records import MASK_BITS
from symbind.compiler.cpu.kernels.tiles import Step, emit_prefetch
from symbind.graph.types import FLOAT32, DType
from symbind.native.intrinsics import intrinsic


class Run(NamedTuple):
    """Like a `Strip`, but with a mask for each row, and `panel_count` panels side by side."""

    rows: Any
    masks: Any
    left: Any
    row_offsets: Any
    depth_offsets: Any
    depth: Any
    panel_count: Any
    panels: Any
    next_panel: Any
    ahead: Any  # the panels of the next run
    sums: Any
    sums_stride: Any
    resumes: Any


def run_multiplier(
    dtype: DType, lanes: int, panel_vectors: int, panel_counts: range, step: Step
) -> Callable[..., Any]:
    """A native function of a `Run`."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> None:
        run, done = Run(*cgutils.unpack_tuple(builder, values[0])), builder.append_basic_block()
        zeros = Lanes(builder, ir.VectorType(element_type(dtype), lanes)(None), dtype)
        by_count = builder.switch(run.panel_count, done)
        for count in panel_counts:
            by_count.add_case(WORD(count), block := builder.append_basic_block(f"panels{count}"))
            builder.position_at_end(block)
            _Rows(run, zeros, count, panel_vectors).emit(step)
            builder.branch(done)
        builder.position_at_end(done)

    @intrinsic
    def multiply_run(_: Any, run: Any) -> Any:
        return types.none(types.NamedUniTuple(types.int64, len(run), Run)), generate

    return multiply_run


class _Rows:
    """Emits a run of so many panels."""

    def __init__(self, run: Run, zeros: Lanes, panels: int, panel_vectors: int) -> None:
        self._builder, self._run, self._zeros = zeros.builder, run, zeros
        self._panel_offsets = [self._builder.mul(run.next_panel, WORD(at)) for at in range(panels)]
        self._panel_vectors, self._vectors = panel_vectors, panels * panel_vectors

    def emit(self, step: Step) -> None:
        builder, run, zeros = self._builder, self._run, self._zeros
        needed = self._needed_steps() if zeros.dtype == FLOAT32 else WORD(0)
        fetched = builder.udiv(builder.add(run.depth, builder.sub(run.rows, WORD(1))), run.rows)
        with rolled_loop(builder, run.rows) as row:
            self._fetch(builder.mul(row, fetched), fetched)
            first = builder.add(run.sums, builder.mul(row, run.sums_stride))
            homes = self._adjacent(first, self._vectors)
            totals = [cgutils.alloca_once_value(builder, zeros.value) for _ in homes]
            with builder.if_then(cgutils.is_true(builder, run.resumes)):
                for home, total in zip(homes, totals, strict=True):
                    builder.store(builder.load(home, align=1), total)
            start = builder.add(run.left, entry_of(builder, run.row_offsets, row))
            with set_bits(builder, builder.or_(entry_of(builder, run.masks, row), needed)) as k:
                offset = entry_of(builder, run.depth_offsets, k)
                scalar = builder.load(pointer_to(builder, zeros.value.type.element, start, offset))
                x = zeros.like(repeat(builder, scalar, zeros.count))
                for weight, total in zip(self._weights(k), totals, strict=True):
                    builder.store(step(x, weight, x.like(builder.load(total))).value, total)
            for home, total in zip(homes, totals, strict=True):
                builder.store(builder.load(total), home, align=1)

    def _needed_steps(self) -> Any:
        """All, if a weight is not finite, since 0 times that is NaN. It also loads the cache."""
        builder, depth = self._builder, self._run.depth

        def add(k: Any, *sums: Lanes) -> list[Lanes]:
            return list(map(operator.add, self._weights(k), sums))

        sums = folded(builder, depth, [self._zeros] * self._vectors, add)
        total = functools.reduce(operator.add, sums)
        is_spoilt = cgutils.is_true(builder, lane_bits((total - total).compare("!=", 0)))
        every = builder.lshr(WORD(-1), builder.sub(WORD(MASK_BITS), depth))
        return builder.select(is_spoilt, every, WORD(0))

    def _fetch(self, first: Any, count: Any) -> None:
        """Some steps of the next run."""
        builder = self._builder
        is_wanted = builder.icmp_signed("<", first, self._run.depth)
        with builder.if_then(is_wanted), rolled_loop(builder, count) as at:
            for place in self._places(self._run.ahead, builder.add(first, at)):
                emit_prefetch(builder, place)

    def _weights(self, k: Any) -> list[Lanes]:
        places = self._places(self._run.panels, k)
        return [self._zeros.like(self._builder.load(place, align=1)) for place in places]

    def _places(self, panels: Any, k: Any) -> list[Any]:
        builder, vectors = self._builder, self._panel_vectors
        down = builder.mul(k, WORD(4 * self._zeros.count * vectors))
        rows = (
            pointer_to(builder, WORD, builder.add(panels, x), down) for x in self._panel_offsets
        )
        return [place for row in rows for place in self._adjacent(row, vectors)]

    def _adjacent(self, start: Any, vectors: int) -> list[Any]:
        offsets = (WORD(4 * self._zeros.count * at) for at in range(vectors))
        return [pointer_to(self._builder, self._zeros.value.type, start, at) for at in offsets]
