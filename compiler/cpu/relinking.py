"""A forward pass that is linked once, and then patched for each shape and each call."""

from collections.abc import Mapping, Sequence

import numpy as np

from symbind.compiler.build import FORWARD
from symbind.compiler.cpu.program import CpuProgram
from symbind.compiler.cpu.schedule import Layout, NativeRun, Owner
from symbind.compiler.program import Kernels
from symbind.graph.types import Array


class Relinkable:
    """`linked` is ready to run after `resize` and then `move`.

    The arrays named in `moving`, and after them the program's tables, may be anywhere at each run.
    """

    def __init__(
        self,
        program: CpuProgram,
        layout: Layout,
        moving: Sequence[str],
        arrays: Mapping[str, Array],
        arena: Array,
        prepared: Sequence[Array],
    ) -> None:
        (run,) = program.schedule.segments[FORWARD]
        assert isinstance(run, NativeRun)
        owners: list[Owner] = [*moving, *program.schedule.tables]
        slots = {owner: at for at, owner in enumerate(owners)}
        memories = [
            None if owner in slots else program.memory_of(owner, arrays, arena, prepared)
            for owner in run.owners
        ]
        starts = run.for_buffers([0 if x is None else x.ctypes.data for x in memories])
        table, no_extents = run.table, np.zeros(len(program.extents), np.int64)
        self._words, work = table.link(no_extents, starts + layout.offsets[run])
        self._patched, self._extent_of = table.patches
        self._moved, self._slot_of = table.pointers(
            run.for_buffers([slots.get(owner, -1) for owner in run.owners])
        )
        self._unpatched, self._unmoved = self._words[self._patched], self._words[self._moved]
        self._offsets = self._unmoved
        self.linked = Kernels(
            layout.orders[run], work, (self._words, memories), program.machine.threads
        )

    def resize(self, extents: Array) -> None:
        words = self._words
        words[self._moved] = self._unmoved
        words[self._patched] = self._unpatched + extents[self._extent_of]
        self._offsets = words[self._moved]

    def move(self, addresses: Sequence[int]) -> None:
        self._words[self._moved] = self._offsets + np.array(addresses, np.int64)[self._slot_of]
