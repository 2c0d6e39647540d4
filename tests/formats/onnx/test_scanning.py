"""Large weights stay in the model's file until each is read into its own array."""

import numpy as np
import onnx
import pytest

from symbind.base import MXNetError
from symbind.formats.onnx import protos, reader
from tests.formats.onnx.graphs import model, normal

WEIGHT = normal(160, 120)


@pytest.fixture
def path(tmp_path):
    proto = model("(float[N,160] x) => (float[N,120] y) { y = MatMul(x, w) }")
    proto.graph.initializer.append(onnx.numpy_helper.from_array(WEIGHT, "w"))
    proto.doc_string = proto.graph.initializer[0].doc_string = "long" * 2**15
    onnx.save(proto, path := tmp_path / "model.onnx")
    return path


def test_all_but_the_weights_is_parsed(path):
    proto, folders = protos.load_model(path, leave_weights=True)
    (tensor,) = proto.graph.initializer
    assert not tensor.raw_data and not protos.external_files(proto)
    tensor.raw_data = protos.to_array(tensor, folders).tobytes()
    for field in ("data_location", "external_data"):
        tensor.ClearField(field)
    assert proto == onnx.load(path)


def test_a_file_that_is_replaced_half_way_gives_no_mixture(path):
    proto, folders = protos.load_model(path, leave_weights=True)
    (other := path.with_name("other")).write_bytes(path.read_bytes())
    other.replace(path)
    with pytest.raises(MXNetError, match="has changed"):
        protos.to_array(proto.graph.initializer[0], folders)


def test_a_link_is_followed_and_a_short_file_is_refused(path):
    (link := path.parent / "links" / "link.onnx").parent.mkdir()
    link.symlink_to(path)
    np.testing.assert_array_equal(reader.read(link).weights["w"], WEIGHT)
    path.write_bytes(path.read_bytes()[:200_000])
    with pytest.raises(MXNetError, match="damaged"):
        reader.read(path)
