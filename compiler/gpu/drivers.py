"""All that calls numba-cuda: one class for hardware, and one for its simulator."""

import atexit
import contextlib
import functools
import importlib.util
import logging
import math
import sys
import threading
import types
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from symbind.base import MXNetError
from symbind.base.interrupts import signals_held
from symbind.compiler.gpu.expressions import LIBDEVICE, type_name
from symbind.compiler.gpu.launches import Kernel
from symbind.compiler.gpu.pool import bytes_at, pool_of
from symbind.graph.types import DTYPES, UINT8, Array
from symbind.ops import primitives as P

_OUT_OF_MEMORY = 2  # CUDA_ERROR_OUT_OF_MEMORY
_ATTACH_GLOBAL = 1  # CU_MEM_ATTACH_GLOBAL
_FEWEST_BLOCKS = 128  # numba warns of a smaller grid. Spare blocks find no work, and end.


class _OutOfMemory(MXNetError, MemoryError):
    """A pool takes it as the sign to give up its free blocks."""


@functools.cache
def _cuda() -> Any:
    log = logging.getLogger("numba")
    log.setLevel(log.level or logging.WARNING)  # or it fills a script's log with every call
    with signals_held():  # An import that Ctrl-C has cut off cannot be repeated.
        return importlib.import_module("numba.cuda")


def is_installed() -> bool:
    """numba has an older `numba.cuda` of its own, which does not count."""
    return importlib.util.find_spec("numba_cuda") is not None


def is_simulated() -> bool:
    return is_installed() and bool(_cuda().config.ENABLE_CUDASIM)


def find_drivers() -> list["Driver"]:
    """One for each device, in CUDA's order. A faulty installation has none, and says why."""
    try:
        if is_simulated():
            return [Simulator(0)]
        gpus = _cuda().gpus if is_installed() and _cuda().is_available() else ()
        # Without this, the host may not touch any managed memory while any kernel runs.
        if all(gpu.CONCURRENT_MANAGED_ACCESS for gpu in gpus):
            return [Driver(number) for number in range(len(gpus))]
        reason = "this system cannot share managed memory between the host and running kernels"
    except Exception as error:
        reason = f"numba-cuda does not start: {error}"
    warnings.warn(f"No GPU is used, because {reason}", stacklevel=1)
    return []


def compile_ptx(kernel: Kernel, capability: tuple[int, int]) -> str:
    """The kernel's assembly for a compute capability. This needs no device, and no simulator."""
    ptx, _ = _cuda().compile_ptx(_for_hardware(kernel), _signature(kernel), cc=capability)
    return str(ptx)


def _define(source: str, names: dict[str, Any], name: str = "kernel") -> Any:
    scope = {"__name__": __name__, "cuda": _cuda(), "inf": math.inf, **names}
    scope |= {type_name(dtype): getattr(np, type_name(dtype)) for dtype in DTYPES}
    exec(compile(source, "<gpu kernel>", "exec"), scope)
    return scope[name]


def _for_hardware(kernel: Kernel) -> Any:
    return _define(kernel.source, {"libdevice": importlib.import_module("numba.cuda.libdevice")})


def _signature(kernel: Kernel) -> tuple[Any, ...]:
    numba = importlib.import_module("numba")
    return tuple(numba.from_dtype(dtype)[::1] for dtype in kernel.dtypes)


