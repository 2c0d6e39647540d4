"""Models and requests for the traffic benchmark, in which data decides sizes, branches or steps."""

import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.random import Generator

from benchmarks.turns import Arrays

WINDOW, HOP, RATE = 576, 512, 16_000
# Kokoro's pitch, and what its vocoder starts from.
_KOKORO_CHECKED = ("/encoder/F0_proj/Conv", "/decoder/decoder/generator/LeakyRelu")
_DETECTOR = """<ir_version: 9, opset_import: ["": 17]>
detect (float[1,3,H,W] image) => (float[?,4] boxes, float[?] scores, int64[?] labels)
<int64[3] flat = {1, 12, -1}, int64[2] parts = {4, 8}, int64[1] most = {50}, int64[1] zero = {0},
 float[1] overlap = {0.5}, float[1] least = {0.9}, int64 one = {1}, int64 two = {2}> {
    LAYERS
    raw = Conv(h4, head)
    unit = Sigmoid(raw)
    cells = Reshape(unit, flat)
    sides, chances = Split<axis=1>(cells, parts)
    corners = Transpose<perm=[0,2,1]>(sides)
    kept = NonMaxSuppression(corners, chances, most, overlap, least)
    labels = Gather<axis=1>(kept, one)
    places = Gather<axis=1>(kept, two)
    own = Squeeze(corners, zero)
    boxes = Gather(own, places)
    scores = GatherND(chances, kept)
}"""


def _cached(name: str) -> Path:
    from symbind.base.settings import cache_folder

    (folder := cache_folder() / "onnx-models").mkdir(parents=True, exist_ok=True)
    return folder / name


def box_detector() -> Path:
    """A small network of random weights, which ends in NonMaxSuppression and Gather."""
    import onnx

    layers = (
        f"c{n} = Conv<strides=[2,2], pads=[1,1,1,1]>({f'h{n - 1}' if n > 1 else 'image'}, w{n}) "
        f"h{n} = Relu(c{n})"
        for n in range(1, 5)
    )
    model = onnx.parser.parse_model(_DETECTOR.replace("LAYERS", " ".join(layers)))
    pairs = enumerate(itertools.pairwise((3, 16, 32, 64, 128)), 1)
    shapes = {f"w{n}": (after, before, 3, 3) for n, (before, after) in pairs}
    random = np.random.default_rng(0)
    for name, shape in {**shapes, "head": (12, 128, 1, 1)}.items():
        values = random.normal(0, np.sqrt(2 / np.prod(shape[1:])), shape).astype(np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(values, name))
    onnx.save(model, path := _cached("box-detector.onnx"))
    return path


def kokoro_with_checks(published: Path) -> Path:
    """Its vocoder reads the phases of bins that hold only rounding errors, so no two runtimes give
    one waveform. This copy also has the last values before those as outputs."""
    import onnx

    if not (path := _cached("kokoro-checked.onnx")).exists():
        model = onnx.load(published)
        names = (f"{node}_output_0" for node in _KOKORO_CHECKED)
        model.graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, names))
        onnx.save(model, partial := path.with_suffix(".part.onnx"))
        partial.rename(path)
    return path


def kokoro_request(random: Generator, length: int) -> Arrays:
    return {
        "input_ids": np.pad(random.integers(43, 69, length), 1)[None],
        "style": random.normal(0, 0.2, (1, 256)).astype(np.float32),
        "speed": np.ones(1, np.float32),
    }


def speak(session: Any, request: Arrays) -> Sequence[np.ndarray]:
    waveform, *checked = session.run(None, request)
    return np.isfinite(waveform), *checked


def piper_request(random: Generator, length: int) -> Arrays:
    """Phonemes between blanks, without noise."""
    ids = np.zeros((1, 2 * length + 1), np.int64)
    ids[0, 1::2] = random.integers(14, 39, length)
    scales = np.array([0, 1, 0], np.float32)
    return {"input": ids, "input_lengths": np.array([ids.size]), "scales": scales}


def voice(random: Generator, frames: int) -> np.ndarray:
    """Overlapping windows of a hum that comes and goes."""
    times = np.arange(frames * HOP + WINDOW - HOP) / RATE
    phases = 2 * np.pi * np.cumsum(random.uniform(100, 200) + 30 * np.sin(5 * times)) / RATE
    hum = sum(np.sin(k * phases) / k for k in range(1, 9)) * (np.sin(9 * times) > 0)
    samples = (0.1 * hum + random.normal(0, 0.01, times.size)).astype(np.float32)
    return np.lib.stride_tricks.sliding_window_view(samples, WINDOW)[::HOP].copy()


def recording(random: Generator, frames: int) -> Arrays:
    state = np.zeros((1, 1, 128), np.float32)
    return {"input": voice(random, frames), "h": state, "c": state}


def listen(session: Any, request: Arrays) -> Sequence[np.ndarray]:
    """One call for each window, as in a live stream."""
    state, rate, chances = np.zeros((2, 1, 128), np.float32), np.array(RATE), []
    for window in request["input"]:
        chance, state = session.run(None, {"input": window[None], "state": state, "sr": rate})
        chances.append(chance)
    return np.concatenate(chances), state
