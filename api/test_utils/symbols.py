"""Checks of what a symbol computes, and of its gradients."""

import time
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from symbind import ndarray
from symbind.base import MXNetError
from symbind.context import Context
from symbind.formats.entries import DENSE
from symbind.graph.types import Array
from symbind.ndarray import NDArray
from symbind.runtime.executor import GraphExecutor
from symbind.symbol import Symbol
from symbind.test_utils.comparing import assert_almost_equal

Values = Mapping[str, Any] | Sequence[Any]


def simple_forward(
    sym: Symbol, ctx: Context | None = None, is_train: bool = False, **inputs: Any
) -> Any:
    """The outputs for NumPy inputs, as NumPy arrays; a lone one comes without a list."""
    outputs = _bind(sym, inputs, None, "null", ctx, np.float32).forward(is_train)
    return outputs[0].asnumpy() if len(outputs) == 1 else [y.asnumpy() for y in outputs]


def check_symbolic_forward(
    sym: Symbol,
    location: Values,
    expected: Values,
    rtol: float | None = None,
    atol: float | None = None,
    aux_states: Values | None = None,
    ctx: Context | None = None,
    equal_nan: bool = False,
    dtype: DTypeLike = np.float32,
) -> list[NDArray]:
    """Assert that the outputs at `location`, in inference, are as expected, and return them."""
    outputs = _bind(sym, location, aux_states, "null", ctx, dtype).forward()
    found = dict(zip(sym.list_outputs(), outputs, strict=True))
    for name, wanted in _by_name(expected, sym.list_outputs()).items():
        assert_almost_equal(found[name], wanted, rtol, atol, (name, "what is expected"), equal_nan)
    return outputs


def check_symbolic_backward(
    sym: Symbol,
    location: Values,
    out_grads: Values | None,
    expected: Values,
    rtol: float | None = None,
    atol: float | None = None,
    aux_states: Values | None = None,
    grad_req: Any = "write",
    ctx: Context | None = None,
    equal_nan: bool = False,
    dtype: DTypeLike = np.float32,
) -> dict[str, Array]:
    """Assert that the gradients at `location` are as expected, and return them."""
    executor = _bind(sym, location, aux_states, grad_req, ctx, dtype)
    executor.forward(is_train=True)
    executor.backward(out_grads)
    grads = {name: x.asnumpy() for name, x in executor.grad_dict.items() if x is not None}
    for name, wanted in _by_name(expected, sym.list_arguments()).items():
        if name in grads:
            names = f"The gradient of {name}", "what is expected"
            assert_almost_equal(grads[name], wanted, rtol, atol, names, equal_nan)
    return grads


def check_numeric_gradient(
    sym: Symbol,
    location: Values,
    aux_states: Values | None = None,
    numeric_eps: float = 1e-3,
    rtol: float = 1e-2,
    atol: float | None = None,
    grad_nodes: Sequence[str] | None = None,
    use_forward_train: bool = True,
    ctx: Context | None = None,
    dtype: DTypeLike = np.float32,
) -> None:
    """Assert that the gradients of a random sum of the outputs match central differences."""
    names = list(grad_nodes or sym.list_arguments())
    executor = _bind(sym, location, aux_states, dict.fromkeys(names, "write"), ctx, dtype)
    heads = [np.random.uniform(0.1, 1.1, y.shape) for y in executor.forward(use_forward_train)]
    executor.backward(heads)

    def total(name: str, value: Array) -> float:
        executor.arg_dict[name][:] = value
        outputs = executor.forward(use_forward_train)
        return sum(float(np.vdot(y.asnumpy(), w)) for y, w in zip(outputs, heads, strict=True))

    for name in names:
        point = executor.arg_dict[name].asnumpy()
        slopes = np.zeros_like(point)
        for index in np.ndindex(point.shape):
            step = np.zeros_like(point)
            step[index] = numeric_eps
            rise = total(name, point + step) - total(name, point - step)
            slopes[index] = rise / (2 * numeric_eps)
        executor.arg_dict[name][:] = point
        labels = f"The gradient of {name}", "its finite differences"
        assert_almost_equal(executor.grad_dict[name], slopes, rtol, atol, labels)


