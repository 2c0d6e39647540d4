import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import symbind as mx
from symbind.recordio import IRHeader, MXIndexedRecordIO, MXRecordIO

MAGIC = bytes.fromhex("0a23d7ce")
RECORDS = [b"", b"a", MAGIC, b"abcd" + MAGIC + MAGIC + b"e", b"a" + MAGIC]
WRITTEN_BY_MXNET = bytes.fromhex(
    "0a23d7ce 00000000 0a23d7ce 01000000 61000000 0a23d7ce 00000020 0a23d7ce 00000060 0a23d7ce"
    "04000020 61626364 0a23d7ce 00000040 0a23d7ce 01000060 65000000 0a23d7ce 05000000 610a23d7"
    "ce000000"
)


@pytest.fixture
def paths(tmp_path):
    with MXIndexedRecordIO(tmp_path / "a.idx", tmp_path / "a.rec", "w") as writer:
        for key, record in enumerate(RECORDS):
            writer.write_idx(key, record)
    return tmp_path / "a.idx", tmp_path / "a.rec"


def test_bytes_are_mxnets(paths):
    assert paths[1].read_bytes() == WRITTEN_BY_MXNET
    assert paths[0].read_bytes() == b"0\t0\n1\t8\n2\t20\n3\t36\n4\t68\n"
    reader = MXRecordIO(paths[1], "r")
    assert list(iter(reader.read, None)) == RECORDS
    reader.reset()
    assert reader.read() == b""


def test_threads_share_a_pickled_reader(paths):
    reader = pickle.loads(pickle.dumps(MXIndexedRecordIO(*paths, "r")))
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(reader.read_idx, reader.keys * 50)) == RECORDS * 50
    reader.seek(3)
    assert [reader.read(), reader.read(), reader.read()] == [*RECORDS[3:], None]


def test_a_cut_file_gives_whole_records_or_an_error(paths):
    for size in range(len(WRITTEN_BY_MXNET) - 3):
        paths[1].write_bytes(WRITTEN_BY_MXNET[:size])
        reader = MXRecordIO(paths[1], "r")
        if count := {0: "0", 8: "1", 17: "2", 18: "2", 19: "2", 20: "2", 36: "3"}.get(size):
            assert list(iter(reader.read, None)) == RECORDS[: int(count)]
        elif not 65 <= size <= 68:  # Only padding is lost.
            with pytest.raises(mx.MXNetError, match="cut short"):
                list(iter(reader.read, None))


def test_misuse_loses_nothing(paths):
    with pytest.raises(mx.MXNetError, match="Cannot write"):
        MXIndexedRecordIO(paths[0] / "below a file", paths[1], "w")
    with pytest.raises(mx.MXNetError, match="not open for writing"):
        MXRecordIO(paths[1], "r").write(b"x")
    with pytest.raises(mx.MXNetError, match="not a RecordIO file"):
        MXRecordIO(paths[0], "r").read()
    assert paths[1].read_bytes() == WRITTEN_BY_MXNET


def test_headers():
    packed = mx.recordio.pack(IRHeader(9, [1, 2], 3, 4), b"x")
    assert packed.hex() == f"02{'00' * 7}03{'00' * 7}04{'00' * 7}0000803f0000004078"
    header, content = mx.recordio.unpack(packed)
    assert (header.flag, header.label.tolist(), content) == (2, [1, 2], b"x")
    assert mx.recordio.unpack(mx.recordio.pack((9, 1, 3, 4), b"")) == ((0, 1.0, 3, 4), b"")
    with pytest.raises(mx.MXNetError, match="2 labels"):
        mx.recordio.unpack(packed[:-4])


def test_packed_images_are_bgr():
    image = np.arange(24, dtype="u1").reshape(2, 4, 3)
    packed = mx.recordio.pack_img((0, 1, 2, 0), image, img_fmt=".png")
    assert np.array_equal(mx.recordio.unpack_img(packed)[1], image)
    assert mx.recordio.unpack_img(packed, iscolor=0)[1].shape == (2, 4)
    assert np.array_equal(mx.image.imdecode(mx.recordio.unpack(packed)[1]), image[..., ::-1])
