"""The optimizers that are written with NDArrays, and update one weight at a time."""

import math
from typing import Any

from symbind import ndarray
from symbind.ndarray import NDArray
from symbind.optimizer.optimizer import Index, Optimizer, register


@register
class SGLD(Optimizer):
    """Langevin dynamics: half a step of gradient descent, plus noise whose variance is the rate."""

    def update(self, index: Index, weight: NDArray, grad: NDArray, state: Any) -> None:
        self._update_count(index)
        lr, grad = self._get_lr(index), grad * self.rescale_grad
        if self.clip_gradient:
            grad = ndarray.clip(grad, -self.clip_gradient, self.clip_gradient)
        noise = ndarray.random.normal(shape=weight.shape, dtype=weight.dtype, ctx=weight.context)
        weight += math.sqrt(lr) * noise - lr / 2 * (grad + self._get_wd(index) * weight)


@register
class Test(Optimizer):
    """Adds the scaled gradient to the weight, so that a test of a store can predict the result."""

    def create_state(self, index: Index, weight: NDArray) -> Any:
        return ndarray.zeros_like(weight)

    def update(self, index: Index, weight: NDArray, grad: NDArray, state: Any) -> None:
        weight += grad * self.rescale_grad
        weight.copyto(state)
