"""What autograd remembers: for each buffer that gradients can pass through, where it came from.

There is no list of entries. Results point to their entries and entries to their sources, so a
record that nobody can differentiate any more is freed at once.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextvars import ContextVar
from typing import NamedTuple, TypeAlias

from symbind.base import MXNetError
from symbind.graph import Layer, Port
from symbind.runtime.buffer import Buffer, copy

_recording = ContextVar("recording", default=False)
_training = ContextVar("training", default=False)
_serials = itertools.count()

is_recording, is_training = _recording.get, _training.get


def set_recording(is_recording: bool) -> bool:
    """Turn this thread's recording on or off. Returns the previous setting."""
    previous = _recording.get()
    _recording.set(bool(is_recording))
    return previous


def set_training(train_mode: bool) -> bool:
    """Put this thread's operators in training mode, or out of it. Returns the previous setting."""
    previous = _training.get()
    _training.set(bool(train_mode))
    return previous


class Scope:
    """Sets both modes for a `with` block. None leaves one as it is."""

    def __init__(self, is_record: bool | None, train_mode: bool | None) -> None:
        self._wanted = is_record, train_mode
        self._previous: list[tuple[bool, bool]] = []

    def __enter__(self) -> None:
        self._previous.append((is_recording(), is_training()))
        self._set(*self._wanted)

    def __exit__(self, *_: object) -> None:
        self._set(*self._previous.pop())

    def _set(self, recording: bool | None, training: bool | None) -> None:
        if self._wanted[0] is not None:
            _recording.set(bool(recording))
        if self._wanted[1] is not None:
            _training.set(bool(training))


class Leaf:
    """The history of a buffer whose gradient is to be stored in `grad`, or added to it."""

    __slots__ = ("grad", "is_fresh", "req")

    def __init__(self, grad: Buffer, req: str) -> None:
        self.grad, self.req = grad, req
        self.is_fresh = False  # `backward` sets it, and whoever uses the gradient clears it


class Result(NamedTuple):
    """The history of a buffer that was an output of `entry`, while it had this version."""

    entry: Entry
    position: int
    version: int | None


History: TypeAlias = Leaf | Result
Gradients: TypeAlias = Sequence[Buffer | None]
MakeLayer: TypeAlias = Callable[[str, Sequence[Port], Mapping[str, str]], Layer]


def history_of(buffer: Buffer) -> History | None:
    """Once `backward` has freed its entry, a result is a constant."""
    history: History | None = buffer.history
    return None if type(history) is Result and history.entry.is_freed else history


def source_of(buffer: Buffer) -> History | None:
    """The buffer's history, with no version if it has been overwritten since."""
    history = history_of(buffer)
    if type(history) is Result and history.version != buffer.storage.variable.version:
        return history._replace(version=None)
    return history


def follows(buffers: Iterable[Buffer]) -> bool:
    """Whether work on these buffers is to be recorded."""
    return _recording.get() and any(map(history_of, buffers))


class Entry:
    """One recorded piece of work, made once it has been pushed. It becomes its outputs' history.

    `saved` has the inputs and then the outputs, and `versions` what each had at that time.
    """

    __slots__ = ("is_freed", "name", "saved", "serial", "sources", "versions")

    def __init__(self, name: str, inputs: Sequence[Buffer], outputs: Sequence[Buffer]) -> None:
        self.name = name
        self.serial = next(_serials)
        self.is_freed = False
        self.sources = list(map(source_of, inputs))
        self.saved = list(map(_saved, (*inputs, *outputs)))
        self.versions = [x.storage.variable.version for x in self.saved]
        for position, y in enumerate(outputs):
            y.history = Result(self, position, y.storage.variable.version)

    @property
    def outputs(self) -> list[Buffer]:
        return self.saved[len(self.sources) :]

    def gradients(self, arriving: Gradients, wanted: Sequence[bool], into: Gradients) -> Gradients:
        """The gradient of each input that is `wanted`, given those that arrive at the outputs.

        `into` offers a buffer for some of them, which saves a copy. Nothing else is changed.
        """
        raise NotImplementedError

    def as_layers(self, inputs: Sequence[Port], make_layer: MakeLayer) -> Sequence[Port]:
        """The outputs of this work in a graph."""
        raise MXNetError(f"{self.name} is no operator, so no symbol can stand for it")

    def with_histories(self) -> list[Buffer]:
        """`saved`, for work that is to be recorded in its turn."""
        count = len(self.sources)
        results = [Result(self, at, version) for at, version in enumerate(self.versions[count:])]
        buffers = [x.view(x.values) for x in self.saved]
        for x, history in zip(buffers, (*self.sources, *results), strict=True):
            x.history = history
        return buffers

    def overwritten(self) -> list[int]:
        """Those of `saved` that no longer hold what was recorded."""
        pairs = enumerate(zip(self.saved, self.versions, strict=True))
        return [at for at, (x, version) in pairs if x.storage.variable.version != version]

    def require_intact(self, positions: Iterable[int]) -> None:
        """Raise unless these of `saved` still hold what was recorded."""
        for position in positions:
            if self.saved[position].storage.variable.version != self.versions[position]:
                role = "input" if position < len(self.sources) else "output"
                shape = self.saved[position].shape
                raise overwritten(f"An {role} of {self.name}, of shape {shape},")

    def free(self) -> None:
        self.is_freed = True
        self.sources, self.saved, self.versions = [], [], []


def overwritten(what: str) -> MXNetError:
    return MXNetError(
        f"{what} was overwritten after it was recorded, so its gradient is lost. "
        "Call backward before you change it, or change a copy."
    )


def require_recordable(name: str, inputs: Sequence[Buffer], out: Sequence[Buffer]) -> None:
    """Recorded work may only fill whole arrays, that take no other part in the record."""
    for y in out:
        is_read = any(x.storage is y.storage for x in inputs)
        if is_read or history_of(y) or y.type.nbytes != y.storage.nbytes:
            raise in_place(name)


def in_place(name: str) -> MXNetError:
    return MXNetError(
        f"{name} cannot change an array in place while autograd records. "
        "Write `x = x + y` for `x += y`, or make the change under `autograd.pause()`."
    )


def _saved(buffer: Buffer) -> Buffer:
    """Without its history, so that there are no cycles to collect."""
    if not buffer.storage.is_exposed:
        return buffer.alias()
    kept = Buffer.like(buffer)  # No version shows others' writes.
    copy(buffer, kept)
    return kept
