"""ONNX Runtime's own operators give what they give there."""

import ml_dtypes
import numpy as np
import pytest
from onnx import numpy_helper

import symbind as mx
from tests.ops.onnx.nodes import Node, floats, whole

F, I32, U8, I8 = np.float32, np.int32, np.uint8, np.int8


def node(op, *inputs, **attrs):
    return Node(f"com.microsoft.{op}", *inputs, **attrs)


def cases(*nodes):
    return pytest.mark.parametrize("case", nodes, ids=lambda case: case.op)


X, ROW, IMAGE, FILTERS = floats(2, 5, 32), floats(32), floats(2, 4, 6, 6), floats(6, 4, 3, 3)
IDS, MASK = whole(I32, 2, 5, low=0, high=9), I32([[1, 1, 1, 1, 1], [1, 1, 1, 0, 0]])
TABLES = floats(9, 32), floats(7, 32), floats(2, 32)


@cases(
    *(node(op, X) for op in ("Gelu", "FastGelu", "QuickGelu")),
    *(node(op, X, ROW) for op in ("BiasGelu", "FastGelu")),
    node("QuickGelu", X, alpha=1.0),
    node("FusedMatMul", X, floats(7, 32), transB=1, alpha=0.5),
    node("TransposeMatMul", X, floats(5, 3), transA=1),
    node("FusedMatMul", floats(3, 2, 4, 5), floats(5, 2, 4, 6), transBatchA=1, transBatchB=1),
    node("FusedMatMul", floats(5, 2, 3), floats(2, 5, 6), transBatchA=1, transA=1),
    node("FusedGemm", X[0], floats(7, 32), floats(7), transB=1, activation="Relu"),
    node("FusedGemm", X[0], floats(32, 7), activation="LeakyRelu", activation_alpha=0.3),
    node("FusedConv", IMAGE, FILTERS, floats(6), activation="Relu", pads=[1] * 4),
    node("FusedConv", IMAGE, FILTERS, activation="Clip", activation_params=[0.0, 2.0]),
    node("FusedConv", IMAGE, FILTERS, activation="HardSigmoid", activation_params=[0.1, 0.4]),
    node("FusedConv", IMAGE, FILTERS, floats(6), floats(2, 6, 4, 4), activation="Tanh"),
    node("SkipLayerNormalization", X, X[::-1], ROW, floats(32), floats(32), outputs=(0, 3)),
    node("SkipLayerNormalization", X, X[0], ROW, epsilon=0.1),
    node("SkipSimplifiedLayerNormalization", X, X[::-1], ROW, outputs=(0, 3), epsilon=0.1),
    Node("SimplifiedLayerNormalization", X, ROW, version=14, epsilon=0.1),
    node("EmbedLayerNormalization", IDS, IDS % 2, *TABLES, ROW, -ROW, MASK, outputs=3),
    node(
        "EmbedLayerNormalization",
        IDS,
        None,
        *TABLES[:2],
        None,
        ROW,
        ROW,
        None,
        IDS[:1] % 7,
        outputs=2,
    ),
)
def test_fused_operators(case):
    case.assert_as_on_onnxruntime()


QKV = floats(32, 96) / 6, floats(96)
LONG_MASK = np.pad(MASK, [(0, 0), (3, 0)], constant_values=1)
PAST, KEYS, VALUES = floats(2, 2, 2, 3, 16), floats(2, 7, 32), floats(2, 7, 32)
COS, SIN = floats(12, 8), floats(12, 8)


def attention(*inputs, **attrs):
    return node("Attention", X, *QKV, *inputs, num_heads=2, **attrs)


def multi_head(*inputs, **attrs):
    return node("MultiHeadAttention", X, *inputs, num_heads=2, **attrs)


def grouped(length, past, last, *inputs, total=None, **attrs):
    """Four heads on two caches of `past` places, whose sequences end at the positions `last`."""
    caches = [floats(len(last), 2, past, 16) if past else None for _ in range(2)]
    query, key, value = (floats(len(last), length, width) for width in (64, 32, 32))
    if attrs.pop("packed", False):
        query, key, value = np.concatenate([query, key, value], -1), None, None
    lengths = I32(last), I32(total or max(last) + 1)
    return node(
        *("GroupQueryAttention", query, key, value, *caches, *lengths, *inputs),
        **{"num_heads": 4, "kv_num_heads": 2, "outputs": 3, **attrs},
    )


