"""MXNet's two views of a symbol: a table of text, and a graph for Graphviz."""

from __future__ import annotations

import functools
import importlib.util
import itertools
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from symbind.base import MXNetError
from symbind.base.errors import MissingExtra
from symbind.graph import Layer, Port
from symbind.symbol import Symbol
from symbind.visualization import _markup as markup
from symbind.visualization._diagrams import diagram
from symbind.visualization._layers import DTypes, Shapes, Survey, colour_of, operation_of

if TYPE_CHECKING:
    from symbind.visualization._graphviz import Plot


def print_summary(
    symbol: Symbol,
    shape: Shapes | None = None,
    line_length: int = 120,
    positions: Sequence[float] = (0.44, 0.64, 0.74, 1.0),
) -> None:
    """Print each layer's output shape, without the batch, and its number of parameters.

    `positions` are where the four columns end, in characters or as shares of the line.
    """
    survey = Survey(symbol, shape, None)
    if len(positions) != 4:
        raise MXNetError(f"positions must give the ends of four columns, not {positions!r}")
    ends = [int(end * line_length if positions[-1] <= 1 else end) for end in positions]

    def line(*fields: object) -> str:
        text = ""
        for field, end in zip(fields, ends, strict=True):
            text = (text + markup.printable(str(field)).replace("\n", " "))[:end].ljust(end)
        return text

    def is_listed(layer: Layer) -> bool:
        is_label = layer.is_variable and layer.name.endswith("label")
        return not (is_label or survey.is_weight(layer))

    def entry(layer: Layer) -> str:
        first, *others = [x.layer.name for x in layer.inputs if is_listed(x.layer)] or [""]
        name = f"{layer.name}({layer.op or 'null'})"
        own = line(name, _sample_shape(survey, Port(layer)), survey.parameter_count([layer]), first)
        return "\n".join([own, *(line("", "", "", other) for other in others)])

    thin, thick = "_" * line_length, "=" * line_length
    header = line("Layer (type)", "Output Shape", "Param #", "Previous Layer")
    entries = f"\n{thin}\n".join(map(entry, filter(is_listed, survey.layers)))
    total = f"Total params: {survey.parameter_count(survey.layers)}"
    print(thin, header, thick, entries, thick, total, thin, sep="\n")


def plot_network(
    symbol: Symbol,
    title: str = "plot",
    save_format: str = "pdf",
    shape: Shapes | None = None,
    dtype: DTypes | None = None,
    node_attrs: Mapping[str, str] | None = None,
    hide_weights: bool = True,
) -> Plot:
    """A `graphviz.Digraph`, to `render` or `view`. Its edges show shapes without the batch.

    Where Graphviz's program is not installed, Jupyter shows `diagram` in its place.
    """
    if importlib.util.find_spec("graphviz") is None:
        raise MissingExtra.of("viz", "plot_network", "the graphviz package")
    from symbind.visualization._graphviz import Plot, as_label

    survey = Survey(symbol, shape, dtype)
    shown = survey.shown(hide_weights)
    # A name identifies its node unless it is shared, or DOT would read something into it.
    uses = Counter(layer.name for layer in shown)
    spares = (f"layer {number}" for number in itertools.count())
    ids = {
        x: x.name if uses[x.name] == 1 and re.fullmatch(r"[\w./-]+", x.name) else next(spares)
        for x in shown
    }

    plot = Plot(name=title, format=save_format)
    plot.substitute = functools.partial(diagram, symbol, shape, dtype, hide_weights)
    for layer in shown:
        lines = [layer.name, operation_of(layer)]
        style = {"style": "filled", "fillcolor": colour_of(layer.op), "shape": "box"}
        style |= node_attrs or {}
        if layer.is_variable:
            style["shape"] = "oval"
        plot.node(ids[layer], **{"label": as_label("\n".join(filter(None, lines))), **style})
    for layer in shown:
        for port in layer.inputs:
            if port.layer in ids:
                text = _sample_shape(survey, port)
                text += f"({survey.graph.dtypes[port].name})" if dtype else ""
                # As in MXNet, edges run backwards, which puts the inputs at the bottom.
                plot.edge(ids[layer], ids[port.layer], text or None, dir="back", arrowtail="open")
    return plot


def _sample_shape(survey: Survey, port: Port) -> str:
    return "x".join((survey.extents(port) or [])[1:])
