"""The argument blocks of kernels, as both sides see them.

Each field is one 64-bit word. Python may put an array view, a kernel, a list of integers or a
tuple of fields in a field; the kernel then finds its address there. Strides are in bytes.
"""

from typing import Any, NamedTuple

MAX_OPERANDS = 32
MAX_AXES = 40

# Limits on one block of a product, which lives on the stack of the thread that computes it.
SUMS_BYTES = 160 * 1024
MAX_BLOCK_ROWS = 144
MAX_BLOCK_DEPTH = 256
MAX_PANEL_ROW_BYTES = 256

MAX_WINOGRAD_POINTS = 36
# Room for one point of a block. An odd number of cache lines spreads the points over the sets.
WINOGRAD_POINT_BYTES = 109 * 64


class Axes(NamedTuple):
    """Several axes of a view, taken as one flat index."""

    rank: int
    extents: Any
    strides: Any


class Grid(NamedTuple):
    """A loop, cut into two-dimensional blocks.

    The last two of its axes count the blocks down the rows and across the columns.
    """

    block: Any  # block(starts, steps, rows, columns) computes one block; 0 for a plain fill
    operands: int
    starts: Any  # for each operand, its address
    steps: Any  # for each operand, its row stride and its column stride
    rank: int
    extents: Any
    strides: Any  # for each axis, the stride of each operand
    rows: int
    columns: int
    block_rows: int
    block_columns: int
    blocks: int
    blocks_per_item: int


class Matrices(NamedTuple):
    """A batch of right operands. Packed, each is [panel][depth][column within the panel]."""

    start: Any
    batch_axes: Any
    depth_axes: Any
    column_stride: int
    depth: int
    columns: int
    item_bytes: int
    lanes: int
    panel_width: int
    pack: Any  # the function that packs part of a panel, or 0 if they are packed already
    multiply: Any  # the function that multiplies rows by part of a panel
    tile_height: int


class Packing(NamedTuple):
    """Packs `source` in pieces, each some of the depth of one panel."""

    source: Any  # Matrices
    destination: Any
    piece_depth: int
    pieces: int
    pieces_per_item: int


class Blocks(NamedTuple):
    """How a product is cut up. A block's sums stay in the cache until its epilogue has run."""

    rows: int
    columns: int
    depth: int
    down: int
    across: int
    total: int
    per_item: int
    sums_stride: int
    epilogue: Any  # a Grid of single elements, whose first operand is the finished block


class Product(NamedTuple):
    """Products of `left` and `right`, each perhaps in several slices of the depth."""

    left: Any
    batch_axes: Any
    row_axes: Any
    depth_axes: Any
    rows: int
    gathers_left: int  # whether `left` is float32 columns, best copied into tiles before use
    right: Any  # Matrices
    slices: int
    slice_depth: int
    blocks: Any


class Tiles(NamedTuple):
    """Float32 images with adjacent channels, cut into squares that begin `step` pixels apart."""

    start: Any
    image_stride: int
    row_stride: int
    pixel_stride: int
    height: int
    width: int
    top_padding: int
    left_padding: int
    step: int
    down: int
    across: int
    total: int
    spread: Any  # the function that takes tiles to Winograd's points


class Winograd(NamedTuple):
    """A convolution with results of `height` x `width`. A block's rows are tiles."""

    tiles: Any
    points: int
    height: int
    width: int
    filters: Any  # Matrices, packed: one for each point
    blocks: Any
    collect: Any  # the function that takes the points to tiles of results


class Correlation(NamedTuple):
    """The gradient for such filters. A work item is one block of it, over a share of the tiles."""

    inputs: Any  # Tiles
    gradients: Any  # Tiles
    points: int
    channels: int
    filters: int
    block_channels: int
    block_filters: int
    block_tiles: int
    share_tiles: int
    lanes: int
    panel_width: int
    multiply: Any
    sums: Any
    sums_stride: int
