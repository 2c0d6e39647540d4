"""Small graphs of every operator with their inputs, from the cases that other tests hold."""

import warnings
from collections import defaultdict
from typing import NamedTuple

import numpy as np
from onnx.backend.test.loader import load_model_tests

import symbind as mx
from symbind.formats.onnx import reader
from symbind.graph import layers_of
from symbind.ops import registry
from tests.conformance.recordings import supported_cases
from tests.conformance.test_onnx_nodes import (
    REFUSED,
    as_array,
    is_on_numeric_tensors,
    is_on_numpys_types,
)
from tests.ops.contrib import cases as contrib
from tests.ops.onnx import test_microsoft, test_standard
from tests.ops.onnx.nodes import Node, floats

SIZED_BY_DATA = {"_contrib_boolean_mask"}
SIZED_BY_DATA |= {f"onnx.{name}" for name in ("Compress", "NonMaxSuppression", "NonZero", "Unique")}


class Subject(NamedTuple):
    name: str
    ports: tuple
    inputs: dict
    is_train: bool = False
    differentiated: tuple = ()
    function: str = ""  # of ONNX's, which was imported as its body

    @property
    def operators(self):
        names = {registry.find(layer.op).name for layer in layers_of(self.ports) if layer.op}
        return names - {"onnx.Constant"}

    def __repr__(self):
        return self.name


def _recorded():
    for case in supported_cases():
        wanted = tuple(n for n, req in case.grad_req.items() if req != "null" and case.backward)
        ports = mx.sym.load_json(case.symbol).ports
        yield Subject(case.id, ports, case.inputs(), case.is_train, wanted)


def _of_call(name, op, arrays, grads, attrs):
    inputs = {f"input{at}": x for at, x in enumerate(arrays)}
    symbol = contrib.function_of(mx, op)(*map(mx.sym.var, inputs), **attrs)
    return Subject(name, symbol.ports, inputs, True, tuple(f"input{at}" for at in grads))


def _unrecorded(r):
    """Operators that draw random numbers, and others of which MXNet gave no recording."""
    case, x, rates = contrib.case, r.normal(2, 3, 4), r.between(0.2, 0.8, 2, 3)
    yield case("Dropout", x, grads=[0])
    yield case("Dropout", x, grads=[0], axes=(1,))
    yield case("LeakyReLU", x, grads=[0], act_type="rrelu")
    yield case("_shuffle", x)
    yield case("_sample_multinomial", rates, grads=[0], shape=4, get_prob=True)
    for law in ("uniform", "normal", "gamma", "negative_binomial", "generalized_negative_binomial"):
        yield case(f"_sample_{law}", np.ceil(rates * 5), rates, shape=4)
        yield case(f"_random_{law}_like", x)
    for law in ("exponential", "poisson"):
        yield case(f"_sample_{law}", rates, shape=4)
        yield case(f"_random_{law}_like", x)
    image, low, high = r.between(0, 255, 2, 4, 5, 3), np.float32([-1]), np.float32([2])
    for name in ("flip_left_right", "flip_top_bottom", "lighting"):
        yield case(f"_image_random_{name}", image)
    yield case("_image_random_saturation", image, min_factor=0.5, max_factor=2)
    amounts = {"brightness": 0.2, "contrast": 0.2, "saturation": 0, "hue": 0}
    yield case("_image_random_color_jitter", image, **amounts)
    yield case("_contrib_quantize", x, low, high)
    yield case("_contrib_quantize_v2", x)
    yield case("_contrib_dequantize", (x * 30).astype("int8"), low, high)
    yield case("_contrib_requantize", (x * 1e8).astype("int32"), low, high)
    yield case("_contrib_BatchNormWithReLU", x, *r.between(1, 2, 4, 3), grads=[0, 2])
    yield case("IdentityAttachKLSparseReg", rates, rates[0], grads=[0])
    yield case("WarpCTC", r.normal(6, 4), r.whole(4, 2), grads=[0], label_length=1, input_length=3)
    yield case("_contrib_count_sketch", x, r.whole(5, 4), x[0, 0], grads=[0], out_dim=5)
    yield case("_sparse_retain", rates, np.int64([1]), grads=[0])
    yield case("_square_sum", rates, grads=[0], axis=1)
    yield case("_contrib_getnnz", rates)
    yield case("_sparse_adagrad_update", rates, rates, rates, lr=0.1)
    yield case("_contrib_fft", x, grads=[0])
    yield case("_contrib_ifft", x, grads=[0])
    yield case("_np_cumsum", x, grads=[0], axis=1)
    yield case("_slice_assign", x, x[:1], grads=[0, 1], begin=(1,), end=(None,))
    yield case("_slice_assign_scalar", x, grads=[0], begin=(1,), end=(None,))
    yield case("amp_multicast", x, rates.astype("float16"), grads=[0, 1], num_outputs=2)
    yield case("fill_element_0index", rates, rates[:, 0], r.whole(3, 2), grads=[0, 1])
    yield case("_contrib_group_adagrad_update", rates, rates, rates[:, :1], lr=0.1)
    yield case("_mp_adamw_update", *[rates] * 5, high, lr=0.1, eta=1)
    one, lists = {"num_weights": 1}, {"lrs": (0.1,), "wds": (0.1,)}
    lamb = {"learning_rates": (0.1,), "wds": (0.1,), "step_count": (2,), "num_tensors": 1}
    for extra, kind in enumerate(("multi", "multi_mp")):
        for count, step in enumerate(("sgd_update", "sgd_mom_update"), 2 + extra):
            yield case(f"{kind}_{step}", *[rates] * count, **lists, **one)
            yield case(f"preloaded_{kind}_{step}", *[rates] * count, high, high, **one)
        arrays = [rates] * (4 + extra)
        yield case(f"_{kind}_adamw_update", *arrays, high, etas=(1,), **lists, **one)
        yield case(f"_{kind}_lamb_update", *arrays, **lamb)


