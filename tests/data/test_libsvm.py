import numpy as np
import pytest
import scipy.sparse

import symbind as mx

CLEAN = "1 0:0.5 3:2\n-1\n0 1:1 2:-3e0\n"
ROWS = [[0.5, 0, 0, 2], [0, 0, 0, 0], [0, 1, -3, 0]]


def first_batch(folder, text, **options):
    (folder / "data").write_bytes(text.encode())
    return mx.io.LibSVMIter(folder / "data", (4,), **{"batch_size": 3} | options).next()


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", " \r\n\r\n"),
        CLEAN.replace(" ", "\t").replace("\n", "\r").rstrip(),
        '# from a ranking\n+1 qid:7  3:2 0:.5 # a remark\n"-1"\n0.0 1 2 : -3\n',
    ],
)
def test_a_file_reads_alike_however_it_was_saved(text, tmp_path):
    batch = first_batch(tmp_path, text)
    assert batch.data[0].indices.asnumpy().tolist() == [0, 3, 1, 2]
    assert batch.data[0].asnumpy().tolist() == ROWS
    assert batch.label[0].asnumpy().tolist() == [1, -1, 0]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("1 4:1", "the index 4 is outside rows of 4"),
        ("1 -1:1", "the index -1 is outside"),
        ("1 1.5:1", "an index is 1.5"),
        ("1 2:", "the value at 2 is empty"),
        ("1 1: 2:3", "the value at 1 is"),
        ("1 2:0,5", "'0,5', which is not a number"),
        ("1 2:1e99", "float32 cannot hold"),
        ("1 2:1.2.3", "not a number"),
        ("0:1 2:1", "where its label must be"),
        ("yes 2:1", "the label is 'yes'"),
    ],
)
def test_a_damaged_line_is_named(line, cause, tmp_path):
    with pytest.raises(mx.MXNetError, match=f"line 4: .*{cause}"):
        first_batch(tmp_path, CLEAN + line)


def test_labels_from_a_file_and_a_short_batch(tmp_path):
    (tmp_path / "labels").write_text("0 1:1\n0\n0 0:2\n")
    labels = {"label_libsvm": tmp_path / "labels", "label_shape": (2,)}
    batch = first_batch(tmp_path, CLEAN, batch_size=4, **labels)
    assert (batch.pad, batch.label[0].stype) == (1, "csr")
    assert batch.data[0].asnumpy().tolist() == [*ROWS, ROWS[0]]
    assert batch.label[0].asnumpy().tolist() == [[0, 1], [0, 0], [2, 0], [0, 1]]


@pytest.mark.parametrize("make", [scipy.sparse.coo_array, mx.nd.sparse.csr_matrix])
def test_matrices_in_memory_give_named_csr_batches(make):
    _, last = mx.io.NDArrayIter({"x": make(np.array(ROWS, "float32"))}, np.arange(3), 2)
    assert (last.data[0].stype, last.pad, last.provide_data[0].name) == ("csr", 1, "x")
    assert last.data[0].asnumpy().tolist() == [ROWS[2], ROWS[0]]
