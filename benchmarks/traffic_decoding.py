"""A language model for the traffic benchmark: its export with a cache, and its requests."""

import tempfile
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.random import Generator

from benchmarks.turns import Arrays

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
TOKENS = 48
_WORDS, _CHECKED_WORDS = 49_152, 1024
_PAST = "past_key_values"


def exported(repository: str) -> Path:
    from symbind.base.settings import cache_folder

    path = cache_folder() / "onnx-models" / f"{repository.partition('/')[2]}.onnx"
    if not path.exists():
        from transformers import AutoModelForCausalLM

        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            model = AutoModelForCausalLM.from_pretrained(repository, dtype="float32")
            export(model, unfinished := Path(folder, path.name))
            unfinished.rename(path)
    return path


def export(model: Any, path: Path) -> None:
    """One graph for prompts and tokens, with the names and axes that Optimum gives."""
    import torch

    from benchmarks.onnx_networks import WithCache

    config = model.config
    halves = [f"{n}.{x}" for n in range(config.num_hidden_layers) for x in ("key", "value")]
    new, whole = "sequence_length", "total_sequence_length"
    inputs = {"input_ids": {1: new}, "attention_mask": {1: whole}, "position_ids": {1: new}}
    inputs |= {f"{_PAST}.{half}": {2: "past_sequence_length"} for half in halves}
    outputs = {"logits": {1: new}} | {f"present.{half}": {2: whole} for half in halves}
    ids, mask = torch.ones(2, 3, dtype=torch.int64), torch.ones(2, 8, dtype=torch.int64)
    past = [torch.zeros(2, config.num_key_value_heads, 5, config.head_dim) for _ in halves]
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            WithCache(model).eval(),
            (ids, mask, ids.cumsum(1) + 4, *past),
            str(path),
            input_names=list(inputs),
            output_names=list(outputs),
            dynamic_axes={k: {0: "batch_size", **v} for k, v in (inputs | outputs).items()},
            dynamo=False,
        )


def bytes_for_a_token(path: Path, context: int) -> int:
    """What must be read: the cache, and all weights but tables of which one row is looked up."""
    import onnx

    graph = onnx.load(path).graph
    whole = {name for node in graph.node if node.op_type != "Gather" for name in node.input}
    pasts = (x.type.tensor_type.shape.dim for x in graph.input if x.name.startswith(_PAST))
    cache = sum(4 * heads.dim_value * context * width.dim_value for _, heads, _, width in pasts)
    return cache + sum(len(x.raw_data) for x in graph.initializer if x.name in whole)


def conversation(random: Generator, prompt: int) -> Arrays:
    """The tokens after the prompt are given, or one near tie would part the contenders for good."""
    return {"input_ids": random.integers(_WORDS, size=(1, prompt + TOKENS))}


def empty_cache(session: Any) -> Arrays:
    pasts = (x for x in session.get_inputs() if x.name.startswith(_PAST))
    return {x.name: np.zeros((1, x.shape[1], 0, x.shape[3]), np.float32) for x in pasts}


def step(session: Any, ids: np.ndarray, cache: Arrays) -> tuple[np.ndarray, Arrays]:
    """The logits that follow `ids`, and the cache for the next step."""
    known = next(iter(cache.values())).shape[2]
    positions = np.arange(known + ids.shape[1])[None]
    rest = {"attention_mask": np.ones_like(positions), "position_ids": positions[:, known:]}
    logits, *present = session.run(None, {"input_ids": ids, **rest, **cache})
    return logits[0, -1], dict(zip(cache, present, strict=True))


def generate(session: Any, request: Arrays) -> Sequence[np.ndarray]:
    """One call for the prompt, and one for each token."""
    ids, cache, found = request["input_ids"], empty_cache(session), []
    for some in np.split(ids, range(-TOKENS, 0), axis=1):
        logits, cache = step(session, some, cache)
        found.append(logits[:_CHECKED_WORDS].copy())
    return np.stack(found), logits, *list(cache.values())[-2:]
