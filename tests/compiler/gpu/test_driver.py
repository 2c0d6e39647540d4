"""The real numba-cuda, over the stand-in for CUDA's driver that is in libcuda.c."""

import os
import shutil
import subprocess
import sys
import textwrap
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement

import symbind as mx
from symbind.compiler.gpu import drivers
from tests.processes import ROOT, run_script

PRELUDE = """
import atexit, ctypes, logging, os, time
{first}
import numpy as np, symbind as mx

def counted(name, device=0):
    return (ctypes.c_long * 2).in_dll(ctypes.CDLL("libcuda.so.1"), name)[device]
"""


@pytest.fixture(scope="module")
def printed(tmp_path_factory):
    if not drivers.is_installed() or drivers.is_simulated():
        pytest.skip("needs the extra `cuda`, without its simulator: see `make test-gpu`")
    if sys.platform != "linux" or not shutil.which("cc"):
        pytest.skip("needs Linux and a C compiler")
    header = next(path for site in sys.path for path in Path(site).glob("nvidia/*/include/cuda.h"))
    library = tmp_path_factory.mktemp("driver") / "libcuda.so.1"
    build = ["cc", "-shared", "-fPIC", f"-Wl,-soname,{library.name}", f"-I{header.parent}"]
    subprocess.run([*build, Path(__file__).with_name("libcuda.c"), "-o", library], check=True)
    folders = os.pathsep.join(filter(None, [str(library.parent), os.getenv("LD_LIBRARY_PATH")]))

    def run(program, first="", **environment):
        done = run_script(
            PRELUDE.format(first=first) + textwrap.dedent(program),
            LD_LIBRARY_PATH=folders,
            NUMBA_CUDA_DRIVER=str(library),
            SYMBIND_TARGET="",
            **environment,
        )
        assert (done.returncode, done.stderr[-2000:]) == (0, "")
        return done.stdout.split()

    return run


def test_kernels_compile_quietly_and_launch_on_their_own_device(printed):
    program = """
        import threading
        threading.stack_size(128 << 10)
        x = mx.sym.var("x")
        left, right = (mx.sym.FullyConnected(x, num_hidden=8) for _ in range(2))
        executor = mx.sym.dot(left, right).simple_bind(mx.gpu(1), x=(8, 8), grad_req="null")
        executor.forward()[0].wait_to_read()
        print(mx.context.num_gpus(), counted("launches", 0), counted("launches", 1) > 1)
        print(counted("waits_for_events") > 0)
    """
    settings = {"MXNET_GPU_WORKER_NSTREAMS": "2", "NUMBA_DISABLE_JIT": "1"}
    debug = "logging.basicConfig(level=logging.DEBUG)"
    assert printed(program, debug, **settings) == ["2", "0", "True", "True"]


def test_copies_and_the_memory_that_the_driver_counts(printed):
    program = """
        def used():
            mx.nd.waitall()
            free, total = mx.context.gpu_memory_info(1)
            return (total - free) >> 20

        x = mx.nd.array(np.arange(1 << 20), mx.gpu(1))
        print(used(), (x.copyto(mx.gpu(0)).copyto(mx.cpu()).asnumpy() == x.asnumpy()).all())
        del x
        print(used())
        mx.gpu(0).empty_cache(), mx.gpu(1).empty_cache()
        print(used(), counted("allocated_bytes"), flush=True)
        if not os.fork():
            try:
                mx.nd.zeros(3, mx.gpu(0))
            except mx.MXNetError as error:
                print("spawn" in str(error), flush=True)
            os._exit(0)
        os.wait()
    """
    assert printed(program) == ["4", "True", "8", "0", "0", "True"]


def test_pending_work_and_exit_handlers_keep_their_memory_and_streams(printed):
    program = """
        arrays = [mx.nd.array(np.full(2000, at), mx.gpu(0)) for at in range(20)]
        mx.engine.push(lambda: time.sleep(0.5), updates=[arrays[3].handle.storage.variable])
        for x in arrays:
            arrays[3].copyto(x) if x is not arrays[3] else None
    """
    report = "atexit.register(lambda: print(sum(x.copyto(mx.cpu()).asnumpy()[0] for x in arrays)))"
    assert printed(program, report) == ["60.0"]


def test_a_missing_gpu_has_no_memory_to_report():
    with pytest.raises(mx.MXNetError, match=r"gpu\(99\) is not available"):
        mx.context.gpu_memory_info(99)


def test_the_extra_excludes_the_numpy_that_numba_cuda_cannot_use():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    wanted = map(Requirement, project["optional-dependencies"]["cuda"])
    assert any(each.name == "numpy" and "2.5.0" not in each.specifier for each in wanted)
