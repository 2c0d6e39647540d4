"""Makes one operation of clipping floats to the range of a byte and casting them.

Apart, each must allow for NaN and for any size, and they cost an epilogue more than all else in it.
"""

import functools

import numpy as np

from symbind.compiler.computation import Computation
from symbind.compiler.passes.integers import BYTES
from symbind.compiler.passes.simplify import uniform_value
from symbind.graph import DType, TensorType
from symbind.graph.types import FLOAT32, Array
from symbind.ops import primitives as P
from symbind.ops.primitives import Node, Primitive, Tensor


def _reference(dtype: DType, x: Array) -> Array:
    return P.convert(np.clip(x, np.iinfo(dtype).min, np.iinfo(dtype).max), dtype)


CLAMPS = {
    dtype: Primitive(f"clamp_to_{dtype}", functools.partial(_reference, dtype), elementwise=True)
    for dtype in BYTES
}


def clamp(dtype: DType, x: Tensor) -> Tensor:
    return CLAMPS[dtype]((x,), TensorType(x.shape, dtype))


def form_clamps(computation: Computation) -> Computation:
    return computation.rewrite(_restate, [P.CAST])


def _restate(node: Node) -> Tensor | None:
    (x,), dtype = node.inputs, node.outputs[0].dtype
    if x.dtype != FLOAT32 or dtype not in CLAMPS:
        return None
    for bound, limit in ((P.minimum, np.iinfo(dtype).max), (P.maximum, np.iinfo(dtype).min)):
        if x.node.primitive is not bound.primitive or uniform_value(x.node.inputs[1]) != limit:
            return None
        x = x.node.inputs[0]
    return clamp(dtype, x)
