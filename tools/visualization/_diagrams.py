"""Diagrams of a symbol's layers, and of the primitives that the compiler works on."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from symbind.compiler import Computation
from symbind.graph import Layer, Port
from symbind.graph.types import FLOAT32
from symbind.ops import primitives as P
from symbind.runtime.executor import GraphExecutor
from symbind.symbol import Symbol
from symbind.visualization import _markup as markup
from symbind.visualization._layers import DTypes, Shapes, Survey, colour_of, operation_of
from symbind.visualization._layout import Slot, lay_out
from symbind.visualization._markup import Markup, Picture, counted, element
from symbind.visualization._programs import computation_after

MOST_BOXES = 3000
_LINE_HEIGHT, _ROW_GAP, _LONGEST_LINE = 14, 20, 32


class _Box(NamedTuple):
    lines: list[str]
    tooltip: str
    colour: str
    sources: list[int]
    is_array: bool = False


def diagram(
    symbol: Symbol,
    shape: Shapes | None = None,
    dtype: DTypes | None = None,
    hide_weights: bool = True,
) -> Picture:
    """A symbol's layers, with the shapes that follow from `shape` and from its own variables'."""
    survey = Survey(symbol, shape, dtype)
    shown = survey.shown(hide_weights)
    numbers = {layer: number for number, layer in enumerate(shown)}

    def type_of(port: Port) -> str:
        if (extents := survey.extents(port)) is None:
            return ""
        text = f"({extents[0]},)" if len(extents) == 1 else f"({', '.join(extents)})"
        kind = survey.graph.dtypes[port]
        return text if kind == FLOAT32 else f"{text} {kind.name}"

    def box(layer: Layer) -> _Box:
        types = " ".join(dict.fromkeys(map(type_of, survey.outputs_of(layer))))
        lines = list(filter(None, [operation_of(layer), layer.name, types]))
        details = [f"{key} = {markup.shortened(text, 80)}" for key, text in layer.attrs.items()]
        details += [f"reads {port.layer.name} {type_of(port)}" for port in layer.inputs]
        sources = [numbers[port.layer] for port in layer.inputs if port.layer in numbers]
        tooltip = "\n".join(lines + details)
        return _Box(lines, tooltip, colour_of(layer.op), sources, layer.is_variable)

    boxes = list(map(box, shown[:MOST_BOXES]))
    title = counted(sum(not layer.is_variable for layer in shown), "layer")
    if parameters := survey.parameter_count(survey.layers):
        weights = map(Port, filter(survey.is_weight, survey.layers))
        is_exact = None not in map(survey.graph.known_shape, weights)
        title += f", {'' if is_exact else 'at least '}{counted(parameters, 'parameter')}"
    notes = []
    if survey.problem:
        notes.append(f"Shapes cannot be inferred. {survey.problem}")
    elif not any(map(survey.extents, symbol.ports)):
        first = next((layer.name for layer in shown if layer.is_variable), "data")
        notes.append(f'For shapes, use mx.viz.diagram(symbol, shape={{"{first}": ...}}).')
    text = "\n".join("  ".join(each.lines) for each in boxes)
    return _drawn(title, boxes, len(shown), text, notes)


def primitives(
    executor: GraphExecutor, after: str | None = None, is_train: bool | None = None
) -> Picture:
    """The graph as the pass `after` leaves it; by default, as it is before the first pass."""
    computation = computation_after(executor, after, is_train)
    boxes = list(_boxes_of(computation))
    moment = "before any pass" if after is None else f"after {after}"
    title = f"{counted(len(computation.nodes()), 'primitive')}, {moment}"
    return _drawn(title, boxes[:MOST_BOXES], len(boxes), str(computation), [])


def _boxes_of(computation: Computation) -> Iterator[_Box]:
    numbers: dict[P.Node, int] = {}
    for stage, nodes in computation.nodes_by_stage().items():
        for node in nodes:
            types = " ".join(dict.fromkeys(str(y.type) for y in node.outputs))
            if node.primitive is P.PLACEHOLDER:
                lines = [node.attrs["name"].removeprefix("variable:"), types]
                yield _Box(lines, "\n".join(lines), markup.GREEN, [], is_array=True)
            else:
                name = node.primitive.name
                is_number = node.primitive is P.CONSTANT and node.attrs["value"].size == 1
                heading = f"{node.attrs['value'].item():g}" if is_number else name
                owner = node.layer + f" ({stage})" * (stage != "forward")
                lines = list(filter(None, [heading, owner, types]))
                sources = [numbers[x.node] for x in node.inputs]
                yield _Box(lines, "\n".join(lines), colour_of(name), sources)
            numbers[node] = len(numbers)
    for stores in computation.stages.values():
        for name, value in stores.items():
            yield _Box([name], name, markup.PINK, [numbers[value.node]], is_array=True)


def _drawn(title: str, boxes: Sequence[_Box], count: int, text: str, notes: list[str]) -> Picture:
    lines = [[part for line in box.lines for part in _wrapped(line)] for box in boxes]
    widths = [max(map(markup.width_of, each), default=0) + 20 for each in lines]
    layout = lay_out(widths, [box.sources for box in boxes])

    wires: list[str] = []
    arrows: list[str] = []
    shapes: list[Markup] = []
    top = 2
    for row in layout.rows:
        placed = {slot.box: slot for slot in row if slot.box is not None}
        height = max(len(lines[number]) for number in placed) * _LINE_HEIGHT + 8
        for number, slot in placed.items():
            shapes.append(_box(boxes[number], lines[number], slot.x, top, widths[number], height))
        for slot in row:
            if slot.box is None:
                wires.append(f"M{slot.x:.1f} {top}v{height}")
        # Edges that travel far sideways need more room to be told apart.
        edges = [(slot, lower) for slot in row for lower in slot.below]
        gap = _ROW_GAP + int(max((abs(a.x - b.x) for a, b in edges), default=0) / 12)
        start, top = top + height, top + height + gap
        for upper, lower in edges:
            x, end, middle = _entry(upper, lower), top - 5 * (lower.box is not None), top - gap / 2
            wires.append(
                f"M{upper.x:.1f} {start}C{upper.x:.1f} {middle} {x} {middle - 4} {x} {end}"
            )
            if lower.box is not None:
                arrows.append(f"M{x} {top}l-3.5 -6h7z")

    if count > len(boxes):
        notes.append(f"Only the first {len(boxes):,} of {count:,} boxes are drawn.")
    if layout.omitted_edges:
        notes.append(f"The {layout.omitted_edges:,} longest edges are left out.")
    parts = [
        element("path", d="".join(wires), fill="none", stroke=markup.FAINT_INK),
        element("path", d="".join(arrows), fill=markup.FAINT_INK),
        *shapes,
    ]
    return markup.picture(title, markup.svg(layout.width, top - _ROW_GAP + 2, parts), text, notes)


def _wrapped(text: str) -> list[str]:
    """A long text takes two lines, and breaks between the words that are nearest its middle."""
    text = markup.shortened(text, 2 * _LONGEST_LINE)
    if len(text) <= _LONGEST_LINE:
        return [text]
    middle = len(text) // 2
    breaks = [separator.end() for separator in re.finditer(r"[/._ ]", text)]
    fitting = [at for at in breaks if max(at, len(text) - at) <= _LONGEST_LINE]
    at = min(fitting, key=lambda at: abs(at - middle), default=middle)
    return [text[:at], text[at:]]


def _entry(upper: Slot, lower: Slot) -> float:
    """Edges enter a box on the side that they come from."""
    reach = 0 if lower.box is None else lower.width / 4
    return round(min(max(upper.x, lower.x - reach), lower.x + reach), 1)


def _box(box: _Box, lines: Sequence[str], x: float, top: int, width: float, height: int) -> Markup:
    size = {"x": x - width / 2, "y": top, "width": width, "height": height}
    corner = 12 if box.is_array else 3
    first = top + (height - len(lines) * _LINE_HEIGHT) / 2 + 11
    return element(
        "g",
        element("title", box.tooltip),
        element("rect", **size, rx=corner, fill=box.colour, stroke=markup.FAINT_INK),
        *(
            markup.label(line, x, first + at * _LINE_HEIGHT, font_weight=400 if at else 700)
            for at, line in enumerate(lines)
        ),
    )
