"""Results, as text for people or as JSON for programs."""

import json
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


def _cell(value: object) -> str:
    """One line, even of a name that holds a terminal's control characters."""
    text = f"{value:,}" if isinstance(value, int) else str(value)
    return text if text.isprintable() else repr(text)


def size(nbytes: int) -> str:
    power = min(max(nbytes.bit_length() - 1, 0) // 10, 4)
    return f"{nbytes / 1024**power:.1f} {'KMGT'[power - 1]}iB" if power else f"{nbytes} bytes"


def described(tensor: Mapping[str, Any]) -> str:
    return f"{tensor['dtype']}[{', '.join(map(str, tensor['shape']))}]"
