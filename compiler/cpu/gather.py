"""The task for a gather."""

from symbind.compiler.cpu.kernels.records import Gather, Walk
from symbind.compiler.cpu.machine import Machine
from symbind.compiler.cpu.tasks import Kernel, Task, nanoseconds, share_out
from symbind.compiler.schedule.buffers import View, is_long
from symbind.compiler.schedule.steps import Call
from symbind.graph.extents import typical

_LINE_COST, _ROW_BYTE_COST, _ELEMENT_COST = 10, 0.1, 1.0  # nanoseconds
_LEAST_ROW = 4  # elements. Shorter ones are gathered a column at a time.


def gather_task(call: Call, machine: Machine) -> Task:
    (table, indices), (result,) = call.inputs, call.outputs
    _, down, across = (abs(typical(stride)) for stride in result.strides)
    is_by_row = typical(result.shape[2]) >= _LEAST_ROW and not 0 < down < across
    is_by_row |= not is_long(result.shape[1])
    order = (0, 1, 2) if is_by_row else (0, 2, 1)

    def walk(view: View, strides: list[int]) -> Walk:
        return Walk(view, *(strides[axis] for axis in order))

    batch_stride, row_stride, column_stride = table.byte_strides
    batch, middle, length = (result.shape[axis] for axis in order)
    each = _ROW_BYTE_COST * result.dtype.itemsize if is_by_row else _ELEMENT_COST
    cost = nanoseconds(result.size, each) + _LINE_COST * batch * middle + 50
    per_item, items = share_out(batch * middle, cost)
    arguments = Gather(
        table=walk(table, [batch_stride, 0, column_stride]),
        indices=walk(indices, [*indices.byte_strides, 0]),
        result=walk(result, result.byte_strides),
        rows=table.shape[1],
        row_stride=row_stride,
        middle=middle,
        lines=batch * middle,
        length=length,
        per_item=per_item,
    )
    kernel = Kernel.specialised("gather", "gatherer", result.dtype.itemsize)
    wording = "gather ", result.shape
    return Task(wording, call.layers, kernel, arguments, call.reads, call.writes, items, cost)
