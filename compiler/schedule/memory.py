"""The memory plan: an aligned offset in one arena for each temporary, reused once it is dead."""

import bisect
import heapq
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from operator import add
from typing import NamedTuple, Protocol

from symbind.compiler.program import ALIGNMENT
from symbind.compiler.schedule.buffers import Buffer
from symbind.compiler.schedule.steps import Accessor, dependencies

_MOST_PACKED_BY_SIZE = 1500
_LEAST_BYTES_PACKED_BY_SIZE = 2**17


class Planned(Accessor, Protocol):
    @property
    def in_place(self) -> Sequence[tuple[Buffer, Buffer]]:
        """(result, operand) pairs that may be the same memory, if the operand dies here."""


class Placement(NamedTuple):
    """Where a buffer lies, and the first and last steps that touch it."""

    offset: int
    first: int
    last: int


@dataclass(frozen=True)
class MemoryPlan:
    placements: Mapping[Buffer, Placement]
    sizes: Mapping[Buffer, int]  # the bytes that each has room for
    nbytes: int
    # For each step, the earlier ones whose results it needs, or whose memory it takes over.
    waits_for: Sequence[set[int]]

    @property
    def unshared_bytes(self) -> int:
        return sum(map(aligned, self.sizes.values()))


def aligned(nbytes: int) -> int:
    return -(-nbytes // ALIGNMENT) * ALIGNMENT


def plan_memory(
    steps: Sequence[Planned], sizes: Mapping[Buffer, int], pools: Mapping[Buffer, int] = {}
) -> MemoryPlan:
    """Place the buffers that have `sizes`, in bytes.

    Reuse orders steps that could have run at once, so buffers in different `pools` never share.
    """
    users: dict[Buffer, list[int]] = {}
    for index, step in enumerate(steps):
        for buffer in (*step.writes, *step.reads):
            if buffer in sizes:
                users.setdefault(buffer, []).append(index)
    ends = {buffer: indices[-1] for buffer, indices in users.items()}

    # A result that takes the place of a dying operand continues that operand's tenancy.
    tenancies: dict[Buffer, _Tenancy] = {}
    for buffer, (first, *_) in users.items():
        operands = (operand for result, operand in steps[first].in_place if result is buffer)
        dying = (
            tenancies[x]
            for x in operands
            if x in tenancies and tenancies[x].last == ends[x] == first
        )
        fresh = _Tenancy(aligned(sizes[buffer]), first, first, pools.get(buffer, 0))
        tenancies[buffer] = tenancy = next((t for t in dying if t.renewed < first), fresh)
        tenancy.last, tenancy.renewed = ends[buffer], first

    nbytes = 0
    for pool in sorted({tenancy.pool for tenancy in tenancies.values()}):
        members = [tenancy for tenancy in dict.fromkeys(tenancies.values()) if tenancy.pool == pool]
        for tenancy, offset in zip(members, _pack(members), strict=True):
            tenancy.offset = nbytes + offset
        nbytes = max(tenancy.offset + tenancy.size for tenancy in members)
    placements = {b: Placement(t.offset, users[b][0], ends[b]) for b, t in tenancies.items()}
    reuse = _reuse_order(placements, sizes, users, len(steps))
    return MemoryPlan(
        placements, sizes, nbytes, [a | b for a, b in zip(dependencies(steps), reuse, strict=True)]
    )


@dataclass(eq=False)
class _Tenancy:
    size: int
    first: int
    last: int
    pool: int
    renewed: int = 0
    offset: int = 0


def _pack(tenancies: Sequence[_Tenancy]) -> Sequence[int]:
    """Offsets at which no two that are alive at once overlap.

    Placing the largest first comes closest to the bytes that are alive, but takes quadratic time.
    """
    quick = _pack_in_order(tenancies)
    sizes = [tenancy.size for tenancy in tenancies]
    if len(tenancies) > _MOST_PACKED_BY_SIZE or sum(sizes) < _LEAST_BYTES_PACKED_BY_SIZE:
        return quick
    return min(quick, _pack_by_size(tenancies), key=lambda offsets: max(map(add, offsets, sizes)))


def _pack_in_order(tenancies: Sequence[_Tenancy]) -> list[int]:
    heap, offsets = _Heap(), []
    alive: list[tuple[int, int, int]] = []
    for tenancy in tenancies:
        while alive and alive[0][0] < tenancy.first:
            heap.release(*heapq.heappop(alive)[1:])
        offsets.append(heap.allocate(tenancy.size))
        heapq.heappush(alive, (tenancy.last, offsets[-1], tenancy.size))
    return offsets


def _pack_by_size(tenancies: Sequence[_Tenancy]) -> list[int]:
    offsets: dict[_Tenancy, int] = {}
    placed: list[tuple[int, int, int, int]] = []
    for tenancy in sorted(tenancies, key=lambda tenancy: -tenancy.size):
        offset = 0
        for start, end, first, last in placed:
            if start >= offset + tenancy.size:
                break
            if first <= tenancy.last and tenancy.first <= last:
                offset = max(offset, end)
        bisect.insort(placed, (offset, offset + tenancy.size, tenancy.first, tenancy.last))
        offsets[tenancy] = offset
    return [offsets[tenancy] for tenancy in tenancies]


class _Heap:
    """Best-fit allocation from a range that grows as needed."""

    def __init__(self) -> None:
        self.nbytes = 0
        self._by_size: list[tuple[int, int]] = []  # (size, offset) of each free block
        self._size_at: dict[int, int] = {}
        self._ending_at: dict[int, int] = {}

    def allocate(self, size: int) -> int:
        if size == 0:
            return 0
        best = bisect.bisect_left(self._by_size, (size, 0))
        fits = best < len(self._by_size)
        offset = self._by_size[best][1] if fits else self._ending_at.get(self.nbytes, self.nbytes)
        self.release(offset + size, max(self._take(offset) - size, 0))
        self.nbytes = max(self.nbytes, offset + size)
        return offset

    def release(self, offset: int, size: int) -> None:
        if size == 0:
            return
        start = self._ending_at.get(offset, offset)
        size += self._take(offset + size) + (self._take(start) if start < offset else 0)
        bisect.insort(self._by_size, (size, start))
        self._size_at[start], self._ending_at[start + size] = size, start

    def _take(self, offset: int) -> int:
        """Remove the free block at `offset`, if there is one, and return its size."""
        if size := self._size_at.pop(offset, 0):
            del self._ending_at[offset + size]
            del self._by_size[bisect.bisect_left(self._by_size, (size, offset))]
        return size


def _reuse_order(
    placements: Mapping[Buffer, Placement],
    sizes: Mapping[Buffer, int],
    users: Mapping[Buffer, Sequence[int]],
    count: int,
) -> list[set[int]]:
    waits_for: list[set[int]] = [set() for _ in range(count)]
    # From each edge to the next, the arena was last used by these steps.
    edges: list[int] = [0]
    tenants: list[Sequence[int]] = [()]
    for buffer, (offset, first, _) in placements.items():
        if not sizes[buffer]:
            continue
        end = offset + aligned(sizes[buffer])
        low, high = bisect.bisect_right(edges, offset) - 1, bisect.bisect_left(edges, end)
        waits_for[first].update(
            step for steps in tenants[low:high] for step in steps if step < first
        )
        beyond = tenants[bisect.bisect_right(edges, end) - 1]
        replaced = slice(bisect.bisect_left(edges, offset), bisect.bisect_right(edges, end))
        edges[replaced], tenants[replaced] = [offset, end], [users[buffer], beyond]
    return waits_for
