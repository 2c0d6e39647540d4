"""From before the import to an ONNX model's first answer, in new processes, beside ONNX Runtime."""

import statistics
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks import contenders, restarts
from benchmarks.contenders import OURS, Contender
from benchmarks.tables import duration, print_beside, verdict
from benchmarks.traffic_rows import from_pytorch, from_wheel
from benchmarks.turns import Arrays

PEER = contenders.TITLES["onnxruntime"]
WARM_TIME, WARM_MEMORY, COLD_TIME = 0.7, 0.8, 3.0  # for BERT-base, of ONNX Runtime's
SILERO_SECONDS = 0.3
_TOLERANCE = 1e-3


class Case(NamedTuple):
    title: str
    path: Path
    feed: Arrays


class Figures(NamedTuple):
    seconds: dict[str, float]
    peaks: dict[str, float]


def bert(odd: bool) -> Case:
    shape = (3, 37) if odd else (1, 128)
    ids = np.random.default_rng(0).integers(10_000, size=shape)
    feed = {"input_ids": ids, "attention_mask": np.ones_like(ids)}
    return Case(f"BERT-base, {shape[0]}x{shape[1]}", from_pytorch("bert"), feed)


def silero(odd: bool) -> Case:
    batch = 3 if odd else 1
    feed = {
        "input": np.random.default_rng(0).standard_normal((batch, 576), np.float32),
        "state": np.zeros((2, batch, 128), np.float32),
        "sr": np.array(16000),
    }
    path = from_wheel("silero-vad==6.3", "silero_vad/data/silero_vad.onnx")
    return Case(f"Silero, {batch}x576", path, feed)


def measure(
    case: Case, entrants: Sequence[Contender], rounds: int, is_warm: bool, **environment: str
) -> Figures:
    """Prints the medians. Every answer must agree with the last contender's."""
    ours = restarts.WARM if is_warm else restarts.EMPTY
    samples: dict[str, list[tuple[float, int, np.ndarray]]] = {}

    def answer(contender: Contender, cache: Path) -> tuple[float, int, np.ndarray]:
        module = "symbind.onnxruntime" if contender.package == OURS else contender.package
        request = "fresh.first_answer", module, str(case.path), case.feed
        settings = {"SYMBIND_CACHE_DIR": str(cache), "ORT_DISABLE_TELEMETRY": "1", **environment}
        return restarts.in_new_process(contender.python, *request, **settings)

    with tempfile.TemporaryDirectory() as folder:
        if is_warm:
            answer(entrants[0], Path(folder))
        for _ in range(rounds):
            for each in entrants:
                with tempfile.TemporaryDirectory() as empty:
                    found = answer(each, Path(folder if is_warm else empty))
                samples.setdefault(ours if each.package == OURS else each.title, []).append(found)
    *_, (*_, (*_, expected)) = samples.values()
    for *_, y in samples[ours]:
        np.testing.assert_allclose(y, expected, atol=_TOLERANCE * np.abs(expected).max())
    figures = Figures(*(_medians(samples, column) for column in range(2)))
    print_beside(PEER, figures.seconds, [case.title, "Import to first answer"], duration)
    print_beside(PEER, figures.peaks, [case.title, "Peak memory"], lambda n: f"{n / 1e6:.0f} MB")
    return figures


def _medians(samples: Mapping[str, Sequence[tuple]], column: int) -> dict[str, float]:
    return {name: statistics.median(x[column] for x in found) for name, found in samples.items()}


def compare_warm_bert(entrants: Sequence[Contender], rounds: int, odd: bool) -> bool:
    seconds, peaks = measure(bert(odd), entrants, rounds, is_warm=True)
    return PEER not in seconds or verdict(
        f"at most {WARM_TIME}x the time, and {WARM_MEMORY}x the memory",
        seconds[restarts.WARM] <= WARM_TIME * seconds[PEER]
        and peaks[restarts.WARM] <= WARM_MEMORY * peaks[PEER],
    )


def compare_warm_silero(entrants: Sequence[Contender], rounds: int, odd: bool) -> bool:
    seconds, _ = measure(silero(odd), entrants, rounds, is_warm=True)
    return verdict(f"at most {SILERO_SECONDS} s", seconds[restarts.WARM] <= SILERO_SECONDS)


def compare_cold_bert(entrants: Sequence[Contender], rounds: int, odd: bool) -> bool:
    seconds, _ = measure(bert(odd), entrants, rounds, is_warm=False, **restarts.as_installed())
    return PEER not in seconds or verdict(
        f"at most {COLD_TIME}x the time", seconds[restarts.EMPTY] <= COLD_TIME * seconds[PEER]
    )
