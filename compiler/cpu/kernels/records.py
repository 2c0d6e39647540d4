"""The argument blocks of kernels, as both sides see them.

Each field is one 64-bit word. The annotations say what Python puts there. Of a view, a kernel, a
list or another record, the kernel finds the address; of None, it finds 0. Strides are in bytes.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:  # Kernels see only words, so their code does not depend on these.
    from symbind.compiler.cpu.tasks import Kernel, Moves
    from symbind.compiler.schedule.buffers import View

MAX_OPERANDS = 32
MAX_AXES = 40
COPY_PIECE_BYTES = 64 * 1024

# Limits on one block of a product, which lives on the stack of the thread that computes it.
SUMS_BYTES = 160 * 1024
MAX_BLOCK_ROWS = 144
MAX_BLOCK_DEPTH = 256
MAX_PANEL_ROW_BYTES = 256
ADJACENT_STEPS, MASK_BITS = 8, 64  # So many are tested for zeros at once, and go into one mask.
MAX_LONE_ROWS = 8  # So few are multiplied by four-bit weights that are widened in registers.

# The pixels of tiles, and the taps of a run: the sums, the weights and a value fit the registers.
DEPTHWISE_TILES, MAX_DEPTHWISE_RUN = (7, 4, 2, 1), 8
DEPTHWISE_FLOATS = 3584  # The sums of a strip's row stay in the first cache.
RING_BYTES = 4 * (MAX_DEPTHWISE_RUN + 1) * MAX_BLOCK_ROWS * 64  # The widest panel always fits.

MAX_WINOGRAD_POINTS = 36
# Room for one point of a block. An odd number of cache lines spreads the points over the sets.
WINOGRAD_POINT_BYTES = 193 * 64
LINE_POINTS, LINE_POINT_BYTES = 8, 409 * 64  # The same for tiles along one axis.
GROUP_CHANNELS = 4  # A gradient is checked so many channels at a time. Any block has whole groups.
LOST = 1 << 32  # Among doubts about results: something was not finite.

# A block of attention lives on the stack too.
ATTENTION_BYTES = 448 * 1024
MAX_BLOCK_QUERIES = 64
FEW_QUERIES = 4
MODERATE = 512  # With queries and keys below this, no score makes up for a mask.
COLUMN_OPERATIONS = (
    *("add", "subtract", "multiply", "divide", "maximum", "tanh", "keep", "replace", "drop_nan"),
    *("count_before_zeros", "count_before_moderate"),
    *("exponentiate", "normalise", "add_products", "differentiate"),
    *("copy", "pad", "spread", "spread_truths", "transpose", "transpose_truths"),
)


class Axes(NamedTuple):
    """Several axes of a view, taken as one flat index."""

    rank: int
    extents: list[int]
    strides: list[int]


class Grid(NamedTuple):
    """A loop, cut into two-dimensional blocks.

    Its `row_axis` counts the blocks down the rows, and its last those across the columns.
    """

    block: Kernel | None  # block(starts, steps, rows, columns) computes one; None for a plain fill
    operands: int
    starts: tuple[View | None, ...]  # for each operand; None for the sums that an epilogue is given
    steps: list[int]  # for each operand, its row stride and its column stride
    rank: int
    row_axis: int
    extents: list[int]
    strides: list[int]  # for each axis, the stride of each operand
    rows: int
    columns: int
    block_rows: int
    block_columns: int
    blocks: int
    blocks_per_item: int


class Matrices(NamedTuple):
    """A batch of right operands. Packed, each is [panel][depth][column within the panel]."""

    start: View
    batch_axes: Axes
    depth_axes: Axes
    column_stride: int
    depth: int
    columns: int
    item_bytes: int
    lanes: int
    panel_width: int
    pack: Kernel | None  # packs part of a panel; None if they are packed already
    multiply: Kernel  # multiplies rows by part of a panel
    tile_height: int


class Packing(NamedTuple):
    """Packs `source` in pieces, each some of the depth of one panel."""

    source: Matrices
    destination: View
    piece_depth: int
    pieces: int
    pieces_per_item: int


class Evaluation(NamedTuple):
    """Fills a packed matrix for each of Winograd's points, from those of the taps, which follow."""

    start: View
    stride: int  # between the matrices
    vectors: int  # in each
    per_item: int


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
    epilogue: Grid  # of single elements, whose first operand is the finished block


