"""What this machine is, and the most that it can compute and read."""

import ctypes
import platform
import re
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from symbind import native
from symbind.base.settings import usable_cores
from symbind.compiler.cpu.machine import Machine

_STEPS, _TRIALS = 10_000_000, 8
_UNCACHED_BYTES = 1 << 30

# Independent chains of multiply-adds that touch no memory, and so wait for nothing.
_KERNEL = """
from llvmlite import ir
from numba import types
from numba.core import cgutils
from symbind.native.intrinsics import intrinsic

VECTOR = ir.VectorType(ir.FloatType(), {lanes})

@intrinsic
def multiply_add(_, steps):
    def generate(context, builder, _, arguments):
        signature = ir.FunctionType(VECTOR, [VECTOR] * 3)
        fma = cgutils.get_or_insert_function(builder.module, signature, "llvm.fmuladd.v{lanes}f32")
        starts = [VECTOR([float(i + lane) for lane in range({lanes})]) for i in range({chains})]
        chains = [cgutils.alloca_once_value(builder, start) for start in starts]
        half = VECTOR([0.5] * {lanes})
        with cgutils.for_range(builder, arguments[0]):
            for chain in chains:
                builder.store(builder.call(fma, [builder.load(chain), half, half]), chain)
        total = VECTOR([0.0] * {lanes})
        for chain in chains:
            total = builder.fadd(total, builder.load(chain))
        result = ir.FloatType()(0.0)
        for lane in range({lanes}):
            result = builder.fadd(result, builder.extract_element(total, ir.IntType(32)(lane)))
        return result

    return types.float32(types.int64), generate

def spin(steps):
    return int(multiply_add(steps))
"""


def fma_peak() -> float:
    """The float32 operations a second of all cores together, at the best of a few trials."""
    host, cores = Machine.host(), usable_cores()
    chains = host.registers * 3 // 4
    address = native.load(_KERNEL.format(lanes=host.lanes, chains=chains), "spin", 1)
    spin = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)(address)
    seconds = []
    with ThreadPoolExecutor(cores) as threads:
        for _ in range(_TRIALS):
            started = time.perf_counter()
            list(threads.map(spin, [_STEPS] * cores))
            seconds.append(time.perf_counter() - started)
    return 2 * host.lanes * chains * _STEPS * cores / min(seconds)


def memory_bandwidth(cores: int) -> float:
    """The bytes a second that so many cores read together, at the best of a few trials."""
    shares = np.ones((cores, _UNCACHED_BYTES // 4 // cores), np.int32)
    seconds = []
    with ThreadPoolExecutor(cores) as threads:
        for _ in range(_TRIALS):
            started = time.perf_counter()
            list(threads.map(np.max, shares))
            seconds.append(time.perf_counter() - started)
    return shares.nbytes / min(seconds)


def description() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    named = cpuinfo.exists() and re.search(r"model name\s*: (.+)", cpuinfo.read_text())
    processor = named[1] if named else platform.processor() or platform.machine()
    return f"{processor}, {usable_cores()} cores, {Machine.host().lanes} float32 lanes"
