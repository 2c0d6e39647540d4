"""Batches from CSV and LibSVM files and from MNIST's files, which are read whole."""

import math
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from symbind.base import MXNetError
from symbind.formats import libsvm, mnist, tables
from symbind.formats.files import PathName
from symbind.graph.types import FLOAT32, Array, DType
from symbind.io._options import element_type, flag, ignore_options, sample_shape
from symbind.io._rows import Samples, rows_at
from symbind.io.batches import DataDesc
from symbind.io.samples import MXDataIter


class CSVIter(MXDataIter):
    """Batches from a CSV file with a sample in each row. Without `label_csv`, labels are 0.

    Without `dtype` a file's values are float32, unless that would round ids.
    """

    def __init__(
        self,
        data_csv: PathName,
        data_shape: Any,
        label_csv: PathName | None = None,
        label_shape: Any = (1,),
        *,
        batch_size: int,
        round_batch: bool = True,
        dtype: DTypeLike | None = None,
        data_name: str = "data",
        label_name: str = "softmax_label",
        num_parts: int = 1,
        part_index: int = 0,
        **hints: Any,
    ) -> None:
        ignore_options("CSVIter", hints)
        element = element_type(dtype)
        self._data = _read_samples(data_csv, sample_shape("data_shape", data_shape), element)
        if label_csv is None or label_csv == "NULL":
            self._label = np.zeros(len(self._data), element or FLOAT32)
        else:
            shape = sample_shape("label_shape", label_shape)
            self._label = _read_samples(label_csv, () if shape == (1,) else shape, element)
        _check_lengths({data_csv: self._data, label_csv: self._label})
        super().__init__(
            len(self._data),
            DataDesc(data_name, self._data.shape[1:], self._data.dtype),
            DataDesc(label_name, self._label.shape[1:], self._label.dtype),
            batch_size=batch_size,
            num_parts=num_parts,
            part_index=part_index,
            round_batch=round_batch,
        )

    def _load(self, cursor: int) -> tuple[Array, Array, Array]:
        samples = self._samples_at(cursor)
        return self._data[samples], self._label[samples], samples.astype(np.uint64)


class LibSVMIter(MXDataIter):
    """Batches of csr arrays, from lines such as `1 0:0.5 7:2`: a label, then indices from 0.

    With `label_libsvm`, the labels are the entries of that file, as a csr array too.
    """

    def __init__(
        self,
        data_libsvm: PathName,
        data_shape: Any,
        label_libsvm: PathName | None = None,
        label_shape: Any = (1,),
        num_parts: int = 1,
        part_index: int = 0,
        *,
        batch_size: int,
        round_batch: bool = True,
        dtype: DTypeLike | None = None,
        data_name: str = "data",
        label_name: str = "softmax_label",
        **hints: Any,
    ) -> None:
        ignore_options("LibSVMIter", hints)
        element, width = element_type(dtype) or FLOAT32, _width("label_shape", label_shape)
        has_labels = label_libsvm is None or label_libsvm == "NULL"
        if has_labels and width != 1:
            raise MXNetError(f"Labels of shape {label_shape} need a file, label_libsvm")
        columns = _width("data_shape", data_shape)
        self._data, labels = libsvm.read(data_libsvm, columns, element, has_labels)
        self._label: Samples = labels
        if label_libsvm is not None and not has_labels:
            self._label = libsvm.read(label_libsvm, width, element, needs_labels=False)[0]
        _check_lengths({data_libsvm: self._data, label_libsvm: self._label})
        super().__init__(
            self._data.shape[0],
            DataDesc(data_name, self._data.shape[1:], self._data.dtype),
            DataDesc(label_name, self._label.shape[1:], self._label.dtype),
            batch_size=batch_size,
            num_parts=num_parts,
            part_index=part_index,
            round_batch=round_batch,
        )

    def _load(self, cursor: int) -> tuple[Samples, Samples, Array]:
        samples = self._samples_at(cursor)
        return self._data.take(samples), rows_at(self._label, samples), samples.astype(np.uint64)


class MNISTIter(MXDataIter):
    """Batches of MNIST's images, divided by 256. It shuffles once, so all epochs are alike."""

    def __init__(
        self,
        image: PathName = "./train-images-idx3-ubyte",
        label: PathName = "./train-labels-idx1-ubyte",
        batch_size: int = 128,
        shuffle: bool = True,
        flat: bool = False,
        seed: int = 0,
        *,
        num_parts: int = 1,
        part_index: int = 0,
        dtype: DTypeLike | None = None,
        data_name: str = "data",
        label_name: str = "softmax_label",
        **hints: Any,
    ) -> None:
        # The shape is in the file, yet most scripts state it.
        ignore_options("MNISTIter", hints.keys() - {"data_shape", "input_shape"})
        images, self._labels = mnist.read(image, rank=3), mnist.read(label, rank=1)
        _check_lengths({image: images, label: self._labels})
        shape = (math.prod(images.shape[1:]),) if flag("flat", flat) else (1, *images.shape[1:])
        self._images = images.reshape(len(images), *shape)
        self._dtype = element_type(dtype) or FLOAT32
        super().__init__(
            len(images),
            DataDesc(data_name, shape, self._dtype),
            DataDesc(label_name, (), self._dtype),
            batch_size=batch_size,
            num_parts=num_parts,
            part_index=part_index,
            round_batch=False,
            shuffle=shuffle,
            seed=seed,
        )

    def _order_of(self, epoch: int) -> Array:
        return super()._order_of(0)

    def _load(self, cursor: int) -> tuple[Array, Array, Array]:
        samples = self._samples_at(cursor)
        images = (self._images[samples] / np.float32(256)).astype(self._dtype, copy=False)
        return images, self._labels[samples].astype(self._dtype), samples.astype(np.uint64)


def _read_samples(path: PathName, shape: tuple[int, ...], dtype: DType | None) -> Array:
    return tables.read_csv(path, math.prod(shape), dtype).reshape(-1, *shape)


def _width(option: str, given: Any) -> int:
    if len(shape := sample_shape(option, given)) != 1:
        raise MXNetError(f"{option} must be one number, the width of a row, not {shape}")
    return shape[0]


def _check_lengths(arrays: dict[Any, Samples]) -> None:
    if len({x.shape[0] for x in arrays.values()}) > 1:
        counts = " but ".join(f"{path} has {x.shape[0]}" for path, x in arrays.items())
        raise MXNetError(f"Each sample needs one label: {counts}")
