"""Pictures of graphs, of what the compiler makes of them, and of where time and memory go."""

from symbind.visualization._charts import memory_plan, timeline
from symbind.visualization._diagrams import diagram, primitives
from symbind.visualization._markup import Picture
from symbind.visualization._mxnet import plot_network, print_summary
from symbind.visualization._programs import kernel_source, passes, summary

__all__ = [
    "Picture",
    "diagram",
    "kernel_source",
    "memory_plan",
    "passes",
    "plot_network",
    "primitives",
    "print_summary",
    "summary",
    "timeline",
]
