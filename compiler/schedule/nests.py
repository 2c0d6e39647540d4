"""The axes of a loop, each with the strides of all operands, so they are cheap to rearrange."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from symbind.compiler.schedule.buffers import View
from symbind.graph.extents import same


class Axis(NamedTuple):
    extent: int
    strides: tuple[int, ...]  # one for each operand


def axes_of(views: Sequence[View], order: Iterable[int]) -> list[Axis]:
    """The axes that views of one shape share, in this order."""
    shape, strides = views[0].shape, list(zip(*[view.strides for view in views], strict=True))
    return [Axis(shape[axis], strides[axis]) for axis in order]


def unit_axis(operands: int) -> Axis:
    return Axis(1, (0,) * operands)


def merged(axes: Iterable[Axis]) -> list[Axis]:
    """The fewest axes that take every operand through the same elements, in the same order."""
    runs: list[Axis] = []
    for axis in axes:
        extent, strides = axis
        if same(extent, 1):
            continue
        if runs and same(runs[-1].strides, tuple([extent * stride for stride in strides])):
            runs[-1] = Axis(runs[-1].extent * extent, strides)
        else:
            runs.append(axis)
    return runs


def on_axes(views: Sequence[View], axes: Sequence[Axis]) -> list[View]:
    """The views with these axes. Leading ones are added to make rows and columns."""
    shape, by_axis = zip(*[unit_axis(len(views))] * (2 - len(axes)), *axes, strict=True)
    by_view = zip(views, zip(*by_axis, strict=True), strict=True)
    return [View(view.buffer, shape, strides, view.offset) for view, strides in by_view]
