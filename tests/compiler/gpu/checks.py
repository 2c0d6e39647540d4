"""Holds the `gpu` target to `ref` where there is a device, and compiles it unless simulated."""

import functools

import pytest

from symbind.compiler.gpu import drivers, gpu_target
from symbind.compiler.gpu.devices import devices
from symbind.compiler.gpu.launches import Launch
from tests.compiler.harness import assert_matches_ref, trace


@functools.cache
def ptx_of(kernel):
    return drivers.compile_ptx(kernel, (9, 0))


def check_ptx(program):
    if not drivers.is_installed():
        pytest.skip("needs the extra `cuda`: see `make test-gpu`")
    if drivers.is_simulated():
        return
    for task in program.tasks:
        if isinstance(task, Launch):
            ptx = ptx_of(task.kernel)
            assert ".target sm_90" in ptx and "st." in ptx
            assert "atom." not in ptx and "\tred." not in ptx, "results must be deterministic"
            if all(dtype != "float64" for dtype in task.kernel.dtypes):
                assert "div.rn.f64" not in ptx and "add.f64" not in ptx, task.kernel.source


def check(function, *arrays, geometry=None, tolerance=2e-5, **options):
    """Returns the summaries of the program's kernels."""
    target = gpu_target(geometry)
    program = target.compile(trace(function, arrays, **options)[0])
    check_ptx(program)
    if devices():
        assert_matches_ref(function, *arrays, target=target, tolerance=tolerance, **options)
    return [task.summary for task in program.tasks]
