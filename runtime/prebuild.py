"""Run by setup.py: compiles the kernels that most models need, for common processors."""

import os
import platform
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

from symbind import native
from symbind.base.settings import thread_count
from symbind.compiler import Computation
from symbind.compiler.autodiff import gradients
from symbind.compiler.cpu import Machine, cpu_target
from symbind.compiler.cpu.relinking import PATCH
from symbind.compiler.cpu.selection import select_tasks
from symbind.compiler.cpu.tasks import Kernel
from symbind.compiler.schedule.fusion import fuse
from symbind.compiler.schedule.lowering import lower
from symbind.compiler.target import through_passes
from symbind.engine import crew
from symbind.graph import DType, Shape, TensorType
from symbind.graph.types import BOOL, FLOAT32, INT64
from symbind.native.compiler_main import import_numba
from symbind.native.compilers import MOST_PROCESSES
from symbind.native.shipped import COMMON_PROCESSOR
from symbind.native.sources import Function
from symbind.ops import primitives as P
from symbind.ops.onnx.indexing import checked
from symbind.ops.shared.activations import gelu
from symbind.runtime.copying import COPY

_IS_X86 = platform.machine().lower() in ("x86_64", "amd64")
MACHINES = (Machine(8, 16), Machine(16, 32)) if _IS_X86 else (Machine(4, 32),)


def _normalised(x: P.Tensor, weights: P.Tensor, *others: P.Tensor) -> P.Tensor:
    bias, residual, scale, shift = others
    return P.standardize(x @ weights + bias + residual, (1,), 1e-5)[0] * scale + shift


_WINDOW = P.Window(kernel=(3, 3), stride=(1, 1), dilation=(1, 1), padding=((1, 1), (1, 1)))
_ROWS, _WEIGHTS, _BIAS = (128, 64), (64, 64), (64,)
_IMAGES, _FILTERS = (8, 32, 32, 64), (3, 3, 64, 64)
_LAYERS: list[tuple[Callable[..., P.Tensor], list[Shape]]] = [
    (lambda x, w, b: x @ w + b, [_ROWS, _WEIGHTS, _BIAS]),
    (lambda x, w, b: P.relu(x @ w + b), [_ROWS, _WEIGHTS, _BIAS]),
    (lambda x, w, b: gelu(x @ w + b), [_ROWS, _WEIGHTS, _BIAS]),
    (_normalised, [_ROWS, _WEIGHTS, _BIAS, _ROWS, _BIAS, _BIAS]),
    (lambda x, w, b: P.relu(P.convolution(x, w, _WINDOW) + b + x), [_IMAGES, _FILTERS, _BIAS]),
    (lambda q, k, v: P.softmax(q @ k.transpose(0, 2, 1)) @ v, [(4, *_ROWS)] * 3),
    (P.softmax, [_ROWS]),
    (P.softmax, [(8, 1000)]),
]


def prebuilt_functions() -> list[Function]:
    sampled = (each for machine in MACHINES for each in sampled_kernels(machine))
    return list(dict.fromkeys([*_fixed_functions(), *sampled]))


def _fixed_functions() -> list[Function]:
    """The engine's, and the constants of the `cpu` target's modules. They suit any vector width."""
    modules = [
        each for name, each in sys.modules.items() if name.startswith("symbind.compiler.cpu")
    ]
    kernels = {each for m in modules for each in vars(m).values() if isinstance(each, Kernel)}
    return [*map(crew.function, crew.ENTRIES), *sorted({COPY, PATCH, *kernels})]


def sampled_kernels(machine: Machine) -> Iterator[Kernel]:
    """Those of the commonest layers. No kernel depends on a size, so one sample of each will do."""
    passes = cpu_target(machine).passes
    for sample in _samples():
        computation = through_passes(passes, sample)
        for tasks in select_tasks(fuse(lower(computation)), computation, machine).values():
            yield from (kernel for task in tasks for kernel in task.kernels())


def _samples() -> Iterator[Computation]:
    for layer, shapes in _LAYERS:
        inputs = [_array(f"x{i}", shape) for i, shape in enumerate(shapes)]
        y = layer(*inputs)
        found = gradients([y], [_array("dy", y.shape)], inputs)
        backward = {f"dx{i}": dx for i, dx in enumerate(found) if dx is not None}
        yield Computation({"forward": {"y": y}})
        yield Computation({"forward": {"y": y}, "backward": backward})
    indices = _array("indices", (1, 8), INT64)
    tables = [_array("table", (1, 64, 64), dtype) for dtype in (FLOAT32, INT64, BOOL)]
    count = P.iota(2**20)  # It takes a kernel, as does any count of a symbolic length.
    for y in (*(P.gather(table, checked(indices, 64)) for table in tables), count):
        yield Computation({"forward": {"y": y}})


def _array(name: str, shape: Shape, dtype: DType = FLOAT32) -> P.Tensor:
    return P.placeholder(name, TensorType(shape, dtype))


def _tune_for_common_processors() -> None:
    """Bitcode runs on any, but numba chooses how to unroll and vectorise for one."""
    for name in [name for name in os.environ if name.startswith("NUMBA_")]:
        del os.environ[name]
    name = COMMON_PROCESSOR if _IS_X86 else "generic"
    os.environ |= {"NUMBA_CPU_NAME": name, "NUMBA_CPU_FEATURES": ""}


if __name__ == "__main__":
    _tune_for_common_processors()
    processes = min(thread_count(), MOST_PROCESSES)
    with ProcessPoolExecutor(processes, get_context("spawn"), import_numba) as pool:
        native.prebuild(prebuilt_functions(), _fixed_functions(), pool.map)
