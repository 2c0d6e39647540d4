"""The processes that compile."""

import ctypes
import os
import sys
import uuid

import pytest

from symbind import MXNetError, native
from symbind.compiler.cpu.usual import usual_kernels
from symbind.native import compilers, shipped
from symbind.runtime.prebuild import MACHINES, prebuilt_functions
from tests.processes import run_script

posix = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork and POSIX signals")

PRELUDE = """if True:
        import ctypes, logging, os, signal, sys, threading
        from symbind import native
        from symbind.native import compilers, early

        def times(factor, first=""):
            return f"{first}\\ndef f(x):\\n    return {factor} * x", "f", 1

        def run(function):
            return ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)(native.load(*function))(1)
"""


def printed(program, cache, **environment):
    done = run_script(PRELUDE + program, SYMBIND_CACHE_DIR=str(cache), **environment)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.split()


def unseen(first=""):
    return f"{first}\ndef f():\n    return 7  # {uuid.uuid4()}", "f", 0


def test_numba_s_log_settings_and_stack_stay_out_of_the_script(tmp_path):
    program = """
        logging.basicConfig(level=logging.DEBUG)
        threading.stack_size(64 << 10)
        first = "from symbind.native.intrinsics import helper\\nsame = helper(lambda x: x)"
        work = lambda: print(run(times("same(3)", first)), "numba" in sys.modules)
        threading.Thread(target=work).start()
    """
    settings = {"NUMBA_DISABLE_JIT": "1", "NUMBA_OPT": "0", "NUMBA_DUMP_IR": "1"}
    assert printed(program, tmp_path, **settings) == ["3", "False"]


def test_many_functions_get_more_processes_and_few_do_not(tmp_path):
    program = """
        native.loader._expected[:] = [lambda: [times(0)]]
        for count in (2, 12):
            native.load_all(times(factor + 1) for factor in range(count))
            print(len(compilers._running), native.compile_count())
        print(sum(run(times(factor)) for factor in range(13)), native.compile_count())
    """
    assert printed(program, tmp_path, SYMBIND_NUM_THREADS="2") == ["1", "3", "2", "13", "78", "13"]


@posix
def test_ctrl_c_and_a_fork_in_a_compile_break_nothing(tmp_path):
    program = """
        def forked():
            if not (child := os.fork()):
                os._exit(run(times(5)))
            return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])

        def interrupt(*_):
            (thread := threading.Thread(target=lambda: print(forked(), flush=True))).start()
            thread.join()
            raise KeyboardInterrupt

        signal.signal(signal.SIGINT, interrupt)
        try:
            run(times(1, f"import os, time; os.kill({os.getpid()}, 2); time.sleep(600)"))
        except KeyboardInterrupt:
            print(len(compilers._running), run(times(2)))
    """
    assert printed(program, tmp_path) == ["5", "0", "2"]


def test_a_new_cache_is_filled_ahead_with_what_is_then_wanted(tmp_path):
    program = """
        native.loader._expected.clear()
        native.anticipate([times(2), times(3), times(5, "raise ValueError"), times(4)])
        [thread.join() for thread in threading.enumerate() if thread.daemon]
        print(len(early._begun), len(compilers._running))
        compilers.compile_object = None
        print(run(times(2)), run(times(4)), len(os.listdir(os.environ["SYMBIND_CACHE_DIR"])))
    """
    cold, warm = (printed(program, tmp_path, SYMBIND_NUM_THREADS="2") for _ in range(2))
    assert (cold, warm) == (["4", "2", "2", "4", "2"], ["0", "0", "2", "4", "2"])


@posix
def test_a_fork_or_an_exit_waits_for_no_early_work(tmp_path):
    mark = str(tmp_path / "begun")
    program = f"""
        import time
        native.loader._expected.clear()
        once = "if not os.path.exists({mark!r}): os.mkdir({mark!r}), waiting(os.getppid())"
        waiting = "def waiting(parent):\\n    while os.getppid() == parent: time.sleep(0.05)"
        function = times(6, "\\n".join(["import os, time", waiting, once]))
        native.anticipate([function])
        while not os.path.exists({mark!r}):
            time.sleep(0.05)
        if not (child := os.fork()):
            os._exit(run(function))
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    """
    assert printed(program, tmp_path / "cache", PYTHONWARNINGS="ignore") == ["6"]


def test_a_program_without_an_interpreter_compiles_by_itself(tmp_path):
    program = """
        sys.executable = sys.exec_prefix = "absent"
        print(run(times(3)), "numba" in sys.modules)
    """
    assert printed(program, tmp_path) == ["3", "True"]
    assert printed(program, tmp_path) == ["3", "False"]


def test_a_program_that_embeds_python_finds_the_interpreter(monkeypatch):
    own = sys.executable
    monkeypatch.setattr(sys, "executable", "/usr/bin/uwsgi")
    assert sys.platform == "win32" or os.path.samefile(compilers._interpreter(), own)


def test_a_process_that_dies_is_replaced_once(tmp_path):
    mark = str(tmp_path / "died")
    first = f"import os\nif not os.path.exists({mark!r}):\n    os.mkdir({mark!r}), os._exit(1)"
    assert ctypes.CFUNCTYPE(ctypes.c_int64)(native.load(*unseen(first)))() == 7
    assert os.path.exists(mark)


def test_an_import_that_the_key_would_miss_is_refused():
    with pytest.raises(MXNetError, match=r"symbind\.formats only at the top"):
        native.load(*unseen("if True:\n    import symbind.formats"))


def test_prebuilt_bitcode_spares_the_source_and_a_bad_file_costs_only_time(tmp_path):
    program = f"""
        from pathlib import Path
        native.shipped.FOLDER = Path({str(tmp_path / "prebuilt")!r})
        first = "import os; FACTOR = int(os.environ['FACTOR'])"
        functions = times("FACTOR", first), times("-FACTOR", first)
        os.environ["FACTOR"] = "2"
        native.prebuild(functions)
        path = native.shipped._path(functions[1], native.loader._triple(), "bc")
        path.write_bytes(b"a later LLVM's")
        os.environ["FACTOR"] = "3"
        print(*map(run, functions))
    """
    assert printed(program, tmp_path) == ["2", "-3"]


@pytest.mark.skipif(not native.host_features() >= shipped._COMMON_FEATURES, reason="needs AVX2")
def test_prebuilt_machine_code_runs_only_where_the_processor_has_its_features(tmp_path):
    program = f"""
        from pathlib import Path
        native.shipped.FOLDER = Path({str(tmp_path / "prebuilt")!r})
        native.prebuild([times(2), times(3)], finished=[times(2), times(3)])
        print(run(times(2)), native.compile_count(), len(compilers._running))
        features = native.host_features() - {{"fma"}}
        native.loader.host_features = lambda: features
        print(run(times(3)), native.compile_count())
    """
    assert printed(program, tmp_path) == ["2", "0", "0", "3", "1"]


def test_the_wheel_prebuilds_the_engine_and_the_usual_kernels():
    prebuilt = prebuilt_functions()
    assert {"drive", "serve", "convolve", "run_routine"} <= {name for _, name, _ in prebuilt}
    assert {each for machine in MACHINES for each in usual_kernels(machine)} <= set(prebuilt)
