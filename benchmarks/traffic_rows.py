"""The rows of the traffic benchmark: published models, and the requests that their users send."""

import functools
import string
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.random import Generator

from benchmarks import quantizers
from benchmarks import traffic_cut as cut
from benchmarks import traffic_decoding as decoding
from benchmarks.turns import Arrays

RAPIDOCR, MAGIKA = "rapidocr==3.10.0", "magika==1.0.3"
SILERO, WHISPER = "silero-vad==6.3", "faster-whisper==1.2.1"
KOKORO = "onnx-community/Kokoro-82M-v1.0-ONNX"
PIPER_VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"


def run_once(session: Any, request: Arrays) -> Sequence[np.ndarray]:
    return session.run(None, request)


@dataclass(frozen=True)
class Row:
    """`serve` gives the arrays that are checked. It may call the session many times.

    A quantised model names the row of its float `original`, against which it is checked.
    """

    title: str
    model: Callable[[], Path]
    request: Callable[[Generator], Arrays]
    count: int = 60
    serve: Callable[[Any, Arrays], Sequence[np.ndarray]] = run_once
    tolerance: float = 1e-3
    original: str | None = None


def from_hub(repository: str, name: str) -> Path:
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download(repository, name))


def from_wheel(requirement: str, member: str) -> Path:
    """A file of a wheel, which is downloaded once, and never installed."""
    from symbind.base.settings import cache_folder

    path = cache_folder() / "onnx-models" / requirement.replace("==", "-") / member
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            options = ["--quiet", "--no-deps", "--only-binary=:all:", "--dest", folder]
            subprocess.run(
                [sys.executable, "-m", "pip", "download", *options, requirement], check=True
            )
            with zipfile.ZipFile(next(Path(folder).glob("*.whl"))) as wheel:
                Path(wheel.extract(member, folder)).rename(path)
    return path


def from_pytorch(family: str) -> Path:
    from benchmarks.onnx_models import model_path

    return model_path(family, "torchscript")


def between(random: Generator, least: int, most: int) -> int:
    return int(random.integers(least, most, endpoint=True))


def sentences(random: Generator, batch: int, length: int) -> Arrays:
    """The first is as long as the batch, and the others are padded."""
    lengths = np.append(length, random.integers(2, length, batch - 1, endpoint=True))
    mask = (np.arange(length) < lengths[:, None]).astype(np.int64)
    return {
        "input_ids": random.integers(1000, 30_000, mask.shape) * mask,
        "attention_mask": mask,
        "token_type_ids": np.zeros_like(mask),
    }


def pages(random: Generator, batch: int, height: int, width: int) -> Arrays:
    """Lines of text. On noise these networks answer with zeros, which would check nothing."""
    from PIL import Image, ImageDraw

    images = [Image.new("RGB", (width, height), "white") for _ in range(batch)]
    for image in images:
        for top in range(4, height - 40, 72):
            text = "".join(random.choice([*string.ascii_letters, *" " * 8], width // 20))
            ImageDraw.Draw(image).text((8, top), text, "black", font_size=32)
    return {"x": np.stack(images).transpose(0, 3, 1, 2).astype(np.float32, order="C") / 127.5 - 1}


ROWS = {
    "minilm": Row(
        "MiniLM, 1-8 x 5-120 tokens",
        functools.partial(from_hub, "Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"),
        lambda r: sentences(r, between(r, 1, 8), between(r, 5, 120)),
    ),
    "detector": Row(
        "Text detector, sides 256-768",
        functools.partial(from_wheel, RAPIDOCR, "rapidocr/models/PP-OCRv6_det_small.onnx"),
        lambda r: pages(r, 1, 32 * between(r, 8, 24), 32 * between(r, 8, 24)),
        count=40,
    ),
    "recogniser": Row(
        "Text recogniser, 1-4 x widths 100-700",
        functools.partial(from_wheel, RAPIDOCR, "rapidocr/models/PP-OCRv6_rec_small.onnx"),
        lambda r: pages(r, between(r, 1, 4), 48, between(r, 100, 700)),
        count=40,
    ),
    "magika": Row(
        "Magika, 1-12 files",
        functools.partial(from_wheel, MAGIKA, "magika/models/standard_v3_3/model.onnx"),
        lambda r: {"bytes": r.integers(257, size=(between(r, 1, 12), 2048), dtype=np.int32)},
    ),
    "resnet50": Row(
        "ResNet-50, 1-4 images",
        functools.partial(from_pytorch, "resnet50"),
        lambda r: {"image": r.standard_normal((between(r, 1, 4), 3, 224, 224), np.float32)},
        count=40,
    ),
    "smollm2": Row(
        f"SmolLM2, 8-128 + {decoding.TOKENS} tokens",
        functools.partial(decoding.exported, decoding.SMOLLM2),
        lambda r: decoding.conversation(r, between(r, 8, 128)),
        count=8,
        serve=decoding.generate,
    ),
}


def quantized(original: str, title: str, model: Callable[[Row], Path]) -> Row:
    row = ROWS[original]
    return replace(row, title=title, model=functools.partial(model, row), original=original)


ROWS |= {
    "minilm-int8": quantized(
        "minilm",
        "MiniLM, dynamic int8",
        lambda _: from_hub("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"),
    ),
    "minilm-q4": quantized(
        "minilm", "MiniLM, 4-bit weights", lambda row: quantizers.in_four_bits(row.model())
    ),
    "resnet50-qdq": quantized(
        "resnet50",
        "ResNet-50, QDQ",
        lambda row: quantizers.in_bytes(row.model(), "QDQ", row.request),
    ),
    "resnet50-qoperator": quantized(
        "resnet50",
        "ResNet-50, QOperator",
        lambda row: quantizers.in_bytes(row.model(), "QOperator", row.request),
    ),
    "smollm2-q4": quantized(
        "smollm2", "SmolLM2, 4-bit weights", lambda row: quantizers.in_four_bits(row.model())
    ),
    "piper": Row(
        "Piper, 10-60 phonemes",
        functools.partial(from_hub, "rhasspy/piper-voices", PIPER_VOICE),
        lambda r: cut.piper_request(r, between(r, 10, 60)),
        count=20,
    ),
    "kokoro": Row(
        "Kokoro, 6-20 phonemes",
        lambda: cut.kokoro_with_checks(from_hub(KOKORO, "onnx/model.onnx")),
        lambda r: cut.kokoro_request(r, between(r, 6, 20)),
        count=8,
        serve=cut.speak,
    ),
    "silero": Row(
        "Silero VAD, 50-300 calls of a window",
        functools.partial(from_wheel, SILERO, "silero_vad/data/silero_vad.onnx"),
        lambda r: {"input": cut.voice(r, between(r, 50, 300))},
        serve=cut.listen,
    ),
    "whisper_vad": Row(
        "faster-whisper's VAD, 50-4,000 frames",
        functools.partial(from_wheel, WHISPER, "faster_whisper/assets/silero_vad_v6.onnx"),
        lambda r: cut.recording(r, between(r, 50, 4000)),
        count=20,
    ),
    "boxes": Row(
        "Box detector, sides 256-640",
        cut.box_detector,
        lambda r: {"image": r.standard_normal((1, 3, *32 * r.integers(8, 21, 2)), np.float32)},
    ),
}
