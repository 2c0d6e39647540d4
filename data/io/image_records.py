"""Batches from a record file of images, decoded and augmented ahead in threads."""

import functools
import os
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from symbind import _pixels
from symbind.base import MXNetError
from symbind.formats import files, params, pictures, recordio, tables
from symbind.formats.files import PathName
from symbind.graph.types import Array
from symbind.io._options import element_type, ignore_options, is_given, sample_shape, whole
from symbind.io._read_ahead import ReadAhead
from symbind.io.augmentation import OPTION_NAMES, Colors, Geometry, Normalization
from symbind.io.batches import DataDesc
from symbind.io.samples import MXDataIter


class ImageRecordIter(MXDataIter):
    """Batches of RGB images, channels first, from a record file or a folder of them.

    Further keywords are the augmentations in docs/data.md. `path_imglist` replaces the records'
    labels. `mean_img` names a file with the mean image, which is made if it is not there.
    """

    def __init__(
        self,
        path_imgrec: PathName,
        data_shape: Any,
        batch_size: int,
        *,
        path_imgidx: PathName | None = None,
        path_imglist: PathName | None = None,
        label_width: int = 1,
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
        aug_seq: str = "aug_default",
        **options: Any,
    ) -> None:
        self._geometry, self._colors = Geometry.take_from(options), Colors.take_from(options)
        self._normalization = Normalization.take_from(options)
        ignore_options("ImageRecordIter", options, OPTION_NAMES)
        if aug_seq != "aug_default":
            raise MXNetError(f"The only aug_seq is 'aug_default', not {aug_seq!r}")
        self._shape = sample_shape("data_shape", data_shape)
        if len(self._shape) != 3 or self._shape[0] not in (1, 3, 4):
            raise MXNetError(f"data_shape is (1, 3 or 4 channels, height, width), not {data_shape}")
        _pixels.check_size(self._shape[2], self._shape[1])
        pictures.pillow()
        self._label_width = sample_shape("label_width", label_width)[0]
        self._dtype = element_type(dtype)
        self._seed_aug = whole("seed", seed_aug if is_given(seed_aug) else seed) % 2**32
        self._listed = tables.read_image_list(path_imglist) if path_imglist else None
        self._files, self._places = _find_records(path_imgrec, path_imgidx)
        self._ahead = ReadAhead(
            whole("preprocess_threads", preprocess_threads),
            whole("prefetch_buffer", prefetch_buffer),
        )
        super().__init__(
            len(self._places),
            DataDesc(data_name, self._shape, self._dtype),
            DataDesc(label_name, (self._label_width,) if self._label_width > 1 else ()),
            batch_size=batch_size,
            num_parts=num_parts,
            part_index=part_index,
            round_batch=round_batch,
            shuffle=shuffle,
            seed=seed,
        )
        channel_means = self._normalization.mean(self._shape[0])
        self._mean = self._mean_image(mean_img) if mean_img else channel_means

    def _begin(self, epoch: int, start: int) -> None:
        self._ahead.forget()
        super()._begin(epoch, start)

    def _load(self, cursor: int) -> tuple[Array, Array, Array]:
        job = functools.partial(self._make_batch, self._epoch, self._order)
        return self._ahead.take(job, range(cursor, len(self._part), self.batch_size))

    def _make_batch(self, epoch: int, order: Array, cursor: int) -> tuple[Array, Array, Array]:
        rng = np.random.default_rng([self._seed_aug, epoch, self._part.start + cursor, 1])
        data = np.empty((self.batch_size, *self._shape), self._dtype)
        labels = np.empty((self.batch_size, self._label_width), np.float32)
        ids = np.empty(self.batch_size, np.uint64)
        for row, number in enumerate(order[cursor : cursor + self.batch_size]):
            sample, labels[row], ids[row] = self._read(number, rng)
            if self._dtype.kind == "f":
                sample = self._normalization.apply(sample, self._mean, rng)
            elif self._dtype.kind == "i":
                sample = _pixels.saturated(sample - np.rint(self._mean), self._dtype)
            data[row] = sample
        return data, labels.reshape(self.provide_label[0].shape), ids

    def _read(self, number: int, rng: np.random.Generator) -> tuple[Array, Array, int]:
        """A record's augmented pixels, its labels and its id."""
        which, offset = self._places[number].tolist()
        channels, height, width = self._shape
        record, _ = self._files[which].read(offset)
        try:
            header, content = recordio.unpack(record or b"")
            image = self._geometry.apply(pictures.decode(content, channels), width, height, rng)
            sample = self._colors.apply(image, rng).transpose(2, 0, 1)
            return sample, self._labels_of(header), header.id
        except MXNetError as error:
            raise MXNetError(
                f"{self._files[which].name}, record at byte {offset}: {error}"
            ) from None

    def _labels_of(self, header: recordio.IRHeader) -> Array:
        if self._listed is None:
            labels = np.atleast_1d(header.label)
        elif header.id in self._listed:
            labels = self._listed[header.id][0][: self._label_width]
        else:
            raise MXNetError(f"path_imglist has no line for the index {header.id}")
        if len(labels) != self._label_width:
            raise MXNetError(f"it has {len(labels)} labels, but label_width={self._label_width}")
        return labels

    def _mean_image(self, path: PathName) -> Array:
        if not os.path.exists(os.path.expanduser(path)):
            rng, total = np.random.default_rng(self._seed_aug), np.zeros(self._shape)
            for number in range(len(self._places)):
                total += self._read(number, rng)[0]
            params.write(path, {"mean_img": (total / len(self._places)).astype(np.float32)})
        stored = params.read(path)
        arrays = list(stored.values() if isinstance(stored, dict) else stored)
        if (shapes := [x.shape for x in arrays]) != [self._shape]:
            raise MXNetError(f"{path} must hold one mean image of {self._shape}, not {shapes}")
        return arrays[0].astype(np.float32)


def _find_records(
    path: PathName, index: PathName | None
) -> tuple[list[recordio.RecordFile], Array]:
    """The files, and for each record the number of its file and its offset."""
    paths = [x for x in files.listed(path) if x.suffix not in (".idx", ".lst")]
    opened = list(map(recordio.RecordFile, paths))
    if index and len(opened) > 1:
        raise MXNetError(f"path_imgidx is the index of one file, but {path} has {len(opened)}")
    if index:
        places = sorted((0, offset) for _, offset in tables.read_index(index, str))
    else:
        places = [(which, offset) for which, file in enumerate(opened) for offset in file.offsets()]
    if not places:
        raise MXNetError(f"{index or path} has no records")
    return opened, np.array(places, np.uint64)


def ImageRecordUInt8Iter(*args: Any, **options: Any) -> ImageRecordIter:
    """`ImageRecordIter` with `dtype="uint8"`, whose pixels are not normalised."""
    return ImageRecordIter(*args, **{**options, "dtype": "uint8"})


def ImageRecordInt8Iter(*args: Any, **options: Any) -> ImageRecordIter:
    """`ImageRecordIter` with `dtype="int8"`, which only subtracts the mean."""
    return ImageRecordIter(*args, **{**options, "dtype": "int8"})
