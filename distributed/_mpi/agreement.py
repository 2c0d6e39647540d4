"""What ranks compare before each collective, and the words for how they differ."""

import functools
import hashlib
import itertools
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from symbind.graph import DType, Shape


class Operand(NamedTuple):
    key: str
    shape: tuple[int | None, ...]  # None where ranks may differ
    dtype: str


@functools.lru_cache(maxsize=4096)  # The same ones come at every step.
def operand(key: Hashable, shape: Shape, dtype: DType) -> Operand:
    return Operand(repr(str(key)), shape, dtype.name)


class Intent(NamedTuple):
    """A collective, in all that must be the same on every rank."""

    action: str
    operands: tuple[Operand, ...] = ()

    def digest(self) -> int:
        """63 bits that are the same in every process."""
        return int.from_bytes(hashlib.blake2b(repr(self).encode(), digest_size=8).digest()) >> 1

    def __str__(self) -> str:
        if not self.operands:
            return self.action
        others = len(self.operands) - 1
        return f"{self.action} of {self.operands[0].key}" + f" and {others} more" * bool(others)


EXIT = Intent("exit")
_RULE = "All ranks must take equally many steps, and make the same calls in the same order."


def disagreement(intents: Sequence[Intent]) -> str:
    """How the first rank that differs from rank 0 does so."""
    first = intents[0]
    rank, other = next((rank, intent) for rank, intent in enumerate(intents) if intent != first)
    if first.action != other.action:
        return f"Rank 0 is at {first}, while rank {rank} is at {other}. {_RULE}"
    pairs = itertools.zip_longest(first.operands, other.operands)
    ours, theirs = next(pair for pair in pairs if pair[0] != pair[1])
    if ours and theirs and ours.key == theirs.key:
        return (
            f"The ranks disagree on the key {ours.key}: it is {ours.dtype} of shape {ours.shape} "
            f"on rank 0, and {theirs.dtype} of shape {theirs.shape} on rank {rank}"
        )
    keys = [f"the key {each.key}" if each else "no more keys" for each in (ours, theirs)]
    return f"Rank 0 has {keys[0]} where rank {rank} has {keys[1]}. {_RULE}"
