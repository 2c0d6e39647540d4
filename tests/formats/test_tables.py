import gzip
from unittest import mock

import numpy as np
import pytest

from symbind.base import MXNetError
from symbind.formats import mnist, tables

CLEAN = "1,2.5\n-3,4e1\n"


@pytest.fixture
def saved(tmp_path):
    def save(content):
        (path := tmp_path / "file").write_bytes(
            content.encode() if isinstance(content, str) else content
        )
        return path

    return save


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.encode("utf-8-sig"),
        "\n 1 ,\t2.5 \n  \n,\n-3, 4e1",
        '"1", "2.5"\n"-3","+40."\n',
        "1,2.5,\n-3,40,,\n\x1a",
    ],
)
def test_csv_however_saved(content, saved):
    assert tables.read_csv(saved(content), 2, np.dtype("f4")).tolist() == [[1, 2.5], [-3, 40]]


@pytest.mark.parametrize(
    ("content", "dtype", "cause"),
    [
        ("x,y\n1,2", "f4", "line 1: value 1 is 'x'.*header"),
        ("1,2\n\n3", "f4", "line 3: there are 1 values"),
        ("1,2,3\n4,5,6", "f4", "line 1: there are 3 values"),
        (",2", "f4", "line 1: value 1 is empty"),
        ("1,5;2", "f4", "line 1: .*semicolons"),
        ("1\t2", "f4", "line 1: .*tabs"),
        ("1,2#3", "f4", "not a number"),
        ("1,1_0", "f4", "not a number"),
        ("1,1e40", "f4", "float32 cannot hold"),
        ("1,2.5", "i4", "int32 cannot hold"),
        ("1,nan", "i4", "int32 cannot hold"),
        ("1,3000000000", "i4", "int32 cannot hold"),
        (CLEAN.encode("utf-16"), "f4", "not UTF-8.*UTF-16"),
        (CLEAN.encode("utf-16-le"), "f4", "not UTF-8"),
        (b"1,2\n3,\xa04", "f4", "not UTF-8 text: it has the byte 0xa0 on line 2"),
        ('"1,2"', "f4", "not a number"),
        ("inf,1e40", "f4", "float32 cannot hold"),
        ("1,300", "u1", "uint8 cannot hold"),
        ("\n", "f4", "has no rows"),
        (gzip.compress(b"1,2", mtime=0), "f4", "gzip"),
    ],
)
def test_csv_errors_name_line_and_cause(content, dtype, cause, saved):
    with pytest.raises(MXNetError, match=cause):
        tables.read_csv(saved(content), 2, np.dtype(dtype))


def test_csv_keeps_large_integers_and_infinities(saved):
    assert tables.read_csv(saved(f"{2**62 + 1},2.0"), 2, np.dtype("i8")).tolist() == [
        [2**62 + 1, 2]
    ]
    assert tables.read_csv(saved("-inf"), 1, np.dtype("f4")).tolist() == [[-np.inf]]


def test_csv_without_a_type_keeps_ids(saved):
    for text, dtype in [("0.1,1e30", "f4"), ("20000001,0.5", "f8"), (f"{2**62 + 1},2", "i8")]:
        rows = tables.read_csv(saved(text), 2, None)
        np.testing.assert_array_equal(
            rows, np.loadtxt([text], dtype, delimiter=",", ndmin=2), strict=True
        )
    with pytest.raises(MXNetError, match=f"line 1: floats would round {2**62 + 1}"):
        tables.read_csv(saved(f"{2**62 + 1},0.5"), 2, None)


@pytest.mark.parametrize(
    ("odd", "dtype", "most"),
    [
        ('"1"', "f4", 0),
        (' "1" ', "i4", 0),
        ("inf", "f4", 0),
        (2**62, "i8", 0),
        ('"1"2', "f4", 1024),
    ],
)
def test_an_odd_value_does_not_slow_the_other_rows(odd, dtype, most, saved):
    with mock.patch.object(tables, "_row", wraps=tables._row) as slow_way:
        rows = tables.read_csv(saved("1,2\n" * 5000 + f"3,{odd}"), 2, np.dtype(dtype))
    assert len(rows) == 5001 and slow_way.call_count <= most


@pytest.mark.parametrize(
    "content", ["7\t1.0\t2\tmy é.jpg\n", "\ufeff\r\n7\t1\t 2\tmy é.jpg \t\r\n", "7  1 2  my é.jpg"]
)
def test_image_list_however_saved(content, saved):
    ((index, (labels, path)),) = tables.read_image_list(saved(content)).items()
    assert (index, labels.tolist(), path) == (7, [1, 2], "my é.jpg")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("1\ta.jpg", "line 1: expected"),
        ("1\t0\ta\n1\t0\tb", "line 2: .*twice"),
        ("1\tx\ta", "label"),
    ],
)
def test_bad_image_list(content, cause, saved):
    with pytest.raises(MXNetError, match=cause):
        tables.read_image_list(saved(content))


@pytest.mark.parametrize(
    ("written", "name"),
    [
        ('"best" cat.jpg', '"best" cat.jpg'),
        ('"cat.jpg', '"cat.jpg'),
        ('"a, b.jpg"', "a, b.jpg"),
        ('"""best"" cat.jpg"', '"best" cat.jpg'),
    ],
)
def test_only_quotes_around_a_whole_name_are_dropped(written, name, saved):
    assert tables.read_image_list(saved(f'"7"\t"1"\t{written}'))[7][1] == name
    assert tables.read_index(saved(f"{written}\t8"), str) == [(name, 8)]


def test_index(saved):
    assert tables.read_index(saved("\ufeff3\t0\r\n\r\n1.0  40 \r\n"), int) == [(3, 0), (1, 40)]
    for content in ("1\t0\n2", "1\t0\nb\t4", "1\t0\n2\t-4"):
        with pytest.raises(MXNetError, match="line 2"):
            tables.read_index(saved(content), int)


def test_mnist(saved):
    labels = bytes([0, 0, 8, 1, 0, 0, 0, 2, 5, 6])
    assert mnist.read(saved(gzip.compress(labels)), rank=1).tolist() == [5, 6]
    for content, rank, cause in [(labels[:-1], 1, "cut short"), (labels, 3, "file of images")]:
        with pytest.raises(MXNetError, match=cause):
            mnist.read(saved(content), rank)
