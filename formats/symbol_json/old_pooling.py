"""Up to MXNet 0.7, pooling rounded its output's size up, and files did not record that."""

from dataclasses import replace

from symbind.graph import Layer, readings

# Marks a pooling layer whose file may be that old.
MAY_ROUND_UP = "__may_round_up__"

_ADVICE = (
    "The shapes agree if pooling rounds up, as it did in MXNet 0.7 and before. For a model that "
    "old, load the symbol with `mx.sym.load(path, legacy_pooling=True)`."
)


def rounding_up(layer: Layer) -> Layer:
    """A marked layer as MXNet 0.7 meant it; any other layer as it is."""
    if MAY_ROUND_UP not in layer.attrs:
        return layer
    kept = {key: value for key, value in layer.attrs.items() if key != MAY_ROUND_UP}
    return replace(layer, attrs=kept | {"pooling_convention": "full"})


readings.register(rounding_up, _ADVICE)
