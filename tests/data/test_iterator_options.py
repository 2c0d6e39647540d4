"""How the iterators over files are told what to read. The batches are those of MXNet 1.9.1."""

import struct

import numpy as np
import pytest

import symbind as mx

IN_ORDER = [0, 1, 2, 3, 4, 5]


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    """Six records under three keys, as two files that were joined have them."""
    monkeypatch.chdir(tmp_path)
    with mx.recordio.MXIndexedRecordIO("a.idx", "a.rec", "w") as writer:
        for n in IN_ORDER:
            writer.write_idx(n % 3, mx.recordio.pack_img((0, n, n, 0), np.zeros((4, 4, 3))))
    np.savetxt("a.csv", np.arange(4))


def records(path="a.rec", **options):
    return mx.io.ImageRecordIter(path, (3, 4, 4), 3, **options)


def table(path="a.csv", **options):
    return mx.io.CSVIter(path, 1, path, batch_size=3, **options)


def labels(iterator):
    found = [label for batch in iterator for label in batch.label[0].asnumpy().tolist()]
    iterator.reset()
    return found


@pytest.mark.parametrize("no", ["False", "false", "0"])
def test_a_flag_may_be_text(no, tmp_path):
    assert labels(records(shuffle=no)) == IN_ORDER
    rows = table(round_batch=no)
    assert labels(rows) == labels(rows)
    (tmp_path / "x").write_bytes(struct.pack(">4i", 2051, 6, 2, 2) + bytes(24))
    (tmp_path / "y").write_bytes(struct.pack(">2i", 2049, 6) + bytes(IN_ORDER))
    digits = mx.io.MNISTIter("x", "y", 3, shuffle=no, flat=no)
    assert (digits.provide_data, labels(digits)) == ([("data", (3, 1, 2, 2))], IN_ORDER)


def test_numbers_and_none_may_be_text():
    text = records(shuffle="True", seed="3", seed_aug="None", min_aspect_ratio="None", dtype="None")
    assert labels(text) == labels(records(shuffle=True, seed=3)) != IN_ORDER
    for name in ("shuffle", "seed", "num_parts", "preprocess_threads", "resize"):
        with pytest.raises(mx.MXNetError, match=f"{name} must be a number, not 'some'"):
            records(**{name: "some"})


def test_records_that_share_a_key_are_all_read():
    assert labels(records(path_imgidx="a.idx")) == IN_ORDER
    assert mx.recordio.MXIndexedRecordIO("a.idx", "a.rec", "r").keys == [0, 1, 2] * 2


def test_semicolons_join_paths_unless_they_are_part_of_a_name():
    assert labels(records("a.rec;a.rec")) == IN_ORDER * 2
    assert labels(table("a.csv;a.csv;a.csv")) == [0, 1, 2, 3] * 3
    np.savetxt("a;b.csv", np.arange(3))
    assert labels(table("a;b.csv")) == [0, 1, 2]


def test_a_list_may_have_more_labels_than_are_wanted(tmp_path):
    (tmp_path / "a.lst").write_text("".join(f"{n}\t{-n}\t7\ta.jpg\n" for n in IN_ORDER))
    assert labels(records(path_imglist="a.lst")) == [-n for n in IN_ORDER]
