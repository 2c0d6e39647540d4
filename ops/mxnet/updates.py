"""Optimizer steps for one weight. Each gives the new weight, and updates its states.

Optimizers also call these functions directly, with a scalar tensor for any `Scalar`, so that a
changing learning rate compiles nothing. Float16 is computed in float32 and rounded once.
"""

import functools
from typing import TYPE_CHECKING, Any, TypeAlias

from symbind.base import MXNetError
from symbind.graph import DType, Shape
from symbind.graph.types import FLOAT32, FLOAT64
from symbind.ops import primitives as P
from symbind.ops.definition import AnyType, State, Updated, operator
from symbind.ops.primitives import Operand, Tensor

if TYPE_CHECKING:
    Scalar: TypeAlias = Operand
    Count: TypeAlias = Operand
else:  # As attributes, they are plain numbers.
    Scalar, Count = float, int

_update = functools.partial(operator, same_shape=True)


def _widened(*operands: Operand) -> list[Tensor]:
    """Tensors of the type in which the first operand, a weight, is updated."""
    weight = operands[0]
    assert isinstance(weight, Tensor)
    dtype = FLOAT64 if weight.dtype == FLOAT64 else FLOAT32
    return [x.astype(dtype) if isinstance(x, Tensor) else P.constant(x, dtype) for x in operands]


def _stored(dtype: DType, weight: Tensor, **states: Tensor) -> Updated:
    return Updated(weight.astype(dtype), {name: x.astype(dtype) for name, x in states.items()})


def clipped(x: Tensor, bound: float) -> Tensor:
    return P.clip(x, -bound, bound) if bound >= 0 else x


def running_average(old: Tensor, new: Tensor, decay: float) -> Tensor:
    return decay * old + (1 - decay) * new


def sum_of_squares(x: Tensor) -> Tensor:
    wide = P.widen(x)
    return P.reduce_sum(wide * wide)


def _unbiasing(decay: float, t: Operand, like: Tensor) -> Tensor:
    """The share of a running average that `t` steps have filled."""
    steps = t.astype(FLOAT64) if isinstance(t, Tensor) else P.constant(t, FLOAT64)
    return (1 - P.power(decay, steps)).astype(like.dtype)


@_update("sgd_update", "_sparse_sgd_update", ignored=["lazy_update"])
def sgd_update(
    weight: Tensor,
    grad: Tensor,
    *,
    lr: Scalar,
    wd: Scalar = 0.0,
    rescale_grad: Scalar = 1.0,
    clip_gradient: float = -1.0,
) -> Updated:
    """A step of gradient descent with weight decay."""
    w, g, lr, wd, scale = _widened(weight, grad, lr, wd, rescale_grad)
    return _stored(weight.dtype, w - lr * (clipped(scale * g, clip_gradient) + wd * w))


@_update("sgd_mom_update", "_sparse_sgd_mom_update", ignored=["lazy_update"])
def sgd_mom_update(
    weight: Tensor,
    grad: Tensor,
    mom: State,
    *,
    lr: Scalar,
    momentum: Scalar = 0.0,
    wd: Scalar = 0.0,
    rescale_grad: Scalar = 1.0,
    clip_gradient: float = -1.0,
) -> Updated:
    """A step of gradient descent with momentum."""
    w, g, mom, lr, momentum, wd, scale = _widened(weight, grad, mom, lr, momentum, wd, rescale_grad)
    mom = momentum * mom - lr * (clipped(scale * g, clip_gradient) + wd * w)
    return _stored(weight.dtype, w + mom, mom=mom)


@_update("nag_mom_update")
def nag_mom_update(
    weight: Tensor,
    grad: Tensor,
    mom: State,
    *,
    lr: Scalar,
    momentum: Scalar = 0.0,
    wd: Scalar = 0.0,
    rescale_grad: Scalar = 1.0,
    clip_gradient: float = -1.0,
) -> Updated:
    """A step of gradient descent with Nesterov's momentum."""
    w, g, mom, lr, momentum, wd, scale = _widened(weight, grad, mom, lr, momentum, wd, rescale_grad)
    descent = lr * (clipped(scale * g, clip_gradient) + wd * w)
    mom = momentum * mom - descent
    return _stored(weight.dtype, w + momentum * mom - descent, mom=mom)


