"""Places the boxes of an acyclic graph in rows, and routes its edges between them.

A row holds few boxes, so a large graph grows long, never wide, and its text keeps its size.
"""

import itertools
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean, median

_BOXES_IN_A_ROW, _ROW_WIDTH = 4, 760
_BOX_GAP, _WIRE_GAP = 16.0, 7.0
_MOST_WIRES = 40_000
_SWEEPS = 4


@dataclass(eq=False)
class Slot:
    """A place in a row: a box, or the wire by which a box's value passes that row."""

    box: int | None
    row: int
    width: float  # with the gap around it
    x: float = 0.0  # of its middle
    above: list["Slot"] = field(default_factory=list)
    below: list["Slot"] = field(default_factory=list)


@dataclass(frozen=True)
class Layout:
    rows: list[list[Slot]]
    width: float
    omitted_edges: int


def lay_out(widths: Sequence[float], sources: Sequence[Sequence[int]]) -> Layout:
    """`sources` lists the earlier boxes that feed each box."""
    users: list[list[int]] = [[] for _ in widths]
    for box, feeding in enumerate(sources):
        for source in dict.fromkeys(feeding):
            users[source].append(box)
    row_of = _choose_rows(widths, sources, users)
    slots = [Slot(box, row_of[box], width + _BOX_GAP) for box, width in enumerate(widths)]
    rows: list[list[Slot]] = [[] for _ in set(row_of)]
    for slot in slots:
        rows[slot.row].append(slot)

    # All the uses of a value share one line of wires. If there are too many, the longest go.
    reach = [max((row_of[u] - row_of[b] for u in users[b]), default=1) for b in range(len(slots))]
    spare, omitted = _MOST_WIRES, 0
    for box in sorted(range(len(slots)), key=reach.__getitem__):
        line = [slots[box]]
        spare -= reach[box] - 1
        while spare >= 0 and len(line) < reach[box]:
            line.append(Slot(None, line[-1].row + 1, _WIRE_GAP))
            rows[line[-1].row].append(line[-1])
            _join(line[-2], line[-1])
        for user in users[box]:
            if (step := row_of[user] - row_of[box] - 1) < len(line):
                _join(line[step], slots[user])
            else:
                omitted += 1

    width = max((sum(slot.width for slot in row) for row in rows), default=0) + 4 * _BOX_GAP
    for row in rows:
        _spread(row, [width / 2] * len(row), width)
    for _ in range(_SWEEPS):
        for row in reversed(rows):
            _settle(row, [slot.below for slot in row], width)
        for row in rows:
            _settle(row, [slot.above for slot in row], width)
    return Layout(rows, width, omitted)


def _choose_rows(
    widths: Sequence[float], sources: Sequence[Sequence[int]], users: Sequence[Sequence[int]]
) -> list[int]:
    """Results come as early as they can, and all else as late as there is room for."""
    rows: list[int] = []
    for feeding in sources:
        rows.append(max((rows[source] + 1 for source in feeding), default=0))
    taken: defaultdict[int, list[float]] = defaultdict(list)  # the widths in each row
    for box in reversed(range(len(rows))):
        row = min((rows[user] - 1 for user in users[box]), default=rows[box])
        while not _has_room(taken[row], widths[box]):
            row -= 1
        rows[box] = row
        taken[row].append(widths[box])
    numbers = {row: number for number, row in enumerate(sorted(taken))}
    return [numbers[row] for row in rows]


def _has_room(row: Sequence[float], width: float) -> bool:
    return not row or (len(row) < _BOXES_IN_A_ROW and sum(row) + width <= _ROW_WIDTH)


def _join(upper: Slot, lower: Slot) -> None:
    upper.below.append(lower)
    lower.above.append(upper)


def _settle(row: list[Slot], neighbours: Sequence[Sequence[Slot]], width: float) -> None:
    """Move each slot towards its neighbours in the next row, which also undoes crossings."""
    wishes = {
        slot: median(other.x for other in others) if others else slot.x
        for slot, others in zip(row, neighbours, strict=True)
    }
    row.sort(key=wishes.__getitem__)
    _spread(row, [wishes[slot] for slot in row], width)


def _spread(row: Sequence[Slot], wishes: Sequence[float], width: float) -> None:
    """The places nearest to the wishes with no overlap: slots that collide move as one block."""
    edges = list(itertools.accumulate(slot.width for slot in row))
    packed = [edge - slot.width / 2 for edge, slot in zip(edges, row, strict=True)]
    blocks: list[tuple[float, int]] = []  # how far each is shifted from packed, and its length
    for wish, place in zip(wishes, packed, strict=True):
        shift, length = wish - place, 1
        while blocks and blocks[-1][0] > shift:
            other, more = blocks.pop()
            shift, length = fmean((shift, other), (length, more)), length + more
        blocks.append((shift, length))
    shifts = (shift for shift, length in blocks for _ in range(length))
    for slot, place, shift in zip(row, packed, shifts, strict=True):
        slot.x = place + min(max(shift, 0), width - edges[-1])
