"""Batches from a record file of images, decoded and augmented ahead in threads."""

from typing import Any

from numpy.random import Generator

from symbind.base import MXNetError
from symbind.formats import tables
from symbind.formats.files import PathName
from symbind.graph.types import Array, TensorType
from symbind.io._options import sample_shape
from symbind.io.augmentation import OPTION_NAMES, Colors, Geometry
from symbind.io.records import RecordIter, Records


class ImageRecordIter(RecordIter):
    """Batches of RGB images, channels first, from a record file or a folder of them.

    `path_imglist` replaces the records' labels. Further keywords are those of `RecordIter`, such as
    `shuffle` and `num_parts`, and the augmentations in docs/data.md.
    """

    _AUG_SEQ, _OPTION_NAMES = "aug_default", OPTION_NAMES

    def __init__(
        self,
        path_imgrec: PathName,
        data_shape: Any,
        batch_size: int,
        *,
        path_imgidx: PathName | None = None,
        path_imglist: PathName | None = None,
        label_width: int = 1,
        **options: Any,
    ) -> None:
        self._geometry, self._colors = Geometry.take_from(options), Colors.take_from(options)
        self._label_width = width = sample_shape("label_width", label_width)[0]
        listed = tables.read_image_list(path_imglist) if path_imglist else None
        label = TensorType((width,) if width > 1 else (), tables.label_type(listed, width))
        records = Records(path_imgrec, path_imgidx, listed)
        super().__init__(records, data_shape, label, batch_size, **options)

    def _augment(self, image: Array, labels: Array, rng: Generator) -> tuple[Array, Array]:
        if self._records.listed is not None:
            labels = labels[: self._label_width]
        if len(labels) != self._label_width:
            raise MXNetError(f"it has {len(labels)} labels, but label_width={self._label_width}")
        _, height, width = self._shape
        return self._colors.apply(self._geometry.apply(image, width, height, rng), rng), labels


def ImageRecordUInt8Iter(*args: Any, **options: Any) -> ImageRecordIter:
    """`ImageRecordIter` with `dtype="uint8"`, whose pixels are not normalised."""
    return ImageRecordIter(*args, **{**options, "dtype": "uint8"})


def ImageRecordInt8Iter(*args: Any, **options: Any) -> ImageRecordIter:
    """`ImageRecordIter` with `dtype="int8"`, which only subtracts the mean."""
    return ImageRecordIter(*args, **{**options, "dtype": "int8"})