@_update("signsgd_update")
def signsgd_update(
    weight: Tensor,
    grad: Tensor,
    *,
    lr: Scalar,
    wd: Scalar = 0.0,
    rescale_grad: Scalar = 1.0,
    clip_gradient: float = -1.0,
) -> Updated:
    """A step against the sign of the gradient, which is neither rescaled nor clipped."""
    w, g, lr, wd = _widened(weight, grad, lr, wd)
    return _stored(weight.dtype, w - lr * (P.sign(g) + wd * w))


@_update("signum_update")
def signum_update(
    weight: Tensor,
    grad: Tensor,
    mom: State,
    *,
    lr: Scalar,
    momentum: Scalar = 0.0,
    wd: Scalar = 0.0,
    rescale_grad: Scalar = 1.0,
    clip_gradient: float = -1.0,
    wd_lh: float = 0.0,
) -> Updated:
    """A step along the sign of the momentum. `wd_lh` decays the weight directly."""
    w, g, mom, lr, momentum, wd, scale = _widened(weight, grad, mom, lr, momentum, wd, rescale_grad)
    mom = momentum * mom - (1 - momentum) * (clipped(scale * g, clip_gradient) + wd * w)
    return _stored(weight.dtype, w + lr * (P.sign(mom) - wd_lh * w), mom=mom)


@_update("adam_update", "_sparse_adam_update", ignored=["lazy_update"])
def adam_update(
    weight: Tensor,
    grad: Tensor,
    mean: State,
    var: State,
    *,
    lr: Scalar,
    beta1: float = 0.9,
    beta2: float = 0.999,
    epsilon: float = 1e-8,
    wd: Scalar = 0.0,
    rescale_grad: Scalar = 1.0,
    clip_gradient: float = -1.0,
) -> Updated:
    """A step of Adam. The caller folds the bias correction into `lr`."""
    w, g, mean, var, lr, wd, scale = _widened(weight, grad, mean, var, lr, wd, rescale_grad)
    g = clipped(scale * g + wd * w, clip_gradient)
    mean, var = running_average(mean, g, beta1), running_average(var, g * g, beta2)
    return _stored(weight.dtype, w - lr * mean / (P.sqrt(var) + epsilon), mean=mean, var=var)


def adamw_shapes(weight: Shape) -> dict[str, Shape]:
    return dict.fromkeys(("grad", "mean", "var", "weight32"), weight) | {"rescale_grad": (1,)}


@operator("_adamw_update", shapes=adamw_shapes)
def adamw_update(
    weight: Tensor,
    grad: Tensor,
    mean: State,
    var: State,
    rescale_grad: AnyType,
    *,
    lr: Scalar,
    beta1: float = 0.9,
    beta2: float = 0.999,
    epsilon: float = 1e-8,
    wd: Scalar = 0.0,
    eta: Scalar,
    clip_gradient: float = -1.0,
) -> Updated:
    """A step of Adam with decoupled weight decay; none if `rescale_grad` is 0 or not finite."""
    w, g, mean, var, lr, wd, eta = _widened(weight, grad, mean, var, lr, wd, eta)
    scale = rescale_grad.reshape().astype(w.dtype)
    g = clipped(scale * g, clip_gradient)
    new_mean, new_var = running_average(mean, g, beta1), running_average(var, g * g, beta2)
    new_w = w - eta * (lr * new_mean / (P.sqrt(new_var) + epsilon) + wd * w)
    taken = (abs(scale) > 0) & (abs(scale) < float("inf"))
    mean, var = P.where(taken, new_mean, mean), P.where(taken, new_var, var)
    return _stored(weight.dtype, P.where(taken, new_w, w), mean=mean, var=var)


@_update("rmsprop_update")
def rmsprop_update(
    weight: Tensor,
    grad: Tensor,
    n: State,
    *,
    lr: Scalar,
    gamma1: float = 0.95,
    epsilon: float = 1e-8,
    wd: Scalar = 0.0,
    rescale_grad: Scalar = 1.0,
    clip_gradient: float = -1.0,
    clip_weights: float = -1.0,
) -> Updated:
    """A step of RMSProp."""
    w, g, n, lr, wd, scale = _widened(weight, grad, n, lr, wd, rescale_grad)
    g = clipped(scale * g + wd * w, clip_gradient)
    n = running_average(n, g * g, gamma1)
    return _stored(weight.dtype, clipped(w - lr * g / P.sqrt(n + epsilon), clip_weights), n=n)


