"""The fixed-point iteration that shape and type inference share."""

from collections.abc import Callable, Hashable, Sequence

from symbind.graph import Layer, Port
from symbind.ops.calls import Call, call_of


def sweep(
    layers: Sequence[Layer], visit: Callable[[Layer], bool], progress: Callable[[], int]
) -> set[Layer]:
    """Visit layers forward, then backward, and so on, until a sweep each way learns nothing.

    `visit` says whether a layer is finished, and `progress` counts the facts learnt. The result is
    the layers that are left unfinished.
    """
    pending, idle_sweeps = list(layers), 0
    while pending and idle_sweeps < 2:
        before = progress()
        pending = [layer for layer in pending if not visit(layer)][::-1]
        idle_sweeps = idle_sweeps + 1 if progress() == before else 0
    return set(pending)


def identity(port: Port) -> Hashable:
    """Variables that share a name are one variable."""
    return port.layer.name if port.layer.op is None else port


def known_call(layer: Layer) -> Call:
    call = call_of(layer)
    assert call is not None
    return call


def ports_of(layer: Layer) -> list[Port]:
    if layer.is_variable:
        return [Port(layer)]
    return [Port(layer, output) for output in range(len(known_call(layer).output_names))]
