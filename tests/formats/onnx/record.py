"""Records models/: the small model of each family, with ONNX Runtime's and PyTorch's numbers.

python -m tests.formats.onnx.record    (needs torch, transformers, onnxscript and onnxruntime)
"""

from pathlib import Path

import numpy as np
import onnx
import torch

from benchmarks.onnx_models import (
    EXPORTERS,
    FAMILIES,
    MINILM,
    export,
    model_path,
    network,
    reference_outputs,
)

FOLDER = Path(__file__).parent / "models"
TUNED = ("resnext50", "bert", "gru")
STEPS, RATE = 3, 0.01


def save_without_notes(model, path):
    """Exporters note the source line of each node, which is most of a small file."""
    graph = model.graph
    del graph.value_info[:]
    for part in (model, graph, *graph.node, *graph.input, *graph.output, *graph.initializer):
        part.ClearField("metadata_props")
        part.ClearField("doc_string")
    for node in graph.node:
        node.ClearField("name")
    onnx.save(model, path)


def record_outputs(name):
    """Of the two exporters' models, which have the same weights, the second gives the outputs."""
    for exporter in EXPORTERS:
        path = FOLDER / f"{name}-{exporter}.onnx"
        save_without_notes(onnx.load(model_path(name, exporter, small=True)), path)
    inputs = FAMILIES[name].sample(small=True, batch=1 if name == "inception3" else 3)
    # Rounded, they take half the room.
    halved = {key: x.astype(np.float16) if x.dtype.kind == "f" else x for key, x in inputs.items()}
    exact = {key: x.astype(inputs[key].dtype) for key, x in halved.items()}
    (output,) = reference_outputs(path, [exact])
    np.savez_compressed(FOLDER / f"{name}.npz", output=output, **halved)


def record_training(name):
    """Plain SGD on the cross-entropy of the last axis, with BatchNorm's statistics frozen."""
    path = FOLDER / f"{name}-tuning.onnx"
    export(name, "torchscript", path, small=True, do_constant_folding=False)
    save_without_notes(onnx.load(path), path)
    model = network(name, small=True)
    arrays = FAMILIES[name].sample(small=True)
    inputs = list(map(torch.from_numpy, arrays.values()))
    *leading, classes = model(*inputs).shape
    labels = np.random.default_rng(1).integers(classes, size=leading).ravel()
    optimizer = torch.optim.SGD(model.parameters(), RATE)
    losses, gradients = [], {}
    for _ in range(STEPS + 1):
        optimizer.zero_grad()
        scores = model(*inputs).reshape(-1, classes)
        loss = torch.nn.functional.cross_entropy(scores, torch.from_numpy(labels))
        loss.backward()
        losses.append(loss.item())
        gradients = gradients or {
            f"gradient:{key}": weight.grad.numpy().copy()
            for key, weight in model.named_parameters()
        }
        optimizer.step()
    facts = {"labels": labels, "losses": losses, "rate": RATE}
    np.savez_compressed(path.with_suffix(".npz"), **arrays, **gradients, **facts)


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    for family in FAMILIES.keys() - {MINILM}:
        record_outputs(family)
    for family in TUNED:
        record_training(family)
