"""The steps that are no operator of MXNet's, in the form of those in `ops.mxnet.updates`."""

from collections.abc import Callable
from typing import Any

from symbind.ops import primitives as P
from symbind.ops.definition import Updated
from symbind.ops.mxnet import updates
from symbind.ops.mxnet.updates import clipped, running_average
from symbind.ops.primitives import Tensor


def with_optional_momentum(
    weight: Tensor,
    grad: Tensor,
    *mom: Tensor,
    plain: Callable[..., Updated],
    heavy: Callable[..., Updated],
    momentum: Tensor,
    **options: Any,
) -> Updated:
    """The rule `heavy` for a weight that has a momentum state, and `plain` for any other."""
    if mom:
        return heavy(weight, grad, *mom, momentum=momentum, **options)
    options.pop("wd_lh", None)
    return plain(weight, grad, **options)


def nesterov(
    weight: Tensor, grad: Tensor, mom: Tensor, *, lr: Tensor, wd: Tensor, **options: Any
) -> Updated:
    """MXNet updates in place, so its momentum takes the decay of the new weight, not of the old."""
    new = updates.nag_mom_update(weight, grad, mom, lr=lr, wd=wd, **options)
    assert isinstance(new.outputs, Tensor)
    return Updated(new.outputs, {"mom": new.states["mom"] - lr * wd * (new.outputs - weight)})


def adagrad(
    weight: Tensor,
    grad: Tensor,
    history: Tensor,
    *,
    lr: Tensor,
    wd: Tensor,
    rescale_grad: Tensor,
    clip_gradient: float,
    epsilon: float,
) -> Updated:
    grad = clipped(rescale_grad * grad, clip_gradient)
    history = history + grad * grad
    step = grad / P.sqrt(history + epsilon) + wd * weight
    return Updated(weight - lr * step, {"history": history})


def adadelta(
    weight: Tensor,
    grad: Tensor,
    grads: Tensor,
    steps: Tensor,
    *,
    lr: Tensor,
    wd: Tensor,
    rescale_grad: Tensor,
    clip_gradient: float,
    rho: float,
    epsilon: float,
) -> Updated:
    """`grads` and `steps` are mean squares. The method has no use for `lr`."""
    grad = clipped(rescale_grad * grad, clip_gradient)
    grads = running_average(grads, grad * grad, rho)
    step = P.sqrt(steps + epsilon) / P.sqrt(grads + epsilon) * grad
    states = {"grads": grads, "steps": running_average(steps, step * step, rho)}
    return Updated(weight - (step + wd * weight), states)


def adamax(
    weight: Tensor,
    grad: Tensor,
    mean: Tensor,
    peak: Tensor,
    *,
    lr: Tensor,
    wd: Tensor,
    rescale_grad: Tensor,
    clip_gradient: float,
    beta1: float,
    beta2: float,
) -> Updated:
    grad = clipped(rescale_grad * grad + wd * weight, clip_gradient)
    mean, peak = running_average(mean, grad, beta1), P.maximum(beta2 * peak, abs(grad))
    step = P.where(P.equal(peak, 0), 0, mean / peak)
    return Updated(weight - lr * step, {"mean": mean, "peak": peak})


def nadam(
    weight: Tensor,
    grad: Tensor,
    mean: Tensor,
    var: Tensor,
    *,
    lr: Tensor,
    wd: Tensor,
    rescale_grad: Tensor,
    grad_share: Tensor,
    mean_share: Tensor,
    var_scale: Tensor,
    clip_gradient: float,
    beta1: float,
    beta2: float,
    epsilon: float,
) -> Updated:
    grad = clipped(rescale_grad * grad + wd * weight, clip_gradient)
    mean, var = running_average(mean, grad, beta1), running_average(var, grad * grad, beta2)
    step = (grad_share * grad + mean_share * mean) / (P.sqrt(var_scale * var) + epsilon)
    return Updated(weight - lr * step, {"mean": mean, "var": var})


def lamb(
    weight: Tensor,
    *grad_and_states: Tensor,
    lr: Tensor,
    lower_bound: float,
    upper_bound: float,
    **options: Any,
) -> Updated:
    first = updates.lamb_update_phase1(weight, *grad_and_states, **options)
    assert isinstance(first.outputs, Tensor)
    size, stride = (P.sqrt(P.reduce_sum(x * x)) for x in (weight, first.outputs))
    second = updates.lamb_update_phase2(
        weight, first.outputs, size, stride, lr=lr, lower_bound=lower_bound, upper_bound=upper_bound
    )
    return Updated(second.outputs, first.states)
