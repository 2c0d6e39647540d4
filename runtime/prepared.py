"""Values that programs derive from weights, kept until the weights change."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Hashable, Mapping, Sequence

from symbind.compiler.program import PREPARE, Program
from symbind.engine import Watch
from symbind.runtime.buffer import Buffer
from symbind.runtime.context import Context
from symbind.runtime.locks import new_lock
from symbind.runtime.steps import block

_shared: weakref.WeakValueDictionary[Hashable, Prepared] = weakref.WeakValueDictionary()


class Prepared:
    """A program's `prepared` block. Programs that would fill it alike share it, across threads."""

    def __init__(self, nbytes: int, sources: Sequence[Buffer], ctx: Context) -> None:
        self.buffer = block(nbytes, ctx)
        self._storages = [source.storage for source in sources]
        self._watch = Watch(storage.variable for storage in self._storages)
        self._is_stale = True
        self._lock = new_lock()

    @classmethod
    def of(cls, program: Program, arrays: Mapping[str, Buffer], ctx: Context) -> Prepared:
        names = sorted(program.reads.get(PREPARE, ()))
        made = cls(program.prepared_bytes, [arrays[name] for name in names], ctx)
        if program.prepared_key is None or PREPARE not in program.reads:
            return made
        places = tuple((n, arrays[n].storage, arrays[n].values.ctypes.data) for n in names)
        return _shared.setdefault((program.prepared_key, places), made)

    def refresh(self, push: Callable[[], None]) -> None:
        """Call `push` for the operations that fill the block, unless it is up to date."""
        with self._lock:
            was_stale, self._is_stale = self._is_stale, True  # It stays so if we are interrupted.
            is_stale = self._watch.changed() or was_stale
            if is_stale:
                push()
            self._is_stale = is_stale and any(storage.is_exposed for storage in self._storages)
