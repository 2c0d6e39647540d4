"""A cache that is fed back grows in place, and yet each array acts as if it were a copy."""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
from numpy.testing import assert_array_equal

import symbind as mx
from symbind import onnxruntime as ort
from symbind.runtime import caches
from symbind.runtime.direct import DirectProgram
from symbind.runtime.session import Session
from tests.formats.onnx.graphs import model, normal

DECODER = """
(float[b,2,n,3] keys, float[b,2,3,n] values, float[b,2,m,3] x, int64 index)
 => (float[b,2,?,3] more_keys, float[b,2,3,?] more_values, float[b,2,3] y) {
    twice = Add(x, x)
    more_keys = Concat<axis=2>(keys, twice)
    turned = Transpose<perm=[0,1,3,2]>(x)
    more_values = Concat<axis=3>(values, turned)
    products = MatMul(more_values, more_keys)
    y = Gather<axis=2>(products, index)
}"""

in_place = pytest.mark.skipif(not caches._can_see_writes(), reason="it needs Linux's page map")


@pytest.fixture(autouse=True)
def of_any_size(monkeypatch):
    monkeypatch.setattr(caches, "LEAST_BYTES", 0)
    monkeypatch.delenv("SYMBIND_TARGET", raising=False)


@pytest.fixture
def files(monkeypatch):
    """Grows by one each time that a cache is moved to a new file."""
    found, make = [], caches._File.__init__
    monkeypatch.setattr(caches._File, "__init__", lambda *given: found.append(1) or make(*given))
    return found


@pytest.fixture(scope="module")
def session():
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("SYMBIND_TARGET", raising=False)
        return ort.InferenceSession(model(DECODER).SerializeToString())


def step(session, cache, seed=0, rows=1, index=0):
    """Checks one call, on whole numbers so that its sums are exact, and gives the next cache."""
    keys, values = (x.copy() for x in cache)
    x = np.random.default_rng([seed, keys.size]).integers(9, size=(2, 2, rows, 3)).astype("f4")
    feed = {"keys": cache[0], "values": cache[1], "x": x, "index": np.array(index)}
    *present, y = session.run(None, feed)
    assert_array_equal(present[0], np.concatenate([keys, x + x], 2))
    assert_array_equal(present[1], np.concatenate([values, x.swapaxes(2, 3)], 3))
    assert_array_equal(y, (present[1] @ present[0])[:, :, index])
    return present


def history(session, steps=caches.PATIENCE + 2, length=300):
    found = [[np.ones((2, 2, length, 3), "f4"), np.ones((2, 2, 3, length), "f4")]]
    for _ in range(steps):
        found.append(step(session, found[-1]))
    return found


def copies(held):
    return [x.copy() for cache in held for x in cache]


def assert_unchanged(held, expected):
    for found, wanted in zip(copies(held), expected, strict=True):
        assert_array_equal(found, wanted)


@in_place
def test_it_moves_only_when_its_length_has_doubled(session, files):
    cache = history(session, 0, length=1)[0]
    for rows in [1] * 30 + [3, 2] * 20:
        cache = step(session, cache, rows=rows)
    assert cache[0].shape[2] == 131
    assert len(files) == 4  # at the lengths 10, 20, 41 and 84
    assert session._served.plan_count == 1


@in_place
def test_a_saved_program_appends_in_place_too(tmp_path, files):
    onnx.save(model(DECODER), path := tmp_path / "decoder.onnx")
    history(first := ort.InferenceSession(path), 1)
    assert first._served.finish_saving()
    history(later := ort.InferenceSession(path), 12)
    assert later._served._planning is None
    assert len(files) == 1


def test_older_caches_stay_as_they_were_and_can_be_continued(session):
    expected = copies(held := history(session, caches.PATIENCE + 5))
    for cache in (held[-1], held[-1], held[-2], [held[-1][0], held[-1][1] + 1]):
        for _ in range(caches.PATIENCE + 2):
            held.append(cache := step(session, cache, seed=len(held)))
            expected += copies([cache])
    assert_unchanged(held, expected)


@pytest.mark.parametrize("which", [0, 1])
@pytest.mark.parametrize("place", [0, -1])
def test_a_write_reaches_the_next_call_and_no_other_array(session, which, place):
    *older, newest = history(session)
    expected = copies(older)
    newest[which].flat[place] = 77
    older.append(step(session, newest))
    expected += copies(older[-1:])
    newest[which][:] = 0
    assert_unchanged(older, expected)


def test_a_write_to_an_older_cache_does_not_reach_a_newer(session):
    *_, older, newest = history(session)
    expected = copies([newest])
    older[0][:] = 77
    assert_unchanged([newest], expected)
    step(session, newest)


@pytest.mark.parametrize(
    "change",
    [
        lambda keys, values: (keys[:, :, :-2], values[..., :-2]),
        lambda keys, values: (keys, values[::-1]),
        lambda keys, values: (keys, keys.swapaxes(2, 3)),
    ],
    ids=["cropped", "reordered", "transposed"],
)
def test_other_views_of_the_newest_cache(session, change):
    expected = copies(held := history(session))
    step(session, change(*held[-1]))
    assert_unchanged(held, expected)


