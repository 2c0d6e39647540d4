"""Values that programs derive from weights, kept until the weights change."""

from __future__ import annotations

import weakref
from collections.abc import Hashable, Mapping, Sequence

from symbind.compiler.program import PREPARE, Preparation, Program
from symbind.engine import Engine, Operation, Watch
from symbind.runtime.buffer import Buffer
from symbind.runtime.context import Context
from symbind.runtime.locks import new_lock
from symbind.runtime.steps import Linked, block, reusable

_MOST_KEPT_SCRATCH = 2**20  # bytes

_values: weakref.WeakValueDictionary[Hashable, _Value] = weakref.WeakValueDictionary()
_sets: weakref.WeakValueDictionary[Hashable, Prepared] = weakref.WeakValueDictionary()


class _Derived:
    """Something that follows from `sources`, and is brought up to date when they have changed."""

    def __init__(self, sources: Sequence[Buffer]) -> None:
        self._storages = [source.storage for source in sources]
        self.watch = Watch(storage.variable for storage in self._storages)
        self._is_stale = True
        self._lock = new_lock()

    def refresh(self, engine: Engine) -> None:
        with self._lock:
            was_stale, self._is_stale = self._is_stale, True  # It stays so if we are interrupted.
            is_stale = self.watch.changed() or was_stale
            if is_stale:
                self._push(engine)
            self._is_stale = is_stale and any(storage.is_exposed for storage in self._storages)

    def _push(self, engine: Engine) -> None:
        raise NotImplementedError


class _Value(_Derived):
    """One block. All programs that derive it alike from the same weights share it."""

    def __init__(self, recipe: Preparation, sources: Mapping[str, Buffer], ctx: Context) -> None:
        super().__init__(list(sources.values()))
        self.buffer = block(recipe.nbytes, ctx)
        self._program, self._sources, self._ctx = recipe.program, sources, ctx
        self._operations: list[Operation] = []

    @staticmethod
    def of(recipe: Preparation, arrays: Mapping[str, Buffer], ctx: Context) -> _Value:
        sources = {name: arrays[name] for name in sorted(recipe.program.reads[PREPARE])}
        if recipe.key is None:
            return _Value(recipe, sources, ctx)
        key = recipe.key, *((x.storage, x.values.ctypes.data) for x in sources.values())
        return _values.get(key) or _values.setdefault(key, _Value(recipe, sources, ctx))

    def _push(self, engine: Engine) -> None:
        program, operations = self._program, self._operations
        if not operations:
            scratch = block(program.arena_bytes, self._ctx)
            linked = Linked(program, self._sources, scratch, [self.buffer], ())
            operations = reusable(linked.steps(PREPARE), PREPARE, self._ctx)
            if program.arena_bytes <= _MOST_KEPT_SCRATCH:
                self._operations = operations
        for operation in operations:
            engine.push_operator(operation)


class Prepared(_Derived):
    """All the blocks of one program. While no weight is written, `refresh` takes constant time."""

    def __init__(self, program: Program, arrays: Mapping[str, Buffer], ctx: Context) -> None:
        super().__init__([arrays[name] for name in program.steady_reads])
        self._recipes = program.preparations  # Their identity is part of this object's key.
        self._values = [_Value.of(recipe, arrays, ctx) for recipe in self._recipes]
        self.buffers = [value.buffer for value in self._values]

    @staticmethod
    def of(program: Program, arrays: Mapping[str, Buffer], ctx: Context) -> Prepared:
        key = id(program.preparations), ctx, *map(arrays.__getitem__, program.steady_reads)
        return _sets.get(key) or _sets.setdefault(key, Prepared(program, arrays, ctx))

    def _push(self, engine: Engine) -> None:
        for value in self._values:
            value.refresh(engine)
