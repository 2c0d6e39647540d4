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


def descent(weight: Tensor, grad: Tensor, *mom: Tensor, **options: Any) -> Updated:
    plain, heavy = updates.sgd_update, updates.sgd_mom_update
    return with_optional_momentum(weight, grad, *mom, plain=plain, heavy=heavy, **options)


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


def lars(
    weight: Tensor,
    grad: Tensor,
    *mom: Tensor,
    lr: Tensor,
    wd: Tensor,
    rescale_grad: Tensor,
    adapts: Tensor,
    eta: float,
    eps: float,
    **options: Any,
) -> Updated:
    """Gradient descent at a rate that follows the norms, for a weight whose `adapts` is not 0."""
    sizes = updates.sum_of_squares(weight), updates.sum_of_squares(grad)
    adapted = updates.lars_rate(lr, *sizes, wd, eta=eta, eps=eps, rescale_grad=rescale_grad)
    lr = P.where(adapts > 0, adapted, lr)
    return descent(weight, grad, *mom, lr=lr, wd=wd, rescale_grad=rescale_grad, **options)


def large_batch(
    weight: Tensor,
    grad: Tensor,
    total: Tensor,
    *mom: Tensor,
    lr: Tensor,
    wd: Tensor,
    is_due: Tensor,
    batch_scale: int,
    follows_norms: bool,
    **options: Any,
) -> Updated:
    """Adds `grad` to `total`. A step that `is_due` follows their mean, and clears `total`."""
    total = total + grad
    mean = total / batch_scale
    if follows_norms:
        size, slope = updates.sum_of_squares(weight), updates.sum_of_squares(mean)
        lr = lr * P.clip(P.sqrt(size / (slope + wd * size + 1e-18)), 0.01, 100)
    step, due = descent(weight, mean, *mom, lr=lr, wd=wd, **options), is_due > 0
    assert isinstance(step.outputs, Tensor)
    states = {"mom": P.where(due, step.states["mom"], mom[0])} if mom else {}
    return Updated(P.where(due, step.outputs, weight), {"total": P.where(due, 0, total)} | states)


def delay_compensated(
    weight: Tensor,
    grad: Tensor,
    *states: Tensor,
    rescale_grad: Tensor,
    clip_gradient: float,
    lamda: float,
    **options: Any,
) -> Updated:
    """`states` are the momentum, if there is one, and the weight before the last step."""
    *mom, previous = states
    grad = clipped(rescale_grad * grad, clip_gradient)
    step = descent(weight, grad + lamda * grad * grad * (weight - previous), *mom, **options)
    return Updated(step.outputs, {**step.states, "previous": weight})
