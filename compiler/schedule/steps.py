"""Steps: the units of work that become kernels."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Protocol, TypeAlias

from symbind.compiler.passes.tilings import Tiling
from symbind.compiler.schedule.buffers import Buffer, View
from symbind.compiler.schedule.formulas import Apply, Formula, FormulaBuilder, loads, with_views
from symbind.graph import Shape
from symbind.graph.extents import same
from symbind.ops.primitives import Course, Node, Window


class Store(NamedTuple):
    """Puts a term into a view. Where the view repeats, the elements that meet are `combine`d."""

    view: View
    term: int
    combine: str | None = None


class Sliding(NamedTuple):
    images: View  # the part of the padded ones that is not padding
    window: Window


@dataclass(frozen=True)
class Contraction:
    """A product of views. A loop reads it as the buffer `sums`, which never lies in memory.

    With a `tiling`, it is a tiled convolution of the images `left` by the filters `right`. With a
    `sliding`, it is depthwise: `left` is the windows, with the columns as its last axis.
    """

    left: View
    right: View
    batch_rank: int
    sums: Buffer
    tiling: Tiling | None = None
    sliding: Sliding | None = None

    @property
    def is_of_words(self) -> bool:
        """Whether each element of `left` is the first of the integers that fill 32 bits."""
        return self.left.dtype != self.sums.dtype

    @property
    def depth_rank(self) -> int:
        return len(self.right.shape) - self.batch_rank - 1

    @property
    def extents(self) -> tuple[int, int, int, int]:
        """The number of matrices, rows, terms of each sum, and columns."""
        batch = math.prod(self.right.shape[: self.batch_rank])
        depth = math.prod(self.right.shape[self.batch_rank : -1])
        rows = math.prod(self.left.shape[self.batch_rank : len(self.left.shape) - self.depth_rank])
        return batch, rows, depth, self.right.shape[-1]


@dataclass(eq=False, slots=True)
class Loop:
    """Evaluates a formula at each position of a shape. There, all loads precede all stores.

    With a `contraction`, the loop is that product's epilogue.
    """

    formula: Formula
    stores: tuple[Store, ...]
    layers: tuple[str, ...]
    contraction: Contraction | None = None

    loads: list[View] = field(init=False)
    views: list[View] = field(init=False)  # the loads, and then the stores
    reads: list[Buffer] = field(init=False)
    writes: list[Buffer] = field(init=False)

    def __post_init__(self) -> None:
        self.loads = loads(self.formula)
        self.views = self.loads + [store.view for store in self.stores]
        buffers = [view.buffer for view in self.views]
        self.reads, self.writes = buffers[: len(self.loads)], buffers[len(self.loads) :]
        if product := self.contraction:
            others = [buffer for buffer in self.reads if buffer is not product.sums]
            self.reads = [product.left.buffer, product.right.buffer, *others]

    @property
    def shape(self) -> Shape:
        return self.stores[0].view.shape

    @property
    def sums(self) -> View | None:
        """The load of the contraction's result."""
        if (product := self.contraction) is None:
            return None
        return next(view for view in self.loads if view.buffer is product.sums)

    def describe(self) -> str:
        names = [term.name for term in self.formula if isinstance(term, Apply)]
        names += [f"reduce_{store.combine}" for store in self.stores if store.combine]
        is_fill = all(view.buffer.is_scalar for view in self.loads)
        return " ".join(names) or ("store" if self.contraction else "fill" if is_fill else "copy")

    def in_place_pairs(self) -> list[tuple[Buffer, Buffer]]:
        """A result can replace an operand that is read once, at the very same positions."""
        return [
            (result.buffer, operand.buffer)
            for result, _, combine in self.stores
            for operand in self.loads
            if same(_placing(operand), _placing(result))
            and not combine
            and self.reads.count(operand.buffer) == self.writes.count(result.buffer) == 1
        ]

    def with_views(self, change: Callable[[View], View | None]) -> Loop | None:
        """The loop with all loads and stores changed alike, unless one of them cannot be."""
        stores = []
        for view, term, combine in self.stores:
            if (changed := change(view)) is None:
                return None
            stores.append(Store(changed, term, combine))
        formula = with_views(self.formula, change)
        return (
            None if formula is None else Loop(formula, tuple(stores), self.layers, self.contraction)
        )

    def with_first_load(self, view: View) -> Loop:
        if same(self.formula[0], view):
            return self
        builder = FormulaBuilder((view,))
        moved = builder.include(self.formula)
        stores = tuple(store._replace(term=moved[store.term]) for store in self.stores)
        return Loop(builder.build(), stores, self.layers, self.contraction)

    def transposed(self, axes: Sequence[int]) -> Loop:
        if list(axes) == sorted(axes):
            return self
        return self.with_views(lambda view: view.transposed(axes)) or self

    def reshaped(self, shape: Shape) -> Loop | None:
        return (
            self if same(shape, self.shape) else self.with_views(lambda view: view.reshaped(shape))
        )


