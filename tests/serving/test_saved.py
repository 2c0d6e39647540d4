"""Saved programs: a later session answers from the cache, and no fault there changes an answer."""

import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest

import symbind as mx
from symbind import cli
from symbind import onnxruntime as ort
from symbind._served import plain
from symbind.base.settings import cache_folder
from symbind.native import cache
from symbind.runtime.planner import Planner
from tests.formats.onnx.graphs import model, normal
from tests.processes import run_python

DENSE = "(float[batch,160] x) => (float[batch,120] y) { y = MatMul(x, w) }"
SUM = "(float[batch,160] x, int64[1] axes) => (float[?,?] y) { y = ReduceSum(x, axes) }"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """A cache with no saved model. Kernels stay in the usual one, where they are kept for long."""
    usual, own = cache_folder(), tmp_path / "cache"

    def in_usual(function):
        def call(*arguments):
            with monkeypatch.context() as patch:
                patch.setenv("SYMBIND_CACHE_DIR", str(usual))
                return function(*arguments)

        return call

    for name in ("_load_cached", "_compile_all"):
        monkeypatch.setattr(mx.native.loader, name, in_usual(getattr(mx.native.loader, name)))
    monkeypatch.setenv("SYMBIND_CACHE_DIR", str(own))
    monkeypatch.delenv("SYMBIND_TARGET", raising=False)
    return own


@pytest.fixture
def plans(monkeypatch):
    """Grows by one for each program that is planned."""
    found, compile_ = [], Planner._compile
    monkeypatch.setattr(Planner, "_compile", lambda *given: found.append(1) or compile_(*given))
    return found


def write(path, text=DENSE, seed=0, external=False):
    """In place, and with the times that the files had."""
    proto = model(text)
    proto.graph.initializer.append(onnx.numpy_helper.from_array(normal(160, 120, seed=seed), "w"))
    (new := path.parent / "new").mkdir()
    onnx.save(proto, new / path.name, save_as_external_data=external, location="weights")
    for file in new.iterdir():
        old = path.with_name(file.name)
        status = (old if old.exists() else file).stat()
        old.write_bytes(file.read_bytes())
        os.utime(old, ns=(status.st_atime_ns, status.st_mtime_ns))
    shutil.rmtree(new)
    return path


def answer(session, rows=5, **others):
    (y,) = session.run(None, {"x": normal(rows, 160), **others})
    session._served.finish_saving()
    return y


def assert_right(y, seed=0):
    np.testing.assert_allclose(y, normal(len(y), 160) @ normal(160, 120, seed=seed), atol=1e-3)


@pytest.fixture
def path(tmp_path):
    return write(tmp_path / "model.onnx")


def test_a_saved_program_serves_its_family_to_the_bit(path, plans):
    fresh = ort.InferenceSession(path.read_bytes())
    expected = {rows: fresh.run(None, {"x": normal(rows, 160)})[0] for rows in (5, 3, 40, 9)}
    answer(cold := ort.InferenceSession(path))
    plans.clear()
    warm = ort.InferenceSession(path)
    for session in (warm, cold):
        for rows, y in expected.items():
            assert answer(session, rows).tobytes() == y.tobytes()
    assert not plans and "Saved program" in warm.explain()
    assert (warm.get_inputs(), warm.get_outputs()) == (fresh.get_inputs(), fresh.get_outputs())
    assert warm.get_modelmeta() == fresh.get_modelmeta()
    with ThreadPoolExecutor(4) as pool:
        for rows, y in zip(
            [*expected] * 20, pool.map(lambda n: answer(warm, n), [*expected] * 20), strict=True
        ):
            assert y.tobytes() == expected[rows].tobytes()


def test_a_warm_session_checks_its_feed(path, plans):
    answer(ort.InferenceSession(path))
    warm = ort.InferenceSession(path)
    assert_right(warm.run(None, {"x": normal(4, 160).tolist()})[0])
    assert len(plans) == 1
    for feed in ({"x": normal(4, 159)}, {"x": normal(160)}, {"z": normal(4, 160)}, {}):
        with pytest.raises(ort.capi.onnxruntime_pybind11_state.InvalidArgument):
            warm.run(None, feed)


@pytest.mark.parametrize("external", [False, True])
def test_an_overwritten_model_reaches_new_sessions_only(tmp_path, external):
    path = write(tmp_path / "model.onnx", external=external)
    unused, cold = ort.InferenceSession(path), ort.InferenceSession(path)
    answer(cold)
    warm = ort.InferenceSession(path)
    write(path, seed=1, external=external)
    assert_right(answer(unused))
    assert_right(answer(ort.InferenceSession(path)), seed=1)
    for file in (path, tmp_path / "weights"):
        file.write_bytes(b"")
    for session in (cold, warm):
        for rows in (5, 0, 1, 3000):
            assert_right(answer(session, rows))


