import io

import numpy as np
import pytest
from PIL import Image, ImageOps

import symbind as mx
from symbind.formats import pictures

NOISE = np.random.default_rng(0).integers(0, 256, (24, 40, 3), np.uint8)
RAMP = np.arange(16).reshape(4, 4)


def saved(pixels, kind, orientation=None, **options):
    if orientation is not None:
        options["exif"] = Image.Exif()
        options["exif"][274] = orientation
    Image.fromarray(pixels).save(stream := io.BytesIO(), kind, **options)
    return stream.getvalue()


def unpacked(content, iscolor):
    return mx.recordio.unpack_img(mx.recordio.pack((0, 0, 0, 0), content), iscolor)[1]


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF", "WEBP"])
def test_every_orientation_is_turned_upright(kind):
    for orientation in range(10):
        content = saved(NOISE, kind, orientation)
        upright = np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(content))))
        assert upright.shape == ((40, 24, 3) if 5 <= orientation <= 8 else (24, 40, 3))
        assert np.array_equal(mx.image.imdecode(content), upright)
        assert np.array_equal(unpacked(content, 1), upright[..., ::-1])


def test_the_stored_orientation_can_be_had():
    content = saved(NOISE, "PNG", 6)
    assert np.array_equal(mx.image.imdecode(content, flag=129), NOISE)
    assert np.array_equal(unpacked(content, -1), NOISE[..., ::-1])


@pytest.mark.filterwarnings("ignore:Corrupt EXIF")
@pytest.mark.parametrize("exif", [b"Exif\0\0junk", b"Exif\0\0II*\0\xff\xff\xff\x7f"])
def test_a_damaged_exif_note_spoils_nothing(exif):
    assert np.array_equal(pictures.decode(saved(NOISE, "PNG", exif=exif), 3), NOISE)


@pytest.mark.parametrize("progressive", [False, True])
def test_a_jpeg_may_lack_its_end_marker_but_no_pixels(progressive):
    content = saved(NOISE, "JPEG", progressive=progressive)
    for lost in (1, 2):
        assert np.array_equal(pictures.decode(content[:-lost], 3), pictures.decode(content, 3))
    for lost in (8, 40, 100):
        with pytest.raises(mx.MXNetError, match="Cannot decode"):
            pictures.decode(content[:-lost], 3)


@pytest.mark.parametrize("kind", ["PNG", "TIFF", "PPM"])
def test_16_bits_are_scaled_or_kept(kind):
    wide = (RAMP * 4000 + 200).astype(np.uint16)
    content = saved(wide.astype(np.int32) if kind == "PPM" else wide, kind)
    assert np.array_equal(pictures.decode(content, 3), np.dstack([wide >> 8] * 3))
    np.testing.assert_array_equal(unpacked(content, -1), wide, strict=True)


@pytest.mark.parametrize("wide", [RAMP.astype("i4"), (RAMP / 16).astype("f4")])
def test_32_bits_are_kept_or_refused(wide):
    content = saved(wide, "TIFF")
    np.testing.assert_array_equal(unpacked(content, -1), wide, strict=True)
    with pytest.raises(mx.MXNetError, match=f"its pixels are {wide.dtype}"):
        mx.image.imdecode(content)


def test_packing_keeps_16_bits_or_refuses():
    wide = (RAMP * 4000).astype(np.uint16)
    packed = mx.recordio.pack_img((0, 0, 0, 0), wide, img_fmt=".png")
    assert np.array_equal(mx.recordio.unpack_img(packed)[1], wide)
    with pytest.raises(mx.MXNetError, match="16 bits"):
        mx.recordio.pack_img((0, 0, 0, 0), wide)
