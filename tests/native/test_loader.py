"""The kernel cache, seen from new processes."""

import concurrent.futures
import platform
import sys
import uuid

import pytest

from symbind import MXNetError, native
from tests.processes import run_python

PROGRAM = """
    import ctypes, sys, threading
    from symbind import native

    def load():
        return native.load("def triple(x):\\n    return 3 * x", "triple", 1)

    threads = [threading.Thread(target=load) for _ in range(8)]
    [thread.start() for thread in threads]
    [thread.join() for thread in threads]
    triple = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)(load())
    print(triple(14), native.compile_count(), "numba" in sys.modules)
"""
COMPILED, LOADED = "42 1 False", "42 0 False"


def test_threads_compile_once_and_a_damaged_entry_costs_one_more_compile(tmp_path):
    def run():
        return run_python(PROGRAM, SYMBIND_CACHE_DIR=str(tmp_path))

    assert (run(), run()) == (COMPILED, LOADED)
    (entry,) = tmp_path.iterdir()
    whole = entry.read_bytes()
    for damaged in (whole[:-9], whole[:200] + bytes([whole[200] ^ 1]) + whole[201:]):
        entry.write_bytes(damaged)
        assert (run(), entry.read_bytes()[:32]) == (COMPILED, whole[:32])


def test_a_cache_that_cannot_be_written_costs_time_only(tmp_path):
    (tmp_path / "file").touch()
    assert run_python(PROGRAM, SYMBIND_CACHE_DIR=str(tmp_path / "file" / "cache")) == COMPILED


def test_processes_share_a_cache(tmp_path):
    with concurrent.futures.ThreadPoolExecutor(3) as pool:
        runs = [pool.submit(run_python, PROGRAM, SYMBIND_CACHE_DIR=str(tmp_path)) for _ in range(3)]
    assert {run.result() for run in runs} <= {COMPILED, LOADED}
    assert len(list(tmp_path.iterdir())) == 1


def test_a_function_that_needs_the_interpreter_is_refused():
    with pytest.raises(MXNetError, match="may raise or allocate"):
        native.load("def f(x):\n    if x:\n        raise ValueError\n    return 0", "f", 1)


@pytest.mark.parametrize("is_terminal", [True, False])
def test_a_terminal_alone_is_told_of_a_compile(is_terminal, capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: is_terminal)
    native.load(f"def f():\n    return 0  # {uuid.uuid4()}", "f", 0)
    assert ("compiling kernel" in capsys.readouterr().err) == is_terminal


@pytest.mark.skipif(platform.machine().lower() not in ("x86_64", "amd64"), reason="needs x86-64")
def test_features_that_a_virtual_machine_masks_are_not_used():
    program = """
        import llvmlite.binding as llvm
        from symbind.native import loader

        features = llvm.get_host_cpu_features()
        features.update({name: False for name in features if name.startswith(("avx512", "avx10"))})
        llvm.get_host_cpu_features = lambda: features
        llvm.get_host_cpu_name = lambda: "skylake-avx512"
        double = "define <16 x float> @f(<16 x float> %x) {%y = fadd <16 x float> %x, %x\\n"
        module = llvm.parse_assembly(double + "ret <16 x float> %y}")
        print(loader._target_machine().emit_assembly(module))
    """
    assembly = run_python(program)
    assert "addps" in assembly and "zmm" not in assembly


@pytest.mark.skipif(sys.platform == "win32", reason="JITLink is not used on Windows")
def test_arm_links_with_jitlink():
    program = """
        import ctypes, platform
        import llvmlite.binding as llvm
        from symbind import native

        create = llvm.create_lljit_compiler
        llvm.create_lljit_compiler = lambda **how: print(how["use_jit_link"]) or create(**how)
        platform.machine = lambda: "aarch64"
        log = native.load("import math\\ndef f(x):\\n    return int(math.log(x) + 0.5)", "f", 1)
        print(ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)(log)(27))
    """
    assert run_python(program).split() == ["True", "3"]
