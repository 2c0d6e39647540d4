"""Batches of images with their objects, through augmenters written in Python."""

import logging
import random
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from symbind import _pixels
from symbind.base import MXNetError
from symbind.base.errors import BadValue
from symbind.formats import boxes, pictures, tables
from symbind.formats.files import PathName
from symbind.graph.types import Array
from symbind.image import augmenters
from symbind.image.box_augmenters import CreateDetAugmenter
from symbind.image.iterator import ImageIter
from symbind.io._options import sample_shape
from symbind.io.batches import DataDesc
from symbind.ndarray import NDArray


class ImageDetIter(ImageIter):
    """As `ImageIter`, with labels of (objects, values). Rows of -1 fill up to `label_shape`.

    Without `aug_list`, further keywords go to `CreateDetAugmenter`.
    """

    def __init__(
        self,
        batch_size: int,
        data_shape: Sequence[int],
        path_imgrec: PathName | None = None,
        path_imglist: PathName | None = None,
        path_root: PathName | None = None,
        path_imgidx: PathName | None = None,
        shuffle: bool = False,
        part_index: int = 0,
        num_parts: int = 1,
        aug_list: Sequence[Any] | None = None,
        imglist: Sequence[Sequence[Any]] | None = None,
        data_name: str = "data",
        label_name: str = "label",
        last_batch_handle: str = "pad",
        **kwargs: Any,
    ) -> None:
        super().__init__(
            batch_size,
            data_shape,
            path_imgrec=path_imgrec,
            path_imglist=path_imglist,
            path_root=path_root,
            path_imgidx=path_imgidx,
            shuffle=shuffle,
            part_index=part_index,
            num_parts=num_parts,
            aug_list=CreateDetAugmenter(data_shape, **kwargs) if aug_list is None else aug_list,
            imglist=imglist,
            data_name=data_name,
            label_name=label_name,
            dtype="float32",
            last_batch_handle=last_batch_handle,
        )
        self.label_shape = (0, 0)
        self._set_label_shape(self._largest_labels())

    def _read_list(self, path: PathName) -> tables.Listed:
        widths: dict[int, None] = {}
        return tables.read_image_list(path, lambda labels: self._objects_like(labels, widths))

    def _largest_labels(self) -> tuple[int, int]:
        """Over all parts, so that workers agree. It names a damaged label before training."""
        most, widths = 1, dict[int, None]()
        for key in self._keys:
            labels = self._record(key)[0] if self.imglist is None else self.imglist[key][0]
            try:
                most = max(most, len(self._objects_like(labels, widths)))
            except MXNetError as error:
                raise MXNetError(f"Image {self._name_of(key)}: {error}") from None
        return most, next(iter(widths))

    def _objects_like(self, labels: Any, widths: dict[int, None]) -> Array:
        objects = self._parse_label(labels)
        widths[objects.shape[1]] = None
        if len(widths) > 1:
            raise MXNetError("earlier objects have {} values each, and these {}".format(*widths))
        return objects

    def _parse_label(self, label: Any) -> Array:
        """A row for each object that has an area."""
        _, objects = boxes.split(np.array(label, np.float32).ravel())
        return objects[(objects[:, 3:5] > objects[:, 1:3]).all(axis=1)]

    def reshape(
        self, data_shape: Sequence[int] | None = None, label_shape: Sequence[int] | None = None
    ) -> None:
        """Give later batches another shape of image, or room for more objects."""
        if data_shape is not None:
            self.check_data_shape(shape := sample_shape("data_shape", data_shape))
            for step in (getattr(step, "augmenter", None) for step in self.auglist):
                is_stretch = isinstance(step, augmenters.ForceResizeAug)
                if step and is_stretch and tuple(step.size) == self.data_shape[:0:-1]:
                    step.size = shape[:0:-1]
            self.data_shape = shape
            self.provide_data = [DataDesc(self.provide_data[0].name, (self.batch_size, *shape))]
        if label_shape is not None:
            self.check_label_shape(label_shape)
            self._set_label_shape((label_shape[0], label_shape[1]))

    def check_label_shape(self, label_shape: Sequence[int]) -> None:
        """Refuse a shape that has no room for the objects."""
        count, width = self.label_shape
        if len(label_shape) != 2 or label_shape[0] < count or label_shape[1] != width:
            raise BadValue(f"label_shape is ({count} or more, {width}), not {label_shape}")

    def _set_label_shape(self, shape: tuple[int, int]) -> None:
        self.label_shape = shape
        self.provide_label = [DataDesc(self.provide_label[0].name, (self.batch_size, *shape))]

    def sync_label_shape(self, it: "ImageDetIter", verbose: bool = False) -> "ImageDetIter":
        """Give this iterator and another the larger of their label shapes, and return the other."""
        shape = max(self.label_shape[0], it.label_shape[0]), self.label_shape[1]
        for iterator in (it, self):
            iterator.reshape(label_shape=shape)
        if verbose:
            logging.info("Both iterators now have labels of shape %s", shape)
        return it

    def augmentation_transform(  # type: ignore[override]
        self, data: NDArray, label: Array
    ) -> tuple[NDArray, Array]:
        """An image and its objects after every augmenter."""
        for augmenter in self.auglist:
            data, label = augmenter(data, label)
        return data, label

    def _augment(self, image: NDArray, label: Any) -> tuple[NDArray, Array]:
        image, objects = self.augmentation_transform(image, self._parse_label(label))
        if len(objects) > self.label_shape[0] or objects.shape[1:] != self.label_shape[1:]:
            raise MXNetError(
                f"The augmenters made labels of {objects.shape}, past {self.label_shape}"
            )
        return image, objects

    def _stack_labels(self, labels: Sequence[Array]) -> Array:
        stacked = np.full((len(labels), *self.label_shape), -1, np.float32)
        for rows, objects in zip(stacked, labels, strict=True):
            rows[: len(objects)] = objects
        return stacked

    def draw_next(
        self,
        color: Sequence[int] | None = None,
        thickness: int = 2,
        mean: Any = None,
        std: Any = None,
        clip: bool = True,
        waitKey: None = None,
        window_name: str = "draw_next",
        id2labels: Mapping[int, str] | None = None,
    ) -> Iterator[Array]:
        """The rest of the epoch as BGR images with their boxes. `mean` and `std` are undone."""
        if waitKey is not None:
            raise MXNetError("draw_next opens no window: show the images that it yields")
        mean, std = augmenters.statistics(mean, std)
        while samples := self._take(1):
            ((pixels, objects),) = samples
            pixels = pixels.transpose(1, 2, 0) * np.asarray(1 if std is None else std)
            pixels = pixels + np.asarray(0 if mean is None else mean)
            shown = _pixels.saturated(pixels, np.uint8) if clip else pixels.astype(np.uint8)
            yield _with_boxes(shown, objects, color, thickness, id2labels or {})[..., ::-1].copy()


def _with_boxes(
    pixels: Array, objects: Array, color: Any, thickness: int, names: Mapping[int, str]
) -> Array:
    picture = pictures.pillow().fromarray(np.broadcast_to(pixels, (*pixels.shape[:2], 3)))
    from PIL import ImageDraw

    canvas = ImageDraw.Draw(picture)
    for kind, *edges in objects[:, :5] * [1, *picture.size, *picture.size]:
        ink = tuple(random.choices(range(256), k=3) if color is None else map(int, color))
        canvas.rectangle(edges, outline=ink, width=thickness)
        canvas.text((edges[0] + thickness + 1, edges[1] + thickness), names.get(int(kind), ""), ink)
    return np.asarray(picture)
