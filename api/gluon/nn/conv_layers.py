"""Convolution and pooling. An option for each spatial axis may be one number for all of them."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any, ClassVar

from symbind.gluon._errors import Mismatch, check_choice
from symbind.gluon.block import HybridBlock
from symbind.gluon.nn.activations import activation_of
from symbind.gluon.nn.basic_layers import weight_of

__all__ = [
    "AvgPool1D",
    "AvgPool2D",
    "AvgPool3D",
    "Conv1D",
    "Conv1DTranspose",
    "Conv2D",
    "Conv2DTranspose",
    "Conv3D",
    "Conv3DTranspose",
    "GlobalAvgPool1D",
    "GlobalAvgPool2D",
    "GlobalAvgPool3D",
    "GlobalMaxPool1D",
    "GlobalMaxPool2D",
    "GlobalMaxPool3D",
    "MaxPool1D",
    "MaxPool2D",
    "MaxPool3D",
    "ReflectionPad2D",
]

Sizes = int | Sequence[int]


def per_axis(what: str, sizes: Any, rank: int) -> tuple[int, ...]:
    found = (int(sizes),) * rank if isinstance(sizes, Integral) else tuple(map(int, sizes))
    if len(found) != rank:
        raise Mismatch(f"{what} must be one number or {rank}, not {sizes}")
    return found


def checked_layout(layout: str | None, rank: int) -> str:
    """By default, channels come first."""
    axes = "DHW"[-rank:]
    check_choice("layout", layout := layout or f"NC{axes}", f"NC{axes}", f"N{axes}C")
    return layout


def filter_shape(outer: int, inner: int, kernel: Sequence[int], layout: str) -> tuple[int, ...]:
    return (outer, *kernel, inner) if layout.endswith("C") else (outer, inner, *kernel)


def window(rank: int, kernel: Sizes, stride: Sizes, pad: Sizes, **more: Sizes) -> dict[str, Any]:
    sizes = {"kernel": kernel, "stride": stride, "pad": pad} | more
    return {key: per_axis(key, value, rank) for key, value in sizes.items()}


class _Conv(HybridBlock):
    _rank: ClassVar[int]
    _op_name = "Convolution"

    def __init__(
        self,
        channels: int,
        kernel_size: Sizes,
        strides: Sizes = 1,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        layout: str | None = None,
        activation: str | None = None,
        use_bias: bool = True,
        weight_initializer: Any = None,
        bias_initializer: Any = "zeros",
        in_channels: int = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self._channels, self._in_channels = channels, in_channels
        layout = checked_layout(layout, self._rank)
        self._kwargs = window(self._rank, kernel_size, strides, padding, dilate=dilation)
        self._kwargs |= {"num_filter": channels, "num_group": groups, "no_bias": not use_bias}
        self._kwargs["layout"] = layout
        outer, inner = (channels, in_channels)[:: 1 if self._op_name == "Convolution" else -1]
        shape = filter_shape(outer, inner // groups, self._kwargs["kernel"], layout)
        self.weight = weight_of(self, "weight", shape, weight_initializer)
        self.bias = weight_of(self, "bias", (channels,), bias_initializer) if use_bias else None
        self.act = activation_of(self, activation)

    def _alias(self) -> str:
        return "conv"

    def _settings(self) -> str:
        shown = "kernel_size={kernel}, stride={stride}, padding={pad}".format(**self._kwargs)
        parts = [f"{self._channels} channels", shown, self.bias is None and "bias=False", self.act]
        return ", ".join(map(str, filter(None, parts)))

    def hybrid_forward(self, F: Any, x: Any, weight: Any, bias: Any = None) -> Any:
        y = getattr(F, self._op_name)(x, weight, bias, name="fwd", **self._kwargs)
        return y if self.act is None else self.act(y)


class _ConvTranspose(_Conv):
    _op_name = "Deconvolution"

    def __init__(
        self,
        channels: int,
        kernel_size: Sizes,
        strides: Sizes = 1,
        padding: Sizes = 0,
        output_padding: Sizes = 0,
        *args: Any,
        **kwargs: Any,
    ) -> None:
        super().__init__(channels, kernel_size, strides, padding, *args, **kwargs)
        self.outpad = self._kwargs["adj"] = per_axis("output_padding", output_padding, self._rank)


class _Pooling(HybridBlock):
    _rank: ClassVar[int]
    _kind: ClassVar[str]
    _is_global = False

    def __init__(
        self,
        pool_size: Sizes = 2,
        strides: Sizes | None = None,
        padding: Sizes = 0,
        layout: Any = None,
        ceil_mode: Any = None,
        count_include_pad: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if isinstance(layout, int):  # By position, some of these layers take `ceil_mode` first.
            layout, ceil_mode = ceil_mode, layout
        self._kwargs = window(self._rank, pool_size, strides or pool_size, padding)
        self._kwargs |= {"global_pool": self._is_global, "pool_type": self._kind}
        self._kwargs["layout"] = checked_layout(layout, self._rank)
        self._kwargs["pooling_convention"] = "full" if ceil_mode else "valid"
        if self._kind == "avg" and not self._is_global:
            self._kwargs["count_include_pad"] = count_include_pad

    def _alias(self) -> str:
        return "pool"

    def _settings(self) -> str:
        shown = "size={kernel}, stride={stride}, padding={pad}".format(**self._kwargs)
        return "" if self._is_global else shown

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return F.Pooling(x, name="fwd", **self._kwargs)


class _GlobalPooling(_Pooling):
    _is_global = True

    def __init__(self, layout: str | None = None, **kwargs: Any) -> None:
        super().__init__(1, layout=layout, ceil_mode=True, **kwargs)


def in_three_ranks(name: str, base: type, doc: str, module: str, **fields: object) -> list[Any]:
    """The classes for 1, 2 and 3 spatial axes. `{}` in `name` and `doc` stands for that number."""
    return [
        type(
            name.format(rank),
            (base,),
            {"_rank": rank, "__doc__": doc.format(rank), "__module__": module, **fields},
        )
        for rank in (1, 2, 3)
    ]


Conv1D, Conv2D, Conv3D = in_three_ranks("Conv{}D", _Conv, "A {}-D convolution.", __name__)
Conv1DTranspose, Conv2DTranspose, Conv3DTranspose = in_three_ranks(
    "Conv{}DTranspose", _ConvTranspose, "A transposed {}-D convolution.", __name__
)
MaxPool1D, MaxPool2D, MaxPool3D = in_three_ranks(
    "MaxPool{}D", _Pooling, "The maximum of each {}-D window.", __name__, _kind="max"
)
AvgPool1D, AvgPool2D, AvgPool3D = in_three_ranks(
    "AvgPool{}D", _Pooling, "The mean of each {}-D window.", __name__, _kind="avg"
)
GlobalMaxPool1D, GlobalMaxPool2D, GlobalMaxPool3D = in_three_ranks(
    "GlobalMaxPool{}D", _GlobalPooling, "The maximum of each {}-D channel.", __name__, _kind="max"
)
GlobalAvgPool1D, GlobalAvgPool2D, GlobalAvgPool3D = in_three_ranks(
    "GlobalAvgPool{}D", _GlobalPooling, "The mean of each {}-D channel.", __name__, _kind="avg"
)


class ReflectionPad2D(HybridBlock):
    """Mirrors the edges of images: by one number, or by a pair for each of the four axes."""

    def __init__(self, padding: Sizes = 0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        widths = (0,) * 4 + (padding,) * 4 if isinstance(padding, Integral) else padding
        self._padding = per_axis("padding", widths, 8)

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return F.pad(x, mode="reflect", pad_width=self._padding)