@cases(
    attention(),
    attention(MASK, scale=0.1),
    attention(MASK, mask_filter_value=-2.0),
    attention(I32([5, 2])),
    attention(I32([5, 4, 1, 2])),
    attention(whole(I32, 2, 5, 5, low=0, high=2) | np.eye(5, dtype=I32)),
    attention(MASK, None, floats(1, 2, 5, 5), unidirectional=1),
    attention(LONG_MASK, PAST, unidirectional=1, outputs=2),
    node("Attention", X, QKV[0][:, :80], QKV[1][:80], num_heads=2, qkv_hidden_sizes=[32, 32, 16]),
    multi_head(KEYS, VALUES, QKV[1]),
    multi_head(KEYS, VALUES, None, I32([7, 3]), floats(2, 1, 5, 7)),
    multi_head(floats(2, 2, 7, 16), floats(2, 2, 7, 16), QKV[1]),
    multi_head(-X, X[::-1], QKV[1], LONG_MASK, None, *PAST, unidirectional=1, outputs=3),
    node("RotaryEmbedding", X, np.int64([3]), COS, SIN),
    node("RotaryEmbedding", X, IDS.astype(np.int64), COS, SIN, interleaved=1),
    node("RotaryEmbedding", PAST[0], np.int64([1]), COS, SIN),
    node(
        "RotaryEmbedding",
        X,
        np.int64([0]),
        COS[:, :4],
        SIN[:, :4],
        num_heads=2,
        rotary_embedding_dim=8,
    ),
    grouped(5, 0, [4, 4]),
    grouped(1, 6, [6, 6], packed=True, scale=0.1),
    grouped(1, 6, [6, 3], COS, SIN, do_rotary=1),
    grouped(3, 4, [6], COS, SIN, do_rotary=1, rotary_interleaved=1),
    grouped(1, 10, [4, 2]),
    grouped(6, 0, [5], local_window_size=2, softcap=1.5),
    grouped(4, 0, [3], smooth_softmax=1),
    grouped(2, 3, [4], COS, SIN, np.int64([[7, 9]]), floats(1, 4, 2, 5), floats(4), do_rotary=1),
)
def test_attention(case):
    case.assert_as_on_onnxruntime()


def test_attention_on_kernels():
    grouped(1, 6, [6, 3], COS, SIN, do_rotary=1).assert_as_on_onnxruntime("cpu")


def test_float16_attention_sums_in_float32():
    inputs = [x.astype(np.float16) for x in (X, *QKV)]
    (found,) = node("Attention", *inputs, MASK, num_heads=2).run()
    (exact,) = node("Attention", *(x.astype(F) for x in inputs), MASK, num_heads=2).run()
    np.testing.assert_array_equal(found, exact.astype(np.float16), strict=True)


# Weights of seven bits: on some processors ONNX Runtime saturates sums of larger products.
BYTES, WEIGHTS = whole(U8, 2, 4, 6, 6), whole(I8, 32, 96, low=-64, high=64)
IN, OUT, STEPS = (F(0.05), U8(120)), (F(0.07), U8(100)), np.abs(floats(96)) / 200 + F(1e-3)
ROWS = whole(U8, 5, 32)


@cases(
    *(node(op, BYTES, *IN, BYTES[0], F(0.02), U8(9), *OUT) for op in ("QLinearAdd", "QLinearMul")),
    node("QLinearAdd", BYTES.view(I8), F(0.1), I8(0), I8(3), F(0.1), I8(-4), F(0.2), I8(1)),
    node("QLinearSigmoid", BYTES, *IN, F(1 / 256), U8(0)),
    node("QLinearLeakyRelu", BYTES, *IN, *OUT, alpha=0.2),
    node("QLinearSoftmax", BYTES, *IN, F(1 / 256), U8(0), axis=1, opset=13),
    node("QLinearWhere", BYTES > 99, BYTES, *IN, ~BYTES, *OUT, *OUT),
    node("QLinearConcat", np.array(OUT[0]), OUT[1], BYTES, *IN, ~BYTES, *OUT, axis=1),
    *(node("QLinearGlobalAveragePool", BYTES, *IN, *OUT, channels_last=n) for n in (0, 1)),
    node("QLinearAveragePool", BYTES, *IN, *OUT, kernel_shape=[3, 3], pads=[1] * 4),
    node("NhwcMaxPool", BYTES, kernel_shape=[2, 2]),
    node(
        "QLinearConv", BYTES, *IN, whole(U8, 3, 6, 2, 2), F(0.002), U8(128), *OUT, channels_last=1
    ),
    node(
        "QGemm",
        ROWS,
        *IN,
        WEIGHTS.T,
        STEPS,
        np.zeros(96, I8),
        whole(I32, 96, low=0, high=99),
        *OUT,
        transB=1,
    ),
    node("QuantizeLinear", X, *OUT),
)
def test_quantised_results_differ_by_a_rounding_at_most(case):
    case.assert_as_on_onnxruntime(steps=1)