class Driver:
    """One real device. Call the other methods inside `with driver.current()`."""

    def __init__(self, number: int) -> None:
        self.number = number
        self._cuda = _cuda()
        self._is_used = False

    @contextlib.contextmanager
    def current(self) -> Iterator[None]:
        """Make the device this thread's, and report what CUDA raises as an MXNetError."""
        try:
            with self._cuda.gpus[self.number]:
                if not self._is_used:
                    self._is_used = True
                    self._keep_all_at_exit()
                yield
        except (MXNetError, MemoryError):
            raise
        except Exception as error:
            if getattr(error, "code", None) == _OUT_OF_MEMORY:
                raise _OutOfMemory(f"Out of memory on gpu({self.number}): {error}") from error
            raise MXNetError(f"gpu({self.number}) failed: {error}") from error

    def _keep_all_at_exit(self) -> None:
        """numba would destroy streams and kernels under pending work and exit handlers."""
        atexit.register(self._cuda.current_context().defer_cleanup().__enter__)

    def memory_info(self) -> tuple[int, int]:
        free, total = self._cuda.current_context().get_memory_info()
        return int(free), int(total)

    def allocate(self, nbytes: int) -> Array:
        """Managed memory, whose pages move to whichever processor touches them.

        It lasts until `release`. numba's own arrays are freed at exit, and not when dropped.
        """
        address = self._cuda.cudadrv.driver.driver.cuMemAllocManaged(nbytes, _ATTACH_GLOBAL)
        return np.asarray(types.SimpleNamespace(__array_interface__=bytes_at(int(address), nbytes)))

    def release(self, block: Array) -> None:
        self._cuda.cudadrv.driver.driver.cuMemFree(block.ctypes.data)

    def argument(self, array: Array) -> Any:
        """A flat array in managed memory, as kernels take it."""
        data = array.ctypes.data, False
        interface = {"shape": array.shape, "typestr": array.dtype.str, "data": data, "version": 3}
        return self._cuda.from_cuda_array_interface(interface, owner=array)

    def load(self, kernel: Kernel) -> Any:
        return self._cuda.jit(_signature(kernel))(_for_hardware(kernel))

    def new_stream(self) -> Any:
        return self._cuda.stream()

    def launch(
        self, function: Any, blocks: int, threads: int, stream: Any, arguments: Sequence[Any]
    ) -> None:
        function[max(blocks, _FEWEST_BLOCKS), threads, stream](*arguments)

    def follow(self, stream: Any, other: Any) -> None:
        """Hold later work on `stream` back until all that is now on `other` has finished."""
        event = self._cuda.event()
        event.record(other)
        event.wait(stream)

    def copy(self, source: Array, target: Array, stream: Any) -> None:
        """Copy flat bytes from or to managed memory."""
        origin = self.argument(source) if pool_of(source) else source
        if pool_of(target):
            self.argument(target).copy_to_device(origin, stream=stream)
        else:
            self.argument(source).copy_to_host(target, stream=stream)


# Like hardware, a simulated thread says nothing of overflow.
_QUIETLY = """
def quietly(*arguments):
    with errstate(all="ignore"):
        kernel(*arguments)
"""


class Simulator(Driver):
    """numba's simulator, which runs kernels as Python. NumPy stands in for libdevice."""

    _one_at_a_time = threading.Lock()

    def _keep_all_at_exit(self) -> None:
        """Its memory is NumPy's."""

    def memory_info(self) -> tuple[int, int]:
        return sys.maxsize, sys.maxsize

    def release(self, block: Array) -> None:
        """Its memory is NumPy's."""

    def allocate(self, nbytes: int) -> Array:
        return np.empty(nbytes, UINT8)

    def argument(self, array: Array) -> Any:
        return self._cuda.devicearray.FakeCUDAArray(array)

    def load(self, kernel: Kernel) -> Any:
        shared: dict[int, Array] = {}

        def shared_array(shape: Any, dtype: Any) -> Array:
            """One for each line that asks. The simulator's own may give two threads one each."""
            return shared.setdefault(sys._getframe(1).f_lineno, np.empty(shape, dtype))

        names = {"libdevice": _numpy_libdevice(), "shared_array": shared_array}
        source = kernel.source.replace("cuda.shared.array", "shared_array") + _QUIETLY
        return self._cuda.jit(_define(source, names | {"errstate": np.errstate}, "quietly"))

    def launch(
        self, function: Any, blocks: int, threads: int, stream: Any, arguments: Sequence[Any]
    ) -> None:
        with self._one_at_a_time:
            function[blocks, threads, stream](*arguments)


@functools.cache
def _numpy_libdevice() -> types.SimpleNamespace:
    functions: dict[str, Callable[..., Any]] = {
        "half2float": lambda bits: np.float32(bits.view(np.float16)),
        "float2half_rn": lambda x: np.float16(x).view(np.int16),
        "double_as_longlong": lambda x: np.float64(x).view(np.int64),
        "longlong_as_double": lambda bits: np.int64(bits).view(np.float64),
    }
    for primitive, name in LIBDEVICE.items():
        function = functools.partial(_on_scalars, getattr(P, primitive).primitive.reference)
        functions[name] = functions[f"{name}f"] = function
    return types.SimpleNamespace(**functions)


def _on_scalars(reference: Callable[..., Array], *scalars: Any) -> Any:
    """NumPy takes short cuts for a lone number, such as a square root for a power of 0.5."""
    return reference(*(np.array([x, x]) for x in scalars))[0]
