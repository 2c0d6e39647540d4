"""A forward pass that is linked once, and then patched for each shape and each call."""

import ctypes
import functools
import struct
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from symbind import native
from symbind.compiler.build import FORWARD
from symbind.compiler.cpu.program import CpuProgram
from symbind.compiler.cpu.schedule import Layout, NativeRun, Owner
from symbind.compiler.cpu.tasks import Kernel
from symbind.compiler.program import Kernels
from symbind.graph.types import Array

PATCH = Kernel.imported("moving", "patch")
native.expect(lambda: [PATCH])


@functools.cache
def _patch() -> Callable[[int, int, bytes], int]:
    """NumPy's indexing is several times slower, once kernels have swept its code from the cache."""
    word = ctypes.c_int64
    return ctypes.PYFUNCTYPE(word, word, word, ctypes.c_char_p)(PATCH.address())


class _Patches:
    """Calling it sets each word at `targets` to that at `sources` plus one of the numbers."""

    def __init__(self, targets: Array, sources: Array, indices: Array) -> None:
        self._rows = np.stack([targets, sources, indices], 1, dtype=np.int64)
        self._apply = functools.partial(_patch(), self._rows.ctypes.data, len(targets))

    def __call__(self, numbers: Sequence[int]) -> None:
        self._apply(struct.pack(f"{len(numbers)}q", *numbers))


class Relinkable:
    """`linked` is ready to run after `resize(extents)` and then `move(addresses)`.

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
        words, work = table.link(no_extents, starts + layout.offsets[run])
        self.linked = Kernels(layout.orders[run], work, (words, memories), program.machine.threads)

        marks = run.for_buffers([slots.get(owner, -1) for owner in run.owners])
        (sized, extent_of), (moved, slot_of) = table.patches, table.pointers(marks)
        # A word that is both sized and moved passes through `offsets`.
        self._sources = bases, offsets = words[sized], words[moved]
        places = _addresses(words)
        self.move = _Patches(places[moved], _addresses(offsets), slot_of)
        places[moved] = _addresses(offsets)
        self.resize = _Patches(places[sized], _addresses(bases), extent_of)


def _addresses(words: Array) -> Array:
    return words.ctypes.data + words.itemsize * np.arange(words.size, dtype=np.int64)