def _of_model(name, proto, arrays):
    model = reader.read(proto)
    inputs = {x.name: x.checked(value) for x, value in zip(model.inputs, arrays, strict=True)}
    ports = model.with_constants({x.name: inputs.pop(x.name) for x in model.inputs if x.decides})
    used = {layer.name for layer in layers_of(ports) if layer.is_variable}
    inputs = {n: np.asarray(x) for n, x in (inputs | dict(model.weights)).items() if n in used}
    floats = tuple(name for name, x in inputs.items() if x.dtype.kind == "f")
    node, *others = proto.graph.node
    op = f"onnx.{node.op_type}"
    is_function = not (others or node.domain or registry.find(op))
    return Subject(name, ports, inputs, False, floats, op * is_function)


def _onnx_nodes():
    with warnings.catch_warnings(action="ignore"):
        cases = filter(is_on_numeric_tensors, load_model_tests(kind="node"))
    for case in cases:
        values = *case.model.graph.input, *case.model.graph.output
        is_plain = all(value.type.HasField("tensor_type") for value in values)
        if is_plain and case.name not in REFUSED and is_on_numpys_types(case):
            arrays = map(as_array, case.data_sets[0][0])
            yield _of_model(case.name, case.model, list(arrays))


def _compared_with_onnxruntime():
    tests = (*vars(test_microsoft).values(), *vars(test_standard).values())
    marks = [mark for test in tests for mark in getattr(test, "pytestmark", ())]
    nodes = [x for mark in marks if len(mark.args) > 1 for x in mark.args[1] if type(x) is Node]
    x, row = floats(2, 3, 4), floats(4)
    nodes += [
        Node("Multinomial", x[0], sample_size=5),
        Node("RandomNormalLike", x),
        Node("com.microsoft.BiasAdd", x, row, x),
        Node("com.microsoft.BiasSplitGelu", x, row),
        Node("com.microsoft.GroupNorm", floats(2, 3, 5, 4), row, row, activation=1, groups=2),
    ]
    for number, node in enumerate(nodes):
        yield _of_model(f"{node.op}-{number}", node.model, list(node.feed.values()))


def mxnet_subjects():
    calls = [*contrib.all_cases()]
    calls += ((f"{c[0]}-{n}", c) for n, c in enumerate(_unrecorded(contrib.Draws(0))))
    return [*_recorded(), *(_of_call(name, *call) for name, call in calls)]


def onnx_subjects():
    return [*_onnx_nodes(), *_compared_with_onnxruntime()]


def by_operator(subjects):
    """For each operator, those with an axis to vary in which it has the fewest others beside it."""
    groups = defaultdict(list)
    for subject in sorted(subjects, key=lambda subject: len(subject.operators)):
        if any(x.ndim for x in subject.inputs.values()) and not subject.operators & SIZED_BY_DATA:
            for name in [subject.function] if subject.function else subject.operators:
                if not groups[name] or len(groups[name][0].operators) == len(subject.operators):
                    groups[name].append(subject)
    return dict(groups)
