"""Turns primitives into steps.

Each tensor is held as a formula over views. Views and elementwise nodes only rewrite formulas; a
step appears when a value has to be put in memory. It is laid out there like the data that it is
computed from, so a layout carries through a graph, and transposes cost nothing.
"""

import itertools
import math
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from symbind.base import MXNetError
from symbind.compiler.computation import Computation
from symbind.compiler.passes.attention import ATTENTION, ATTENTION_GRADIENT
from symbind.compiler.passes.contractions import CONTRACT
from symbind.compiler.passes.depthwise import DEPTHWISE
from symbind.compiler.passes.integer_tiles import WORD_TILES
from symbind.compiler.passes.integers import ADJACENT, WORD_CONTRACT
from symbind.compiler.passes.lines import LINE_CONVOLUTION
from symbind.compiler.passes.loops import REPEAT, STEP
from symbind.compiler.passes.nibbles import NIBBLE_PRODUCT
from symbind.compiler.passes.softmax import ROW_SOFTMAX
from symbind.compiler.passes.sparse_gradients import SPARSE_DATA_GRADIENT, SPARSE_FILTER_GRADIENT
from symbind.compiler.passes.tilings import Tiling
from symbind.compiler.passes.winograd import TILED_CONVOLUTION, TILED_CORRELATION
from symbind.compiler.program import PREPARE
from symbind.compiler.schedule import formulas
from symbind.compiler.schedule.appends import find_appends, in_room, rows_to_copy
from symbind.compiler.schedule.buffers import Buffer, View
from symbind.compiler.schedule.formulas import Apply, Formula, loads, natural_order, with_views
from symbind.compiler.schedule.precomputing import precompute
from symbind.compiler.schedule.recomputing import recompute
from symbind.compiler.schedule.steps import Call, Contraction, Loop, Repeat, Sliding, Step, Store
from symbind.compiler.schedule.usage import analyse, gaps_are_borders
from symbind.graph import Shape
from symbind.graph.extents import indicator, same, span, typical
from symbind.graph.types import Array
from symbind.ops import primitives as P
from symbind.ops.primitives import Course, Node, Primitive, Region, Tensor, Window

_MOST_TERMS = 32
_MOST_LOADS = 10
# A value with several uses is recomputed for each if that reads no more memory than keeping it.
_MOST_RECOMPUTED_OPERATIONS = 4
_CHEAP = {"add", "subtract", "multiply", "negative", "relu", "less", "less_equal", "where"}
_CALLS = {P.ROUTINE, P.HOST, TILED_CORRELATION, NIBBLE_PRODUCT, ROW_SOFTMAX}
_CALLS |= {SPARSE_DATA_GRADIENT, SPARSE_FILTER_GRADIENT}


def lower(computation: Computation) -> dict[str, list[Step]]:
    """The steps of each stage, PREPARE among them, before fusion."""
    stages = _Lowering(computation).run()
    if always := [stage for stage in computation.stages if stage not in computation.skippable]:
        precompute(stages, always[0], always[1:])
        recompute(stages, always[0], always[1:])
    return stages


