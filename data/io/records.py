"""What the iterators over record files of images share: finding, decoding and reading ahead."""

import contextlib
import functools
import os
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar

import numpy as np
from numpy.random import Generator
from numpy.typing import DTypeLike

from symbind import _pixels
from symbind.base import MXNetError
from symbind.formats import files, params, pictures, recordio, tables
from symbind.formats.files import PathName
from symbind.graph.types import FLOAT32, Array, TensorType
from symbind.io._options import element_type, ignore_options, is_given, sample_shape, whole
from symbind.io._read_ahead import ReadAhead
from symbind.io.augmentation import Normalization
from symbind.io.batches import DataDesc
from symbind.io.samples import MXDataIter


class Records:
    """The records of some files by number. The lines of a list, if any, replace their labels."""

    def __init__(
        self, path: PathName, index: PathName | None, listed: tables.Listed | None
    ) -> None:
        paths = [x for x in files.listed(path) if x.suffix not in (".idx", ".lst")]
        self._files = list(map(recordio.RecordFile, paths))
        if index and len(paths) > 1:
            raise MXNetError(f"path_imgidx is the index of one file, but {path} has {len(paths)}")
        if index:
            places = sorted((0, offset) for _, offset in tables.read_index(index, str))
        else:
            places = [(n, at) for n, file in enumerate(self._files) for at in file.offsets()]
        if not places:
            raise MXNetError(f"{index or path} has no records")
        self._places = np.array(places, np.uint64)
        self.listed = listed

    def __len__(self) -> int:
        return len(self._places)

    @contextlib.contextmanager
    def reading(self, number: int) -> Iterator[tuple[int, Array, bytes]]:
        """A record's id, labels and content. An error inside the block is blamed on it."""
        which, offset = self._places[number].tolist()
        record, _ = (file := self._files[which]).read(offset)
        try:
            header, content = recordio.unpack(record or b"")
            if self.listed is not None and header.id not in self.listed:
                raise MXNetError(f"path_imglist has no line for the index {header.id}")
            labels = header.label if self.listed is None else self.listed[header.id][0]
            yield header.id, np.atleast_1d(labels), content
        except MXNetError as error:
            raise MXNetError(f"{file.name}, record at byte {offset}: {error}") from None


class RecordIter(MXDataIter):
    """Batches of images, channels first. A subclass makes each sample in `_augment`.

    `mean_img` names a file with the mean image, which is made if it is not there.
    """

    _AUG_SEQ: ClassVar[str]
    _OPTION_NAMES: ClassVar[Sequence[str]]

    def __init__(
        self,
        records: Records,
        data_shape: Any,
        label: TensorType,
        batch_size: int,
        *,
        shuffle: bool = False,
        seed: int = 0,
        seed_aug: int | None = None,
        round_batch: bool = True,
        num_parts: int = 1,
        part_index: int = 0,
        mean_img: PathName | None = None,
        dtype: DTypeLike | None = None,
        preprocess_threads: int = 4,
        prefetch_buffer: int = 4,
        data_name: str = "data",
        label_name: str = "softmax_label",
        aug_seq: str | None = None,
        **options: Any,
    ) -> None:
        pictures.pillow()
        self._records, self._normalization = records, Normalization.take_from(options)
        ignore_options(type(self).__name__, options, self._OPTION_NAMES, depth=2)
        if aug_seq not in (None, self._AUG_SEQ):
            raise MXNetError(f"The only aug_seq is {self._AUG_SEQ!r}, not {aug_seq!r}")
        self._shape = _image_shape(data_shape)
        self._seed_aug = whole("seed", seed_aug if is_given(seed_aug) else seed) % 2**32
        self._ahead = ReadAhead(
            whole("preprocess_threads", preprocess_threads),
            whole("prefetch_buffer", prefetch_buffer),
        )
        super().__init__(
            len(records),
            DataDesc(data_name, self._shape, element_type(dtype) or FLOAT32),
            DataDesc(label_name, label.shape, label.dtype),
            batch_size=batch_size,
            num_parts=num_parts,
            part_index=part_index,
            round_batch=round_batch,
            shuffle=shuffle,
            seed=seed,
        )
        channels = self._shape[0]
        self._mean = self._mean_image(mean_img) if mean_img else self._normalization.mean(channels)

    def _augment(self, image: Array, labels: Array, rng: Generator) -> tuple[Array, Array]:
        """A decoded image at the size of a sample, and its labels."""
        raise NotImplementedError

    def _begin(self, epoch: int, start: int) -> None:
        self._ahead.forget()
        super()._begin(epoch, start)

    def _load(self, cursor: int) -> tuple[Array, Array, Array]:
        job = functools.partial(self._make_batch, self._epoch, self._order)
        return self._ahead.take(job, range(cursor, self._part.length, self.batch_size))

    def _make_batch(self, epoch: int, order: Array, cursor: int) -> tuple[Array, Array, Array]:
        rng = np.random.default_rng([self._seed_aug, epoch, self._part.start + cursor, 1])
        data, labels = (np.empty(x.shape, x.dtype) for x in self.provide_data + self.provide_label)
        label_rows, ids = labels.reshape(self.batch_size, -1), np.empty(self.batch_size, np.uint64)
        for row, number in enumerate(order[cursor : cursor + self.batch_size]):
            sample, label_rows[row], ids[row] = self._read(number, rng)
            if data.dtype.kind == "f":
                sample = self._normalization.apply(sample, self._mean, rng)
            elif data.dtype.kind == "i":
                sample = _pixels.saturated(sample - np.rint(self._mean), data.dtype)
            data[row] = sample
        return data, labels, ids

    def _read(self, number: int, rng: Generator) -> tuple[Array, Array, int]:
        """A record's augmented pixels, its labels and its id."""
        with self._records.reading(number) as (key, labels, content):
            image, labels = self._augment(pictures.decode(content, self._shape[0]), labels, rng)
            return image.transpose(2, 0, 1), labels, key

    def _mean_image(self, path: PathName) -> Array:
        if not os.path.exists(os.path.expanduser(path)):
            rng, total = np.random.default_rng(self._seed_aug), np.zeros(self._shape)
            for number in range(len(self._records)):
                total += self._read(number, rng)[0]
            params.write(path, {"mean_img": (total / len(self._records)).astype(np.float32)})
        stored = params.read(path)
        arrays = list(stored.values() if isinstance(stored, dict) else stored)
        if (shapes := [x.shape for x in arrays]) != [self._shape]:
            raise MXNetError(f"{path} must hold one mean image of {self._shape}, not {shapes}")
        return arrays[0].astype(np.float32)


def _image_shape(data_shape: Any) -> tuple[int, ...]:
    shape = sample_shape("data_shape", data_shape)
    if len(shape) != 3 or shape[0] not in (1, 3, 4):
        raise MXNetError(f"data_shape is (1, 3 or 4 channels, height, width), not {data_shape}")
    _pixels.check_size(shape[2], shape[1])
    return shape
