import contextlib
import os
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import symbind as mx
from benchmarks import (
    contenders,
    machine,
    restarts,
    symbolic,
    training_problems,
    training_truth,
    turns,
)
from benchmarks.heat import Standard, first_difference
from benchmarks.memory import most_live_bytes
from benchmarks.race import Race
from benchmarks.tables import duration
from benchmarks.worker import Worker, WorkerError
from symbind.compiler.schedule.memory import MemoryPlan, Placement

WANTED = {"a": np.ones(4), "b": np.full(4, 2.0), "rounding": np.full(4, 1e-9)}


@pytest.mark.parametrize(
    ("changes", "complaint"),
    [
        ({"a": np.full(4, 1.0001), "rounding": np.full(4, -1e-9)}, ""),
        ({"b": np.full(4, 2.2)}, "b is off by 1.0e-01"),
        ({"rounding": np.full(4, 1e-4)}, "rounding is off by 1.0e-01"),
        ({"a": np.array([1, 1, np.nan, 1])}, "a is off by nan"),
        ({"a": np.ones((1, 4))}, "a has the shapes (1, 4) and (4,)"),
        ({"c": np.ones(4)}, "only one has c"),
    ],
)
def test_results_are_compared_by_relative_error(changes, complaint):
    assert first_difference(WANTED | changes, WANTED, lambda name: 1e-3) == complaint


def scripted_worker(seconds, result):
    """Its one runner takes `seconds` to compute `result`, or crashes if that is None.

    A pair is its first result and its last.
    """
    first, last = result if isinstance(result, tuple) else (result, result)

    def call(function, *_):
        if result is None:
            raise WorkerError("crashed")
        return {
            "turns.enter": {"only": {"y": np.full(2, first)}},
            "turns.take_turn": [seconds],
            "turns.last_results": {"y": np.full(2, last)},
            "symbolic.flops": 1,
        }[function]

    return contextlib.nullcontext(SimpleNamespace(call=call))


BY_A_PEER = Standard(lambda name: 1e-3)
BY_TRUTH = Standard(lambda name: 1e-3, ("float64", {"y": np.ones(2)}), leeway=0.1)


@pytest.mark.parametrize(
    ("standard", "results", "cells", "passes"),
    [
        (BY_A_PEER, (1, 1, 1), ["1.00 s", "3.00 s", "2.00 s", "2.00x"], True),
        (BY_A_PEER, (1, 1, 9), ["1.00 s", "3.00 s", "differs", "3.00x"], True),
        (BY_A_PEER, (9, 1, 1), ["FAILED", "3.00 s", "2.00 s", "-"], False),
        (BY_A_PEER, (9, 1, 9), ["FAILED", "3.00 s", "differs", "-"], False),
        (BY_A_PEER, (1, None, 1), ["1.00 s", "FAILED", "2.00 s", "2.00x"], False),
        (BY_A_PEER, ((1, 9), 1, 1), ["FAILED", "3.00 s", "2.00 s", "-"], False),
        (BY_TRUTH, (9, 9, 9), ["FAILED", "differs", "differs", "-"], False),
        (BY_TRUTH, (1, 9, 1.05), ["1.00 s", "differs", "2.00 s", "2.00x"], True),
        (BY_TRUTH, (1.05, 1, 1), ["FAILED", "3.00 s", "2.00 s", "-"], False),
    ],
)
def test_a_race_fails_for_our_wrong_results_and_not_for_a_peers(
    monkeypatch, capsys, standard, results, cells, passes
):
    packages = "symbind", "torch", "mxnet"
    workers = dict(zip(packages, map(scripted_worker, (1, 3, 2), results), strict=True))
    monkeypatch.setattr(contenders, "Worker", workers.get)
    monkeypatch.setattr(machine, "fma_peak", lambda: 1)
    race = Race({"row": "Net"}, dict.fromkeys(packages, ""), str, lambda row: standard, 1.4, 1.0)
    assert race.run([contenders.Contender(name, name, "1") for name in packages], 1) == passes
    (row,) = (line for line in capsys.readouterr().out.splitlines() if line.startswith("| Net"))
    assert [cell.strip() for cell in row.split("|")[2:6]] == cells


def test_limits_follow_how_far_a_nudge_moves_each_result():
    truth = {"smooth": np.ones(4), "kinked": np.ones(4), "cancelled": np.zeros(4)}
    still = truth | {"smooth": np.full(4, 1 + 1e-5)}
    flipped = truth | {"kinked": np.full(4, 1.01)}
    found = training_truth.limits(truth, [(still, truth), (truth, flipped)])
    assert found == pytest.approx({"smooth": 1e-5, "kinked": 1e-2, "cancelled": 1.19e-4}, rel=1e-2)


def test_each_round_starts_symbind_on_an_empty_cache_and_then_on_the_same_one():
    def entries_found(contender, SYMBIND_CACHE_DIR=None):
        if SYMBIND_CACHE_DIR is None:
            return 7
        count = len(os.listdir(SYMBIND_CACHE_DIR))
        Path(SYMBIND_CACHE_DIR, "kernel").touch()
        return count

    entrants = [contenders.Contender(name, "python", "1") for name in ("symbind", "jax")]
    found = restarts.medians(entrants, 3, entries_found)
    assert found == {restarts.EMPTY: 0, restarts.WARM: 1, "JAX": 7}


def test_a_worker_carries_arrays_and_outlives_a_failed_request():
    array = np.arange(6, dtype=np.float32).reshape(2, 3).T
    with Worker() as worker:
        with pytest.raises(WorkerError, match="KeyError: 'absent'"):
            worker.call("turns.take_turn", "absent")
        returned = worker.call("training_problems.packed", {"x": array})
    np.testing.assert_array_equal(returned["x"], array, strict=True)


def test_live_bytes_leave_out_gaps_and_count_a_result_in_place_once():
    class Buffer:
        def __init__(self, nbytes):
            self.nbytes = nbytes

    placements = {
        Buffer(128): Placement(offset=0, first=0, last=1),
        Buffer(128): Placement(offset=0, first=1, last=2),
        Buffer(64): Placement(offset=512, first=1, last=1),
        Buffer(32): Placement(offset=128, first=2, last=2),
    }
    sizes = {buffer: buffer.nbytes for buffer in placements}
    assert most_live_bytes(MemoryPlan(placements, sizes, 576, [])) == 192


def test_flops_count_each_product_and_no_gradient_for_the_data(monkeypatch):
    monkeypatch.setenv("SYMBIND_TARGET", "ref")
    runner = symbolic.Training(mx, training_problems.problem("lenet", batch=1))
    monkeypatch.setattr(turns, "entered", lambda name: runner)
    first, others = 24 * 24 * 25 * 20, 8 * 8 * 25 * 20 * 50 + 800 * 500 + 500 * 10
    assert symbolic.flops() == 2 * (2 * first + 3 * others)


@pytest.mark.parametrize(
    ("seconds", "text"),
    [(5.29e-5, "52.9 µs"), (3.19e-4, "319 µs"), (9.996e-4, "1.00 ms"), (21.5, "21.50 s")],
)
def test_durations_keep_three_digits(seconds, text):
    assert duration(seconds) == text
