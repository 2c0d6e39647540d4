"""The task for a softmax over long rows."""

import math

from symbind.compiler.cpu.kernels.records import Softmax
from symbind.compiler.cpu.machine import Machine
from symbind.compiler.cpu.tasks import Kernel, Task, nanoseconds, share_out
from symbind.compiler.schedule.steps import Call
from symbind.graph.extents import same

_ELEMENT_COST = 0.5  # nanoseconds


def softmax_task(call: Call, machine: Machine) -> Task:
    (source,), (target,), is_log = call.inputs, call.outputs, call.node.attrs["is_log"]
    rows, columns = math.prod(source.shape[:-1]), source.shape[-1]
    cost = nanoseconds(source.size, _ELEMENT_COST) + 30 * rows
    per_item, items = share_out(rows, cost)
    return Task(
        wording=("log softmax " if is_log else "softmax ", (rows, columns)),
        layers=call.layers,
        kernel=Kernel.specialised("softmax", "row_softmax", machine.loop_lanes, is_log),
        arguments=Softmax(source, target, rows, columns, per_item),
        reads=call.reads,
        writes=call.writes,
        items=items,
        cost=cost,
        in_place=[(target.buffer, source.buffer)] if same(source.size, source.buffer.size) else (),
    )
