"""Whole models from PyTorch's exporters, against the numbers that record.py keeps."""

from pathlib import Path

import numpy as np
import pytest

import symbind as mx
from benchmarks import onnx_models
from tests.formats.onnx.graphs import assert_close, bind, run

FOLDER = Path(__file__).parent / "models"
FAMILIES = [
    *("resnet50", "resnext50", "densenet121", "inception3", "mobilenet2", "vgg16", "unet"),
    *("bert", "distilgpt2", "lstm", "gru", "dlrm"),
]


def recording(family):
    """The inputs by name, and the output."""
    arrays = dict(np.load(FOLDER / f"{family}.npz"))
    output = arrays.pop("output")
    return {
        n: x.astype(np.float32) if x.dtype.kind == "f" else x for n, x in arrays.items()
    }, output


@pytest.mark.parametrize("exporter", ["torchscript", "dynamo"])
@pytest.mark.parametrize("family", FAMILIES)
def test_matches_onnx_runtime(family, exporter):
    inputs, expected = recording(family)
    assert_close(run(FOLDER / f"{family}-{exporter}.onnx", *inputs.values())[0], expected, 1e-4)


@pytest.mark.parametrize("name", ["mobilenet2-dynamo", "bert-dynamo", "lstm-torchscript"])
def test_matches_onnx_runtime_on_cpu(name):
    inputs, expected = recording(name.partition("-")[0])
    assert_close(run(FOLDER / f"{name}.onnx", *inputs.values(), target="cpu")[0], expected, 1e-4)


@pytest.mark.parametrize("family", ["densenet121", "unet", "bert", "distilgpt2", "gru", "dlrm"])
def test_float16_halves_the_matrices_and_keeps_the_outputs(family):
    path = FOLDER / f"{family}-dynamo.onnx"
    inputs, expected = recording(family)
    symbol, args, aux = mx.onnx.import_model(path, float16=True)
    matrices = [x for x in args.values() if sum(extent > 1 for extent in x.shape) > 1]
    assert matrices and all(x.dtype == np.float16 for x in matrices)
    assert_close(bind(symbol, args, aux, **inputs).forward()[0].asnumpy(), expected, 1e-2)


@pytest.mark.parametrize("family", ["densenet121", "distilgpt2", "lstm"])
def test_survives_a_checkpoint(family, tmp_path):
    inputs, expected = recording(family)
    imported = mx.onnx.import_model(FOLDER / f"{family}-torchscript.onnx")
    mx.model.save_checkpoint(str(tmp_path / "net"), 0, *imported)
    executor = bind(*mx.model.load_checkpoint(str(tmp_path / "net"), 0), **inputs)
    assert_close(executor.forward()[0].asnumpy(), expected, 1e-4)


@pytest.fixture(scope="module")
def minilm():
    hub = pytest.importorskip("huggingface_hub")
    try:
        return hub.hf_hub_download(
            "Xenova/all-MiniLM-L6-v2", "onnx/model.onnx", local_files_only=True
        )
    except OSError:
        pytest.skip("MiniLM is not in the hub's cache: run python -m benchmarks.onnx_models minilm")


def test_minilm_matches_onnx_runtime_at_several_sizes(minilm):
    sizes = [(1, 5), (3, 17), (2, 40)]
    samples = [onnx_models.FAMILIES["minilm"].sample(batch=b, length=n) for b, n in sizes]
    prepared = mx.onnx.backend.prepare(minilm, target="ref")
    for inputs, expected in zip(
        samples, onnx_models.reference_outputs(minilm, samples), strict=True
    ):
        states = prepared.run(inputs)[0], expected
        assert_close(*(onnx_models.sentence_embedding(y, inputs["attention_mask"]) for y in states))


def test_shapes_follow_from_those_of_the_inputs():
    symbol, args, _ = mx.onnx.import_model(FOLDER / "bert-torchscript.onnx")
    shapes, outputs, _ = symbol.infer_shape(input_ids=(5, 9), attention_mask=(5, 9))
    by_name = dict(zip(symbol.list_arguments(), shapes, strict=True))
    assert outputs == [(5, 9, 16)]
    assert all(by_name[name] == x.shape for name, x in args.items())


def test_shapes_stay_unknown_without_those_of_the_inputs():
    symbol, _, _ = mx.onnx.import_model(FOLDER / "bert-torchscript.onnx")
    assert symbol.infer_shape_partial()[1] == [()]
    with pytest.raises(mx.MXNetError, match=r"Cannot infer the shapes of .*input_ids"):
        symbol.simple_bind(mx.cpu())


@pytest.mark.parametrize(
    ("family", "target"), [("resnext50", "ref"), ("bert", "ref"), ("gru", "ref"), ("gru", "cpu")]
)
def test_fine_tuning_follows_pytorch(family, target):
    recorded = dict(np.load(FOLDER / f"{family}-tuning.npz"))
    labels = recorded["labels"]
    body, args, aux = mx.onnx.import_model(FOLDER / f"{family}-tuning.onnx")
    inputs = {name: recorded[name] for name in body.list_arguments() if name not in args}
    scores = mx.sym.reshape(body, (len(labels), -1))
    head = mx.sym.SoftmaxOutput(scores, mx.sym.var("label"), normalization="batch")
    executor = bind(head, args, aux, target, label=labels.astype(np.float32), **inputs)
    expected = {k.removeprefix("gradient:"): x for k, x in recorded.items() if "gradient:" in k}
    assert expected.keys() == args.keys()
    scale = max(np.abs(gradient).max() for gradient in expected.values())

    losses = []
    for step in range(len(recorded["losses"])):
        chances = executor.forward(is_train=True)[0].asnumpy()
        losses.append(-np.log(chances[np.arange(len(labels)), labels]).mean())
        executor.backward()
        for name, weight in args.items():
            gradient = executor.grad_dict[name]
            if step == 0:
                np.testing.assert_allclose(gradient.asnumpy(), expected[name], 1e-3, 1e-5 * scale)
            weight[:] = weight.asnumpy() - recorded["rate"] * gradient.asnumpy()
    np.testing.assert_allclose(losses, recorded["losses"], rtol=1e-4)
    assert losses[-1] < losses[0]


def test_a_cut_model_trains_a_new_head_through_module(monkeypatch):
    monkeypatch.setenv("SYMBIND_TARGET", "ref")
    symbol, args, aux = mx.onnx.import_model(FOLDER / "resnext50-tuning.onnx")
    internals = symbol.get_internals()
    features = internals[next(name for name in internals.list_outputs() if "Flatten" in name)]
    net = mx.sym.SoftmaxOutput(mx.sym.FullyConnected(features, num_hidden=2), name="softmax")
    labels = np.arange(8) % 2
    images = np.random.default_rng(0).normal(labels[:, None, None, None], 1, (8, 3, 32, 32))
    data = mx.io.NDArrayIter({"image": images.astype(np.float32)}, labels, batch_size=8)
    module = mx.mod.Module(net, data_names=["image"])
    kept = {name: x for name, x in args.items() if name in net.list_arguments()}
    mx.random.seed(0)
    settings = {"num_epoch": 10, "optimizer_params": {"learning_rate": 0.1}, "allow_missing": True}
    module.fit(data, arg_params=kept, aux_params=aux, **settings)
    assert dict(module.score(data, "acc"))["accuracy"] == 1
