"""HTML and SVG, built so that a string is text unless it is marked as markup."""

import base64
import html
import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from symbind.formats import files

INK, FAINT_INK, RULE = "#1f2933", "#56616e", "#d5dae0"
BLUE, ORANGE, GREEN, PURPLE = "#b9d7f3", "#fbd0a5", "#bfe5c0", "#dccbf0"
YELLOW, PINK, TEAL, GREY = "#f8edab", "#f7c6d2", "#b3e5df", "#e7eaee"
PALETTE = (BLUE, ORANGE, GREEN, PURPLE, YELLOW, PINK, TEAL)

# Monospaced, so that the width of a label is known with no browser to measure it.
MONOSPACE = "font-family:Menlo,Consolas,'DejaVu Sans Mono',monospace;font-size:11px"
CHARACTER_WIDTH = 6.7
_LEAST_SCALE = 0.8
_SVG_NAMESPACE = "http://www.w3.org/2000/svg"
_CELL = f"padding:3px 10px;border-bottom:1px solid {RULE};background:white;vertical-align:top"


class Markup(str):
    """A string that is not to be escaped again."""


@dataclass(frozen=True, repr=False)
class Picture:
    """It shows itself in Jupyter. Elsewhere, print it or `save` it."""

    html: str
    text: str

    def save(self, destination: files.Destination) -> None:
        """Write a web page that needs no other file."""
        page = f'<!DOCTYPE html>\n<meta charset="utf-8">\n<title>symbind</title>\n{self.html}\n'
        files.write(destination, page.encode())

    def __repr__(self) -> str:
        return self.text

    def _repr_html_(self) -> str:
        return self.html


def printable(text: str) -> str:
    """Control characters and the like, spelt as in Python. Line breaks stay."""
    if text.replace("\n", "").isprintable():
        return text
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)


def shortened(text: str, most: int) -> str:
    """One line. Names differ most at their ends, so it is the middle that goes."""
    text = printable(text).replace("\n", " ")
    head = most // 3
    return text if len(text) <= most else f"{text[:head]}…{text[len(text) + head + 1 - most :]}"


def width_of(text: str) -> float:
    """In pixels. A Chinese, Japanese or Korean character takes two places."""
    wide = 0 if text.isascii() else sum(unicodedata.east_asian_width(c) in "WF" for c in text)
    return (len(text) + wide) * CHARACTER_WIDTH


def element(tag: str, *children: object, **attributes: object) -> Markup:
    """Underscores in an attribute's name become hyphens, and a final one is dropped."""
    spelt = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{_escaped(value)}"'
        for key, value in attributes.items()
    )
    return Markup(f"<{tag}{spelt}>{''.join(map(_escaped, children))}</{tag}>")


def _escaped(value: object) -> str:
    if isinstance(value, Markup):
        return value
    return f"{value:.1f}" if isinstance(value, float) else html.escape(printable(str(value)))


def svg(width: float, height: float, parts: Iterable[Markup]) -> Markup:
    """It shrinks to fit the page, but not so far that its text is lost.

    In a notebook that is not trusted, Jupyter drops SVG's tags and keeps what they enclose. That
    uncovers a still image in `desc`, and leaves the loose labels in a font of no size.
    """
    widths = f"width:100%;max-width:{width:.0f}px;min-width:{width * _LEAST_SCALE:.0f}px"
    size = f"display:block;{widths};height:auto"
    frame = {"viewBox": f"0 0 {width:.0f} {height:.0f}", "fill": INK}
    content = Markup("".join(parts))
    source = _as_url(element("svg", content, **frame, xmlns=_SVG_NAMESPACE, style=MONOSPACE))
    still = element("desc", element("img", src=source, alt="", loading="lazy", style=size))
    drawing = element("svg", still, content, **frame, style=f"{size};{MONOSPACE}")
    return element("div", drawing, style="font-size:0px;line-height:0")


def _as_url(drawing: Markup) -> Markup:
    """An image shows no tooltips, so they are left out."""
    bare = re.sub(r"<title>[^<]*</title>", "", drawing)
    return Markup(f"data:image/svg+xml;base64,{base64.b64encode(bare.encode()).decode()}")


def label(text: str, x: float, y: float, anchor: str = "middle", **attributes: object) -> Markup:
    return element("text", text, x=x, y=y, text_anchor=anchor, **attributes)


def table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> Markup:
    """Columns of numbers are set to the right."""
    sides = ["right" if isinstance(cell, int) else "left" for cell in (rows or [header])[0]]

    def row(tag: str, cells: Sequence[object]) -> Markup:
        styles = (f"{_CELL};text-align:{side};max-width:none" for side in sides)
        return element("tr", *(element(tag, c, style=next(styles)) for c in cells))

    style = f"border-collapse:collapse;table-layout:auto;margin:0;color:{INK};font-size:12px"
    return element("table", row("th", header), *(row("td", cells) for cells in rows), style=style)


def plain_table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    lines = [[printable(str(cell)) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


def code(text: str) -> Markup:
    return element("pre", text, style=f"{MONOSPACE};color:{INK};background:white;white-space:pre")


def picture(title: str, body: Markup, text: str, notes: Sequence[str] = ()) -> Picture:
    """A card that scrolls when it is long. Its colours are its own, so it suits any theme."""
    card = element(
        "div",
        element("div", title, style="font-weight:600;margin-bottom:4px"),
        *(element("div", note, style=f"color:{FAINT_INK};font-size:12px") for note in notes),
        element("div", body, style="overflow:auto;max-height:760px;margin-top:8px"),
        class_="tex2jax_ignore mathjax_ignore",  # or Jupyter would typeset a name such as $x$
        style=f"background:white;color:{INK};font:13px/1.4 sans-serif;padding:10px 12px;"
        f"border:1px solid {RULE};border-radius:6px",
    )
    return Picture(str(card), "\n".join(filter(None, map(printable, [title, *notes, text]))))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def byte_unit(nbytes: float) -> tuple[int, str]:
    power = sum(nbytes >= 1024**power for power in (1, 2, 3))
    return 1024**power, ("bytes", "KiB", "MiB", "GiB")[power]


def in_bytes(nbytes: int) -> str:
    size, unit = byte_unit(nbytes)
    return f"{nbytes / size:.4g} {unit}"
