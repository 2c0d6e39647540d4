"""Deals launches out to streams, so that independent ones may overlap."""

from collections.abc import Collection, Sequence
from typing import NamedTuple


class Turn(NamedTuple):
    """A launch's stream, which must first wait for all that is so far on those in `follows`."""

    stream: int
    follows: tuple[int, ...]


def deal(dependencies: Sequence[Collection[int]], count: int) -> list[Turn]:
    """A launch continues a stream whose last launch it needs, or else takes the longest idle."""
    last = [-1] * count
    awaited = [[-1] * count for _ in range(count)]  # by each stream, the last launch of each other
    turns: list[Turn] = []
    for index, earlier in enumerate(dependencies):
        continued = [stream for stream in range(count) if last[stream] in earlier]
        own = max(continued, key=last.__getitem__) if continued else last.index(min(last))
        follows = {turns[at].stream for at in earlier if at > awaited[own][turns[at].stream]}
        follows.discard(own)
        for other in follows:
            awaited[own][other] = last[other]
        last[own] = index
        turns.append(Turn(own, tuple(sorted(follows))))
    return turns
