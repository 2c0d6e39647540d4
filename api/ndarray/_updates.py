"""AdamW and LAMB steps that take plain numbers and a list for each kind of array."""

import itertools
from collections.abc import Sequence
from typing import Any

from symbind.ndarray._operators import functions
from symbind.runtime.eager.ndarray import NDArray

Arrays = Sequence[NDArray]


def _as_array(scale: NDArray | float, like: NDArray) -> NDArray:
    if isinstance(scale, NDArray):
        return scale
    array: NDArray = functions["_full"](shape=1, value=scale, ctx=like.context)
    return array


def _interleaved(*kinds: Arrays) -> list[NDArray]:
    return list(itertools.chain.from_iterable(zip(*kinds, strict=True)))


def adamw_update(
    weight: NDArray,
    grad: NDArray,
    mean: NDArray,
    var: NDArray,
    rescale_grad: NDArray | float,
    lr: float,
    eta: float,
    **kwargs: Any,
) -> Any:
    """A step of Adam with decoupled weight decay."""
    arrays = weight, grad, mean, var, _as_array(rescale_grad, weight)
    return functions["_adamw_update"](*arrays, lr=lr, eta=eta, **kwargs)


def mp_adamw_update(
    weight: NDArray,
    grad: NDArray,
    mean: NDArray,
    var: NDArray,
    weight32: NDArray,
    rescale_grad: NDArray | float,
    lr: float,
    eta: float,
    **kwargs: Any,
) -> Any:
    """`adamw_update` in mixed precision."""
    arrays = weight, grad, mean, var, weight32, _as_array(rescale_grad, weight)
    return functions["_mp_adamw_update"](*arrays, lr=lr, eta=eta, **kwargs)


def multi_adamw_update(
    weights: Arrays,
    grads: Arrays,
    mean: Arrays,
    var: Arrays,
    rescale_grad: NDArray | float,
    lrs: Sequence[float],
    wds: Sequence[float],
    etas: Sequence[float],
    *,
    size: int = 0,
    **kwargs: Any,
) -> Any:
    """`adamw_update` for each of `weights`. `size` is a hint of how many they are."""
    arrays = *_interleaved(weights, grads, mean, var), _as_array(rescale_grad, weights[0])
    kwargs |= {"lrs": lrs, "wds": wds, "etas": etas, "num_weights": len(weights)}
    return functions["_multi_adamw_update"](*arrays, **kwargs)


def multi_mp_adamw_update(
    weights: Arrays,
    grads: Arrays,
    mean: Arrays,
    var: Arrays,
    weights32: Arrays,
    rescale_grad: NDArray | float,
    lrs: Sequence[float],
    wds: Sequence[float],
    etas: Sequence[float],
    *,
    size: int = 0,
    **kwargs: Any,
) -> Any:
    """`mp_adamw_update` for each of `weights`."""
    arrays = _interleaved(weights, grads, mean, var, weights32)
    kwargs |= {"lrs": lrs, "wds": wds, "etas": etas, "num_weights": len(weights)}
    return functions["_multi_mp_adamw_update"](
        *arrays, _as_array(rescale_grad, weights[0]), **kwargs
    )


def multi_lamb_update(
    weights: Arrays,
    grads: Arrays,
    mean: Arrays,
    var: Arrays,
    step_count: Sequence[int],
    lrs: Sequence[float],
    wds: Sequence[float],
    **kwargs: Any,
) -> Any:
    """A step of LAMB for each of `weights`."""
    kwargs |= {"learning_rates": lrs, "wds": wds, "step_count": step_count}
    arrays = _interleaved(weights, grads, mean, var)
    return functions["_multi_lamb_update"](*arrays, num_tensors=len(weights), **kwargs)


def multi_mp_lamb_update(
    weights: Arrays,
    grads: Arrays,
    mean: Arrays,
    var: Arrays,
    weights32: Arrays,
    step_count: Sequence[int],
    lrs: Sequence[float],
    wds: Sequence[float],
    **kwargs: Any,
) -> Any:
    """`multi_lamb_update` in mixed precision."""
    kwargs |= {"learning_rates": lrs, "wds": wds, "step_count": step_count}
    arrays = _interleaved(weights, grads, mean, var, weights32)
    return functions["_multi_mp_lamb_update"](*arrays, num_tensors=len(weights), **kwargs)
