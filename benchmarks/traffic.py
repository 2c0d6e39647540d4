"""Times streams of requests of random shapes, on two cores, beside ONNX Runtime.

Each stream runs in a new process with warm caches, after four requests that are not timed. The exit
status is 1 if a contender fails, or if symbind's outputs differ or it misses a target.
"""

import itertools
import math
import os
import random
import statistics
import sys
from collections.abc import Sequence
from pathlib import Path

from benchmarks import contenders, llama_cpp, machine
from benchmarks import traffic_decoding as decoding
from benchmarks.contenders import Contender
from benchmarks.heat import FAILED, first_difference
from benchmarks.memory import megabytes
from benchmarks.tables import ABSENT, Table, duration, verdict
from benchmarks.traffic_rows import ROWS
from benchmarks.traffic_streams import CORES, UNTIMED, Stream
from benchmarks.worker import Worker, WorkerError

MEMORY = "memory"
MEMORY_SHAPES = [*itertools.product(range(1, 9), range(4, 129))]  # batch and length
CONTEXTS = (64, 2000)  # tokens in a language model's cache
LEAST_MEAN, LEAST_ROW = 1.15, 0.9
MOST_OF_PEERS_ERROR = 1.05  # One rounding that falls otherwise changes many later ones.
MOST_GROWTH, MOST_OF_LARGEST = 1.05, 2


class Differs(Exception):
    """symbind's answer to a request is not its peer's."""


