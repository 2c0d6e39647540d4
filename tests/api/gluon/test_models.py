"""Layers, losses, cells and training give the names and numbers that MXNet 1.9.1 gave."""

import json

import numpy as np
import pytest

import symbind as mx
from tests.api.gluon import models

with np.load(models.RECORDED) as file:
    RECORDED = dict(file)


def check(source, inputs, hybridize):
    expected = {k.split(":")[1]: x for k, x in RECORDED.items() if k.startswith(f"{source}:")}
    found = models.run_block(mx, source, inputs, hybridize)
    assert found.keys() == expected.keys()
    for key, values in expected.items():
        np.testing.assert_allclose(found[key], values, 1e-4, 1e-5, err_msg=key, strict=True)


@pytest.mark.parametrize("hybridize", [False, True])
@pytest.mark.parametrize("source", models.BLOCKS)
def test_block(source, hybridize):
    check(source, models.BLOCKS[source], hybridize)


@pytest.mark.parametrize("source", models.ONLY_IMPERATIVE)
def test_imperative_block(source):
    check(source, models.ONLY_IMPERATIVE[source], False)


@pytest.mark.parametrize("name", models.ZOO)
def test_architecture(name):
    np.testing.assert_array_equal(models.outline(mx, name), RECORDED[f"zoo:{name}"])


@pytest.mark.parametrize("hybridize", [False, True])
@pytest.mark.parametrize("title", models.TRAININGS)
def test_training(title, hybridize):
    losses, _ = models.train(mx, hybridize, *models.TRAININGS[title])
    np.testing.assert_allclose(losses, RECORDED[f"losses:{title}"], 1e-4)


@pytest.mark.parametrize("file", ["exported.params", "exported-0000.params", None])
def test_mxnets_files_load(file):
    prefix = models.EXPORTED
    if file is None:
        net = mx.gluon.SymbolBlock.imports(f"{prefix}-symbol.json", "data", f"{prefix}-0000.params")
    else:
        net = models.build(mx, models.NETWORK)
        net.load_parameters(prefix.with_name(file))
    found = net(mx.nd.array(models.noise("new", 3, 1, 5, 5))).asnumpy()
    np.testing.assert_allclose(found, RECORDED["exported:scores"], 1e-4, 1e-5)


def test_files_have_mxnets_names(tmp_path):
    def contents(prefix):
        arrays = [mx.nd.load(f"{prefix}{ending}.params") for ending in ("", "-0000")]
        nodes = json.loads(prefix.with_name(f"{prefix.name}-symbol.json").read_text())["nodes"]
        return [{k: x.shape for k, x in each.items()} for each in arrays], [
            n["name"] for n in nodes
        ]

    _, net = models.train(mx, True, "sgd", {})
    net.export(tmp_path / "net")
    net.save_parameters(tmp_path / "net.params")
    assert contents(tmp_path / "net") == contents(models.EXPORTED)
