"""A model from a file, which answers from saved programs where it can, and saves those it plans."""

from __future__ import annotations

import contextlib
import functools
import os
import threading
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from symbind import native
from symbind._served import ServedModel
from symbind._served.keys import key_of, model_key
from symbind._served.plain import NotPlain
from symbind._served.programs import Arrays, Body, SavedProgram, Terms, captured
from symbind._served.shelf import MODEL, Missing, Shelf
from symbind.base import MXNetError
from symbind.base.collection import collection_paused
from symbind.base.settings import thread_count
from symbind.compiler import Target
from symbind.compiler.cpu import Machine, cpu_target
from symbind.formats.onnx.inputs import Input
from symbind.graph import Port, layers_of
from symbind.graph.types import Array
from symbind.native import cache
from symbind.ops.calls import call_of
from symbind.runtime import finite
from symbind.runtime.context import usable
from symbind.runtime.direct import DirectRunner, Fit
from symbind.runtime.locks import new_lock
from symbind.runtime.plan import target_for

if TYPE_CHECKING:
    from symbind.formats.onnx.reader import Model

# Gives the model, and whatever plain data the caller needs to know about it.
Reader = Callable[[], tuple["Model", Any]]

MAX_PROGRAMS = 16
_MOST_CONSTANT_ELEMENTS = 8


@collection_paused()
def serve(
    source: object, settings: object, read: Reader, threads: int = 0
) -> tuple[SavedModel | ServedModel, Any]:
    """The model on the usual target, and what `read` says about it.

    `settings` is all that `read` depends on besides the files. 0 `threads` means all.
    """
    ctx = usable(None)
    target, machine = target_for(ctx), Machine.host()
    if target.name == "cpu" and 0 < threads < thread_count():
        target = _cpu_target(machine := replace(machine, threads=threads))
    is_plain = target.name == "cpu" and ctx.device_type == "cpu"
    if is_plain and isinstance(source, str | os.PathLike):
        path = Path(os.path.expanduser(source)).absolute()
        identify = functools.partial(model_key, path, settings)
        if key := identify():
            saved = SavedModel(key, identify, read, target, machine)
            return saved, saved.about
    model, about = read()
    return ServedModel(model, target), about


_cpu_target = functools.cache(cpu_target)


class _Planning:
    """The model itself, for the calls that no saved program serves.

    If some inputs decide shapes, their first values get a model in which they are constants, as
    that is one program.
    """

    def __init__(self, served: ServedModel, is_from_file: bool) -> None:
        self.served, self.is_from_file = served, is_from_file
        self.seen = 0  # how many programs have been considered for saving
        self.saved = 0
        self._special: tuple[Hashable, ServedModel] | None = None

    def models(self) -> Iterator[ServedModel]:
        yield self.served
        if self._special:
            yield self._special[1]

    def model_for(self, constants: Arrays) -> ServedModel | None:
        if not constants:
            return self.served
        if any(x.dtype.kind == "f" or x.size > _MOST_CONSTANT_ELEMENTS for x in constants.values()):
            return None
        key = [(x.shape, x.tobytes()) for x in constants.values()]
        if self._special is None:
            model, session = self.served.model, self.served.session
            inputs = tuple(x for x in model.inputs if not x.decides)
            model = replace(model, inputs=inputs, outputs=model.with_constants(constants))
            self._special = tuple(key), ServedModel(model, session.target, weights=session.weights)
        known, special = self._special
        return special if known == tuple(key) else None


