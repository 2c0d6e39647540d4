"""Batches of images, through augmenters written in Python."""

import itertools
import os
import random
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from symbind.base import MXNetError
from symbind.formats import files, recordio, tables
from symbind.formats.files import PathName
from symbind.graph.types import Array
from symbind.image import functions
from symbind.image.augmenters import CreateAugmenter
from symbind.io._options import check_last_batch_handle, element_type, sample_shape
from symbind.io._parts import Part
from symbind.io.batches import BatchIter, DataBatch, DataDesc
from symbind.ndarray import NDArray, array
from symbind.recordio import MXIndexedRecordIO, MXRecordIO

_Sample = tuple[Array, Array]


class ImageIter(BatchIter):
    """Batches from a record file, or from image files under `path_root`.

    Files are listed in `path_imglist`, or in `imglist` as [label, path]. Without `aug_list`,
    further keywords go to `CreateAugmenter`. `dtype` is the labels'. A subclass may replace any
    step from `next_sample` to `postprocess_data`.
    """

    def __init__(
        self,
        batch_size: int,
        data_shape: Sequence[int],
        label_width: int = 1,
        path_imgrec: PathName | None = None,
        path_imglist: PathName | None = None,
        path_root: PathName | None = None,
        path_imgidx: PathName | None = None,
        shuffle: bool = False,
        part_index: int = 0,
        num_parts: int = 1,
        aug_list: Sequence[Callable[..., Any]] | None = None,
        imglist: Sequence[Sequence[Any]] | None = None,
        data_name: str = "data",
        label_name: str = "softmax_label",
        dtype: DTypeLike | None = None,
        last_batch_handle: str = "pad",
        **kwargs: Any,
    ) -> None:
        super().__init__(sample_shape("batch_size", batch_size)[0])
        self.data_shape = sample_shape("data_shape", data_shape)
        self.check_data_shape(self.data_shape)
        check_last_batch_handle(last_batch_handle)
        self.label_width = label_width
        self.shuffle = shuffle
        self.last_batch_handle = last_batch_handle
        self.path_root = path_root
        self.auglist: Sequence[Callable[..., Any]] = (
            CreateAugmenter(self.data_shape, **kwargs) if aug_list is None else aug_list
        )

        self.imglist = self._read_list(path_imglist) if path_imglist else _by_index(imglist)
        self.imgrec = _open_records(path_imgrec, path_imgidx) if path_imgrec else None
        self._offsets = self._find_records(path_imgrec) if path_imgrec else {}
        self._keys = list(self._offsets if self.imglist is None else self.imglist)
        if not self._keys:
            raise MXNetError("There are no images in path_imgrec, path_imglist or imglist")
        self._part = Part.of(len(self._keys), num_parts, part_index)
        self.seq = self._keys[self._part.start : self._part.stop]
        self.num_image = len(self.seq)

        label_shape = (self.batch_size, label_width) if label_width > 1 else (self.batch_size,)
        self._label_type = element_type(dtype) or tables.label_type(self.imglist, label_width)
        self.provide_data = [DataDesc(data_name, (self.batch_size, *self.data_shape))]
        self.provide_label = [DataDesc(label_name, label_shape, self._label_type.type)]
        self._carried: list[_Sample | None] = []
        self.reset()

    def _read_list(self, path: PathName) -> tables.Listed:
        return tables.read_image_list(path)

    def _find_records(self, path: PathName) -> dict[int, int]:
        """Offsets by key. With no index, a list refers to the ids in the records' headers."""
        if isinstance(self.imgrec, MXIndexedRecordIO):
            return self.imgrec.idx
        file = recordio.RecordFile(path)
        if self.imglist is None:
            return dict(enumerate(file.offsets()))
        return {recordio.unpack(file.read(at)[0] or b"")[0].id: at for at in file.offsets()}

    def reset(self) -> None:
        if self.shuffle:
            random.shuffle(self.seq)
        self.cur = 0
        self._empty_places = self._part.length - self._part.size

    def hard_reset(self) -> None:
        """Begin another epoch, without the samples that rolled over."""
        self._carried = []
        self.reset()

    def next_sample(self) -> tuple[Any, bytes]:
        """The next label and encoded image, or StopIteration at the end of an epoch."""
        if self.cur >= self.num_image:
            raise StopIteration
        key = self.seq[self.cur]
        self.cur += 1
        if self.imgrec is None:
            assert self.imglist is not None
            label, path = self.imglist[key]
            return label, self.read_image(path)
        return self._record(key)

    def _record(self, key: int) -> tuple[Any, bytes]:
        assert self.imgrec is not None
        if key not in self._offsets:
            raise MXNetError(f"{self.imgrec.uri} has no record {key}, which the list names")
        header, content = recordio.unpack(self.imgrec._read_at(self._offsets[key]) or b"")
        return header.label if self.imglist is None else self.imglist[key][0], content

    def read_image(self, fname: str) -> bytes:
        """The bytes of a file under `path_root`."""
        path = os.path.join(self.path_root or "", fname)
        if not os.path.exists(path):  # The list may have been made on Windows.
            path = os.path.join(self.path_root or "", fname.replace("\\", "/"))
        return files.read_bytes(path)

    def imdecode(self, s: bytes) -> NDArray:
        """The pixels of an encoded image."""
        try:
            return functions.imdecode(s, flag=self.data_shape[0] != 1)
        except MXNetError as error:
            raise MXNetError(f"Image {self._name_of(self.seq[self.cur - 1])}: {error}") from None

    def _name_of(self, key: int) -> object:
        return key if self.imglist is None else self.imglist[key][1]

    def check_data_shape(self, data_shape: Sequence[int]) -> None:
        """Refuse a shape that this iterator cannot fill."""
        if len(data_shape) != 3 or data_shape[0] not in (1, 3):
            raise MXNetError(f"data_shape is (1 or 3 channels, height, width), not {data_shape}")

    def check_valid_image(self, data: NDArray) -> None:
        """A subclass raises RuntimeError here to leave an image out."""

    def augmentation_transform(self, data: NDArray) -> NDArray:
        """An image after every augmenter."""
        for augmenter in self.auglist:
            data = augmenter(data)
        return data

    def postprocess_data(self, datum: NDArray) -> NDArray:
        """An augmented image as it stands in a batch: channels first."""
        return functions.image_of(functions.pixels_of(datum).transpose(2, 0, 1))

    def _fetch(self) -> DataBatch | None:
        places, self._carried = self._carried, []  # None is a place that this part cannot fill.
        places += self._take(self.batch_size - len(places))
        if self._empty_places and len(places) < self.batch_size:
            places.append(None)
            self._empty_places -= 1
        is_short = len(places) < self.batch_size
        if is_short and self.last_batch_handle == "roll_over":
            self._carried = places
        if not places or (is_short and self.last_batch_handle != "pad"):
            return None
        samples = [sample for sample in places if sample is not None]
        if pad := self.batch_size - len(samples):
            resume_at, self.cur = self.cur, 0
            filler = self._take(pad) or samples
            samples += itertools.islice(itertools.cycle(filler), pad)
            self.cur = resume_at
        images, labels = zip(*samples, strict=True)
        label = array(self._stack_labels(labels), dtype=self._label_type)
        return DataBatch([array(np.stack(images), dtype=np.float32)], [label], pad)

    def _stack_labels(self, labels: Sequence[Array]) -> Array:
        return np.stack(labels).reshape(self.provide_label[0][1])

    def _augment(self, image: NDArray, label: Any) -> tuple[NDArray, Array]:
        if (labels := np.ravel(label)).size != self.label_width:
            width = self.label_width
            raise MXNetError(f"An image has {labels.size} labels, but label_width={width}")
        return self.augmentation_transform(image), labels

    def _take(self, count: int) -> list[_Sample]:
        """So many samples, or as many as the epoch still has."""
        samples: list[_Sample] = []
        while len(samples) < count:
            try:
                label, content = self.next_sample()
            except StopIteration:
                break
            image = self.imdecode(content)
            try:
                self.check_valid_image(image)
            except RuntimeError:
                continue
            image, labels = self._augment(image, label)
            pixels = np.asarray(self.postprocess_data(image))
            if pixels.shape != self.data_shape:
                raise MXNetError(f"The augmenters made {pixels.shape}, not {self.data_shape}")
            samples.append((pixels, labels))
        return samples


def _by_index(images: Sequence[Sequence[Any]] | None) -> tables.Listed | None:
    if images is None:
        return None
    return {n: (np.ravel(labels), os.fspath(path)) for n, (*labels, path) in enumerate(images, 1)}


def _open_records(path: PathName, index: PathName | None) -> MXRecordIO:
    return MXIndexedRecordIO(index, path, "r") if index else MXRecordIO(path, "r")
