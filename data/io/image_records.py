"""Batches from a record file of images, decoded and augmented ahead in threads."""

from typing import Any

from numpy.random import Generator
from numpy.typing import DTypeLike

from symbind.base import MXNetError
from symbind.formats import tables
from symbind.formats.files import PathName
from symbind.graph.types import FLOAT32, Array
from symbind.io._options import element_type, ignore_options, sample_shape
from symbind.io.augmentation import OPTION_NAMES, Colors, Geometry, Normalization
from symbind.io.batches import DataDesc
from symbind.io.records import RecordIter, Records, image_shape


class ImageRecordIter(RecordIter):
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
        normalization = Normalization.take_from(options)
        ignore_options("ImageRecordIter", options, OPTION_NAMES)
        if aug_seq != "aug_default":
            raise MXNetError(f"The only aug_seq is 'aug_default', not {aug_seq!r}")
        shape = image_shape(data_shape)
        self._label_width = width = sample_shape("label_width", label_width)[0]
        listed = tables.read_image_list(path_imglist) if path_imglist else None
        super().__init__(
            Records(path_imgrec, path_imgidx, listed),
            DataDesc(data_name, shape, element_type(dtype) or FLOAT32),
            DataDesc(label_name, (width,) if width > 1 else (), tables.label_type(listed, width)),
            normalization=normalization,
            mean_img=mean_img,
            seed=seed,
            seed_aug=seed_aug,
            preprocess_threads=preprocess_threads,
            prefetch_buffer=prefetch_buffer,
            batch_size=batch_size,
            num_parts=num_parts,
            part_index=part_index,
            round_batch=round_batch,
            shuffle=shuffle,
        )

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
