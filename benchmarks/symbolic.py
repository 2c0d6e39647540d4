"""The runners that speak MXNet's symbolic API: symbind's, and MXNet's own."""

import math
from typing import Any

from benchmarks import training_symbols, turns
from benchmarks.inference_peers import Model
from benchmarks.training_problems import Problem
from benchmarks.turns import OUTPUT, Arrays, Runner

BOUND = "bound"


class Training(Runner):
    is_train = True

    def __init__(self, mx: Any, problem: Problem) -> None:
        symbol, shape = getattr(training_symbols, problem.network)(mx, **problem.sizes)
        self._wait = mx.nd.waitall
        self._weights = {name: mx.nd.array(x) for name, x in problem.weights.items()}
        requests = dict.fromkeys(problem.weights, "write")
        self.executor = symbol.simple_bind(mx.current_context(), grad_req=requests, data=shape)
        self.executor.arg_dict["data"][:] = problem.data
        self.executor.arg_dict["softmax_label"][:] = problem.labels

    def before_step(self) -> None:
        for name, weight in self._weights.items():
            weight.copyto(self.executor.arg_dict[name])
        self._wait()

    def step(self) -> None:
        self.executor.forward(is_train=True)
        self.executor.backward()
        self._wait()

    def results(self) -> Arrays:
        gradients = {name: self.executor.grad_dict[name].asnumpy() for name in self._weights}
        return {OUTPUT: self.executor.outputs[0].asnumpy(), **gradients}


class Inference(Runner):
    """From NumPy arrays to NumPy arrays, as the peers run."""

    is_train = False

    def __init__(self, model: Model) -> None:
        import symbind as mx

        symbol, weights, states = mx.onnx.import_model(model.path)
        used = symbol.list_arguments()
        self._inputs = {name: x for name, x in model.inputs.items() if name in used}
        arrays = {name: mx.nd.array(x, dtype=x.dtype) for name, x in self._inputs.items()}
        self.executor = symbol.bind(mx.cpu(), weights | arrays, grad_req="null", aux_states=states)

    def step(self) -> None:
        self._output = self.executor.forward(**self._inputs)[0].asnumpy()

    def results(self) -> Arrays:
        return {OUTPUT: self._output}


def train_symbind(problem: Problem) -> dict[str, Runner]:
    import symbind

    return {BOUND: Training(symbind, problem)}


def train_mxnet(problem: Problem) -> dict[str, Runner]:
    import mxnet

    return {BOUND: Training(mxnet, problem)}


def infer_symbind(model: Model) -> dict[str, Runner]:
    return {BOUND: Inference(model)}


def flops() -> int:
    """Of the entered model's products and convolutions, done directly, and of nothing else."""
    runner = turns.entered(BOUND)
    return 2 * sum(map(_multiplications, runner.executor.computation(runner.is_train).nodes()))


def _multiplications(node: Any) -> int:
    match node.primitive.name:
        case "loop":
            steps = node.attrs["course"].steps
            return steps * sum(map(_multiplications, node.attrs["body"].nodes()))
        case "matmul":
            return math.prod(node.outputs[0].shape) * node.inputs[0].shape[-1]
        case "convolution":
            images, filters = node.outputs[0], node.inputs[1]
        case "transposed_convolution":
            images, filters = node.inputs
        case "filter_gradient":
            images, filters = node.inputs[1], node.outputs[0]
        case _:
            return 0
    return math.prod(images.shape[:-1]) * math.prod(filters.shape)
