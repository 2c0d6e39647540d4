import contextlib
import io
import random
import struct
import tracemalloc

import numpy as np
import pytest

from symbind import MXNetError
from symbind.formats import params
from symbind.graph.types import DTYPES

# mx.nd.save of {"arg:w": [[1, 2, 3]] as float32, "aux:i": [7] as int64}, by MXNet 1.9.1.
SAVED_BY_MXNET = bytes.fromhex(
    "120100000000000000000000000000000200000000000000c9fa93f900000000020000000100000000000000"
    "03000000000000000100000000000000000000000000803f0000004000004040c9fa93f90000000001000000"
    "0100000000000000010000000000000006000000070000000000000002000000000000000500000000000000"
    "6172673a7705000000000000006175783a69"
)
V1, V2, V3 = 0xF993FAC8, 0xF993FAC9, 0xF993FACA
ON_GPU_3 = struct.pack("<ii", 2, 3)


def file_of(record):
    return struct.pack("<3Q", 0x112, 0, 1) + record + struct.pack("<Q", 0)


def content(arrays):
    return b"".join(params.encode(arrays))


def test_we_read_and_write_the_bytes_that_mxnet_writes():
    arrays = params.read(SAVED_BY_MXNET)
    assert {name: (a.dtype.name, a.tolist()) for name, a in arrays.items()} == {
        "arg:w": ("float32", [[1, 2, 3]]),
        "aux:i": ("int64", [7]),
    }
    assert content(arrays) == SAVED_BY_MXNET


@pytest.mark.parametrize(
    "start",
    [
        struct.pack("<3I", 2, 1, 2),
        struct.pack("<Ii2q", V1, 2, 1, 2),
        struct.pack("<Iii2q", V2, 0, 2, 1, 2),
        struct.pack("<Iii2q", V3, 0, 2, 1, 2),
    ],
    ids=["legacy", "V1", "V2", "V3"],
)
def test_every_layout_from_any_device(start):
    (array,) = params.read(file_of(start + ON_GPU_3 + struct.pack("<i2f", 0, 1.5, -2)))
    assert array.tolist() == [[1.5, -2]]


def test_rank_0_is_a_scalar_in_v3_and_nothing_before():
    scalar = struct.pack("<Iii", V3, 0, 0) + ON_GPU_3 + struct.pack("<if", 0, 5)
    assert params.read(file_of(scalar))[0].tolist() == 5
    assert params.read(file_of(struct.pack("<Iii", V2, 0, 0)))[0].size == 0


def test_bfloat16_is_widened():
    record = struct.pack("<Iiiq", V2, 0, 1, 2) + ON_GPU_3 + struct.pack("<i2H", 12, 0x3FC0, 0xC000)
    assert params.read(file_of(record))[0].tolist() == [1.5, -2]


@pytest.mark.parametrize("dtype", [*DTYPES, np.dtype(">f8")], ids=str)
def test_any_type_and_strides_come_back(dtype):
    saved = np.arange(6).reshape(2, 3).astype(dtype).T
    loaded, empty = params.read(content([saved, saved[:0]]))
    assert (loaded.dtype.name, loaded.tolist(), empty.shape) == (dtype.name, saved.tolist(), (0, 2))


@pytest.mark.parametrize(
    ("dtype", "stored"), [("i2", "i4"), ("u2", "i4"), ("u4", "i8"), ("u8", "i8")]
)
def test_types_that_mxnet_lacks_are_stored_in_wider_ones(dtype, stored):
    values = np.array([np.iinfo(dtype).min, min(np.iinfo(dtype).max, 2**63 - 1)], dtype)
    assert content({"x": values}).startswith(content({"x": values.astype(stored)}))
    np.testing.assert_array_equal(params.read(content([values]))[0], values, strict=True)


def test_uint64_past_int64_comes_back():
    assert params.read(content([np.array([2**64 - 1], "u8")]))[0].tolist() == [2**64 - 1]


def test_paths_streams_and_bytes(tmp_path):
    path, stream = tmp_path / "é.params", io.BytesIO()
    for destination in (path, stream):
        params.write(destination, {"größe": np.array(3.0)})
    stream.seek(0)
    for source in (path, str(path), stream, bytearray(path.read_bytes())):
        assert params.read(source)["größe"].tolist() == [3]


def test_every_truncation_is_refused():
    for length in range(len(SAVED_BY_MXNET)):
        with pytest.raises(MXNetError, match=r"cut short|not a \.params file"):
            params.read(SAVED_BY_MXNET[:length])


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (struct.pack("<3Q", 0x112, 0, 2**40), "no room for 1099511627776 arrays"),
        (file_of(struct.pack("<Iiiq3i", V2, 0, 1, 2**30, 1, 0, 0)), "needs 4294967296 bytes"),
        (file_of(struct.pack("<Iii2q3i", V2, 0, 2, 2**62, 4, 1, 0, 0)), r"more than 2\*\*48"),
        (file_of(struct.pack("<Iiiq3i", V2, 0, 1, -1, 1, 0, 0)), "negative extent"),
        (file_of(struct.pack("<Iii", V2, 0, 2**30)), "1073741824 axes"),
        (file_of(struct.pack("<Iiiq3i", V2, 0, 1, 1, 1, 0, 99)), "element type 99"),
        (file_of(struct.pack("<Ii", V2, 3)), "storage type 3"),
        (struct.pack("<5Q", 0x112, 0, 0, 1, 2**33), "no room for 8589934592 bytes"),
        (struct.pack("<5Q", 0x112, 0, 0, 1, 0), "0 arrays, but 1 names"),
        (SAVED_BY_MXNET[:-1] + b"\xe9", "a name is not UTF-8"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_corruption_is_named_with_no_large_allocation(corrupt, message):
    tracemalloc.start()
    try:
        with pytest.raises(MXNetError, match=message):
            params.read(corrupt)
        assert tracemalloc.get_traced_memory()[1] < 2**20
    finally:
        tracemalloc.stop()


def test_a_mutated_file_gives_arrays_or_an_mxnet_error():
    rng, results = random.Random(0), 0
    for _ in range(5000):
        mutated = bytearray(SAVED_BY_MXNET)
        for _ in range(rng.randint(1, 3)):
            at, size = rng.randrange(len(mutated)), rng.choice([1, 1, 4, 8])
            patch = rng.choice([b"\0" * size, b"\xff" * size, rng.randbytes(size), b"\x0c", b""])
            mutated[at : at + size] = patch
        with contextlib.suppress(MXNetError):
            params.read(mutated)
            results += 1
    assert 100 < results < 4900
