import dataclasses

import numpy as np
import pytest

import symbind as mx
from symbind.compiler import Computation
from symbind.compiler.validation import BUILDERS, InvalidComputation, validate
from symbind.graph import TensorType
from symbind.ops import primitives as P

FLOAT32 = np.dtype("float32")


def replacing_exp(replacement):
    def broken(computation):
        return computation.rewrite(lambda node: replacement(*node.inputs), [P.exp.primitive])

    return broken


def with_stores(change):
    def broken(computation):
        stages = {stage: change(stores) for stage, stores in computation.stages.items()}
        return dataclasses.replace(computation, stages=stages)

    return broken


def run_with(*passes):
    ref = mx.make_target("ref")
    target = dataclasses.replace(ref, passes=[*ref.passes, *passes])
    net = mx.sym.tanh(mx.sym.exp(mx.sym.var("x")), name="last")
    return net.simple_bind(mx.cpu(), "null", x=(2, 3), target=target).forward()[0].asnumpy()


BROKEN = {
    "tanh.* in layer 'last' is marked": replacing_exp(lambda x: x.mT),
    "tanh.* is not defined for int32": replacing_exp(lambda x: x.astype("int32")),
    "add.* needs inputs": replacing_exp(lambda x: P.add.primitive((x, x[0]), x.type)),
    "reshape.* cannot be built": replacing_exp(lambda x: P.RESHAPE((x[0],), x.type, shape=(2, 3))),
    "softmax.* is marked": replacing_exp(lambda x: P.SOFTMAX((x.mT,), x.type, axis=0)),
    "other is read": replacing_exp(lambda x: P.placeholder("other", x.type)),
    "forward stores None": with_stores(lambda stores: {}),
    "forward stores float64": with_stores(lambda s: {n: y.astype("f8") for n, y in s.items()}),
    "the stages are": lambda c: dataclasses.replace(c, stages={"other": {}, **c.stages}),
}


@pytest.mark.parametrize("fault", BROKEN)
def test_the_suite_catches_a_broken_pass(fault):
    with pytest.raises(InvalidComputation, match=f"After (broken|<lambda>), {fault}"):
        run_with(BROKEN[fault])


def test_passes_are_unchecked_by_default(monkeypatch):
    monkeypatch.delenv("SYMBIND_CHECK_PASSES")
    assert run_with(BROKEN["add.* needs inputs"]).shape == (2, 3)


def test_an_array_has_one_type():
    x = P.placeholder("x", TensorType((2, 3), FLOAT32))
    with pytest.raises(InvalidComputation, match="x is both"):
        validate(Computation({"forward": {"x": x.mT}}), "tracing")


def test_every_primitive_can_be_built_again():
    primitives = [each for each in vars(P).values() if isinstance(each, P.Primitive)]
    assert [each for each in primitives if each not in BUILDERS and not each.decomposition] == []
