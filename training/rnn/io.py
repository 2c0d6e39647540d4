"""Sentences as numbers, in batches of similar length."""

import bisect
import collections
import itertools
import logging
import random
from collections.abc import Hashable, Iterable, Sequence

import numpy as np
from numpy.typing import DTypeLike

from symbind import ndarray as nd
from symbind.base import MXNetError, whole_numbers
from symbind.graph.types import Array
from symbind.io.batches import BatchIter, DataBatch, DataDesc

__all__ = ["BucketSentenceIter", "encode_sentences"]


def encode_sentences(
    sentences: Iterable[Iterable[Hashable]],
    vocab: dict[Hashable, int] | None = None,
    invalid_label: int = -1,
    invalid_key: Hashable = "\n",
    start_label: int = 0,
    unknown_token: Hashable | None = None,
) -> tuple[list[list[int]], dict[Hashable, int]]:
    """The sentences as numbers, and the vocabulary.

    Without `vocab`, words are numbered from `start_label` as they appear. A word that is missing
    from a given `vocab` counts as `unknown_token`, which is added to it if need be.
    """
    known = {invalid_key: invalid_label} if vocab is None else vocab
    taken = {invalid_label, *known.values()}
    free = (label for label in itertools.count(start_label) if label not in taken)

    def encode(word: Hashable) -> int:
        if word not in known and vocab is not None:
            if unknown_token is None:
                raise MXNetError(f"{word!r} is not in the vocabulary, and unknown_token is not set")
            word = unknown_token
        if word not in known:
            known[word] = next(free)
        return known[word]

    return [list(map(encode, sentence)) for sentence in sentences], known


class BucketSentenceIter(BatchIter):
    """Shuffled batches for a language model: the label of each word is the next one.

    A sentence is padded with `invalid_label` to the shortest of `buckets` that holds it, or dropped
    if none does. By default, each length that fills a batch is a bucket. `layout` is NT or TN.
    """

    def __init__(
        self,
        sentences: Sequence[Sequence[int]],
        batch_size: int,
        buckets: Sequence[int] | None = None,
        invalid_label: int = -1,
        data_name: str = "data",
        label_name: str = "softmax_label",
        dtype: DTypeLike | None = None,
        layout: str = "NT",
    ) -> None:
        super().__init__(batch_size)
        if layout not in ("NT", "TN"):
            raise MXNetError(f"layout must be NT or TN, not {layout!r}")
        if batch_size < 1:
            raise MXNetError(f"batch_size must be positive, not {batch_size}")
        words = np.array(list(itertools.chain.from_iterable(sentences)))
        self._bound_type = whole_numbers.type_for(words)
        self.dtype = self._bound_type.name if dtype is None else dtype
        self.invalid_label, self.layout = invalid_label, layout
        self.data_name, self.label_name = data_name, label_name

        if buckets is None or not len(buckets):
            counts = collections.Counter(map(len, sentences))
            buckets = [length for length, count in counts.items() if length and count >= batch_size]
        members = _sort_into(sorted(buckets), sentences)
        self.buckets = sorted(members)
        self.default_bucket_key = self.buckets[-1]
        self.data = [self._padded(members[length], length) for length in self.buckets]
        self.provide_data = self._describe(data_name, self.default_bucket_key)
        self.provide_label = self._describe(label_name, self.default_bucket_key)
        self.idx = [
            (bucket, start)
            for bucket, rows in enumerate(self.data)
            for start in range(0, len(rows) - batch_size + 1, batch_size)
        ]
        self.reset()

    def _padded(self, sentences: Sequence[Sequence[int]], length: int) -> Array:
        rows = np.full((len(sentences), length), self.invalid_label, self.dtype)
        for row, sentence in zip(rows, sentences, strict=True):
            row[: len(sentence)] = sentence
        return rows

    def _describe(self, name: str, length: int) -> list[DataDesc]:
        shape = (self.batch_size, length) if self.layout == "NT" else (length, self.batch_size)
        return [DataDesc(name, shape, self._bound_type.type, self.layout)]

    def reset(self) -> None:
        # These two generators, in this order, give a seeded script the batches that MXNet gave it.
        self.curr_idx = 0
        random.shuffle(self.idx)
        for rows in self.data:
            np.random.shuffle(rows)

    def _fetch(self) -> DataBatch | None:
        if self.curr_idx == len(self.idx):
            return None
        bucket, start = self.idx[self.curr_idx]
        self.curr_idx += 1
        words = self.data[bucket][start : start + self.batch_size]
        following = np.pad(words[:, 1:], [(0, 0), (0, 1)], constant_values=self.invalid_label)
        data, label = (
            nd.array(rows if self.layout == "NT" else rows.T, dtype=self.dtype)
            for rows in (words, following)
        )
        length = self.buckets[bucket]
        return DataBatch(
            [data],
            [label],
            pad=0,
            bucket_key=length,
            provide_data=self._describe(self.data_name, length),
            provide_label=self._describe(self.label_name, length),
        )


def _sort_into(
    lengths: Sequence[int], sentences: Sequence[Sequence[int]]
) -> dict[int, list[Sequence[int]]]:
    """The sentences of each bucket that gets any."""
    members = collections.defaultdict(list)
    for sentence in sentences:
        if (at := bisect.bisect_left(lengths, len(sentence))) < len(lengths):
            members[lengths[at]].append(sentence)
    if not members:
        raise MXNetError(f"No sentence fits the buckets {lengths}: give longer `buckets`")
    if dropped := len(sentences) - sum(map(len, members.values())):
        logging.warning("Dropped %d sentences that are longer than the largest bucket", dropped)
    return members
