"""Decoding, resizing and cropping. Images are (height, width, channels); sizes are (width, height).

Random choices draw on Python's `random`, as MXNet's do.
"""

import math
import random
from collections.abc import Sequence
from typing import Any

import numpy as np

from symbind import _pixels
from symbind.base import MXNetError
from symbind.base.errors import BadValue
from symbind.formats import files, pictures
from symbind.graph.types import Array
from symbind.ndarray import NDArray, array

Size = Sequence[int]
Box = tuple[int, int, int, int]

_BORDERS: dict[int, Any] = {0: "constant", 1: "edge", 2: "symmetric", 3: "wrap", 4: "reflect"}
_CROP_ATTEMPTS = 10
_UNTURNED = 128


def pixels_of(src: Any) -> Array:
    pixels = src.asnumpy() if isinstance(src, NDArray) else np.asarray(src)
    if pixels.ndim != 3 or not pixels.size:
        raise MXNetError(f"An image is (height, width, channels), not {pixels.shape}")
    return pixels


def image_of(pixels: Array, out: NDArray | None = None) -> NDArray:
    image = array(pixels, dtype=pixels.dtype)
    if out is None:
        return image
    image.copyto(out)
    return out


def _size_of(src: Any) -> tuple[int, int]:
    if len(src.shape) != 3:
        raise MXNetError(f"An image is (height, width, channels), not {src.shape}")
    return src.shape[1], src.shape[0]


def imdecode(buf: Any, flag: int = 1, to_rgb: bool = True, out: NDArray | None = None) -> NDArray:
    """The uint8 pixels of an encoded image: RGB, BGR (`to_rgb=False`) or grey (`flag=0`).

    It is turned as its EXIF orientation says, unless 128 is added to `flag`, as in OpenCV.
    """
    if not isinstance(buf, bytes | bytearray | memoryview | np.ndarray | NDArray):
        raise BadValue(f"imdecode takes bytes, not {type(buf).__name__}; imread takes a path")
    content = bytes(buf.asnumpy() if isinstance(buf, NDArray) else buf)
    pixels = pictures.decode(content, 3 if flag % _UNTURNED else 1, upright=flag < _UNTURNED)
    return image_of(pixels if to_rgb else _pixels.swap_red_and_blue(pixels), out)


def imread(
    filename: files.PathName, flag: int = 1, to_rgb: bool = True, out: NDArray | None = None
) -> NDArray:
    """`imdecode` of a file."""
    content = files.read_bytes(filename)
    try:
        return imdecode(content, flag, to_rgb, out)
    except MXNetError as error:
        raise MXNetError(f"{files.describe(filename)}: {error}") from None


def imresize(src: Any, w: int, h: int, interp: int = 1, out: NDArray | None = None) -> NDArray:
    """Resize by 0 nearest, 1 linear, 2 cubic, 3 area, 4 Lanczos, 9 the fittest or 10 any."""
    method = _pixels.method_for(interp, random.random)
    return image_of(_pixels.resize(pixels_of(src), int(w), int(h), method), out)


def resize_short(src: Any, size: int, interp: int = 2) -> NDArray:
    """Resize so that the shorter edge is `size`."""
    method = _pixels.method_for(interp, random.random)
    return image_of(_pixels.resize_short(pixels_of(src), int(size), method))


def scale_down(src_size: Size, size: Size) -> tuple[int, int]:
    """`size`, shrunk in proportion until it fits in `src_size`."""
    width: float = size[0]
    height: float = size[1]
    if height > src_size[1]:
        width, height = width * src_size[1] / height, src_size[1]
    if width > src_size[0]:
        width, height = src_size[0], height * src_size[0] / width
    return int(width), int(height)