class _Lowering:
    def __init__(self, computation: Computation, arrays: Mapping[str, View] = {}) -> None:
        """The body of a loop is given its `arrays`, which are views of the memory around it."""
        self._computation = computation
        self._usage = analyse(computation)
        self._steps: dict[str, list[Step]] = {s: [] for s in (PREPARE, *computation.stages)}
        self._values: dict[Tensor, Formula] = {}
        self._storage: dict[Tensor, View] = {}
        self._arrays = dict(arrays)
        self._layers: dict[Tensor, tuple[str, ...]] = {}  # whose work a formula still holds
        self._stage = PREPARE
        self._pending_layers: tuple[str, ...] = ()
        self._appends = {} if arrays else find_appends(computation)
        for y, append in self._appends.items():
            self._arrays[append.present] = self._storage[y] = in_room(y, append)

    def run(self) -> dict[str, list[Step]]:
        for stage, nodes in self._computation.nodes_by_stage().items():
            stores = dict(self._computation.stages[stage])
            # A store follows its value at once, unless its array may have yet to be read.
            waiting: dict[Node, list[str]] = {}
            for name, value in stores.items():
                if name not in self._usage.arrays_read:
                    waiting.setdefault(value.node, []).append(name)
            for node in nodes:
                self._lower(node, PREPARE if node in self._usage.steady else stage)
                self._stage = stage
                for name in waiting.get(node, ()):
                    self._store(name, stores.pop(name))
            self._stage = stage
            self._store_together(stores)
        return self._steps

    def _store(self, name: str, value: Tensor, formula: Formula | None = None) -> None:
        self._pending_layers = self._layers.get(value, (value.node.layer,))
        is_in_place = value in self._appends and self._appends[value].present == name
        if value.size and not is_in_place:
            self._write(formula or self._values[value], self._array(name, value))

    def _store_together(self, stores: dict[str, Tensor]) -> None:
        """No store may clobber an array that another has yet to read."""
        settled = {}
        stored = {self._array(name, value).buffer for name, value in stores.items()}
        for name, value in stores.items():
            if value.size and any(v.buffer in stored for v in loads(self._values[value])):
                settled[name] = (self._copy(self._values[value], value),)
        for name, value in stores.items():
            self._store(name, value, settled.get(name))

    def _array(self, name: str, like: Tensor) -> View:
        if name not in self._arrays:
            self._arrays[name] = View.dense(Buffer(like.size, like.dtype, name), like.shape)
        return self._arrays[name]

    def _lower(self, node: Node, stage: str) -> None:
        primitive, y = node.primitive, node.outputs[0]
        self._stage, self._pending_layers = stage, (node.layer,)
        for x in reversed(node.inputs):
            if (inherited := self._layers.get(x)) and inherited != self._pending_layers:
                self._pending_layers = tuple(dict.fromkeys(inherited + self._pending_layers))
        if primitive in _CALLS:
            self._call(node)
            return
        if primitive in (ATTENTION, ATTENTION_GRADIENT):
            self._attend(node)
            return
        if primitive is REPEAT:
            self._repeat(node, **node.attrs)
            return
        if y.size == 0:
            formula: Formula = (View.temporary(y.type),)
        elif primitive.elementwise:
            formula = self._elementwise(node)
        elif primitive in _RULES:
            formula = _RULES[primitive](self, y, *node.inputs, **node.attrs)
        else:
            raise MXNetError(f"Layer {node.layer!r}: there is no kernel for {primitive}")
        self._values[y] = formula
        if len(formula) > 1:
            self._layers[y] = self._pending_layers

    def _write(self, formula: Formula, view: View, combine: str | None = None) -> None:
        if not same(view.size, 0):  # A border may be empty at some shapes only.
            store = Store(view, len(formula) - 1, combine)
            self._steps[self._stage].append(Loop(formula, (store,), self._pending_layers))

    def _copy(self, formula: Formula, like: Tensor, order: Sequence[int] | None = None) -> View:
        self._write(formula, view := View.temporary(like.type, order))
        return view

    def _allocate(self, x: Tensor, order: Sequence[int]) -> View:
        """Memory for a tensor: inside its home if it has one, or else of its own."""
        if x not in self._storage:
            if home := self._usage.homes.get(x):
                whole = self._allocate(home.whole, [home.axes.index(axis) for axis in order])
                view = whole.sliced(home.region).transposed(P.inverse_permutation(home.axes))
            else:
                view = View.spaced(x.type, order)
            self._storage[x] = view
        return self._storage[x]

    def _in_memory(self, x: Tensor) -> View:
        formula = self._values[x]
        if not isinstance(view := formula[-1], View):
            view = self._copy(formula, x, natural_order(formula))
        return view

    def _elementwise(self, node: Node) -> Formula:
        (y,) = node.outputs
        name = f"to_{y.dtype.name}" if node.primitive is P.CAST else node.primitive.name
        formula = formulas.apply(name, y.dtype, [self._values[x] for x in node.inputs])
        usage = self._usage
        if (
            y in usage.needed_in_memory
            or y in usage.homes
            or len(formula) > _MOST_TERMS
            or len(loads(formula)) > _MOST_LOADS
            or (usage.is_shared(y) and not _is_cheap(formula))
        ):
            self._write(formula, view := self._allocate(y, natural_order(formula)))
            return (view,)
        return formula

    def _call(self, node: Node) -> None:
        def row_major(x: Tensor) -> View:
            view = self._values[x][-1]
            if isinstance(view, View) and view.is_row_major:
                return view
            return self._copy(self._values[x], x)

        inputs = tuple(map(row_major, node.inputs))
        self._add_call(node, inputs, tuple(View.temporary(y.type) for y in node.outputs))

    def _attend(self, node: Node) -> None:
        """Operands are read in place. Results lie like the queries, keys and values, row by row."""

        def laid_out(y: Tensor, like: View) -> View:
            shares, last = y.ndim - len(like.shape), y.ndim - 1
            order = (shares + axis for axis in like.order() if shares + axis != last)
            return View.spaced(y.type, [*range(shares), *order, last])

        inputs = tuple(map(self._in_memory, node.inputs))
        count = 1 if node.primitive is ATTENTION else 3
        kept = (View.temporary(y.type) for y in node.outputs[count:])
        self._add_call(node, inputs, (*map(laid_out, node.outputs[:count], inputs), *kept))

    def _gather(self, y: Tensor, x: Tensor, indices: Tensor) -> Formula:
        table = self._in_memory(x)
        _, down, across = (abs(typical(stride)) for stride in table.strides)
        result = View.temporary(y.type, (0, 2, 1) if 0 < down < across else None)
        self._add_call(y.node, (table, self._in_memory(indices)), (result,))
        return (result,)

    def _add_call(self, node: Node, inputs: tuple[View, ...], outputs: tuple[View, ...]) -> None:
        self._steps[self._stage].append(Call(node, inputs, outputs))
        self._values.update((y, (view,)) for y, view in zip(node.outputs, outputs, strict=True))

    def _repeat(
        self, node: Node, step: Computation, states: int, rows: int, course: Course
    ) -> None:
        wanted, *inputs = map(self._in_memory, (node.inputs[0], *node.inputs[1 + states :]))
        taken, number = (View.temporary(node.outputs[0].type) for _ in range(2))
        carried = [self._copy(self._values[x], x) for x in node.inputs[1 : 1 + states]]
        stacks = [self._allocate(y, range(y.ndim)) for y in node.outputs[1 + states :]]
        for stack in () if course.takes_all else stacks:
            self._fill(stack, 0)
        taking, giving = [x.row() for x in inputs[:rows]], [y.row() for y in stacks]
        arrays = number, *carried, *taking, *inputs[rows:], *giving
        repeat = Repeat(
            _Lowering(step, {str(at): view for at, view in enumerate(arrays)}).run()[STEP],
            course,
            wanted,
            taken,
            number,
            carried[0] if course.stops else None,
            rows=[view.buffer for view in (*taking, *giving)],
            reads=[view.buffer for view in (wanted, *carried, *inputs)],
            writes=[view.buffer for view in (taken, number, *carried, *stacks)],
            layers=(node.layer,),
        )
        self._steps[self._stage].append(repeat)
        views = taken, *carried, *stacks
        self._values.update((y, (view,)) for y, view in zip(node.outputs, views, strict=True))

    def _placeholder(self, y: Tensor, name: str) -> Formula:
        array = (self._array(name, y),)
        return (self._copy(array, y),) if name in self._usage.overwritten_early else array

    def _constant(self, y: Tensor, **attrs: object) -> Formula:
        return (_constant_view(y.node.primitive.reference(**attrs)),)

    def _table(self, y: Tensor, **attrs: object) -> Formula:
        return (View.dense(Buffer(y.size, y.dtype, value=y.node), y.shape),)

    def _viewed(
        self, x: Tensor, change: Callable[[View], View | None], order: Sequence[int] | None = None
    ) -> Formula:
        """A formula that cannot be viewed so, as it lies, is first copied to `order`."""
        formula = with_views(self._values[x], change)
        formula = formula or with_views((self._copy(self._values[x], x, order),), change)
        assert formula is not None
        return formula

    def _reshape(self, y: Tensor, x: Tensor, shape: Shape) -> Formula:
        last = self._values[x][-1]
        order = _merging_order(last, shape) if isinstance(last, View) and last.repeats else None
        return self._viewed(x, lambda view: view.reshaped(shape), order)

    def _transpose(self, y: Tensor, x: Tensor, axes: Sequence[int]) -> Formula:
        return self._viewed(x, lambda view: view.transposed(axes))

    def _broadcast(self, y: Tensor, x: Tensor, shape: Shape) -> Formula:
        if x.node in self._usage.steady:  # even if the number of repeats is not
            self._stage = PREPARE
        view = self._in_memory(x)
        if any(view.strides) and 1 not in set(view.strides):
            view = self._copy((view,), x)  # Gather it once, not at each repeat.
        return (view.broadcast(shape),)

    def _slice(self, y: Tensor, x: Tensor, region: Region) -> Formula:
        return self._viewed(x, lambda view: view.sliced(region))

    def _windows(self, y: Tensor, x: Tensor, window: Window) -> Formula:
        return self._viewed(x, lambda view: view.windows(window))

    def _reduce(self, y: Tensor, x: Tensor, combine: str, axes: Sequence[int]) -> Formula:
        formula = self._values[x]
        view = self._allocate(y, natural_order(formula))
        self._write(formula, view.broadcast(x.shape), combine)
        return (view,)

    def _contract(self, y: Tensor, left: Tensor, right: Tensor, batch_rank: int) -> Formula:
        return self._product(y, self._in_memory(left), right, batch_rank)

    def _adjacent(self, y: Tensor, x: Tensor) -> tuple[View]:
        view = self._in_memory(x)
        return (view if same(view.strides[-1], 1) else self._copy((view,), x),)

    def _word_contract(self, y: Tensor, left: Tensor, right: Tensor, batch_rank: int) -> Formula:
        (numbers,), count = self._adjacent(left, left), 4 // left.dtype.itemsize
        words = numbers.restrided([*numbers.axes[:-1], (right.shape[-2], count)])
        return self._product(y, words, right, batch_rank)

    def _tiled(self, y: Tensor, x: Tensor, filters: Tensor, window: Window, span: int) -> Formula:
        (images,) = self._adjacent(x, x)
        return self._product(y, images, filters, 1, tiling=Tiling(window, span))

    def _depthwise(self, y: Tensor, x: Tensor, filters: Tensor, window: Window) -> Formula:
        padded = self._in_memory(x)
        axes = zip(x.shape, window.widths, strict=True)
        images = padded.sliced(tuple(span(a, extent - a - b) for extent, (a, b) in axes))
        seen = padded.windows(window.without_padding())
        return self._product(y, seen, filters, 0, sliding=Sliding(images, window))

    def _product(
        self, y: Tensor, left: View, right: Tensor, batch_rank: int, **kind: Any
    ) -> Formula:
        sums, view = View.temporary(y.type), self._allocate(y, range(y.ndim))
        product = Contraction(left, self._in_memory(right), batch_rank, sums.buffer, **kind)
        loop = Loop((sums,), (Store(view, 0),), self._pending_layers, product)
        self._steps[self._stage].append(loop)
        return (view,)

    def _assemble(
        self, y: Tensor, *pieces: Tensor, regions: Sequence[Region], shape: Shape, fill: float
    ) -> Formula:
        largest = max(pieces, key=lambda piece: typical(piece.size))
        whole = self._allocate(y, natural_order(self._values[largest]))
        if not gaps_are_borders(y.node):
            self._fill(whole, fill)
        if append := self._appends.get(y):
            copied = rows_to_copy(pieces[0], append)
            self._write(self._slice(y, pieces[0], copied), whole.sliced(copied))
            pieces, regions = pieces[1:], regions[1:]
        for piece, region in zip(pieces, regions, strict=True):
            if piece.size and not same(self._values[piece], (place := whole.sliced(region),)):
                self._write(self._values[piece], place)
        if gaps_are_borders(y.node) and len(y.node.inputs) == 1 and not same(largest.size, y.size):
            for border in _borders(regions[0], shape):
                self._fill(whole.sliced(border), fill)
        return (whole,)

    def _fill(self, view: View, value: float) -> None:
        scalar = _constant_view(np.array(value, view.dtype))
        self._write((scalar.restrided((extent, 0) for extent in view.shape),), view)

    def _fold(self, y: Tensor, x: Tensor, window: Window, shape: Shape) -> Formula:
        """Taps that cannot meet are added to the result together."""
        whole = View.temporary(y.type)
        places = whole.windows(window)
        first, *others = _separate_taps(window, x.shape)
        is_missed = indicator(places.sliced(first).size, operator.lt, whole.size)
        self._fill(View.dense(whole.buffer, (is_missed * whole.size,)), 0)
        for region in (first, *others):
            place = places.sliced(region)
            share = self._slice(y, x, region)
            total = share if region is first else formulas.apply("add", y.dtype, [(place,), share])
            self._write(total, place)
        return (whole,)


