"""LibSVM files: on each line a label, and then `index:value` for each entry that is not zero.

As in MXNet, indices count from 0, and a bare index has the value 1. A `qid:`, and a comment after
`#`, are passed over.
"""

import contextlib
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from symbind.base import MXNetError, whole_numbers
from symbind.formats import files
from symbind.formats.entries import Matrix
from symbind.formats.tables import Line, lines_of
from symbind.graph.types import FLOAT32, FLOAT64, Array, DType

_LINES_IN_A_BLOCK = 512
_PLAIN = re.compile(r"[-+.\deE]++(?: \d{1,15}+:[-+.\deE]++)*+", re.A)


class _Block(NamedTuple):
    labels: Array
    counts: Array  # of each line's entries
    indices: Array
    values: Array


def read(
    path: files.PathName, width: int, dtype: DType, needs_labels: bool
) -> tuple[Matrix, Array]:
    """The rows of a file, or of all the files of a folder, and their labels."""
    lines = [
        line._replace(text=text)
        for file in files.listed(path)
        for line in lines_of(file)
        if (text := line.text.partition("#")[0].strip())
    ]
    if not lines:
        raise MXNetError(f"{files.describe(path)} has no rows")
    blocks: list[_Block] = []
    for start in range(0, len(lines), _LINES_IN_A_BLOCK):
        block = lines[start : start + _LINES_IN_A_BLOCK]
        plain = _plain_block(block, width, dtype)
        blocks += [plain] if plain else [_row(line, width, dtype, needs_labels) for line in block]
    labels, counts, indices, values = map(np.concatenate, zip(*blocks, strict=True))
    matrix = Matrix((len(lines), width), values, indices, np.append(0, np.cumsum(counts)))
    label_type = whole_numbers.type_for_samples(labels) if dtype == FLOAT32 else dtype
    return matrix.in_order(), labels.astype(label_type)


def _plain_block(lines: Sequence[Line], width: int, dtype: DType) -> _Block | None:
    """NumPy is quick with plain lines. Others take a closer look, to read them or say why not."""
    texts = [line.text for line in lines]
    if not all(map(_PLAIN.fullmatch, texts)):
        return None
    with contextlib.suppress(ValueError), np.errstate(all="ignore"):
        numbers = np.array(" ".join(texts).replace(":", " ").split(), FLOAT64)
        counts = np.array([text.count(":") for text in texts])
        starts = np.cumsum(2 * counts + 1) - (2 * counts + 1)
        indices, exact = np.delete(numbers, starts).reshape(-1, 2).T
        values = exact.astype(dtype)
        fits = (
            np.isfinite(values) if dtype.kind == "f" else (values == exact) & (abs(exact) < 2**53)
        )
        if fits.all() and (indices < width).all() and np.isfinite(numbers[starts]).all():
            return _Block(numbers[starts], counts, indices.astype(np.int64), values)
    return None


def _row(line: Line, width: int, dtype: DType, needs_label: bool) -> _Block:
    words = " ".join(line.text.replace('"', " ").split())
    first, *fields = words.replace(" :", ":").replace(": ", ":").split(" ")
    if ":" in first:
        raise line.error(f"the line begins with {first[:40]!r}, where its label must be")
    label = line.value(first, "the label", FLOAT64) if needs_label else 0.0
    indices, values = [], []
    for field in (field for field in fields if not field.startswith("qid:")):
        text, has_value, value = field.partition(":")
        if not 0 <= (index := line.integer(text, "an index", np.int64)) < width:
            raise line.error(f"the index {index} is outside rows of {width}, which count from 0")
        indices.append(index)
        values.append(line.value(value, f"the value at {index}", dtype) if has_value else 1)
    counts = np.array([len(indices)])
    return _Block(np.array([label]), counts, np.array(indices, np.int64), np.array(values, dtype))
