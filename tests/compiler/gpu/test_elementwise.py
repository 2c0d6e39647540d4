"""Each elementwise primitive and cast, at the values where implementations go wrong."""

import numpy as np
import pytest

from symbind.compiler.gpu import drivers, gpu_target
from symbind.compiler.gpu.devices import devices
from symbind.compiler.gpu.expressions import expression, with_helpers
from symbind.graph.types import DTYPES
from symbind.ops import primitives as P
from tests.compiler.gpu.checks import check_ptx
from tests.compiler.harness import execute, trace
from tests.compiler.test_elementwise import (
    BINARY,
    FUNCTIONS,
    awkward_values,
    near_ties,
    to_each_float,
)


def operands(dtype):
    values = awkward_values(np.dtype(dtype))
    return [grid.ravel() for grid in np.meshgrid(values, values)]


def names_for(dtype):
    return [name for name, function in FUNCTIONS.items() if np.dtype(dtype).kind in function.kinds]


def results(function, *arrays):
    """Pairs of what the device and `ref` give; none without a device."""
    computation, named = trace(function, arrays)
    target = gpu_target()
    check_ptx(target.compile(computation))
    if not devices():
        return []
    found, expected = (execute(computation, named, t).values() for t in (target, "ref"))
    return list(zip(found, expected, strict=True))


@pytest.mark.parametrize("dtype", ["float32", "float64", "int8", "int64", "uint32", "bool"])
def test_every_function_agrees_with_numpy(dtype):
    names = names_for(dtype)

    def everything(a, b):
        return [FUNCTIONS[name](*(a, b)[: 1 + (name in BINARY)]) for name in names]

    for name, (found, expected) in zip(names, results(everything, *operands(dtype)), strict=False):
        if found.dtype.kind == "f":
            limits = np.finfo(found.dtype)
            floor = 8 * limits.eps if name == "lgamma" else limits.tiny
            np.testing.assert_allclose(found, expected, 8 * limits.eps, floor, err_msg=name)
        else:
            np.testing.assert_array_equal(found, expected, err_msg=name)


@pytest.mark.parametrize("source", DTYPES, ids=str)
def test_every_cast_agrees_with_numpy(source):
    def casts(x):
        return P.concatenate([x.astype(dtype).astype("float64") for dtype in DTYPES], 0)

    def exact(x):
        return [x.astype("int64"), x.astype("uint64")]

    for found, expected in results(lambda x: [casts(x), *exact(x)], awkward_values(source)):
        np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("source", ["float64", "int64", "uint64"])
def test_wide_types_are_rounded_once(source):
    for found, expected in results(to_each_float, near_ties(source)):
        np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("dtype", ["int8", "int64", "uint8", "uint64", "bool", "float32"])
def test_expressions_mean_the_same_once_compiled(dtype):
    """The simulator types by NumPy's rules. numba's own are tried here, on the host's processor."""
    if drivers.is_simulated() or not drivers.is_installed():
        pytest.skip("runs beside the compilation to PTX")
    import numba

    dtype, (a, b) = np.dtype(dtype), operands(dtype)
    with np.errstate(all="ignore"):
        expected = {
            name: FUNCTIONS[name].primitive.reference(*(a, b)[: 1 + (name in BINARY)])
            for name in names_for(dtype)
        }
    expected |= {f"to_{to}": P.convert(a, to) for to in DTYPES}
    texts = {name: expression(name, ["a", "b"], dtype, y.dtype) for name, y in expected.items()}
    plain = [name for name, text in texts.items() if "libdevice" not in text]
    for names in (plain[::2], plain[1::2]):  # numba takes no tuple of over 30 items
        body = with_helpers([f"return {', '.join(texts[name] for name in names)}"])
        source = "\n    ".join(["def kernel(a, b):", *body])
        compiled = numba.njit(drivers._define(source, {}), error_model="numpy")
        for name, found in zip(names, zip(*map(compiled, a, b), strict=True), strict=True):
            assert np.array_equal(np.array(found, expected[name].dtype), expected[name], True), name
