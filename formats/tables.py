"""Text files with a sample on each line: CSV numbers, image lists and record indices.

Line endings, byte-order marks, blank lines, quotes and spaces around values make no difference.
"""

import codecs
import contextlib
import csv
import re
from collections.abc import Callable, Iterator
from decimal import Decimal
from typing import Any, NamedTuple, TypeVar

import numpy as np

from symbind.base import MXNetError
from symbind.formats import files
from symbind.graph.types import Array

_Key = TypeVar("_Key")
_NUMBER = re.compile(r"[+-]?((\d+(\.\d*)?|\.\d+)(e[+-]?\d{1,4})?|inf(inity)?|nan)", re.I | re.A)
_QUOTED = re.compile(r'"([^"]|"")*"')
_FILLER = " \t,\xa0\x1a\ufeff"  # Spreadsheets pad rows with empty cells; DOS ends a file with ^Z.


class _Line(NamedTuple):
    file: str
    number: int
    text: str

    def error(self, cause: str) -> MXNetError:
        return MXNetError(f"{self.file}, line {self.number}: {cause}")

    def comma_fields(self) -> list[str]:
        try:
            cells = next(csv.reader([self.text], skipinitialspace=True))
        except csv.Error as error:
            raise self.error(str(error)) from None
        return [cell.strip() for cell in cells]

    def tab_fields(self) -> list[str]:
        """Quotes around a whole field are a spreadsheet's. Others belong to a path or a key."""
        cells = (cell.strip() for cell in self.text.strip().split("\t"))
        return [x[1:-1].replace('""', '"').strip() if _QUOTED.fullmatch(x) else x for x in cells]

    def integer(self, field: str, what: str, dtype: type[np.integer[Any]]) -> int:
        is_plain = field.isascii() and field.isdigit() and len(field) < 19
        return int(field if is_plain else self.value(field, what, np.dtype(dtype)))

    def value(self, field: str, what: str, dtype: np.dtype[Any]) -> Any:
        """The number in a field, which must fit the type."""
        if not field:
            raise self.error(f"{what} is empty")
        if not _NUMBER.fullmatch(field):
            is_header = self.number == 1 and not any(map(_NUMBER.fullmatch, self.text.split(",")))
            hint = " (a header must be removed)" if is_header and "\t" not in self.text else ""
            raise self.error(f"{what} is {field[:40]!r}, which is not a number{hint}")
        exact = Decimal(field)
        if dtype.kind == "f":
            with np.errstate(over="ignore"):
                rounded = dtype.type(exact)
            if np.isfinite(rounded) or not exact.is_finite():
                return rounded
        elif exact == exact.to_integral() and np.iinfo(dtype).min <= exact <= np.iinfo(dtype).max:
            return int(exact)
        raise self.error(f"{what} is {field[:40]}, which {dtype} cannot hold")


def _lines(path: files.PathName) -> Iterator[_Line]:
    name, content = files.describe(path), files.read_bytes(path)
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        content = content.decode("utf-16", "replace").encode()
    if b"\0" in content or content.startswith(b"version https://git-lfs"):
        raise MXNetError(f"{name} is not a text file of samples{files.guess_kind(content)}")
    for number, line in enumerate(content.removeprefix(codecs.BOM_UTF8).splitlines(), 1):
        text = files.decode(line).lstrip("\ufeff").rstrip(_FILLER)
        if text.strip(_FILLER + '"'):
            yield _Line(name, number, text)


def read_csv(path: files.PathName, width: int, dtype: np.dtype[Any]) -> Array:
    """The rows of a CSV file, or of all the files of a folder. Each has `width` numbers."""
    lines = [line for file in files.listed(path) for line in _lines(file)]
    if not lines:
        raise MXNetError(f"{files.describe(path)} has no rows")
    # NumPy is quick with a plain file. Any other takes a closer look, to read it or say why not.
    with contextlib.suppress(ValueError), np.errstate(all="ignore"):
        parsed_as = dtype if dtype.kind == "f" else np.float64
        parsed = np.loadtxt((line.text for line in lines), parsed_as, None, ",", ndmin=2)
        rows = parsed.astype(dtype, copy=False)
        is_exact = dtype.kind == "f" or ((rows == parsed).all() and abs(parsed).max() < 2**53)
        if rows.shape[1] == width and is_exact and not np.isinf(rows).any():
            return rows
    return np.stack([_row(line, width, dtype) for line in lines])


def _row(line: _Line, width: int, dtype: np.dtype[Any]) -> Array:
    for mark, name in {";": "semicolons", "\t": "tabs", "|": "bars"}.items():
        if re.search(rf'[\w"] *{re.escape(mark)} *[-+.\w"]', line.text):
            raise line.error(f"values must be separated by commas, not by {name}")
    row = [line.value(x, f"value {n}", dtype) for n, x in enumerate(line.comma_fields(), 1)]
    if len(row) != width:
        raise line.error(f"there are {len(row)} values, but the shape of a sample takes {width}")
    return np.array(row, dtype)


def read_index(path: files.PathName, key_type: Callable[[Any], _Key]) -> list[tuple[_Key, int]]:
    """An .idx file: the key and the offset of each record. A key may come more than once."""

    def entry(line: _Line) -> tuple[_Key, int]:
        fields = line.tab_fields() if "\t" in line.text else line.text.rsplit(None, 1)
        if len(fields := [field for field in fields if field]) != 2:
            raise line.error("expected a key and an offset, separated by a tab")
        key, offset = fields
        position = line.integer(offset, "the offset", np.uint64)
        try:
            return key_type(key), position
        except ValueError:  # A spreadsheet may have made 7 into 7.0.
            return key_type(line.integer(key, "the key", np.int64)), position

    return list(map(entry, _lines(path)))


def read_image_list(path: files.PathName) -> dict[int, tuple[Array, str]]:
    """A .lst file: the labels and the path of each image, by index."""
    images: dict[int, tuple[Array, str]] = {}
    for line in _lines(path):
        fields = _list_fields(line)
        if len(fields) < 3:
            raise line.error("expected an index, labels and a path, separated by tabs")
        index = line.integer(fields[0], "the index", np.int64)
        if index in images:
            raise line.error(f"the index {index} is used twice")
        labels = [line.value(field, "a label", np.dtype(np.float32)) for field in fields[1:-1]]
        images[index] = np.array(labels, np.float32), fields[-1]
    return images


def _list_fields(line: _Line) -> list[str]:
    if "\t" in line.text:
        return line.tab_fields()
    # An editor has turned tabs into spaces: the path is what follows the numbers.
    words = line.text.split()
    count = next((n for n, word in enumerate(words[:-1]) if not _NUMBER.fullmatch(word)), -1)
    return line.text.split(None, count)
