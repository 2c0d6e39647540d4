"""Text files with a sample on each line: CSV numbers, image lists and record indices.

They are UTF-8. Line endings, byte-order marks, blank lines, quotes and spaces around values make
no difference.
"""

import contextlib
import csv
import re
from collections.abc import Callable, Iterator, Sequence
from decimal import Decimal
from typing import Any, NamedTuple, TypeVar

import numpy as np

from symbind.base import MXNetError, whole_numbers
from symbind.formats import files
from symbind.graph.types import FLOAT32, FLOAT64, INT64, UINT64, Array, DType

Listed = dict[int, tuple[Array, str]]  # the labels and the path of each image, by index

_Key = TypeVar("_Key")
_NUMBER = re.compile(r"[+-]?((\d+(\.\d*)?|\.\d+)(e[+-]?\d{1,4})?|inf(inity)?|nan)", re.I | re.A)
_QUOTED = re.compile(r'"([^"]|"")*"')
_QUOTED_NUMBER = re.compile(r'(?<![^,]) *"([^",]+)"(?= *(?:,|$))')
_LONG_INTEGER = re.compile(r"(?<![\d.])\d{16,}(?![\d.eE])")
_VALUES_IN_A_BLOCK = 2048
_FILLER = " \t,\xa0\x1a\ufeff"  # Spreadsheets pad rows with empty cells; DOS ends a file with ^Z.


class Line(NamedTuple):
    file: str
    number: int
    text: str

    def error(self, cause: str) -> MXNetError:
        return MXNetError(f"{self.file}, line {self.number}: {cause}")

    def unquoted(self) -> str:
        return _QUOTED_NUMBER.sub(r"\1", self.text) if '"' in self.text else self.text

    def csv_fields(self, separator: str = ",") -> list[str]:
        try:
            cells = next(csv.reader([self.text], delimiter=separator, skipinitialspace=True))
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

    def value(self, field: str, what: str, dtype: DType) -> Any:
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


def lines_of(path: files.PathName) -> Iterator[Line]:
    name, whole = files.describe(path), files.read_text(path)
    if "\0" in whole:
        raise MXNetError(f"{name} is not UTF-8 text: it has zero bytes")
    if whole.startswith("version https://git-lfs"):
        raise MXNetError(f"{name} has no samples{files.guess_kind(whole.encode())}")
    for number, line in enumerate(whole.replace("\r\n", "\n").replace("\r", "\n").split("\n"), 1):
        text = line.lstrip("\ufeff").rstrip(_FILLER)  # Files that were joined have several marks.
        if text.strip(_FILLER + '"'):
            yield Line(name, number, text)


def read_csv(path: files.PathName, width: int, dtype: DType | None) -> Array:
    """The rows of a CSV file, or of all the files of a folder. Each has `width` numbers.

    With no `dtype` they are float32, unless that would round a column of whole numbers.
    """
    lines = [line for file in files.listed(path) for line in lines_of(file)]
    if not lines:
        raise MXNetError(f"{files.describe(path)} has no rows")
    rows = _rows(lines, width, FLOAT32 if dtype is None else dtype)
    if dtype is not None or not whole_numbers.may_be_rounded(rows):
        return rows
    for line in lines:
        if too_long := [x for x in _LONG_INTEGER.findall(line.text) if Decimal(x) != float(x)]:
            try:
                return _rows(lines, width, INT64)
            except MXNetError as error:
                cause = f"floats would round {too_long[0]}, and int64 does not serve ({error})"
                raise line.error(f"{cause}. Give a dtype.") from None
    wide = _rows(lines, width, FLOAT64)
    return rows if whole_numbers.type_for_samples(wide) == FLOAT32 else wide