def _placing(view: View) -> Hashable:
    return view.strides, view.offset, view.buffer.size, view.dtype.itemsize


@dataclass(frozen=True)
class Call:
    """A primitive that no loop can join, such as a routine. Most take row-major arrays."""

    node: Node
    inputs: tuple[View, ...]
    outputs: tuple[View, ...]

    @property
    def name(self) -> str:
        return getattr(self.node.attrs["function"], "__name__", "function").lstrip("_")

    @property
    def layers(self) -> tuple[str, ...]:
        return (self.node.layer,)

    @property
    def reads(self) -> list[Buffer]:
        return [view.buffer for view in self.inputs]

    @property
    def writes(self) -> list[Buffer]:
        return [view.buffer for view in self.outputs]


@dataclass(frozen=True)
class Repeat:
    """Steps that run again and again, each time on the next of some `rows`.

    It takes at most `wanted` turns, which it counts in `taken`. `number` says which row is next.
    """

    steps: Sequence[Step]
    course: Course
    wanted: View
    taken: View
    number: View
    running: View | None  # the state that stops it
    rows: Sequence[Buffer]
    reads: Sequence[Buffer]
    writes: Sequence[Buffer]
    layers: tuple[str, ...]


Step: TypeAlias = Loop | Call | Repeat


def on_buffers(step: Step, others: Mapping[Buffer, Buffer]) -> Step:
    """The step with `others` in place of some buffers, none of which a `Repeat` may touch."""
    if others.keys().isdisjoint((*step.reads, *step.writes)):
        return step

    def moved(view: View) -> View:
        return view._replace(buffer=others.get(view.buffer, view.buffer))

    if isinstance(step, Call):
        return Call(step.node, tuple(map(moved, step.inputs)), tuple(map(moved, step.outputs)))
    assert isinstance(step, Loop)
    if product := step.contraction:
        if sliding := product.sliding:
            product = replace(product, sliding=sliding._replace(images=moved(sliding.images)))
        product = replace(product, left=moved(product.left), right=moved(product.right))
    return replace(step, contraction=product).with_views(moved) or step


class Accessor(Protocol):
    @property
    def reads(self) -> Sequence[Buffer]: ...

    @property
    def writes(self) -> Sequence[Buffer]: ...


def dependencies(steps: Sequence[Accessor]) -> list[set[int]]:
    """For each step, the earlier ones that it must follow, by the buffers that they share."""
    writer: dict[Buffer, int] = {}
    readers: dict[Buffer, list[int]] = {}
    found = []
    for index, step in enumerate(steps):
        earlier = set()
        for buffer in step.reads:
            earlier.add(writer.get(buffer, index))
            readers.setdefault(buffer, []).append(index)
        for buffer in step.writes:
            earlier.add(writer.get(buffer, index))
            earlier.update(readers.pop(buffer, ()))
            writer[buffer] = index
        earlier.discard(index)
        found.append(earlier)
    return found


def arrays_touched(
    stages: Mapping[str, Sequence[Accessor]],
) -> tuple[dict[str, frozenset[str]], dict[str, frozenset[str]]]:
    """For each stage, the names of the bound arrays that it reads, and of those that it writes."""
    reads, writes = {}, {}
    for stage, steps in stages.items():
        reads[stage] = frozenset([b.name for step in steps for b in step.reads if b.name])
        writes[stage] = frozenset([b.name for step in steps for b in step.writes if b.name])
    return reads, writes