def lstm(directions, *states, **attrs):
    weights = [whole(I8, directions, size, 16, low=-64, high=64) for size in (32, 4)]
    steps = np.abs(floats(directions, 16)) / 100, np.zeros((directions, 16), I8)
    inputs = X, *weights, floats(directions, 32), *[*states, *[None] * 4][:4], *steps, *steps
    return node("DynamicQuantizeLSTM", *inputs, hidden_size=4, outputs=3, **attrs)


def n_bits(bits, depth, zeros=None, **attrs):
    blocks = -(-depth // 16)
    if isinstance(zeros, str):
        zeros = whole(U8, 6, -(-blocks * bits // 8))
    weights = whole(U8, 6, blocks, 2 * bits), floats(6, blocks), zeros
    sizes = {"K": depth, "N": 6, "bits": bits, "block_size": 16}
    return node("MatMulNBits", floats(2, 3, depth), *weights, None, floats(6), **sizes, **attrs)


def four_bits(*shape):
    return numpy_helper.from_array(whole(I8, *shape, low=-8, high=8).astype(ml_dtypes.int4))


@cases(
    node("QGemm", ROWS, *IN, WEIGHTS, F(0.01), I8(0), alpha=0.5),
    node("MatMulIntegerToFloat", ROWS, WEIGHTS, IN[0], STEPS, IN[1], None, QKV[1]),
    node("DynamicQuantizeMatMul", X, WEIGHTS, STEPS, whole(I8, 96, low=-3, high=3), QKV[1]),
    node("DynamicQuantizeMatMul", 0 * X, WEIGHTS, STEPS, None, QKV[1]),
    node(
        "QAttention", whole(U8, 2, 5, 32), WEIGHTS, QKV[1], F(0.01), STEPS, MASK, IN[1], num_heads=2
    ),
    node(
        *("QEmbedLayerNormalization", IDS, IDS % 2),
        *(whole(U8, *shape) for shape in [(9, 32), (7, 32), (2, 32), (32,), (32,)]),
        *(MASK, *STEPS[:5], *whole(U8, 5)),
        outputs=2,
    ),
    lstm(1),
    lstm(2, None, floats(2, 5, 4), floats(2, 5, 4), floats(2, 12), direction="bidirectional"),
    *(n_bits(bits, 40, zeros) for bits in (2, 4, 8) for zeros in (None, "packed")),
    n_bits(4, 32, floats(6, 2) + 8),
    node("GatherBlockQuantized", whole(U8, 9, 24), IDS, floats(9, 3), block_size=16),
    node(
        "GatherBlockQuantized", whole(U8, 9, 24), IDS, floats(9, 3), whole(U8, 9, 2), block_size=16
    ),
)
def test_products_of_integers(case):
    case.assert_as_on_onnxruntime(share=2e-5)


@cases(lstm(1), n_bits(4, 40, "packed"))
def test_quantised_products_on_kernels(case):
    case.assert_as_on_onnxruntime("cpu", share=2e-5)


@pytest.mark.parametrize("op", ["GatherBlockQuantized", "DequantizeLinear"])
def test_stored_four_bit_integers(op):
    data, zeros, scales = four_bits(9, 48), four_bits(9, 3), floats(9, 3)
    if op == "DequantizeLinear":
        case = Node(op, scales, data, zeros, block_size=16)
    else:
        case = node(op, IDS, data, scales, zeros, block_size=16)
    case.model.graph.node[0].input[:2] = "x1", "x0"
    case.assert_as_on_onnxruntime()


def test_integer_products_are_exact():
    a, b = np.full((1, 4099), 255, U8), np.full((4099, 1), -128, I8)
    (y,) = node("QGemm", a, F(1), U8(0), b, F(1), I8(0), I32([4099 * 255 * 128 + 1])).run()
    assert y == 1


@pytest.mark.parametrize(
    ("case", "message"),
    [
        (attention(past_present_share_buffer=1), "past_present_share_buffer"),
        (attention(I32([1, 2, 3])), "a mask of shape"),
        (node("QLinearAdd", BYTES, *IN), "the input b is required"),
        (node("BeamSearch", X), "com.microsoft.BeamSearch in node 'y0'"),
        (Node("QuantizeLinear", X, F(1), four_bits()), "on four-bit integers"),
        (Node("com.microsoft.nchwc.Conv", IMAGE, FILTERS), "save it at ORT_ENABLE_EXTENDED"),
    ],
)
def test_refusals(case, message):
    with pytest.raises(mx.MXNetError, match=message):
        case.run()
