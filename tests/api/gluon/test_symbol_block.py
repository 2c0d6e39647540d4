"""Exported models run and train."""

import numpy as np
import pytest

import symbind as mx
from tests.training.programs.parts import by_name, convnet, images, noise


@pytest.fixture
def exported(tmp_path):
    module = mx.mod.Module(convnet(mx))
    module.fit(images(mx), initializer=by_name(mx), num_epoch=1)
    module.save_checkpoint(tmp_path / "net", 0)
    return module, tmp_path / "net-symbol.json", tmp_path / "net-0000.params"


def test_an_imported_block_predicts_as_its_module_does(exported, tmp_path):
    module, graph, params = exported
    block = mx.gluon.nn.SymbolBlock.imports(graph, ["data"], params, ctx=mx.cpu())
    block.hybridize(static_alloc=True)
    block.export(tmp_path / "again")
    assert (tmp_path / "again-0000.params").stat().st_size == params.stat().st_size
    inputs = [mx.nd.array(noise("x", *shape)) for shape in [(2, 2, 6, 6), (1, 2, 9, 7)]]
    for x, y in zip(inputs, list(map(block, inputs)), strict=True):
        np.testing.assert_allclose(y.asnumpy(), module.predict(x).asnumpy(), 1e-6)

    block.collect_params().reset_ctx(mx.cpu(1))
    for weight in block.collect_params("fc").values():
        weight.set_data(mx.nd.zeros(weight.shape))
    np.testing.assert_allclose(block(inputs[1]).asnumpy(), [[1 / 3] * 3], 1e-6)
    assert block(mx.sym.var("image")).list_arguments()[0] == "image"


def test_a_block_takes_inner_layers_and_the_weights_of_another(exported):
    _, graph, params = exported
    whole, data = mx.gluon.SymbolBlock.imports(graph, "data", params), mx.sym.var("data")
    scores = mx.gluon.SymbolBlock(
        whole(data).get_internals()["fc_output"], data, params=whole.collect_params()
    )
    x = mx.nd.array(noise("x", 2, 2, 6, 6))
    np.testing.assert_allclose(scores(x).softmax().asnumpy(), whole(x).asnumpy(), 1e-5)


def test_an_input_keeps_its_type_where_the_model_leaves_it_open():
    data = mx.sym.var("data")
    block = mx.gluon.SymbolBlock(data + 1, data)
    for x in (np.int32([2**24]), np.float64([0.1]), np.float32([0.1])):
        found = block(mx.nd.array(x, dtype=x.dtype)).asnumpy()
        np.testing.assert_array_equal(found, x + 1, strict=True)


@pytest.mark.parametrize("dtype", ["uint8", "float64"])
def test_an_input_is_converted_where_the_weights_need_another_type(dtype, tmp_path):
    data = mx.sym.var("data")
    net = mx.sym.FullyConnected(mx.sym.BatchNorm(data), num_hidden=2)
    bound = net.simple_bind(mx.cpu(), data=(1, 3))
    weights = {n: x + 1 for n, x in (bound.arg_dict | bound.aux_dict).items() if n != "data"}
    mx.nd.save(tmp_path / "weights", weights)
    block = mx.gluon.SymbolBlock(net, data)
    block.load_parameters(tmp_path / "weights")
    found = block(mx.nd.ones((1, 3), dtype=dtype)).asnumpy()
    np.testing.assert_array_equal(found, np.float32([[4, 4]]), strict=True)


def test_a_block_names_what_does_not_fit(exported):
    _, graph, params = exported
    with pytest.raises(mx.MXNetError, match="Did you mean 'data'"):
        mx.gluon.SymbolBlock.imports(graph, "data0", params)
    mx.nd.save(params, mx.nd.load(params) | {"arg:stray": mx.nd.ones(1)})
    with pytest.raises(mx.MXNetError, match="no use for stray"):
        mx.gluon.SymbolBlock.imports(graph, "data", params)
    mx.nd.save(params, {"arg:conv_weight": mx.nd.ones(1)})
    with pytest.raises(mx.MXNetError, match="lacks bn_gamma"):
        mx.gluon.SymbolBlock.imports(graph, "data", params)
