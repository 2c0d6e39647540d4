"""JPEG, PNG and their kin, to and from bytes of shape (height, width, channels), through Pillow."""

import io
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


def pillow() -> Any:
    """Pillow's `Image` module, which is an extra."""
    try:
        from PIL import Image
    except ImportError:
        raise MissingExtra.of("image", "Reading or writing an image", "Pillow") from None
    return Image


def decode(content: bytes, channels: int | None) -> Array:
    """Grey, RGB or RGBA pixels; with no `channels`, whichever the picture has."""
    library = pillow()
    try:
        with library.open(io.BytesIO(content), formats=_FORMATS) as picture:
            if picture.width * picture.height > MAX_PIXELS:
                raise ValueError(f"{picture.size} is past the limit of {MAX_PIXELS} pixels")
            mode = _MODES[channels or _channels_of(picture)]
            if mode == "L":
                picture.draft(mode, None)  # A JPEG holds its brightness as a channel of its own.
            eight_bits = picture
            if picture.mode.startswith("I"):  # Pillow would clip 16 bits, not scale them.
                eight_bits = library.fromarray((np.asarray(picture) >> 8).astype(np.uint8))
            converted = eight_bits if eight_bits.mode == mode else eight_bits.convert(mode)
            return np.atleast_3d(np.asarray(converted))
    except library.UnidentifiedImageError:
        raise MXNetError(f"This is not an image{files.guess_kind(content)}") from None
    except (OSError, ValueError, SyntaxError, EOFError, library.DecompressionBombError) as error:
        raise MXNetError(f"Cannot decode the image: {error}") from None


def _channels_of(picture: Any) -> int:
    if picture.has_transparency_data:
        return 4
    return 1 if picture.mode[0] in "1LIF" and picture.mode != "LAB" else 3


def encode(pixels: Array, extension: str, quality: int) -> bytes:
    """A file's bytes. `quality` is 0 to 100 for JPEG, and the compression, 0 to 9, for PNG."""
    library = pillow()
    kind = library.registered_extensions().get("." + extension.lower().lstrip("."))
    if kind not in _FORMATS:
        raise MXNetError(f"Cannot encode an image as {extension!r}; use '.jpg' or '.png'")
    if pixels.ndim != 3 or pixels.shape[2] not in _MODES or not pixels.size:
        raise MXNetError(f"An image is (height, width, 1, 3 or 4 channels), not {pixels.shape}")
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