@_update("rmspropalex_update")
def rmspropalex_update(
    weight: Tensor,
    grad: Tensor,
    n: State,
    g: State,
    delta: State,
    *,
    lr: Scalar,
    gamma1: float = 0.95,
    gamma2: float = 0.9,
    epsilon: float = 1e-8,
    wd: Scalar = 0.0,
    rescale_grad: Scalar = 1.0,
    clip_gradient: float = -1.0,
    clip_weights: float = -1.0,
) -> Updated:
    """A step of Graves's centred RMSProp, with momentum `gamma2`."""
    w, grad, n, g, delta, lr, wd, scale = _widened(weight, grad, n, g, delta, lr, wd, rescale_grad)
    grad = clipped(scale * grad + wd * w, clip_gradient)
    n, g = running_average(n, grad * grad, gamma1), running_average(g, grad, gamma1)
    delta = gamma2 * delta - lr * grad / P.sqrt(n - g * g + epsilon)
    return _stored(weight.dtype, clipped(w + delta, clip_weights), n=n, g=g, delta=delta)


@_update("ftrl_update", "_sparse_ftrl_update")
def ftrl_update(
    weight: Tensor,
    grad: Tensor,
    z: State,
    n: State,
    *,
    lr: Scalar,
    lamda1: float = 0.01,
    beta: float = 1.0,
    wd: Scalar = 0.0,
    rescale_grad: Scalar = 1.0,
    clip_gradient: float = -1.0,
) -> Updated:
    """A step of Follow the Regularised Leader."""
    w, g, z, n, lr, wd, scale = _widened(weight, grad, z, n, lr, wd, rescale_grad)
    g = clipped(scale * g, clip_gradient)
    new_n = n + g * g
    z = z + g - (P.sqrt(new_n) - P.sqrt(n)) * w / lr
    shrunk = (P.sign(z) * lamda1 - z) / ((beta + P.sqrt(new_n)) / lr + wd)
    return _stored(weight.dtype, P.where(abs(z) <= lamda1, 0, shrunk), z=z, n=new_n)


@_update("ftml_update")
def ftml_update(
    weight: Tensor,
    grad: Tensor,
    d: State,
    v: State,
    z: State,
    *,
    lr: Scalar,
    beta1: float = 0.6,
    beta2: float = 0.999,
    epsilon: float = 1e-8,
    t: Count,
    wd: Scalar = 0.0,
    rescale_grad: Scalar = 1.0,
    clip_grad: float = -1.0,
) -> Updated:
    """Step `t` of Follow the Moving Leader."""
    w, g, d, v, z, lr, wd, scale = _widened(weight, grad, d, v, z, lr, wd, rescale_grad)
    g = clipped(scale * g + wd * w, clip_grad)
    v = running_average(v, g * g, beta2)
    new_d = _unbiasing(beta1, t, w) / lr * (P.sqrt(v / _unbiasing(beta2, t, w)) + epsilon)
    z = running_average(z, g, beta1) - (new_d - beta1 * d) * w
    return _stored(weight.dtype, -z / new_d, d=new_d, v=v, z=z)


@_update("_sparse_adagrad_update")
def adagrad_update(
    weight: Tensor,
    grad: Tensor,
    history: State,
    *,
    lr: Scalar,
    epsilon: float = 1e-7,
    wd: Scalar = 0.0,
    rescale_grad: Scalar = 1.0,
    clip_gradient: float = -1.0,
) -> Updated:
    """A step of AdaGrad."""
    w, g, history, lr, wd, scale = _widened(weight, grad, history, lr, wd, rescale_grad)
    g = clipped(scale * g, clip_gradient)
    history = history + g * g
    return _stored(weight.dtype, w - lr * (g / P.sqrt(history + epsilon) + wd * w), history=history)


