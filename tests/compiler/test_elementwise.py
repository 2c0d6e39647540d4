"""Each elementwise primitive on `cpu`, at the values where implementations go wrong."""

import math

import numpy as np
import pytest

from symbind.compiler.cpu import Machine, cpu_target
from symbind.graph.types import DTYPES
from symbind.ops import primitives as P
from tests.compiler.harness import execute, trace

FUNCTIONS = {n: f for n, f in vars(P).items() if isinstance(f, P.Elementwise)}
BINARY = {"add", "subtract", "multiply", "divide", "fmod", "power", "maximum", "minimum"} | {
    name for name in FUNCTIONS if name.startswith(("bitwise", "shift", "less")) or "equal" in name
}


def awkward_values(dtype):
    if dtype.kind == "f":
        limits = np.finfo(dtype)
        sizes = [0, limits.smallest_subnormal, 1e-4, 0.3, 0.5, 1, 1.5, 2.5, 7, 70, 300, limits.max]
        return np.array([*sizes, *np.negative(sizes), np.inf, -np.inf, np.nan], dtype)
    if dtype.kind == "b":
        return np.array([False, True, True])
    limits = np.iinfo(dtype)
    small = np.array([0, 1, 2, 3, 7, 8, 31, 64, 100, -1, -2, -7]).astype(dtype)
    return np.concatenate([small, np.array([limits.min, limits.max], dtype)])


def on_both_targets(function, *arrays, target="cpu"):
    computation, named = trace(function, arrays)
    return [list(execute(computation, named, t).values()) for t in (target, "ref")]


@pytest.mark.parametrize("dtype", ["float32", "float64", "int8", "int64", "uint32", "bool"])
def test_every_function_agrees_with_numpy(dtype):
    values = awkward_values(np.dtype(dtype))
    a, b = (grid.ravel() for grid in np.meshgrid(values, values))
    names = [name for name, function in FUNCTIONS.items() if a.dtype.kind in function.kinds]

    def everything(a, b):
        return [FUNCTIONS[name](*(a, b)[: 1 + (name in BINARY)]) for name in names]

    for name, found, expected in zip(names, *on_both_targets(everything, a, b), strict=True):
        if found.dtype.kind == "f":
            limits = np.finfo(found.dtype)
            # Near its zeros, Python's lgamma is accurate only in absolute terms.
            floor = 8 * limits.eps if name == "lgamma" else limits.tiny
            np.testing.assert_allclose(found, expected, 8 * limits.eps, floor, err_msg=name)
        else:
            np.testing.assert_array_equal(found, expected, err_msg=name)


@pytest.mark.parametrize("source", DTYPES, ids=str)
def test_every_cast_agrees_with_numpy(source):
    results = on_both_targets(
        lambda x: [x.astype(dtype) for dtype in DTYPES], awkward_values(source)
    )
    for dtype, found, expected in zip(DTYPES, *results, strict=True):
        np.testing.assert_array_equal(found, expected, err_msg=dtype.name)


def test_float16_converts_exactly_both_ways():
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16)
    ordered = np.sort(halves[np.isfinite(halves)]).astype(np.float32)
    ties = (ordered[1:] + ordered[:-1]) / 2
    singles = np.concatenate([ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf), [65520]])

    def convert(halves, singles):
        return halves.astype("float32"), singles.astype("float16")

    for found, expected in zip(
        *on_both_targets(convert, halves, singles.astype("f4")), strict=True
    ):
        np.testing.assert_array_equal(found, expected)


def near_ties(dtype):
    """Values that a narrower float rounds wrongly if they are rounded on the way there."""
    if dtype == "float64":
        ties = np.array([2**-25, 3 * 2**-25, 1 + 2**-11, 1 + 3 * 2**-11, 65520, 1 + 2**-24])
        sizes = np.concatenate([ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf)])
        return np.concatenate([sizes, -sizes, [5e-324, 1e300, np.inf, np.nan]])
    ties = [2049, 65520, 2**24 + 1, 2**62 + 2**38, 2**62 + 2**9]
    ties += [2**63 + 2**39] if dtype == "uint64" else [-tie for tie in ties]
    return np.array([tie + step for tie in ties for step in (-1, 0, 1)], dtype)


def to_each_float(x):
    return [x.astype(dtype) for dtype in ("float16", "float32", "float64")]


@pytest.mark.parametrize("source", ["float64", "int64", "uint64"])
def test_wide_types_are_rounded_once(source):
    for found, expected in zip(*on_both_targets(to_each_float, near_ties(source)), strict=True):
        np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("lanes", [4, 8])
@pytest.mark.parametrize(
    "name, exact",
    [("exp", np.exp), ("log", np.log), ("tanh", np.tanh), ("erf", np.vectorize(math.erf))],
)
def test_vector_functions_are_within_four_units_in_the_last_place(name, exact, lanes):
    rng = np.random.default_rng(0)
    x = np.concatenate([rng.uniform(0, 5, 10**5), np.exp(rng.uniform(-100, 4.46, 10**5))])
    x = np.concatenate([x, np.exp(x[x < 88])] if name == "log" else [x, -x]).astype(np.float32)
    computation, named = trace(FUNCTIONS[name], [x])
    found = execute(computation, named, cpu_target(Machine(lanes, 16)))["y0"]
    expected = exact(x.astype(np.float64))
    assert (np.abs(found - expected) / np.spacing(np.abs(expected).astype(np.float32))).max() <= 4