def streams_of(name: str, entrants: Sequence[Contender], rounds: int, seed: int) -> list[Stream]:
    """For each contender, the stream of median length. symbind is the first."""

    def stream(contender: Contender, row: str = name) -> Stream:
        with Worker() as worker:
            path: Path = worker.call("traffic.model_of", row)
        with Worker(contender.python) as worker:
            return worker.call("traffic_streams.serve", contender.package, row, path, seed)

    stream(entrants[0])  # It fills the caches.
    heats = [list(map(stream, entrants)) for _ in range(rounds)]
    original = ROWS[name].original
    for at, contender in enumerate(entrants[1:], 1):
        exact = None if original is None else stream(contender, original)
        for heat in heats:
            if exact is None:
                check_alike(heat[0], heat[at], ROWS[name].tolerance)
            else:
                check_as_close(heat[0], heat[at], exact)
    return [sorted(runs, key=lambda x: x.total)[rounds // 2] for runs in zip(*heats, strict=True)]


def check_alike(ours: Stream, peer: Stream, tolerance: float) -> None:
    for at, results in enumerate(zip(ours.results, peer.results, strict=True)):
        if difference := first_difference(*results, lambda _: tolerance):
            raise Differs(f"in request {at}, {difference}")


def check_as_close(ours: Stream, peer: Stream, original: Stream) -> None:
    """Over the whole stream, by Euclidean distance."""
    check_alike(ours, original, math.inf)  # in their shapes, and with no NaN

    def error(stream: Stream) -> float:
        pairs = zip(stream.results, original.results, strict=True)
        return math.hypot(*(math.dist(a[name], b[name]) for a, b in pairs for name in b))

    if (found := error(ours)) > MOST_OF_PEERS_ERROR * (allowed := error(peer)):
        raise Differs(f"it is {found:.3g} from the float model, and its peer {allowed:.3g}")


def model_of(name: str) -> Path:
    return ROWS[name].model()


def compare_streams(
    names: Sequence[str], entrants: Sequence[Contender], rounds: int, seed: int
) -> bool:
    print(f"{machine.description()}; rounds: {rounds}.")
    titles = [each.title for each in entrants]
    headings = ["Requests", *titles, "Speed-up", *(f"Slowest, {x}" for x in titles), "Plans"]
    table = Table(["Model", *headings], [*(ROWS[name].title for name in names), "Geometric mean"])
    ratios, is_complete = [], True
    for name in names:
        row = ROWS[name]
        try:
            ours, *peers = streams = streams_of(name, entrants, rounds, seed)
        except (WorkerError, Differs) as error:
            print(f"{name} failed: {error}", file=sys.stderr)
            table.row(row.title, FAILED, *[""] * (len(headings) - 1))
            is_complete = False
            continue
        ratios += [peer.total / ours.total for peer in peers]
        table.row(
            row.title,
            str(row.count),
            *(duration(each.total) for each in streams),
            f"{ratios[-1]:.2f}x" if peers else ABSENT,
            *(duration(max(each.seconds)) for each in streams),
            f"{ours.plans} ({ours.timed_plans})",
        )
    if not ratios:
        return is_complete
    mean = statistics.geometric_mean(ratios)
    table.row("Geometric mean", *(f"{mean:.2f}x" if x == "Speed-up" else "" for x in headings))
    print("\nIn brackets are the plans that were made in the timed requests.")
    is_fast = mean >= LEAST_MEAN and min(ratios) >= LEAST_ROW
    target = f"a mean of {LEAST_MEAN}x, and no row under {LEAST_ROW}x"
    return verdict(target, is_complete and is_fast)


def compare_tokens(names: Sequence[str], entrants: Sequence[Contender]) -> bool:
    """Language models' speed after the prompt. Returns whether their answers are right."""
    bandwidth, has_llama = machine.memory_bandwidth(CORES), llama_cpp.is_installed()
    missing = "" if has_llama else " Missing: llama.cpp."
    print(f"\nTokens a second. The memory's bandwidth is {bandwidth / 1e9:.1f} GB/s.{missing}")
    headings = ["Context", *(each.title for each in entrants), "llama.cpp", "Of bandwidth"]
    table = Table(["Model", *headings], (ROWS[name].title for name in names))
    is_right = True
    for name, context in itertools.product(names, CONTEXTS):
        row, llama = ROWS[name], ABSENT
        try:
            with Worker() as worker:
                path: Path = worker.call("traffic.model_of", name)
                nbytes = worker.call("traffic_decoding.bytes_for_a_token", path, context)
            rates = _token_rates(entrants, path, context, row.tolerance)
            if has_llama and row.original:
                with Worker() as worker:
                    path = worker.call("llama_cpp.in_four_bits", decoding.SMOLLM2)
                    rate = worker.call(
                        "llama_cpp.token_rate", path, context, decoding.TOKENS, CORES
                    )
                llama = f"{rate:.0f}"
        except (WorkerError, Differs) as error:
            print(f"{name} failed: {error}", file=sys.stderr)
            table.row(row.title, f"{context:,}", FAILED, *[""] * (len(headings) - 2))
            is_right = False
            continue
        share = f"{rates[0] * nbytes / bandwidth:.0%}"
        table.row(row.title, f"{context:,}", *(f"{x:.0f}" for x in rates), llama, share)
    return is_right


def _token_rates(
    entrants: Sequence[Contender], path: Path, context: int, tolerance: float
) -> list[float]:
    streams = []
    for contender in entrants:
        with Worker(contender.python) as worker:
            streams.append(worker.call("traffic_streams.decode", contender.package, path, context))
        check_alike(streams[0], streams[-1], tolerance)
    return [len(each.seconds) / each.total for each in streams]


def compare_memory(shapes: Sequence[tuple[int, int]], seed: int) -> bool:
    path = model_of("minilm")

    def residents(stream: Sequence[tuple[int, int]]) -> list[int]:
        with Worker() as worker:
            return worker.call("traffic_streams.residents", path, stream)

    alone = max(residents([max(shapes)] * UNTIMED))
    found = residents(random.Random(seed).sample(shapes, len(shapes)))
    half, whole = max(found[: len(found) // 2]), max(found)
    figures = {
        "The largest shape alone": alone,
        f"The first {len(found) // 2:,} shapes": half,
        f"All {len(found):,} shapes": whole,
    }
    table = Table(["MiniLM", "Most resident", "Ratio"], figures)
    for title, nbytes in figures.items():
        table.row(title, megabytes(nbytes), f"{nbytes / alone:.2f}x")
    target = f"at most {MOST_OF_LARGEST}x, and {MOST_GROWTH - 1:.0%} more than in the first half"
    return verdict(target, whole <= min(MOST_OF_LARGEST * alone, MOST_GROWTH * half))


def main() -> int:
    options = contenders.parser_for(__doc__, [*ROWS, MEMORY], ["onnxruntime"], 1).parse_args()
    if hasattr(os, "sched_setaffinity"):  # The contenders' processes inherit it.
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:CORES])
    verdicts, seed = [], int(options.odd)
    if names := [name for name in options.only if name != MEMORY]:
        entrants = contenders.installed(options)
        verdicts.append(compare_streams(names, entrants, options.rounds, seed))
        if decoders := [name for name in names if ROWS[name].serve is decoding.generate]:
            verdicts.append(compare_tokens(decoders, entrants))
    if MEMORY in options.only:
        verdicts.append(compare_memory(MEMORY_SHAPES, seed))
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