_RULES: dict[Primitive, Callable[..., Formula]] = {
    P.PLACEHOLDER: _Lowering._placeholder,
    P.CONSTANT: _Lowering._constant,
    P.IOTA: _Lowering._constant,
    P.TABLE: _Lowering._table,
    P.RESHAPE: _Lowering._reshape,
    P.TRANSPOSE: _Lowering._transpose,
    P.BROADCAST: _Lowering._broadcast,
    P.SLICE: _Lowering._slice,
    P.WINDOWS: _Lowering._windows,
    P.REDUCE: _Lowering._reduce,
    P.ASSEMBLE: _Lowering._assemble,
    P.FOLD: _Lowering._fold,
    P.GATHER: _Lowering._gather,
    CONTRACT: _Lowering._contract,
    WORD_CONTRACT: _Lowering._word_contract,
    DEPTHWISE: _Lowering._depthwise,
    ADJACENT: _Lowering._adjacent,
    TILED_CONVOLUTION: _Lowering._tiled,
    LINE_CONVOLUTION: _Lowering._tiled,
    WORD_TILES: _Lowering._tiled,
}


def _constant_view(value: Array) -> View:
    return View.dense(Buffer(value.size, value.dtype, value=value.reshape(-1).copy()), value.shape)


def _merging_order(view: View, shape: Shape) -> Sequence[int] | None:
    """An order like the view's, in which each axis of `shape` is some adjacent axes, if it is."""
    axes, groups = iter(range(len(view.shape))), list[list[int]]()
    for extent in shape:
        groups.append([])
        while not same(math.prod(view.shape[axis] for axis in groups[-1]), extent):
            if (axis := next(axes, None)) is None:
                return None
            groups[-1].append(axis)

    def pace(group: Sequence[int]) -> float:
        return min(filter(None, (abs(typical(view.strides[at])) for at in group)), default=math.inf)

    return [*axes, *itertools.chain(*sorted(groups, key=pace, reverse=True))]


