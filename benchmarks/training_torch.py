"""The training benchmark's networks in PyTorch, each in every form that may be its fastest."""

from collections.abc import Callable, Mapping
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from benchmarks.training_problems import HEADS, LSTM_NAMES, Problem, packed, unpacked
from benchmarks.turns import OUTPUT, Arrays, Runner

Weights = Mapping[str, Tensor]


def dense(w: Weights, name: str, x: Tensor) -> Tensor:
    return F.linear(x, w[f"{name}_weight"], w[f"{name}_bias"])


def mlp(w: Weights, x: Tensor) -> Tensor:
    return dense(w, "fc1", dense(w, "fc0", x).relu_()).relu_()


def lenet(w: Weights, x: Tensor) -> Tensor:
    for name in ("conv0", "conv1"):
        x = F.max_pool2d(F.conv2d(x, w[f"{name}_weight"], w[f"{name}_bias"]).relu_(), 2)
    return dense(w, "fc", x.flatten(1)).relu_()


def resnet20(w: Weights, x: Tensor) -> Tensor:
    def normalised(x: Tensor, stride: int, name: str) -> Tensor:
        filters = w[f"{name}_weight"]
        x = F.conv2d(x, filters, stride=stride, padding=filters.shape[-1] // 2)
        parts = (w[f"{name}_bn_{part}"] for part in ("mean", "variance", "gamma", "beta"))
        return F.batch_norm(x, *parts, training=True)

    x = normalised(x, 1, "stem").relu_()
    for index in range(9):
        stride = 2 if index in (3, 6) else 1
        y = normalised(normalised(x, stride, f"block{index}_a").relu_(), 1, f"block{index}_b")
        x = y.add_(x if stride == 1 else normalised(x, stride, f"block{index}_skip")).relu_()
    return x.mean((2, 3))


def lstm(w: Weights, x: Tensor) -> Tensor:
    """The call that `nn.LSTM` makes."""
    zeros = x.new_zeros((2, *x.shape[1:]))
    by_layer = [w[name] for name in sorted(LSTM_NAMES, key=lambda name: name[-1])]
    layers = {"has_biases": True, "num_layers": 2, "bidirectional": False, "batch_first": False}
    return torch.lstm(x, (zeros, zeros), by_layer, dropout=0, train=True, **layers)[0].flatten(0, 1)


def attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    return (q * q.shape[-1] ** -0.5 @ k.mT).softmax(-1) @ v


def transformer(w: Weights, x: Tensor, attend: Callable[..., Tensor] = attention) -> Tensor:
    def norm(name: str, x: Tensor) -> Tensor:
        return F.layer_norm(x, x.shape[-1:], w[f"{name}_gamma"], w[f"{name}_beta"])

    for name in ("layer0", "layer1"):
        qkv = (dense(w, f"{name}_{p}", x).unflatten(2, (HEADS, -1)).transpose(1, 2) for p in "qkv")
        mixed = attend(*qkv).transpose(1, 2).flatten(2)
        x = norm(f"{name}_norm0", x + dense(w, f"{name}_out", mixed))
        hidden = F.gelu(dense(w, f"{name}_up", x))
        x = norm(f"{name}_norm1", x + dense(w, f"{name}_down", hidden))
    return x.flatten(0, 1)


NETWORKS = {network.__name__: network for network in (mlp, lenet, resnet20, lstm, transformer)}


class Training(Runner):
    def __init__(
        self,
        problem: Problem,
        network: Callable[..., Tensor],
        channels_last: bool = False,
        compiled: bool = False,
    ) -> None:
        def loss_and_scores(w: Weights, x: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
            scores = dense(w, "head", network(w, x))
            return F.cross_entropy(scores, labels, reduction="sum"), scores.detach()

        def tensor(x: np.ndarray) -> Tensor:
            if channels_last and x.ndim == 4:
                return torch.tensor(x).to(memory_format=torch.channels_last)
            return torch.tensor(x)

        self._loss = torch.compile(loss_and_scores, dynamic=False) if compiled else loss_and_scores
        self._data, self._labels = tensor(problem.data), tensor(problem.labels)
        self._starts = {name: tensor(x) for name, x in unpacked(problem).items()}
        self._weights = {name: x.clone().requires_grad_() for name, x in self._starts.items()}
        states = {
            name.replace("gamma", statistic): torch.ones_like(x)
            for name, x in self._starts.items()
            if name.endswith("_bn_gamma")
            for statistic in ("mean", "variance")
        }
        self._arrays = self._weights | states

    @torch.no_grad()
    def before_step(self) -> None:
        for name, weight in self._weights.items():
            weight.copy_(self._starts[name]).grad = None

    def step(self) -> None:
        loss, self._scores = self._loss(self._arrays, self._data, self._labels)
        loss.backward()

    def results(self) -> Arrays:
        gradients = {name: weight.grad.cpu().numpy() for name, weight in self._weights.items()}
        return {OUTPUT: self._scores.softmax(-1).cpu().numpy(), **packed(gradients)}


def train(problem: Problem) -> dict[str, Runner]:
    network = NETWORKS[problem.network]
    runners = {"plain": Training(problem, network)}
    if problem.data.ndim == 4:
        runners["channels last"] = Training(problem, network, channels_last=True)
    if network is transformer:
        fused = partial(transformer, attend=F.scaled_dot_product_attention)
        runners["fused attention"] = Training(problem, fused)
    return runners


def train_compiled(problem: Problem) -> dict[str, Runner]:
    """The compiler lays out images channels last, so it is given them that way."""
    torch.compiler.reset()  # It gives up on a function that it has compiled too often.
    network = NETWORKS[problem.network]
    if network is lstm:  # It leaves `nn.LSTM` as it is too, and fails on the bare call.
        network = torch.compiler.disable(lstm)
    runners = {"compiled": Training(problem, network, channels_last=True, compiled=True)}
    if network is transformer:
        fused = partial(transformer, attend=F.scaled_dot_product_attention)
        runners["fused attention"] = Training(problem, fused, compiled=True)
    return runners


def results_of(problem: Problem) -> Arrays:
    """One step, in the precision of the problem's arrays."""
    runner = Training(problem, NETWORKS[problem.network])
    runner.step()
    return runner.results()
