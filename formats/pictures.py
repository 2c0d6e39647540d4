"""JPEG, PNG and their kin, to and from bytes of shape (height, width, channels), through Pillow."""

import contextlib
import io
import re
import struct
from typing import Any

import numpy as np

from symbind.base import MXNetError
from symbind.base.errors import MissingExtra
from symbind.formats import files
from symbind.graph.types import Array

MAX_PIXELS = 1 << 27
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}
# Pillow opens many more, some by starting other programs.
_FORMATS = ("JPEG", "PNG", "BMP", "PPM", "TIFF", "WEBP", "GIF", "JPEG2000")
_ORIENTATION, _TIFF_BITS = 274, 258  # tags
# The axes that each orientation reverses, after those from 5 on have swapped them.
_FLIPS = {2: (1,), 3: (0, 1), 4: (0,), 6: (1,), 7: (0, 1), 8: (0,)}
_JPEG_START, _JPEG_ENDS = b"\xff\xd8", (b"\xff\xd9", bytes(range(129, 255)) + b"\xff\xd9")
_WIDE_TYPES = {"PNG": ("uint16",), "TIFF": ("uint16", "int32", "float32")}


def pillow() -> Any:
    """Pillow's `Image` module, which is an extra."""
    try:
        from PIL import Image
    except ImportError:
        raise MissingExtra.of("image", "Reading or writing an image", "Pillow") from None
    return Image


def decode(content: bytes, channels: int | None, upright: bool = True) -> Array:
    """Grey, RGB or RGBA bytes; with no `channels`, the channels and type that the picture has.

    With `upright`, it is turned as its EXIF orientation says.
    """
    library = pillow()
    try:
        try:
            return _decoded(content, channels, upright)
        except OSError:
            if not content.startswith(_JPEG_START):
                raise
            # If only the end marker is lost, what stands before a new one changes no pixel.
            cut = content.rstrip(b"\xff")
            ended, padded = (_decoded(cut + end, channels, upright) for end in _JPEG_ENDS)
            if not np.array_equal(ended, padded):
                raise
            return ended
    except library.UnidentifiedImageError:
        raise MXNetError(f"This is not an image{files.guess_kind(content)}") from None
    except (OSError, ValueError, SyntaxError, EOFError, library.DecompressionBombError) as error:
        raise MXNetError(f"Cannot decode the image: {error}") from None


def _decoded(content: bytes, channels: int | None, upright: bool) -> Array:
    with pillow().open(io.BytesIO(content), formats=_FORMATS) as picture:
        if picture.width * picture.height > MAX_PIXELS:
            raise ValueError(f"{picture.size} is past the limit of {MAX_PIXELS} pixels")
        pixels = np.atleast_3d(_bytes_of(picture, channels) if channels else _as_stored(picture))
        orientation = _orientation(picture) if upright else 1
    if orientation > 4:
        pixels = pixels.swapaxes(0, 1)
    return np.flip(pixels, _FLIPS.get(orientation, ()))


def _bytes_of(picture: Any, channels: int) -> Array:
    mode = _MODES[channels]
    if mode == "L":
        picture.draft(mode, None)  # A JPEG holds its brightness as a channel of its own.
    if picture.mode[0] in "IF":  # Pillow would clip these, not scale them.
        if (wide := _as_stored(picture)).dtype != np.uint16:
            raise ValueError(
                f"its pixels are {wide.dtype}, which have no scale from black to white"
            )
        (bits,) = getattr(picture, "tag_v2", {}).get(_TIFF_BITS, (16,))
        picture = pillow().fromarray((wide >> (bits - 8)).astype(np.uint8))
    return np.asarray(picture if picture.mode == mode else picture.convert(mode))


def _as_stored(picture: Any) -> Array:
    if picture.mode[0] in "IF":
        is_16_bits = picture.mode[0] == "I" and (picture.mode != "I" or picture.format != "TIFF")
        return np.asarray(picture, np.uint16 if is_16_bits else None)
    if any(re.search(";16[BLN]", str(tile[3])) for tile in picture.tile):
        raise ValueError("its colours have 16 bits, and can be read only as bytes: give iscolor=1")
    return _bytes_of(picture, _channels_of(picture))


def _orientation(picture: Any) -> int:
    """From 1 to 8. Pillow has turned a TIFF already, and a damaged note spoils no pixel."""
    with contextlib.suppress(OSError, ValueError, SyntaxError, struct.error):
        if picture.format != "TIFF" and (found := picture.getexif().get(_ORIENTATION)) in range(9):
            return int(found)
    return 1


def _channels_of(picture: Any) -> int:
    if picture.has_transparency_data:
        return 4
    return 1 if picture.mode[0] in "1L" and picture.mode != "LAB" else 3


def encode(pixels: Array, extension: str, quality: int) -> bytes:
    """A file's bytes. `quality` is 0 to 100 for JPEG, and the compression, 0 to 9, for PNG."""
    library = pillow()
    kind = library.registered_extensions().get("." + extension.lower().lstrip("."))
    if kind not in _FORMATS:
        raise MXNetError(f"Cannot encode an image as {extension!r}; use '.jpg' or '.png'")
    if pixels.ndim != 3 or pixels.shape[2] not in _MODES or not pixels.size:
        raise MXNetError(f"An image is (height, width, 1, 3 or 4 channels), not {pixels.shape}")
    if pixels.shape[2] != 1 or pixels.dtype.name not in _WIDE_TYPES.get(kind, ()):
        if pixels.dtype == np.uint16 and pixels.max() > 255:
            raise MXNetError("Pixels of 16 bits can be stored only in a grey .png or .tiff")
        if pixels.dtype != np.uint8:
            pixels = np.clip(np.rint(pixels, dtype=float), 0, 255).astype(np.uint8)
    picture = library.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
    if kind == "JPEG" and picture.mode == "RGBA":
        picture = picture.convert("RGB")
    options = {"compress_level": min(quality, 9)} if kind == "PNG" else {"quality": quality}
    stream = io.BytesIO()
    try:
        picture.save(stream, kind, **options)
    except (OSError, ValueError) as error:
        raise MXNetError(f"Cannot encode the image: {error}") from None
    return stream.getvalue()
