"""Fourier transforms in n log n time, as float64 products with the matrices of short ones."""

import math
from typing import NamedTuple

import numpy as np

from symbind.base import MXNetError
from symbind.graph import DType
from symbind.graph.types import FLOAT32, FLOAT64, INT64
from symbind.ops import primitives as P
from symbind.ops.onnx.definition import Known, KnownInt, onnx_operator
from symbind.ops.onnx.layout import check_table_size
from symbind.ops.primitives import Tensor

_LARGEST_RADIX = 64
_BELOW_ROUNDING = 2.0**-60


class _Complex(NamedTuple):
    real: Tensor
    imaginary: Tensor

    def times(self, other: "_Complex") -> "_Complex":
        (a, b), (c, d) = self, other
        return _Complex(a * c - b * d, a * d + b * c)

    def conjugate(self) -> "_Complex":
        return _Complex(self.real, -self.imaginary)

    def fitted(self, length: int) -> "_Complex":
        """Cut, or padded with zeros, along the last axis."""
        widths = [(0, 0)] * (self.real.ndim - 1) + [(0, length - self.real.shape[-1])]
        return _Complex(*(P.pad(part, widths) for part in self))


def _roots(powers: Tensor, order: int) -> _Complex:
    """exp(-2 pi i * powers / order)."""
    angle = P.fmod(powers, order).astype(FLOAT64) * (-2 * math.pi / order)
    return _Complex(P.cos(angle), P.sin(angle))


def _fft(x: _Complex) -> _Complex:
    """The transform of each row of a matrix, by Cooley and Tukey's splitting."""
    rows, length = x.real.shape
    if length <= _LARGEST_RADIX:
        (a, b), (c, d) = x, _roots(P.iota(length)[:, None] * P.iota(length), length)
        return _Complex(a @ c - b @ d, a @ d + b @ c)
    radices = [n for n in range(2, _LARGEST_RADIX + 1) if length % n == 0]
    if not radices:
        return _chirp_transform(x)
    radix = min(radices, key=lambda n: abs(n * n - length))
    rest = length // radix

    def across(z: _Complex, count: int, size: int) -> _Complex:
        """With each row as a matrix of `size` rows and `count` columns, that of the columns."""
        columns = (part.reshape(rows, size, count).mT.reshape(rows * count, size) for part in z)
        return _Complex(*(part.reshape(rows, count, size) for part in _fft(_Complex(*columns))))

    twiddles = _roots(P.iota(rest)[:, None] * P.iota(radix), length)
    y = across(across(x, rest, radix).times(twiddles), radix, rest)
    return _Complex(*(part.mT.reshape(rows, length) for part in y))


def _chirp_transform(x: _Complex) -> _Complex:
    """Bluestein's way for a length without small factors: a convolution of a power of two."""
    length = x.real.shape[1]
    size = 1 << (2 * int(length) - 2).bit_length()
    lags = P.minimum(P.iota(size), size - P.iota(size))[None]
    chirp = _roots(lags * lags, 2 * length)
    own = chirp.fitted(length)
    spectrum = _fft(x.times(own).fitted(size)).times(_fft(chirp.conjugate()))
    y = _fft(spectrum.conjugate()).conjugate().fitted(length).times(own)
    return _Complex(y.real / size, y.imaginary / size)


def _above_the_cut(spectrum: _Complex, length: int) -> _Complex:
    """Gives a negative bin that is real by symmetry the phase pi, as the source frameworks do.

    Exporters spell atan2 so that an imaginary part of 0 gives -pi. In ONNX Runtime that part is 0
    only if the length is a power of two, and elsewhere vocoders have come to rely on its noise.
    """
    if int(length).bit_count() == 1:
        return spectrum
    is_real = P.equal(P.fmod(2 * P.iota(spectrum.real.shape[-1]), length), 0)
    real, imaginary = spectrum
    return _Complex(real, P.where(is_real & (real < 0), real * -_BELOW_ROUNDING, imaginary))


def _transform(x: Tensor, length: int, inverse: bool, onesided: bool) -> Tensor:
    """Along the last axis but one. The last holds the real part, and perhaps the imaginary."""
    *batch, given, parts = x.shape
    if parts not in (1, 2):
        raise MXNetError(f"the last axis must have 1 or 2 elements, not {parts}")
    if length < 1:
        raise MXNetError(f"a transform has at least one point, not {length}")
    check_table_size(length)
    x, half = x.astype(FLOAT64).reshape(math.prod(batch), given, parts), length // 2 + 1
    z = _Complex(x[..., 0], x[..., 1] if parts == 2 else P.full_like(x[..., 0], 0))
    if inverse and onesided:  # Each frequency stands for its mirror image too, if it has one.
        copies = 2 - P.equal(P.fmod(2 * P.iota(half), length), 0).astype(FLOAT64)
        z = _Complex(*(part * copies for part in z.fitted(half)))
    z = z.fitted(length)
    if inverse:
        real, imaginary = _fft(z.conjugate()).conjugate()
        y = P.stack([real] if onesided else [real, imaginary], -1) / length
    else:
        spectrum = _fft(z).fitted(half if onesided else length)
        y = P.stack(_above_the_cut(spectrum, length) if parts == 1 else spectrum, -1)
    return y.reshape(*batch, *y.shape[1:])


@onnx_operator("DFT")
def dft(
    x: Tensor,
    length: KnownInt | None = None,
    axis: KnownInt | None = None,
    *,
    inverse: bool = False,
    onesided: bool = False,
) -> Tensor:
    axis = P.axis_index(-2 if axis is None else axis, x.ndim)
    if length is None:
        length = 2 * (x.shape[axis] - 1) if inverse and onesided else x.shape[axis]
    y = _transform(P.move_axis(x, axis, -2)[None], length, inverse, onesided)[0]
    return P.move_axis(y.astype(x.dtype), -2, axis)


@onnx_operator("STFT")
def stft(
    signal: Tensor,
    step: KnownInt,
    window: Tensor | None = None,
    length: KnownInt | None = None,
    *,
    onesided: bool = True,
) -> Tensor:
    if length is None:
        length = signal.shape[1] if window is None else window.size
    samples = signal[..., None] if signal.ndim == 2 else signal
    frames = P.windows(samples, P.Window((length,), (step,), (1,), ((0, 0),)))
    if window is not None:
        frames *= window[:, None]
    return _transform(frames, length, False, onesided).astype(signal.dtype)


@onnx_operator("MelWeightMatrix", dtypes=lambda output_datatype: {"output": output_datatype})
def mel_weight_matrix(
    bands: KnownInt,
    length: KnownInt,
    sample_rate: KnownInt,
    lowest: Known,
    highest: Known,
    *,
    output_datatype: DType = FLOAT32,
) -> Tensor:
    """A triangle for each band, whose corners lie on whole frequency bins."""
    check_table_size(bands)
    low, high = (2595 * math.log10(1 + hertz.item() / 700) for hertz in (lowest, highest))
    mels = low + np.arange(bands + 2) * (high - low) / (bands + 2)
    corners = (length + 1) * 700 * (10 ** (mels / 2595) - 1) // sample_rate
    left, peak, right = (P.constant(corners[at : at + bands], INT64) for at in range(3))
    bins = P.iota(length // 2 + 1)[:, None]

    def slope(foot: Tensor) -> Tensor:
        return (bins - foot).astype(FLOAT64) / (peak - foot).astype(FLOAT64)

    sides = P.where(bins < peak, slope(left), slope(right))
    y = P.where(P.equal(bins, peak), 1, P.where((left < bins) & (bins < right), sides, 0))
    return y.astype(output_datatype)
