"""Convolutions that learn where to read."""

import math
from typing import Any

from symbind.gluon.block import HybridBlock
from symbind.gluon.nn.activations import activation_of
from symbind.gluon.nn.basic_layers import weight_of
from symbind.gluon.nn.conv_layers import Sizes, window

__all__ = ["DeformableConvolution", "ModulatedDeformableConvolution"]


class DeformableConvolution(HybridBlock):
    """A 2-D convolution whose taps are moved by offsets, which another convolution gives."""

    _values_per_tap = 2

    def __init__(
        self,
        channels: int,
        kernel_size: Sizes = 1,
        strides: Sizes = 1,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        num_deformable_group: int = 1,
        layout: str = "NCHW",
        use_bias: bool = True,
        in_channels: int = 0,
        activation: str | None = None,
        weight_initializer: Any = None,
        bias_initializer: Any = "zeros",
        offset_weight_initializer: Any = "zeros",
        offset_bias_initializer: Any = "zeros",
        offset_use_bias: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        common = window(2, kernel_size, strides, padding, dilate=dilation)
        common |= {"num_group": groups, "layout": layout}
        self._taps = math.prod(common["kernel"]) * num_deformable_group
        parts = {
            "offset": (self._values_per_tap * self._taps, offset_use_bias),
            "deformable_conv": (channels, use_bias),
        }
        inits = (
            (offset_weight_initializer, offset_bias_initializer),
            (weight_initializer, bias_initializer),
        )
        self._attrs = {}
        for (part, (count, has_bias)), (weight, bias) in zip(parts.items(), inits, strict=True):
            self._attrs[part] = common | {"num_filter": count, "no_bias": not has_bias}
            shape = count, in_channels // groups, *common["kernel"]
            setattr(self, f"{part}_weight", weight_of(self, f"{part}_weight", shape, weight))
            made = weight_of(self, f"{part}_bias", (count,), bias) if has_bias else None
            setattr(self, f"{part}_bias", made)
        self._attrs["deformable_conv"]["num_deformable_group"] = num_deformable_group
        self.act = activation_of(self, activation)

    def _alias(self) -> str:
        return "deformable_conv"

    def _convolve(self, F: Any, x: Any, offsets: Any, *weights: Any, **attrs: Any) -> Any:
        return F.contrib.DeformableConvolution(x, offsets, *weights, **attrs)

    def hybrid_forward(
        self,
        F: Any,
        x: Any,
        offset_weight: Any,
        deformable_conv_weight: Any,
        offset_bias: Any = None,
        deformable_conv_bias: Any = None,
    ) -> Any:
        offsets = F.Convolution(x, offset_weight, offset_bias, **self._attrs["offset"])
        weights = deformable_conv_weight, deformable_conv_bias
        y = self._convolve(F, x, offsets, *weights, name="fwd", **self._attrs["deformable_conv"])
        return y if self.act is None else self.act(y)


class ModulatedDeformableConvolution(DeformableConvolution):
    """`DeformableConvolution`, whose taps are also scaled by factors from 0 to 2."""

    _values_per_tap = 3

    def _alias(self) -> str:
        return "modulated_deformable_conv"

    def _convolve(self, F: Any, x: Any, offsets: Any, *weights: Any, **attrs: Any) -> Any:
        moves = F.slice_axis(offsets, axis=1, begin=0, end=2 * self._taps)
        mask = F.sigmoid(F.slice_axis(offsets, axis=1, begin=2 * self._taps, end=None)) * 2
        return F.contrib.ModulatedDeformableConvolution(x, moves, mask, *weights, **attrs)
