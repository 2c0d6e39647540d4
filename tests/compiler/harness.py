"""Runs primitives on a target with no engine, as unkindly as a program's contract allows."""

import ctypes
import mmap
import os

import numpy as np

from symbind.compiler import Computation, make_target
from symbind.compiler.autodiff import gradients
from symbind.compiler.program import Kernels
from symbind.graph import TensorType
from symbind.ops import primitives as P

KERNEL = ctypes.CFUNCTYPE(*[ctypes.c_int64] * 4)
GUARD, JUNK = 256, 0xFF  # As a float, the junk is NaN.


class Memory:
    """Aligned junk between guard zones."""

    def __init__(self):
        self._guards = []

    def junk(self, shape, dtype):
        nbytes = int(np.prod(shape)) * np.dtype(dtype).itemsize
        raw = np.full(nbytes + 3 * GUARD, JUNK, np.uint8)
        start = GUARD + -raw.ctypes.data % 64
        self._guards += [raw[:start], raw[start + nbytes :]]
        return raw[start : start + nbytes].view(dtype).reshape(shape)

    def copy(self, array):
        """A caller's array may end where its memory does, so reading past it must fault."""
        place = self._before_a_hole if os.name == "posix" else self.junk
        placed = place(array.shape, array.dtype)
        placed[...] = array
        return placed

    def _before_a_hole(self, shape, dtype):
        nbytes = int(np.prod(shape)) * np.dtype(dtype).itemsize
        end = -(-(nbytes + GUARD) // mmap.PAGESIZE) * mmap.PAGESIZE
        raw = np.frombuffer(mmap.mmap(-1, end + mmap.PAGESIZE), np.uint8)
        hole = ctypes.c_void_p(raw.ctypes.data + end), ctypes.c_size_t(mmap.PAGESIZE)
        assert ctypes.CDLL(None).mprotect(*hole, 0) == 0
        raw[:end] = JUNK
        self._guards.append(raw[: end - nbytes])
        return raw[end - nbytes : end].view(dtype).reshape(shape)

    def check(self):
        assert all((guard == JUNK).all() for guard in self._guards), "a kernel wrote out of bounds"


def run_kernels(kernels, rng):
    """In a random order that the dependencies allow, with each task's items cut in two."""
    waiting = {task: set(earlier) for task, earlier in enumerate(kernels.order.dependencies)}
    while waiting:
        task = rng.choice([task for task, earlier in waiting.items() if not earlier])
        del waiting[task]
        for earlier in waiting.values():
            earlier.discard(task)
        argument, size, _ = kernels.work[:, task].tolist()
        cut = int(rng.integers(size or 1))
        for begin, end in ((cut, size), (0, cut)):
            if begin < end:
                assert KERNEL(kernels.order.functions[task])(argument, begin, end) == 0


def execute(computation, arrays, target):
    """The contents of every array that the computation stores to."""
    program = make_target(target).compile(computation)
    memory, rng = Memory(), np.random.default_rng(0)
    stored = {name: x for stores in computation.stages.values() for name, x in stores.items()}
    bound = {name: memory.junk(x.shape, x.dtype) for name, x in stored.items()}
    bound |= {name: memory.copy(array) for name, array in arrays.items()}
    blocks = [memory.junk((recipe.nbytes,), np.uint8) for recipe in program.preparations]
    parts = [(recipe.program, [x]) for recipe, x in zip(program.preparations, blocks, strict=True)]
    linked = (
        part.instantiate(bound, memory.junk((part.arena_bytes,), np.uint8), prepared)
        for part, prepared in (*parts, (program, blocks))
    )
    for segments in (segments for stages in linked for segments in stages.values()):
        for segment in segments:
            if isinstance(segment, Kernels):
                run_kernels(segment, rng)
            else:
                list(segment() or ())
    memory.check()
    return {name: bound[name] for name in stored}


def trace(function, arrays, backward=False, steady=()):
    """A computation of `function(*tensors)`, and all the arrays that it reads."""
    named = {f"x{i}": np.asarray(array) for i, array in enumerate(arrays)}
    inputs = [P.placeholder(name, TensorType(a.shape, a.dtype)) for name, a in named.items()]
    outputs = function(*inputs)
    outputs = [outputs] if isinstance(outputs, P.Tensor) else list(outputs)
    stages = {"forward": {f"y{i}": y for i, y in enumerate(outputs)}}
    if backward:
        rng = np.random.default_rng(1)
        heads = {f"dy{i}": rng.normal(size=y.shape).astype(y.dtype) for i, y in enumerate(outputs)}
        named |= heads
        grads = [P.placeholder(name, y.type) for name, y in zip(heads, outputs, strict=True)]
        stages["backward"] = {f"dx{i}": g for i, g in enumerate(gradients(outputs, grads, inputs))}
    return Computation(stages, frozenset(f"x{i}" for i in steady)), named


def assert_matches_ref(function, *arrays, target="cpu", tolerance=2e-5, **options):
    """Floats must agree within `tolerance` of each result's scale, and the rest exactly."""
    computation, named = trace(function, arrays, **options)
    expected, found = execute(computation, named, "ref"), execute(computation, named, target)
    for name, values in expected.items():
        if values.dtype.kind == "f":
            scale = np.abs(values[np.isfinite(values)]).max(initial=0.1)  # Inputs are near 1.
            np.testing.assert_allclose(
                found[name], values, 0, tolerance * float(scale), err_msg=name
            )
        else:
            np.testing.assert_array_equal(found[name], values, err_msg=name)


def normal(*shape, dtype=np.float32):
    return np.random.default_rng(shape).normal(size=shape).astype(dtype)
