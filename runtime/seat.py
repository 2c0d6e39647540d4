"""What one call of a session needs for itself: an arena, inputs and outputs."""

from collections.abc import Hashable

from symbind.base.recent import Recent
from symbind.compiler.program import with_headroom
from symbind.graph import TensorType
from symbind.runtime.buffer import Buffer, Storage
from symbind.runtime.context import Context
from symbind.runtime.runner import Runner, Workspace
from symbind.runtime.steps import block


class Seat:
    """Its runners take turns, so they all use the same memory, which grows to suit the largest."""

    def __init__(self, ctx: Context, most_runners: int) -> None:
        self.workspace = Workspace()
        self.runners: Recent[Hashable, Runner] = Recent(most_runners)
        self._ctx = ctx
        self._blocks: dict[str, Buffer] = {}

    def array(self, name: str, type_: TensorType) -> Buffer:
        """Memory of any contents for the array of this name."""
        kept = self._blocks.get(name)
        if kept is None or kept.values.nbytes < type_.nbytes:
            nbytes = type_.nbytes if kept is None else with_headroom(type_.nbytes)
            kept = self._blocks[name] = block(nbytes, self._ctx)
            self.runners.clear()  # so that the smaller block is freed
        # To the engine it is the whole block, so storing to it cures an earlier call's failure.
        storage = Storage(type_.nbytes, self._ctx)
        if type_.nbytes:  # Nothing stores to an empty one.
            storage.variable = kept.storage.variable
        return Buffer(kept.values[: type_.nbytes].view(type_.dtype).reshape(type_.shape), storage)
