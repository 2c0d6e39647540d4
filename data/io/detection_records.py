"""Batches from a record file of images with boxes."""

from typing import Any

import numpy as np
from numpy.random import Generator

from symbind import _pixels
from symbind.base import MXNetError
from symbind.formats import boxes, tables
from symbind.formats.files import PathName
from symbind.graph.types import FLOAT32, Array, TensorType
from symbind.io import box_augmentation
from symbind.io._options import is_given, number, whole
from symbind.io.records import RecordIter, Records

_PREFIX = 4  # channels, height, width and the number of labels


class ImageDetRecordIter(RecordIter):
    """Batches of RGB images with their boxes, from a record file or a folder of them.

    A row of labels has the channels, height and width of the image, the number of its labels, those
    labels, and `label_pad_value` up to the longest. Further keywords are those of `RecordIter`,
    and the augmentations in docs/data.md.
    """

    _AUG_SEQ, _OPTION_NAMES = "det_aug_default", box_augmentation.OPTION_NAMES

    def __init__(
        self,
        path_imgrec: PathName,
        data_shape: Any,
        batch_size: int,
        *,
        path_imgidx: PathName | None = None,
        path_imglist: PathName | None = None,
        label_width: int = -1,
        label_pad_width: int = 0,
        label_pad_value: float = -1,
        **options: Any,
    ) -> None:
        self._colors = box_augmentation.ChanceColors.take_from(options)
        self._crops = box_augmentation.Crops.take_from(options)
        self._framing = box_augmentation.Framing.take_from(options)
        for name in options.keys() & {"std_r", "std_g", "std_b", "std_a"}:
            if is_given(options[name]) and number(name, options[name]) == 0:  # It stands for none.
                del options[name]
        listed = tables.read_image_list(path_imglist, boxes.split) if path_imglist else None
        records = Records(path_imgrec, path_imgidx, listed)
        longest = _longest_labels(records, whole("label_width", label_width))
        if 0 < (asked := whole("label_pad_width", label_pad_width)) < longest:
            raise MXNetError(f"label_pad_width={asked}, but an image has {longest} labels")
        self._blank = np.full(
            _PREFIX + max(asked, longest), number("label_pad_value", label_pad_value)
        )
        label = TensorType(self._blank.shape, FLOAT32)
        super().__init__(records, data_shape, label, batch_size, **options)

    def _augment(self, image: Array, labels: Array, rng: Generator) -> tuple[Array, Array]:
        header, objects = boxes.split(labels)
        method = _pixels.method_for(self._framing.inter_method, rng.random)
        if self._framing.resize > 0:
            image = _pixels.resize_short(image, self._framing.resize, method)
        image, objects = self._framing.mirror_and_pad(self._colors.apply(image, rng), objects, rng)
        image, objects = self._crops.apply(image, objects, rng)
        channels, height, width = self._shape
        image = self._framing.fit(image, width, height, method)
        canvas = np.zeros((height, width, channels), image.dtype)
        canvas[: image.shape[0], : image.shape[1]] = image
        prefix = channels, *image.shape[:2], header.size + objects.size
        values = np.concatenate([prefix, header, objects.ravel()])
        return canvas, np.concatenate([values, self._blank[len(values) :]])


def _longest_labels(records: Records, label_width: int) -> int:
    """It checks every record's labels, so that a damaged one is named before training begins."""
    longest = 0
    for place in range(len(records)):
        with records.reading(place) as (_, labels, _):
            boxes.split(labels)
            if 0 < label_width != len(labels):
                raise MXNetError(f"it has {len(labels)} labels, but label_width={label_width}")
            longest = max(longest, len(labels))
    return longest