@pytest.mark.parametrize("place", [0, 0.3, 0.6, 0.999, 1, "cut", "gone"])
@pytest.mark.parametrize("entry", ["*.model", "*.0"])
def test_damage_costs_only_time(path, folder, plans, entry, place):
    answer(ort.InferenceSession(path))
    (file,) = folder.glob(entry)
    content = bytearray(file.read_bytes())
    file.unlink()
    if place == "cut":
        file.write_bytes(content[: len(content) // 2])
    elif place != "gone":
        content[round(place * (len(content) - 1))] ^= 0x40
        file.write_bytes(content)
    for _ in range(2):
        plans.clear()
        session = ort.InferenceSession(path)
        for rows in (5, 0):
            assert_right(answer(session, rows))
    assert len(plans) <= 1  # It is mended. An empty batch has nothing to save.


def test_options_and_deciding_values_have_programs_of_their_own(tmp_path, plans):
    path, x = write(tmp_path / "model.onnx", SUM), normal(5, 160)
    for _ in range(2):
        plans.clear()
        session = ort.InferenceSession(path)
        for axis in (1, 0, 1):
            y = answer(session, axes=np.array([axis]))
            np.testing.assert_allclose(y, x.sum(axis, keepdims=True), atol=1e-4)
    assert not plans
    options = ort.SessionOptions()
    options.add_free_dimension_override_by_name("batch", 7)
    assert ort.InferenceSession(path, options).get_inputs()[0].shape == [7, 160]


@pytest.mark.parametrize("longest_item", [10**9, -1])
def test_a_failed_run_leaves_a_saved_program_usable(tmp_path, plans, monkeypatch, longest_item):
    monkeypatch.setattr("symbind.engine.task_graph._LONGEST_ITEM_NS", longest_item)
    text = "(int64[batch] at) => (float[batch,120] y) { y = Gather(w, at) }"
    path, at = write(tmp_path / "model.onnx", text), np.array([3, 159])
    (cold := ort.InferenceSession(path)).run(None, {"at": at})
    cold._served.finish_saving()
    warm = ort.InferenceSession(path)
    with pytest.raises(mx.MXNetError, match="y: "):
        warm.run(None, {"at": at + 1})
    np.testing.assert_array_equal(warm.run(None, {"at": at})[0], normal(160, 120)[at])
    mx.nd.waitall()
    assert len(plans) == 1


def test_a_saved_program_draws_new_random_numbers(tmp_path):
    text = "(float[batch,160] x) => (float[batch,160] y) { y = RandomUniformLike(x) }"
    path = write(tmp_path / "model.onnx", text)
    first, second = (answer(ort.InferenceSession(path)) for _ in range(2))
    assert not np.array_equal(first, second)


def test_a_cache_without_room_costs_only_time(path, folder, monkeypatch):
    monkeypatch.setattr("symbind._served.shelf.cache_bytes", lambda: 1000)
    session = ort.InferenceSession(path)
    assert_right(answer(session))
    assert_right(answer(session, 1))
    assert not list(folder.glob("*.*"))


@pytest.mark.parametrize("row", [["os:getcwd"], ["function", "os:getcwd"]])
def test_plain_data_names_only_what_is_listed(row):
    with pytest.raises(plain.NotPlain):
        plain.from_plain(np.frombuffer(json.dumps([row]).encode(), np.uint8), None)


def test_all_that_is_listed_exists():
    for listed in (plain.CLASSES, plain.FUNCTIONS):
        assert {plain._name_of(plain._named(name, listed), listed) for name in listed} == listed


@pytest.mark.parametrize("flags", [[], ["--backend"]])
def test_compile_fills_a_cache_that_is_then_only_read(path, plans, monkeypatch, capsys, flags):
    assert cli.main(["compile", str(path), "--dim", "batch=1:50", *flags]) == 0
    assert "Saved x (1, 160)\nSaved x (50, 160)" in capsys.readouterr().out
    plans.clear()
    monkeypatch.setattr(cache, "store", None)
    feed = {"x": normal(17, 160)}
    (y,) = (
        mx.onnx.backend.run_model(path, feed)
        if flags
        else ort.InferenceSession(path).run(None, feed)
    )
    assert_right(y)
    assert not plans


def test_a_script_that_just_ends_spares_the_next_one_onnx_and_the_operators(path, monkeypatch):
    monkeypatch.undo()
    program = """
        import sys, numpy, symbind.onnxruntime as ort
        y, = ort.InferenceSession(sys.argv[1]).run(None, {"x": numpy.ones((3, 160), "f")})
        heavy = "onnx numba networkx symbind.ops.onnx symbind.ops.mxnet symbind.symbol".split()
        print(y.sum(), sorted(sys.modules.keys() & heavy))
    """
    first, second = (run_python(program, str(path), SYMBIND_TARGET="cpu") for _ in range(2))
    assert second == f"{first.split()[0]} []"