@operator(
    "_contrib_group_adagrad_update",
    shapes=lambda weight: {"grad": weight, "history": (weight[0], 1)},
)
def group_adagrad_update(
    weight: Tensor,
    grad: Tensor,
    history: State,
    *,
    lr: Scalar,
    rescale_grad: Scalar = 1.0,
    clip_gradient: float = -1.0,
    epsilon: float = 1e-5,
) -> Updated:
    """A step of AdaGrad with one rate for each row of a matrix."""
    if weight.ndim != 2:
        raise MXNetError(f"expected a weight of 2 axes, not of shape {weight.shape}")
    w, g, history, lr, scale = _widened(weight, grad, history, lr, rescale_grad)
    g = clipped(scale * g, clip_gradient)
    history = history + P.mean(g * g, 1, keepdims=True)
    return _stored(weight.dtype, w - lr * g / P.sqrt(history + epsilon), history=history)


@_update("lamb_update_phase1")
def lamb_update_phase1(
    weight: Tensor,
    grad: Tensor,
    mean: State,
    var: State,
    *,
    beta1: float = 0.9,
    beta2: float = 0.999,
    epsilon: float = 1e-6,
    t: Count,
    bias_correction: bool = True,
    wd: Scalar,
    rescale_grad: Scalar = 1.0,
    clip_gradient: float = -1.0,
) -> Updated:
    """The direction of step `t` of LAMB."""
    w, g, mean, var, wd, scale = _widened(weight, grad, mean, var, wd, rescale_grad)
    g = clipped(scale * g, clip_gradient)
    mean, var = running_average(mean, g, beta1), running_average(var, g * g, beta2)
    first, second = mean, var
    if bias_correction:
        first, second = mean / _unbiasing(beta1, t, w), var / _unbiasing(beta2, t, w)
    return _stored(weight.dtype, first / (P.sqrt(second) + epsilon) + wd * w, mean=mean, var=var)


def lamb_shapes(weight: Shape) -> dict[str, Shape]:
    return {"g": weight, "weight32": weight, "r1": (1,), "r2": (1,)}


@operator("lamb_update_phase2", shapes=lamb_shapes)
def lamb_update_phase2(
    weight: Tensor,
    g: Tensor,
    r1: Tensor,
    r2: Tensor,
    *,
    lr: Scalar,
    lower_bound: float = -1.0,
    upper_bound: float = -1.0,
) -> Updated:
    """A step of LAMB along `g`, scaled by the norm `r1` of the weight over the norm `r2` of `g`."""
    w, g, r1, r2, lr = _widened(weight, g, r1.reshape(), r2.reshape(), lr)
    if lower_bound >= 0:
        r1 = P.maximum(r1, lower_bound)
    if upper_bound >= 0:
        r1 = P.minimum(r1, upper_bound)
    trust = P.where(P.equal(r1, 0) | P.equal(r2, 0), 1, r1 / r2)
    return _stored(weight.dtype, w - lr * trust * g)


def lamb_update(
    weight: Tensor,
    *grad_and_states: Tensor,
    lr: Scalar,
    lower_bound: float,
    upper_bound: float,
    **options: Any,
) -> Updated:
    """Both phases of LAMB."""
    first = lamb_update_phase1(weight, *grad_and_states, **options)
    assert isinstance(first.outputs, Tensor)
    size, stride = (P.sqrt(sum_of_squares(x)) for x in (weight, first.outputs))
    second = lamb_update_phase2(
        weight, first.outputs, size, stride, lr=lr, lower_bound=lower_bound, upper_bound=upper_bound
    )
    return Updated(second.outputs, first.states)


@_update("multi_lars")
def lars_rate(
    lrs: Tensor,
    weights_sum_sq: Tensor,
    grads_sum_sq: Tensor,
    wds: Tensor,
    *,
    eta: float,
    eps: float,
    rescale_grad: Scalar = 1.0,
) -> Tensor:
    """Learning rates, scaled by how large each weight is beside its gradient."""
    weight_norms, grad_norms = P.sqrt(weights_sum_sq), P.sqrt(grads_sum_sq) * rescale_grad
    scaled = lrs * eta * weight_norms / (grad_norms + wds * weight_norms + eps)
    return P.where((weights_sum_sq > 0) & (grads_sum_sq > 0), scaled, lrs)
