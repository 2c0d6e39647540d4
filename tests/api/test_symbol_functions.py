"""The functions that are made from operators, and the namespaces that hold them."""

import importlib
import inspect
import pydoc

import numpy as np
import pytest

import symbind as mx
from symbind import sym
from symbind.ops import Tensor, operator, registry
from tests.processes import run_python

x = sym.var("x")


def test_every_operator_has_a_signature_and_a_docstring():
    for each in registry.operators():
        function = sym.symbol.functions[each.name]
        assert {*each.inputs, *each.attributes} <= inspect.signature(function).parameters.keys()
        assert each.doc, each.name
        assert each.doc in function.__doc__


def test_help_shows_inputs_attributes_and_defaults():
    text = pydoc.render_doc(sym.FullyConnected, renderer=pydoc.plaintext)
    assert "(data=None, weight=None, bias=None, num_hidden=<required>, no_bias=False" in text
    assert "flatten: bool" in text


def test_attributes_may_be_positional():
    assert sym.sum(x, 1, True).list_attr() == {"axis": "1", "keepdims": "True"}


def test_variadic_inputs_by_name_may_come_in_any_order():
    y = sym.var("y")
    assert sym.concat(arg1=y, arg0=x).list_arguments() == ["x", "y"]
    assert sym.Crop(crop_like=y, data=x).list_arguments() == ["x", "y"]
    with pytest.raises(mx.MXNetError, match="Did you mean 'weight'"):
        sym.UpSampling(x, wieght=y, scale=2, sample_type="bilinear")


def test_variadic_inputs_may_take_the_place_of_an_unused_one():
    net = sym.UpSampling(*map(sym.var, "abc"), scale=2, sample_type="nearest")
    assert (net.list_arguments(), net.attr("num_args")) == (["a", "b", "c"], "3")


def test_none_is_kept_only_where_it_is_a_value():
    assert sym.FullyConnected(x, num_hidden=1, no_bias=None).attr("no_bias") is None
    assert sym.sort(x, axis=None).attr("axis") == "None"


def test_numpy_values_become_plain_text():
    assert sym.reshape(x, (np.int64(2), -1)).attr("shape") == "(2, -1)"
    assert sym.cast(x, np.float16).attr("dtype") == "float16"


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: sym.FullyConnected(x, num_hiden=3), "Did you mean 'num_hidden'"),
        (lambda: sym.relu(dat=x), "Did you mean 'data'"),
        (lambda: mx.nd.softmax(mx.nd.ones(2), axes=0), "Did you mean 'axis'"),
        (lambda: sym.FullyConnected(x), "num_hidden is required"),
        (lambda: sym.FullyConnected(x, num_hidden=2.5), "whole number"),
        (lambda: sym.Activation(x, act_type="rellu"), "choose from relu"),
        (lambda: sym.relu(x, data=x), "both by position and by name"),
        (lambda: sym.relu(x, x), "by position, not 2"),
        (lambda: sym.relu(np.ones(2)), "type Symbol, not ndarray"),
        (lambda: sym.concat([x, x]), "Unpack a list"),
        (lambda: sym.clip(x, x, 1), "a_min is an attribute"),
        (lambda: mx.nd.dot(mx.nd.ones(2)), "'rhs' is missing"),
    ],
)
def test_mistakes_are_explained(make, message):
    with pytest.raises(mx.MXNetError, match=message):
        make()


def test_a_misspelt_operator_gets_a_suggestion():
    with pytest.raises(AttributeError, match="Did you mean 'Convolution'"):
        _ = sym.Convolutoin


def test_an_optional_input_may_close_up_a_gap():
    inputs = map(sym.var, ("scores", "labels", "lengths"))
    loss = sym.CTCLoss(*inputs, use_label_lengths=True)
    assert loss.list_arguments() == ["scores", "labels", "lengths"]


@pytest.mark.parametrize("package", ["symbol", "ndarray"])
@pytest.mark.parametrize(
    ("namespace", "name"),
    [
        ("", "Convolution"),
        (".op", "relu"),
        (".contrib", "box_nms"),
        (".linalg", "gemm2"),
        (".random", "normal_like"),
        (".image", "to_tensor"),
        ("._internal", "_plus_scalar"),
    ],
)
def test_namespaces_import_and_list_their_functions(package, namespace, name):
    module = importlib.import_module(f"symbind.{package}{namespace}")
    assert name in dir(module)
    assert name in module.__all__
    assert getattr(module, name).__name__ == name


def test_an_operator_that_is_registered_later_has_functions(monkeypatch):
    monkeypatch.setattr(registry, "_operators", dict(registry._operators))

    @operator("_contrib_scaled")
    def scaled(data: Tensor, *, factor: float = 2.0) -> Tensor:
        """A multiple."""
        return data * factor

    assert "scaled" in dir(sym.contrib)
    exe = sym.contrib.scaled(x, 3).bind(mx.cpu(), [mx.nd.ones(1)], target="ref")
    assert exe.forward()[0].asnumpy() == [3]


def test_importing_loads_nothing_heavy_and_aliases_work():
    script = (
        "import sys, symbind as mx; from symbind import sym, nd; import symbind.symbol as s;"
        "assert sym is s is mx.sym and nd is mx.ndarray and mx.base.MXNetError is mx.MXNetError;"
        "print(*{'numba', 'networkx', 'onnx', 'PIL'} & sys.modules.keys())"
    )
    assert run_python(script) == ""
