"""The means of lattices of bilinear samples, which pool regions of interest."""

import math
from collections.abc import Sequence

from symbind.base import MXNetError
from symbind.graph import TensorType
from symbind.graph.types import FLOAT64, Array
from symbind.ops import primitives as P
from symbind.ops.primitives import Operand, Tensor

MAX_SAMPLES = 1024  # along each side of a bin


def bin_table(fields: Sequence[Operand]) -> Tensor:
    """A row for each bin of each region: (regions, rows, columns, fields)."""
    tensors = [x for x in fields if isinstance(x, Tensor)]
    zeros = P.full(P.broadcast_shapes(*(x.shape for x in tensors)), 0, tensors[0].dtype)
    return P.stack([zeros + x for x in fields], -1)


def _clear(rows: Array) -> None:
    for row in range(rows.shape[0]):
        for channel in range(rows.shape[1]):
            rows[row, channel] = 0


def _near_image(start: float, step: float, extent: int, low: int, high: int) -> tuple[int, int]:
    """Narrow a range of steps to about those that land on an axis, so huge regions cost little."""
    if step == 0:
        return low, high if -1 <= start <= extent else low
    entry, leave = (-1 - start) / step, (extent - start) / step
    if math.isnan(entry) or math.isnan(leave):
        return low, low
    first, last = min(entry, leave) - 1, max(entry, leave) + 2
    return int(min(max(first, low), high)), int(min(max(last, low), high))


def _add_scaled(total: Array, row: Array, weight: float) -> None:
    for channel in range(total.shape[0]):
        total[channel] += weight * row[channel]


def _carry(
    lattices: Array, source: Array, target: Array, height: int, width: int, to_bins: int
) -> None:
    """Average pixels into bins, or do the transpose of that. Both are rows of channels."""
    _clear(target)
    images = (source.shape[0] if to_bins else target.shape[0]) // (height * width)
    for at in range(lattices.shape[0]):
        lattice = lattices[at]
        if not (0 <= lattice[0] < images and lattice[1] >= 1 and lattice[2] >= 1):
            continue
        image, rows, columns = int(lattice[0]), int(lattice[1]), int(lattice[2])
        for down in range(rows):
            first_y, first_x = lattice[3] + down * lattice[5], lattice[4] + down * lattice[6]
            low, high = _near_image(first_y, lattice[7], height, 0, columns)
            low, high = _near_image(first_x, lattice[8], width, low, high)
            for across in range(low, high):
                y, x = first_y + across * lattice[7], first_x + across * lattice[8]
                if not (-1 <= y <= height and -1 <= x <= width):
                    continue
                y, x = min(max(y, 0), height - 1), min(max(x, 0), width - 1)
                for corner in range(4):
                    row, column = int(y) + corner // 2, int(x) + corner % 2
                    weight = (1 - abs(y - row)) * (1 - abs(x - column)) / (rows * columns)
                    if weight > 0 and row < height and column < width:
                        pixel = (image * height + row) * width + column
                        to, of = (at, pixel) if to_bins else (pixel, at)
                        _add_scaled(target[to], source[of], weight)


def lattice_means(
    images: Tensor,
    image: Tensor,
    counts: Sequence[Operand],
    first: Sequence[Operand],
    down: Sequence[Operand],
    across: Sequence[Operand],
) -> Tensor:
    """Each bin's mean over a lattice of bilinear samples, as (regions, channels, rows, columns).

    The lattice has `counts` points, from the (y, x) `first`, in steps of `down` and `across`.
    """
    count, height, width, channels = images.shape
    if not images.size:
        raise MXNetError("there are no pixels to pool")
    table = bin_table([image, *counts, *first, *down, *across])
    lattices, pixels = table.reshape(-1, 9), images.reshape(count * height * width, channels)

    def carry(source: Tensor, rows: int, to_bins: bool) -> list[Tensor]:
        result = TensorType((rows, channels), FLOAT64)  # A bin may have a million samples.
        (totals,) = P.routine(_carry, [lattices, source], [result], [height, width, int(to_bins)])
        return [totals.astype(source.dtype)]

    (means,) = carry(pixels, lattices.shape[0], True)
    means = P.custom_gradient(means, [pixels], lambda grad: carry(grad, pixels.shape[0], False))
    return P.move_axis(means.reshape(*table.shape[:3], channels), -1, 1)


def sample_counts(size: Tensor, ratio: int) -> Tensor:
    """How many samples a side of a bin gets: `ratio` if it is positive, or else one a pixel."""
    if ratio > MAX_SAMPLES:
        raise MXNetError(f"a side of a bin has at most {MAX_SAMPLES} samples, not {ratio}")
    return P.full_like(size, ratio) if ratio > 0 else P.minimum(P.ceil(size), MAX_SAMPLES)