class Direct(NamedTuple):
    """An epilogue that the tiles can do: it stores the sums as they are, or adds a row first."""

    result: View | None  # None for any other epilogue
    stride: int
    bias: View | None


class Product(NamedTuple):
    """Products of `left` and `right`, each perhaps in several slices of the depth."""

    left: View
    batch_axes: Axes
    row_axes: Axes
    depth_axes: Axes
    rows: int
    turns_left: int  # whether `left` is float32 columns, best copied into rows before use
    right: Matrices
    slices: int
    slice_depth: int
    blocks: Blocks
    skip: Kernel | None  # multiplies some columns of a `Layer`, if it has many zeros to pass over
    direct: Direct


class Taps(NamedTuple):
    """Filters with one weight for each tap and channel. The channels are adjacent."""

    start: View
    run_axes: Axes
    stride: int  # within a run
    columns: int
    item_bytes: int


class Depthwise(NamedTuple):
    """Windows of float32 images with adjacent channels, times `filters`.

    A block is a strip of a band of rows, so that what they share stays in the cache. Its depth is
    the runs into which a window's taps are cut.
    """

    left: View
    pixel_axes: Axes
    run_axes: Axes
    rows: int
    width: int
    band_rows: int
    left_stride: int
    filters: Taps
    multiply: Kernel
    blocks: Blocks


class Sweep(NamedTuple):
    """Windows along one axis of `extent` pixels, in `parts` of `part` results."""

    extent: int
    padding: int
    taps: int
    stride: int
    results: int
    part: int
    parts: int


class Expansion(NamedTuple):
    """A product with a row for each pixel, then the loop `between`, then a `Depthwise`.

    A block has a part of each axis, and some `columns`, which are channels.
    """

    left: View
    row_axes: Axes
    depth_axes: Axes
    right: Matrices  # packed
    between: Grid
    down: Sweep
    across: Sweep
    columns: int
    pixel_stride: int  # in the sums and in the ring
    ring_rows: int
    filters: Taps
    multiply: Kernel
    epilogue: Grid
    total: int
    per_item: int


class Nibbles(NamedTuple):
    """A float32 matrix times panels of four-bit weights. All arrays are row-major."""

    left: View
    rows: int
    depth: int
    codes: View  # [panel][word of eight steps][column within the panel]
    scales: View  # [panel][run of `scaled_depth` steps][column within the panel]
    zeros: View  # likewise
    zeros_stride: int  # between panels, which may all have the same
    panels: int
    scaled_depth: int
    sums: View
    block_rows: int
    block_panels: int
    across: int
    total: int
    per_item: int
    multiply: Kernel


class Tiles(NamedTuple):
    """Images with adjacent channels of four bytes, in squares of `side`, `step` pixels apart."""

    start: View
    image_stride: int
    row_stride: int
    pixel_stride: int
    height: int
    width: int
    top_padding: int
    left_padding: int
    side: int
    step: int
    down: int
    across: int
    total: int
    tap_rows: int  # of the filters that meet these images
    tap_columns: int
    spread: Kernel  # takes tiles to Winograd's points


class Winograd(NamedTuple):
    """A convolution with results of `height` x `width`. A block's rows are tiles."""

    phases: tuple[Tiles, ...]  # Their channels follow one another in the depth.
    channels: int
    points: int
    reaches: list[int]  # for each point, the start and the end of the depth that is not zero
    height: int
    width: int
    filters: Matrices  # packed: one for each point, and then one for each tap
    blocks: Blocks
    collect: Kernel  # takes the points to a tile of results, and says which are in doubt
    mend: Kernel | None  # computes those directly


class Lines(NamedTuple):
    """A convolution of float32 sequences, in tiles of `step` results. A block's rows are tiles."""

    start: View
    sequence_stride: int
    pixel_stride: int
    length: int
    channels: int
    padding: int  # before each sequence
    gap: int  # between taps
    taps: int
    step: int
    results: int  # in each sequence
    tiles: int  # likewise
    total: int
    spread_stride: int  # between the rows at a point
    filters: Matrices  # packed: one for each point, and then one for each tap of a group
    blocks: Blocks
    spread: Kernel
    collect: Kernel
    mend: Kernel


