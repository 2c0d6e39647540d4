"""The kernels that nearly every model needs, which can compile before it has been planned."""

from symbind.compiler.cpu.machine import Machine
from symbind.compiler.cpu.panels import tile_kernel
from symbind.compiler.cpu.tasks import Kernel
from symbind.graph.types import FLOAT32


def usual_kernels(machine: Machine) -> list[Kernel]:
    """The surest first."""
    return [
        Kernel.imported("grid", "run_grid"),
        Kernel.imported("product", "multiply"),
        tile_kernel(FLOAT32, machine),
        Kernel.specialised("packing", "panel_packer", "float32", "float32", machine.lanes, arity=6),
        Kernel.imported("packing", "pack_all"),
    ]
