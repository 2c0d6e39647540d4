"""The vector unit that kernels are shaped for."""

import functools
import platform
from dataclasses import dataclass, field

from symbind import native
from symbind.base.settings import thread_count
from symbind.graph import DType

_MOST_TILE_ROWS = 7  # Each takes a general register, and x86-64 has no more to spare.
_MOST_LOOP_LANES = 16


@dataclass(frozen=True)
class Machine:
    """`lanes` float32 values fit in each of `registers` vector registers.

    At most `threads` work on a program at once, which never changes a result.
    """

    lanes: int
    registers: int
    threads: int = field(default_factory=thread_count)

    @staticmethod
    def host() -> "Machine":
        features = native.host_features()
        if "avx512f" in features:
            return Machine(16, 32)
        if "avx" in features:
            return Machine(8, 16)
        return Machine(4, 32 if platform.machine().lower() in ("aarch64", "arm64") else 16)

    def lanes_of(self, dtype: DType) -> int:
        return self.lanes * 4 // dtype.itemsize

    @property
    def loop_lanes(self) -> int:
        """Two registers at a time halve a loop's overhead, and hide the latency of its sums."""
        return min(2 * self.lanes, _MOST_LOOP_LANES)

    @functools.cached_property
    def tile_heights(self) -> tuple[int, ...]:
        """The rows of a tile of 1, 2, ... vectors: its sums, a row of weights and a value fit."""
        widths = range(1, 5 if self.registers >= 32 else 4)
        return tuple(min((self.registers - v - 1) // v, _MOST_TILE_ROWS) for v in widths)