class Correlation(NamedTuple):
    """The gradient for such filters. A work item is one block of it, over a share of the tiles.

    It adds up `sums` at each point, and then replaces the first of them by those for each tap.
    """

    inputs: Tiles
    gradients: Tiles
    points: int
    channels: int
    filters: int
    block_channels: int
    block_filters: int
    block_tiles: int
    share_tiles: int
    lanes: int
    panel_width: int
    multiply: Kernel
    collect: Kernel  # takes a group of sums from the points to the taps, and says if it is in doubt
    survey: Kernel  # says how far the peak of some channels stands out
    mend: Kernel  # computes a group directly
    sums: View  # [share][channel][point][filter]
    sums_stride: int


class Patch(NamedTuple):
    """A part of a window that fits the registers: some lines of adjacent floats."""

    add: Kernel  # adds multiples of such parts to others
    in_window: int
    in_filter: int


class Pairing(NamedTuple):
    """Pairs the windows of `images` with `filters`, by the numbers of `grad` that are not `zero`.

    One of the two is the result. All arrays are row-major.
    """

    grad: View  # [pixel][filter]
    zero: View
    pixel_axes: Axes  # in the images
    images: View
    window_line_stride: int
    filters: View
    filter_count: int
    filter_bytes: int
    filter_line_stride: int
    block_filters: int
    blocks: int
    patches: tuple[Patch, ...]
    patch_count: int


class Spreading(NamedTuple):
    """The gradient of the images, from every other band of pixels. Only neighbours overlap.

    The even bands come first, and clear the result.
    """

    pairing: Pairing
    is_odd: int
    bands: int  # of this parity, in each image
    band_pixels: int
    band_bytes: int  # between bands, in the result
    image_pixels: int
    image_bytes: int


class Collecting(NamedTuple):
    """The gradient of the filters: a set of them for each share of the pixels."""

    pairing: Pairing
    pixels: int
    share_pixels: int


class Rows(NamedTuple):
    """An array as rows, along all `axes` but its last. Each `run` of them lies `down` apart."""

    start: View
    axes: Axes
    run: int
    down: int
    across: int
    item_bytes: int


class Adjustment(NamedTuple):
    """One of `COLUMN_OPERATIONS`, on each score or weight. A chain of them ends with None."""

    operation: int
    first: Rows | None
    second: Rows | None


class Attention(NamedTuple):
    """Each matrix of keys and values serves `query_count` rows of queries, in `blocks`."""

    queries: Rows
    keys: Rows
    values: Rows
    scale: View
    of_scores: tuple[Adjustment | None, ...]
    of_weights: tuple[Adjustment | None, ...]
    result: Rows
    kept: Rows | None  # the softmax for the gradient: [matrix][key][query], but perhaps no keys
    query_count: int
    key_count: int
    key_size: int
    value_size: int
    room: int  # for either size, in whole vectors
    block_queries: int
    stride: int  # of a block's scores, from one key to the next
    run: int  # how many keys those have room for
    blocks: int
    units: int  # of work: a block, or for the gradient a share of a matrix's blocks
    per_item: int
    lanes: int
    widest: int  # the vectors of the widest tile
    multiply: Kernel
    operate: Kernel  # works on a column of scores
    score_few: Kernel


class AttentionGradient(NamedTuple):
    """The `result` of its `attention` is the gradient of the queries."""

    attention: Attention
    arriving: Rows
    to_softmax: tuple[Adjustment | None, ...]
    to_product: tuple[Adjustment | None, ...]
    of_keys: Rows  # [share][matrix][key], in whole vectors
    of_values: Rows  # likewise
    shares: int


class Walk(NamedTuple):
    """An array, with its strides along three nested loops."""

    start: View
    outer: int
    middle: int
    inner: int


class Gather(NamedTuple):
    """Each of the `lines` is a run of the inner loop: along a row, or along the indices."""

    table: Walk  # at its first row
    indices: Walk
    result: Walk
    rows: int
    row_stride: int
    middle: int  # that loop's extent
    lines: int
    length: int
    per_item: int


class Softmax(NamedTuple):
    """Both arrays are row-major, and they may be the same."""

    source: View
    target: View
    rows: int
    columns: int
    per_item: int


class Stepping(NamedTuple):
    """One end of a loop's body."""

    is_entry: bool
    steps: int
    reverse: bool
    wanted: View  # how many of the steps to take
    running: View | None  # a truth value that ends the loop sooner
    taken: View
    step: View  # where the body finds the number of its step
    moves: Moves | None  # their count; then of each, a word, its value at step 0, and its stride