def check_consistency(
    sym: Symbol | Sequence[Symbol],
    ctx_list: Sequence[Mapping[str, Any]],
    scale: float = 1.0,
    grad_req: Any = "write",
    arg_params: Mapping[str, Any] | None = None,
    aux_params: Mapping[str, Any] | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    *,
    equal_nan: bool = False,
) -> dict[str, Array]:
    """Assert that several ways to bind agree with the most precise one, and return its results.

    Each item of `ctx_list` has the arguments of `simple_bind`. Values not given are random.
    """
    symbols = [sym] * len(ctx_list) if isinstance(sym, Symbol) else sym
    bound = [
        s.simple_bind(grad_req=grad_req, **way) for s, way in zip(symbols, ctx_list, strict=True)
    ]
    shapes = {name: x.shape for name, x in bound[0].arg_dict.items()}
    args = {name: np.random.normal(0, scale, shape) for name, shape in shapes.items()}
    heads = [np.random.normal(0, scale, y.shape) for y in bound[0].outputs]
    results = []
    for executor in bound:
        executor.copy_params_from({**args, **(arg_params or {})}, aux_params)
        outputs = executor.forward(is_train=grad_req != "null")
        found = dict(zip(symbols[0].list_outputs(), outputs, strict=True))
        if grad_req != "null":
            executor.backward(heads)
            found |= {name: x for name, x in executor.grad_dict.items() if x is not None}
        results.append({name: x.asnumpy() for name, x in found.items()})
    best = max(results, key=lambda result: next(iter(result.values())).itemsize)
    for number, result in enumerate(results):
        for name, values in result.items():
            names = f"{name} of ctx_list[{number}]", "the most precise"
            assert_almost_equal(values, best[name], rtol, atol, names, equal_nan)
    return best


def check_speed(
    sym: Symbol,
    location: Mapping[str, Any] | None = None,
    ctx: Context | None = None,
    N: int = 20,
    grad_req: Any = None,
    typ: str = "whole",
    **shapes: Any,
) -> float:
    """The seconds that a "forward" or a "whole" step takes, at `location` or at random values."""
    if typ not in ("whole", "forward"):
        raise MXNetError(f"typ is whole or forward, not {typ!r}")
    if location is None:
        arguments = zip(sym.list_arguments(), sym.infer_shape(**shapes)[0], strict=True)
        location = {name: np.random.standard_normal(shape) for name, shape in arguments}
    executor = _bind(sym, location, None, grad_req or "write", ctx, np.float32)

    def seconds(steps: int) -> float:
        start = time.perf_counter()
        for _ in range(steps):
            outputs = executor.forward(is_train=typ == "whole")
            if typ == "whole":
                executor.backward(outputs)
        ndarray.waitall()
        return time.perf_counter() - start

    seconds(1)  # It compiles.
    return seconds(N) / N


def _by_name(values: Values | None, names: Sequence[str]) -> dict[str, Any]:
    if isinstance(values, Mapping):
        return dict(values)
    return {} if values is None else dict(zip(names, values, strict=False))


def _bind(
    sym: Symbol,
    location: Values,
    aux_states: Values | None,
    grad_req: Any,
    ctx: Context | None,
    dtype: DTypeLike,
) -> GraphExecutor:
    values = _by_name(location, sym.list_arguments())
    values |= _by_name(aux_states, sym.list_auxiliary_states())
    dtypes = {name: x.dtype if isinstance(x, NDArray) else dtype for name, x in values.items()}
    shapes: dict[str, Any] = {name: np.shape(x) for name, x in values.items()}
    stypes = {name: x.stype for name, x in values.items() if getattr(x, "stype", DENSE) != DENSE}
    executor = sym.simple_bind(ctx, grad_req, dtypes, stypes, **shapes)
    executor.copy_params_from(values, values, allow_extra_params=True)
    return executor
