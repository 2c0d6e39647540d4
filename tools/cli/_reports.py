"""Results, as text for people or as JSON for programs."""

import json
import shutil
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from typing import Any


def as_json(result: Mapping[str, Any]) -> str:
    return json.dumps(result, indent=1, allow_nan=False)


def table(header: Sequence[str], rows: Iterable[Sequence[object]], text_columns: int) -> str:
    """The first `text_columns` are aligned left, and the others right."""
    cells = [header, *([_cell(value) for value in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    formats = [f"{'<' if i < text_columns else '>'}{width}" for i, width in enumerate(widths)]
    return "\n".join("  ".join(map(format, row, formats)).rstrip() for row in cells)


def terminal_width() -> int:
    return max(shutil.get_terminal_size().columns, 40)


def shortened(name: str, width: int) -> str:
    """The ends of a name tell more than its middle."""
    half = (width - 3) // 2
    return name if len(name) <= width else f"{name[: width - 3 - half]}...{name[-half:]}"


def facts(pairs: Sequence[tuple[str, object]]) -> str:
    """Each fact beside its label, wrapped to the terminal."""
    indent = 2 + max(len(label) for label, _ in pairs)
    wrapper = textwrap.TextWrapper(terminal_width(), subsequent_indent=" " * indent)
    wrapper.break_on_hyphens = False
    return "\n".join(wrapper.fill(f"{label:<{indent}}{_cell(fact)}") for label, fact in pairs)


def _cell(value: object) -> str:
    """One line, even of a name that holds a terminal's control characters."""
    text = f"{value:,}" if isinstance(value, int) else str(value)
    return text if text.isprintable() else repr(text)


def size(nbytes: int) -> str:
    power = min(max(nbytes.bit_length() - 1, 0) // 10, 4)
    return f"{nbytes / 1024**power:.1f} {'KMGT'[power - 1]}iB" if power else f"{nbytes} bytes"


def described(tensor: Mapping[str, Any]) -> str:
    extents = ["..."] if tensor["shape"] is None else tensor["shape"]
    return f"{tensor['dtype']}[{', '.join('?' if n is None else str(n) for n in extents)}]"