def _rows(lines: Sequence[Line], width: int, dtype: DType) -> Array:
    """NumPy is quick with plain lines. Others take a closer look, to read them or say why not."""
    count, blocks = max(1, _VALUES_IN_A_BLOCK // width), []
    for start in range(0, len(lines), count):
        block = lines[start : start + count]
        rows = _plain_rows([line.unquoted() for line in block], dtype)
        if rows is None or rows.shape != (len(block), width):
            rows = np.stack([_row(line, width, dtype) for line in block])
        blocks.append(rows)
    return np.concatenate(blocks)


def _plain_rows(texts: Sequence[str], dtype: DType) -> Array | None:
    with contextlib.suppress(ValueError), np.errstate(all="ignore"):
        if dtype.kind == "f":
            rows = np.loadtxt(texts, dtype, None, ",", ndmin=2)
            infinities = np.isinf(rows).sum()
            overflows = infinities and infinities != "".join(texts).lower().count("inf")
            return None if overflows else rows
        if not any(mark in text for text in texts for mark in ".eEnN"):
            integers = np.loadtxt(texts, UINT64 if dtype == UINT64 else INT64, None, ",", ndmin=2)
            return rows if ((rows := integers.astype(dtype)) == integers).all() else None
        floats = np.loadtxt(texts, FLOAT64, None, ",", ndmin=2)
        if ((rows := floats.astype(dtype)) == floats).all() and abs(floats).max() < 2**53:
            return rows
    return None


def _row(line: Line, width: int, dtype: DType) -> Array:
    for mark, name in {";": "semicolons", "\t": "tabs", "|": "bars"}.items():
        if re.search(rf'[\w"] *{re.escape(mark)} *[-+.\w"]', line.text):
            raise line.error(f"values must be separated by commas, not by {name}")
    row = [line.value(x, f"value {n}", dtype) for n, x in enumerate(line.csv_fields(), 1)]
    if len(row) != width:
        raise line.error(f"there are {len(row)} values, but the shape of a sample takes {width}")
    return np.array(row, dtype)


def read_index(path: files.PathName, key_type: Callable[[Any], _Key]) -> list[tuple[_Key, int]]:
    """An .idx file: the key and the offset of each record. A key may come more than once."""

    def entry(line: Line) -> tuple[_Key, int]:
        fields = line.tab_fields() if "\t" in line.text else line.text.rsplit(None, 1)
        if len(fields := [field for field in fields if field]) != 2:
            raise line.error("expected a key and an offset, separated by a tab")
        key, offset = fields
        position = line.integer(offset, "the offset", np.uint64)
        try:
            return key_type(key), position
        except ValueError:  # A spreadsheet may have made 7 into 7.0.
            return key_type(line.integer(key, "the key", np.int64)), position

    return list(map(entry, lines_of(path)))


def read_image_list(path: files.PathName, check: Callable[[Array], object] = len) -> Listed:
    """A .lst file. An error that `check` raises for the labels of a line names that line."""
    images: Listed = {}
    for line in lines_of(path):
        fields = _list_fields(line)
        if len(fields) < 3:
            raise line.error("expected an index, labels and a path, separated by tabs")
        index = line.integer(fields[0], "the index", np.int64)
        if index in images:
            raise line.error(f"the index {index} is used twice")
        labels = np.array([line.value(field, "a label", FLOAT64) for field in fields[1:-1]])
        try:
            check(labels)
        except MXNetError as error:
            raise line.error(str(error)) from None
        images[index] = labels, fields[-1]
    return images


def label_type(images: Listed | None, width: int) -> DType:
    """float32, unless that would round ids among the first `width` labels of a list."""
    rows = [labels[:width] for labels, _ in (images or {}).values() if len(labels) >= width]
    return whole_numbers.type_for_samples(np.array(rows))


def _list_fields(line: Line) -> list[str]:
    if "\t" in line.text:
        return line.tab_fields()
    if index := re.match(r' *"?[\d.]+"? *([,;])', line.text):  # A spreadsheet has saved it as CSV.
        return line._replace(text=line.text.rstrip(";")).csv_fields(index[1])
    # An editor has turned tabs into spaces: the path is what follows the numbers.
    words = line.text.split()
    count = next((n for n, word in enumerate(words[:-1]) if not _NUMBER.fullmatch(word)), -1)
    return line.text.split(None, count)
