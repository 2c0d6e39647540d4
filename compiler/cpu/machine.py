"""The vector unit that kernels are shaped for."""

import functools
import platform
from dataclasses import dataclass, field
from typing import NamedTuple

from symbind import native
from symbind.base.settings import thread_count
from symbind.graph import DType
from symbind.graph.types import INT8, INT16, UINT8

_MOST_TILE_ROWS = 7  # Each takes a general register, and x86-64 has no more to spare.
_MOST_TILE_VECTORS, _MOST_LOOP_LANES = 4, 16


class Dot(NamedTuple):
    """Adds to 32-bit sums the products of numbers of the type `left` and as wide signed ones.

    It is an instruction of the processor's `feature`, or else ordinary arithmetic.
    """

    left: DType = INT16
    feature: str = ""


# For vectors of so many lanes, the fastest first.
DOTS = {
    16: (Dot(UINT8, "avx512vnni"), Dot(INT16, "avx512bw")),
    8: (Dot(UINT8, "avxvnni"), Dot(INT16, "avx2")),
    4: (Dot(INT8, "dotprod"), Dot(INT16, "sse2")),
}


@dataclass(frozen=True)
class Machine:
    """`lanes` float32 values fit in each of `registers` vector registers.

    At most `threads` work on a program at once, which never changes a result.
    """

    lanes: int
    registers: int
    threads: int = field(default_factory=thread_count)
    dot: Dot = field(default_factory=Dot)

    @staticmethod
    def host() -> "Machine":
        features = native.host_features()
        if "avx512f" in features:
            lanes, registers = 16, 32
        elif "avx" in features:
            lanes, registers = 8, 16
        else:
            lanes, registers = 4, 32 if platform.machine().lower() in ("aarch64", "arm64") else 16
        dot = next((dot for dot in DOTS[lanes] if dot.feature in features), Dot())
        return Machine(lanes, registers, dot=dot)

    def lanes_of(self, dtype: DType) -> int:
        return self.lanes * 4 // dtype.itemsize

    @property
    def loop_lanes(self) -> int:
        """Two registers at a time halve a loop's overhead, and hide the latency of its sums."""
        return min(2 * self.lanes, _MOST_LOOP_LANES)

    @functools.cached_property
    def tile_heights(self) -> tuple[int, ...]:
        """The rows of a tile of 1, 2, ... vectors: its sums, a row of weights and a value fit."""
        widths = range(1, _MOST_TILE_VECTORS + (self.registers >= 32))
        return tuple(min((self.registers - v - 1) // v, _MOST_TILE_ROWS) for v in widths)

    @property
    def has_wide_word_tiles(self) -> bool:
        """AVX2's int16 products fill the vector units, so the fewest broadcasts are best."""
        return (self.lanes, self.registers, self.dot.left) == (8, 16, INT16)

    @property
    def held_words(self) -> int:
        """The vectors of integer weights that a tile has registers for. Others stay in memory."""
        return 2 if self.has_wide_word_tiles else _MOST_TILE_VECTORS

    @property
    def word_tile_heights(self) -> tuple[int, ...]:
        """Products of int16 take a register on their way to the sums."""
        spare, held = self.registers - 1 - (self.dot.left == INT16), self.held_words
        widest = _MOST_TILE_VECTORS if self.has_wide_word_tiles else len(self.tile_heights)
        widths = range(1, widest + 1)
        return tuple(min((spare - min(v, held)) // v, _MOST_TILE_ROWS) for v in widths)