def test_threads_may_continue_one_cache_at_once(session):
    cache = history(session)[-1]
    with ThreadPoolExecutor(4) as threads:
        found = list(threads.map(lambda seed: step(session, cache, seed), range(8)))
    assert len({keys.tobytes() for keys, _ in found}) == 8


def test_a_call_that_fails_can_be_repeated(session):
    expected = copies(held := history(session))
    with pytest.raises(ort.capi.onnxruntime_pybind11_state.Fail):
        step(session, held[-1], seed=1, index=3)
    step(session, held[-1])
    assert_unchanged(held, expected)


@in_place
def test_a_forked_process_does_not_append_to_its_parents_file(session, monkeypatch):
    cache = history(session)[-1]
    assert not cache[0].flags.owndata
    monkeypatch.setattr(os, "getpid", lambda: -1)
    assert step(session, cache)[0].flags.owndata


@in_place
def test_few_files_are_open_however_many_caches_are_held(session):
    before = len(os.listdir("/proc/self/fd"))
    held = history(session, 2 * caches.MOST_MAPPINGS)
    assert len(os.listdir("/proc/self/fd")) <= before + caches.MOST_MAPPINGS + 2
    del held
    assert len(os.listdir("/proc/self/fd")) <= before


@pytest.mark.parametrize("name", ["__init__", "snapshot"])
def test_it_is_copied_if_the_system_refuses_a_file(session, monkeypatch, name):
    def refuse(*_):
        raise OSError("Too many open files")

    monkeypatch.setattr(caches._File, name, refuse)
    assert all(x.flags.owndata for x in history(session)[-1])


def test_the_address_of_a_value_is_that_of_adjacent_elements(session):
    keys, _ = history(session)[-1]
    binding = session.io_binding()
    value = ort.OrtValue(keys)
    binding.bind_input("keys", "cpu", 0, keys.dtype, keys.shape, value.data_ptr())
    assert_array_equal(binding._inputs["keys"], keys)


def test_a_cache_can_be_fed_back_by_its_address(session):
    binding = session.io_binding()
    for name, x in zip(("keys", "values"), history(session)[-1], strict=True):
        binding.bind_input(name, "cpu", 0, x.dtype, list(x.shape), x.ctypes.data)
        assert_array_equal(binding._inputs[name], x)


def test_a_value_stays_bound_when_its_address_is_taken(session):
    keys, values = history(session)[-1]
    binding = session.io_binding()
    binding.bind_ortvalue_input("keys", value := ort.OrtValue(keys))
    for name, x in {"values": values, "x": np.zeros((2, 2, 1, 3), "f4"), "index": 0}.items():
        binding.bind_cpu_input(name, np.asarray(x))
    binding.bind_output("more_keys")
    value.data_ptr()
    value.update_inplace(np.zeros(keys.shape, "f4"))
    session.run_with_iobinding(binding)
    assert not binding.copy_outputs_to_cpu()[0].any()


@pytest.mark.parametrize("pieces", ["x, past", "past, x, past"])
def test_only_a_past_that_comes_first_and_once_is_appended_to(files, pieces):
    text = f"(float[2,n] past, float[2,1] x) => (float[2,?] y) {{ y = Concat<axis=1>({pieces}) }}"
    session = ort.InferenceSession(model(text).SerializeToString())
    past = np.zeros((2, 1), "f4")
    for number in range(caches.PATIENCE + 2):
        feed = {"past": past, "x": np.full((2, 1), number, "f4")}
        (past,) = session.run(None, feed)
        assert_array_equal(past, np.hstack([feed[name] for name in pieces.split(", ")]))
    assert not files


def test_parts_that_grow_at_different_rates_are_not_moved_at_each_call(files):
    text = """(float[n] a, float[m] b, float[1] x) => (float[?] more_a, float[?] more_b) {
        more_a = Concat<axis=0>(a, x)
        more_b = Concat<axis=0>(b, x, x)
    }"""
    session = ort.InferenceSession(model(text).SerializeToString())
    a = b = x = np.ones(1, "f4")
    for _ in range(20):
        a, b = session.run(None, {"a": a, "b": b, "x": x})
    assert (a.sum(), b.sum(), len(files)) == (21, 41, 0)


@in_place
def test_a_program_that_has_no_room_to_spare_seldom_asks_for_a_file(session, files, monkeypatch):
    monkeypatch.setattr(DirectProgram, "with_spare_rows", lambda *_: None)
    history(session, 3 * caches.PATIENCE + 1)
    assert len(files) == 3


def test_on_the_engine_a_present_is_plain_at_every_size():
    joined = mx.sym.concat(mx.sym.var("past"), mx.sym.var("x") + 1, dim=1)
    session = Session(mx.sym.Group([joined, joined, joined * 2]).ports, {}, target="cpu")
    for length, rows in ((5, 3), (1, 1), (40, 2), (0, 2)):
        past, x = normal(2, length, 3), normal(2, rows, 3)
        expected = np.concatenate([past, x + 1], 1)
        assert_array_equal(session.run({"past": past, "x": x}), [expected, expected, 2 * expected])
    assert session.plan_count == 2