class SavedModel:
    """Acts as a `ServedModel`. Once it is made, no change to the model's files reaches it.

    `identify` gives the key of the files as they are now.
    """

    inputs: Sequence[Input]

    def __init__(
        self,
        key: str,
        identify: Callable[..., str | None],
        read: Reader,
        target: Target,
        machine: Machine,
    ) -> None:
        self._key, self._identify, self._read = key, identify, read
        self._target, self._machine = target, machine
        self._shelf = Shelf(key)
        self._planning: _Planning | None = None
        self._programs: dict[str, SavedProgram] = {}  # by entry. It is replaced, never changed.
        self._runner = DirectRunner(usable(None), MAX_PROGRAMS)
        self._unsaved: list[tuple[_Planning, tuple[Terms, Body] | None]] = []
        self._savers: list[threading.Thread] = []
        self._reading, self._saving = new_lock(), new_lock()
        self._may_save = True
        processor = key_of(machine, native.toolchain())
        self._entries = [f"{processor}.{number}" for number in range(MAX_PROGRAMS)]
        try:
            self._shelf.open(MODEL)
            self.inputs, self.about = self._shelf.value("about")
        except Missing:
            self._planning = self._from_file()
        else:
            for entry in filter(self._shelf.open, self._entries):
                self._adopt(entry)
        self._names = dict.fromkeys(x.name for x in self.inputs).keys()
        self._deciding = [x.name for x in self.inputs if x.decides]
        self._takes_tensors = not any(x.containers for x in self.inputs)

    @property
    def plan_count(self) -> int:
        count = sum(program.is_in_use for program in self._programs.values())
        if planning := self._planning:
            count += sum(model.plan_count for model in planning.models()) - planning.saved
        return count

    def explain(self) -> str:
        texts = [program.explain() for program in self._programs.values()]
        if planning := self._planning:
            texts += [model.explain() for model in planning.models() if model.plan_count]
        return "\n".join(texts) or "No program has been planned yet."

    def run(self, feed: Mapping[str, Any]) -> list[Array]:
        """The outputs, as arrays that the caller owns."""
        is_usual = self._takes_tensors and feed.keys() == self._names and not finite.switch.stops_at
        if not (is_usual and (self._programs or self._may_save or self._deciding)):
            return self._planned().served.run(feed)
        arrays = {name: feed[name] for name in self._names}
        if (results := self._run_saved(arrays)) is None:  # They may need converting.
            arrays = {x.name: x.checked(feed[x.name]) for x in self.inputs}
            results = self._run_saved(arrays)
        return self._run_planned(arrays) if results is None else results

    def finish_saving(self) -> int:
        """Wait for it, and say how many programs the cache has for this model."""
        for saver in self._savers:
            saver.join()
        return len(self._programs)

    def is_saved_for(self, feed: Arrays) -> bool:
        """Whether one of those serves these checked inputs."""
        return self._fit(feed) is not None

    def _run_saved(self, arrays: Mapping[str, Any]) -> list[Array] | None:
        if not self._programs:
            return None
        also = tuple([np.asarray(arrays[name]).tobytes() for name in self._deciding])
        fit = self._runner.fit(arrays, lambda: self._fit(arrays), also)
        return None if fit is None else self._runner.run(fit, arrays)

    def _fit(self, arrays: Arrays) -> Fit | None:
        for entry, program in reversed(self._programs.items()):
            try:
                if fit := program.fit(arrays):
                    return fit
            except Missing:
                self._programs = {e: p for e, p in self._programs.items() if e != entry}
        return None

    def _adopt(self, entry: str) -> None:
        with contextlib.suppress(Missing):
            program = SavedProgram(self._shelf, entry, self._machine)
            self._programs = {**self._programs, entry: program}

    def _planned(self) -> _Planning:
        if planning := self._planning:
            return planning
        with self._reading:
            self._planning = planning = self._planning or self._from_shelf()
        return planning

    def _from_shelf(self) -> _Planning:
        with contextlib.suppress(Missing):
            return _Planning(ServedModel(self._shelf.value(MODEL)[1], self._target), False)
        if self._identify() != self._key:
            raise MXNetError("The model's file has changed, and its copy in the cache is damaged")
        return self._from_file()

    def _from_file(self) -> _Planning:
        model, self.about = self._read()
        self.inputs, self._may_save = model.inputs, _is_built_in(model.outputs)
        return _Planning(ServedModel(model, self._target), True)

    def _run_planned(self, arrays: Arrays) -> list[Array]:
        planning = self._planned()
        constants = {name: arrays[name] for name in self._deciding}
        if (special := planning.model_for(constants)) is None:
            return planning.served.run(arrays)
        inputs = {name: x for name, x in arrays.items() if name not in constants}
        results = special.run(inputs)
        if self._may_save and (count := special.plan_count) != planning.seen:
            planning.seen, program = count, None
            declared = {x.name: x.shape for x in special.model.inputs if x.shape is not None}
            with contextlib.suppress(NotPlain, MXNetError):
                program = captured(special.session, inputs, declared, constants)
            self._unsaved.append((planning, program))
            # It is no daemon, so a script that ends now still leaves the program for the next.
            saver = threading.Thread(target=self._save, name="saving a program", daemon=False)
            try:
                saver.start()
            except RuntimeError:  # Python is exiting, or has no threads left.
                self._may_save = False
                self._unsaved.clear()
            else:
                self._savers = [*filter(threading.Thread.is_alive, self._savers), saver]
        return results

    def _save(self) -> None:
        """After the first failure, this object tries no more."""
        with self._saving:
            saved = None
            with contextlib.suppress(NotPlain, Missing, MemoryError, RecursionError, MXNetError):
                saved = self._store(*self._unsaved.pop(0)) if self._unsaved else None
                if saved and threading.main_thread().is_alive():
                    saved.load()  # now that the memory of its original is free
            self._may_save = saved is not None
            self._shelf.release(MODEL)  # The weights that are read packed need no memory.

    def _store(
        self, planning: _Planning, program: tuple[Terms, Body] | None
    ) -> SavedProgram | None:
        weights = {name: x.values for name, x in planning.served.session.weights.items()}
        names = {id(x): f"weight {name}" for name, x in weights.items()}
        if not (self._may_save and cache.is_writable()):
            return None
        if planning.is_from_file and not planning.saved:
            model = replace(planning.served.model, weights=weights)
            documents = {
                "about": (self.inputs, self.about),
                MODEL: (layers_of(model.outputs), model),
            }
            is_unchanged = self._identify(remember=True) == self._key
            if not (is_unchanged and self._shelf.store(MODEL, documents, names)):
                return None
        entry = next((entry for entry in self._entries if entry not in self._programs), None)
        if program is None or entry is None:
            return None
        if not self._shelf.store(entry, SavedProgram.documents(entry, *program), names):
            return None
        saved = SavedProgram(self._shelf, entry, self._machine)
        saved.is_in_use = True
        self._programs = {**self._programs, entry: saved}
        planning.saved += 1
        if planning.is_from_file and planning is self._planning:
            self._planning = None  # Its weights go, now that the cache has them.
        return saved


def _is_built_in(outputs: Sequence[Port]) -> bool:
    """The key does not cover the code of a user's own operators."""
    for layer in layers_of(outputs):
        if (call := call_of(layer)) and not call.operator.body.__module__.startswith("symbind."):
            return False
        if not all(map(_is_built_in, layer.subgraphs)):
            return False
    return True