def _is_cheap(formula: Formula) -> bool:
    names = [term.name for term in formula if isinstance(term, Apply)]
    large = sum(view.buffer.value is None and not view.repeats for view in loads(formula))
    return large <= 1 and len(names) <= _MOST_RECOMPUTED_OPERATIONS and _CHEAP.issuperset(names)


def _borders(inside: Region, shape: Shape) -> Iterator[Region]:
    """Slabs that together cover all of `shape` but `inside`."""
    for axis, (kept, extent) in enumerate(zip(inside, shape, strict=True)):
        for side in (span(0, kept.start), span(kept.stop, extent - kept.stop)):
            if not same(side, range(0)):
                yield (*inside[:axis], side, *P.whole(shape[axis + 1 :]))


def _separate_taps(window: Window, seen: Shape) -> Iterator[Region]:
    """Regions of the windows of shape `seen`, within each of which no element is seen twice."""
    by_axis = []
    places = seen[1 : 1 + window.rank]
    for count, taps, stride, gap in zip(
        places, window.kernel, window.stride, window.dilation, strict=True
    ):
        apart = taps if same(count, 1) else stride // math.gcd(stride, gap)
        by_axis.append([range(taps)[start : start + apart] for start in range(0, taps, apart)])
    for group in itertools.product(*by_axis):
        yield (*P.whole(seen[: 1 + window.rank]), *group, span(0, seen[-1]))
