"""The helpers that scripts and operator tests written for MXNet commonly use."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from symbind import ndarray
from symbind.context import Context, current_context, num_gpus
from symbind.graph import Shape
from symbind.graph.types import Array
from symbind.ndarray import NDArray
from symbind.runtime.eager.ndarray import require_dense
from symbind.runtime.executor import GraphExecutor
from symbind.symbol import Symbol

__all__ = [
    "almost_equal",
    "assert_almost_equal",
    "check_numeric_gradient",
    "check_symbolic_backward",
    "check_symbolic_forward",
    "default_context",
    "default_dtype",
    "list_gpus",
    "rand_ndarray",
    "rand_shape_nd",
    "same",
    "set_default_context",
]


Values = Mapping[str, Any] | Sequence[Any]

# (rtol, atol) by the size in bytes of the least precise float that is compared.
_TOLERANCES = {2: (1e-2, 1e-1), 4: (1e-4, 1e-3), 8: (1e-5, 1e-20)}


def default_context() -> Context:
    """The context that these helpers use: the current one."""
    return current_context()


def set_default_context(ctx: Context) -> None:
    """Make `ctx` the current context of this thread."""
    Context.default_ctx = ctx


def default_dtype() -> type[np.float32]:
    """The element type that these helpers use."""
    return np.float32


def list_gpus() -> range:
    """The numbers of the GPUs that can be computed on."""
    return range(num_gpus())


def rand_shape_nd(num_dim: int, dim: int = 10) -> Shape:
    """A shape of `num_dim` extents from 1 to `dim`."""
    return tuple(np.random.randint(1, dim + 1, num_dim).tolist())


def rand_ndarray(
    shape: Shape, stype: str = "default", dtype: DTypeLike | None = None, ctx: Context | None = None
) -> NDArray:
    """Standard normal values, from `numpy.random`."""
    require_dense(stype)
    return ndarray.array(np.random.standard_normal(shape), ctx, dtype or np.float32)


def same(a: Any, b: Any) -> bool:
    """Whether two arrays are equal in shape and in every value."""
    return np.array_equal(a, b)


def _comparison(
    a: Any, b: Any, rtol: float | None, atol: float | None
) -> tuple[Array, Array, float, float]:
    a, b = np.asarray(a), np.asarray(b)
    sizes = [x.dtype.itemsize for x in (a, b) if x.dtype.kind == "f"]
    usual_rtol, usual_atol = _TOLERANCES[min(sizes)] if sizes else (0, 0)
    return a, b, usual_rtol if rtol is None else rtol, usual_atol if atol is None else atol


def almost_equal(
    a: Any, b: Any, rtol: float | None = None, atol: float | None = None, equal_nan: bool = False
) -> bool:
    """`numpy.allclose`, with tolerances that suit the element types by default."""
    return np.allclose(*_comparison(a, b, rtol, atol), equal_nan=equal_nan)


def assert_almost_equal(
    a: Any,
    b: Any,
    rtol: float | None = None,
    atol: float | None = None,
    names: tuple[str, str] = ("a", "b"),
    equal_nan: bool = False,
) -> None:
    """Raise an AssertionError that shows the differences, unless `almost_equal`."""
    a, b, rtol, atol = _comparison(a, b, rtol, atol)
    a, b = np.broadcast_arrays(a, b)
    message = f"{names[0]} differs from {names[1]}"
    np.testing.assert_allclose(a, b, rtol, atol, equal_nan, message)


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
    executor = sym.simple_bind(ctx, grad_req, dtypes, **shapes)
    executor.copy_params_from(values, values, allow_extra_params=True)
    return executor