def copyMakeBorder(
    src: Any,
    top: int,
    bot: int,
    left: int,
    right: int,
    type: int = 0,
    value: float = 0,
    values: float | Sequence[float] = (),
    out: NDArray | None = None,
) -> NDArray:
    """Pad with OpenCV's border `type`. A constant one is `value`, or has `values` by channel."""
    if type not in _BORDERS or min(top, bot, left, right) < 0:
        raise MXNetError("A border has a type from 0 to 4, and no negative width")
    pixels = pixels_of(src)
    height, width, channels = pixels.shape
    _pixels.check_size(left + width + right, top + height + bot)
    padded = np.pad(pixels, ((top, bot), (left, right), (0, 0)), _BORDERS[type])
    if _BORDERS[type] == "constant":
        color = np.append(values, [0 if np.size(values) else value] * channels)[:channels]
        padded[:] = _pixels.saturated(color, pixels.dtype)
        padded[top : top + height, left : left + width] = pixels
    return image_of(padded, out)


def fixed_crop(
    src: Any, x0: int, y0: int, w: int, h: int, size: Size | None = None, interp: int = 2
) -> NDArray:
    """The region of `w` by `h` whose corner is (x0, y0), resized if there is a `size`."""
    width, height = _size_of(src)
    if not (0 <= x0 < x0 + w <= width and 0 <= y0 < y0 + h <= height):
        raise MXNetError(f"A crop of {w} x {h} at ({x0}, {y0}) is outside {width} x {height}")
    region = pixels_of(src)[y0 : y0 + h, x0 : x0 + w]
    if size is None or tuple(size) == (w, h):
        return image_of(region)
    return imresize(region, size[0], size[1], interp)


def center_crop(src: Any, size: Size, interp: int = 2) -> tuple[NDArray, Box]:
    """The middle of an image at `size`, and the (x, y, width, height) that it came from."""
    width, height = _size_of(src)
    w, h = scale_down((width, height), size)
    box = (width - w) // 2, (height - h) // 2, w, h
    return fixed_crop(src, *box, size, interp), box


def random_crop(src: Any, size: Size, interp: int = 2) -> tuple[NDArray, Box]:
    """As `center_crop`, from anywhere in the image."""
    return _crop_anywhere(src, *scale_down(_size_of(src), size), size, interp)


def random_size_crop(
    src: Any,
    size: Size,
    area: float | Sequence[float],
    ratio: Sequence[float],
    interp: int = 2,
) -> tuple[NDArray, Box]:
    """A crop whose share of the area and aspect ratio are drawn from ranges, resized to `size`."""
    width, height = _size_of(src)
    least, most = area if isinstance(area, Sequence) else (area, 1.0)
    if min(least, most) < 0 or min(ratio) <= 0:
        raise MXNetError(f"A crop needs a positive area and ratio, not {area} and {ratio}")
    for _ in range(_CROP_ATTEMPTS):
        count = random.uniform(least, most) * width * height
        aspect = math.exp(random.uniform(*map(math.log, ratio)))
        w, h = round(math.sqrt(count * aspect)), round(math.sqrt(count / aspect))
        if 0 < w <= width and 0 < h <= height:
            return _crop_anywhere(src, w, h, size, interp)
    return center_crop(src, size, interp)


def _crop_anywhere(src: Any, w: int, h: int, size: Size, interp: int) -> tuple[NDArray, Box]:
    width, height = _size_of(src)
    box = random.randint(0, width - w), random.randint(0, height - h), w, h
    return fixed_crop(src, *box, size, interp), box


def color_normalize(src: Any, mean: Any, std: Any = None) -> Any:
    """(src - mean) / std, in place unless `src` is of integers. Either may be None."""
    if np.dtype(src.dtype).kind != "f":
        src = src.astype(np.float32)

    def like_src(values: Any) -> Any:
        values = np.asarray(values, src.dtype)
        return array(values, src.context, src.dtype) if isinstance(src, NDArray) else values

    if mean is not None:
        src -= like_src(mean)
    if std is not None:
        src /= like_src(std)
    return src
