"""Seeded calls of contrib operators, beyond the conformance cases.

Run this file with MXNet 1.9.1 to record its results in recorded.npz.
"""

from pathlib import Path

import numpy as np

RECORDED = Path(__file__).with_name("recorded.npz")


class Draws:
    def __init__(self, seed):
        self.random = np.random.RandomState(seed)

    def between(self, low, high, *shape):
        return self.random.uniform(low, high, shape).astype("float32")

    def normal(self, *shape):
        return self.random.normal(size=shape).astype("float32")

    def whole(self, high, *shape):
        return self.random.randint(0, high, shape).astype("float32")

    def boxes(self, *shape, scale=1):
        low = self.between(0, 0.6, *shape, 2)
        return np.concatenate([low, low + self.between(0.1, 0.4, *shape, 2)], -1) * scale

    def rois(self, count, images, scale):
        """Some of them overhang the image."""
        boxes = self.boxes(count, scale=1.5 * scale) - 0.2 * scale
        return np.concatenate([self.whole(images, count, 1), boxes], -1)

    def definite(self, *shape):
        a = self.normal(*shape, shape[-1])
        return a @ a.swapaxes(-1, -2) + 2 * np.eye(shape[-1], dtype="float32")


def case(op, *inputs, grads=(), **attrs):
    """`grads` are the positions of the inputs whose gradients are compared."""
    return op, inputs, grads, attrs


def box_cases(r):
    rows = np.concatenate(
        [r.whole(3, 2, 2, 30, 1) - 1, r.normal(2, 2, 30, 1), r.boxes(2, 2, 30)], -1
    )
    for attrs in (
        {"overlap_thresh": 0.2},
        {"overlap_thresh": 0.1, "id_index": 0, "valid_thresh": -1},
        {"overlap_thresh": 0.1, "id_index": 0, "background_id": 1, "topk": 7},
        {"overlap_thresh": 0.3, "in_format": "center", "out_format": "center"},
        {"overlap_thresh": 0.1, "topk": 0},
        {"valid_thresh": 100},
    ):
        yield case("_contrib_box_nms", rows, grads=[0] * ("topk" not in attrs), **attrs)
    yield case("_contrib_box_nms", rows[0, 0, :, ::-1] * -1 + 2, coord_start=0, score_index=4)
    yield case("_contrib_box_iou", r.boxes(2, 3), r.boxes(4))
    yield case("_contrib_box_iou", r.normal(9, 4), r.normal(9, 4))
    yield case("_contrib_box_decode", r.normal(2, 5, 4), r.boxes(1, 5), clip=0.3, std2=2)
    for attrs in ({"threshold": 0}, {"threshold": 1, "is_ascend": True}):
        yield case("_contrib_bipartite_matching", r.normal(2, 6, 9), **attrs)
    yield case("_contrib_bipartite_matching", r.whole(3, 7, 5), threshold=0.5)


def detector_cases(r):
    yield case("_contrib_MultiBoxPrior", r.normal(2, 1, 3, 5), sizes=(0.3, 0.6), ratios=(2, 0.5, 1))
    labels = np.concatenate([r.whole(4, 3, 5, 1), r.boxes(3, 5)], -1)
    labels[0, 3:], labels[2] = -1, -1
    for attrs in (
        {},
        {"overlap_threshold": 0},
        {"overlap_threshold": 0.3, "negative_mining_ratio": 1.5, "ignore_label": -3},
        {"negative_mining_ratio": 3, "negative_mining_thresh": 0.2},
    ):
        yield case("_contrib_MultiBoxTarget", r.boxes(1, 60), labels, r.normal(3, 5, 60), **attrs)
    for attrs in (
        {"nms_threshold": 0.2},
        {"threshold": 0.8},
        {"threshold": 0.5, "nms_threshold": -1},
    ):
        inputs = r.between(0, 1, 2, 4, 30), r.normal(2, 120), r.boxes(1, 30)
        yield case("_contrib_MultiBoxDetection", *inputs, **attrs)
    info = np.float32([[70, 100, 1], [80, 90, 0.5]])
    shared = {"scales": (1, 3), "ratios": (0.5, 1, 2), "output_score": True}
    for images, attrs in (
        (1, {"rpn_pre_nms_top_n": 60, "rpn_post_nms_top_n": 10, "rpn_min_size": 12}),
        (1, {"rpn_pre_nms_top_n": 20, "rpn_post_nms_top_n": 30, "threshold": 0.2}),
        (1, {"rpn_pre_nms_top_n": 40, "rpn_post_nms_top_n": 10, "iou_loss": True}),
        (2, {"rpn_pre_nms_top_n": 50, "rpn_post_nms_top_n": 20, "threshold": 0.3}),
    ):
        op = "_contrib_Proposal" if images == 1 else "_contrib_MultiProposal"
        inputs = r.between(0, 1, images, 12, 5, 7), r.normal(images, 24, 5, 7) / 3, info[:images]
        yield case(op, *inputs, **shared, **attrs)


def region_cases(r):
    data, rois = r.normal(2, 8, 7, 9), r.rois(6, 2, scale=16)
    shared = {"grads": [0], "spatial_scale": 0.5}
    yield case("ROIPooling", data, rois, pooled_size=(3, 2), **shared)
    yield case("ROIPooling", data, rois.round(), pooled_size=(7, 7), **shared)
    for attrs in ({}, {"aligned": True}, {"sample_ratio": 3}, {"position_sensitive": True}):
        yield case("_contrib_ROIAlign", data, rois, pooled_size=(2, 2), **shared, **attrs)
    for size in (2, 3):
        sizes = {"output_dim": 2, "pooled_size": size, "group_size": 2}
        yield case("_contrib_PSROIPooling", data, rois, **sizes, **shared)
    turned = np.concatenate([rois[:, :1], r.between(1, 15, 6, 4), r.between(-180, 180, 6, 1)], 1)
    for ratio in (-1, 2):
        sizes = {"pooled_size": (2, 3), "spatial_scale": 0.5, "sampling_ratio": ratio}
        yield case("_contrib_RROIAlign", data, turned, **sizes)
    op, data = "_contrib_DeformablePSROIPooling", r.normal(2, 16, 7, 9)
    sizes = {"output_dim": 4, "group_size": 2, "pooled_size": 3, "sample_per_part": 2}
    yield case(op, data, rois, no_trans=True, **sizes, **shared)
    yield case(op, data, rois, r.normal(6, 4, 2, 2), part_size=2, trans_std=0.1, **sizes, **shared)


def warping_cases(r):
    data = r.normal(2, 4, 6, 7)
    yield case("BilinearSampler", data, r.normal(2, 2, 3, 4), grads=[0, 1])
    yield case("GridGenerator", r.normal(2, 2, 3, 4), grads=[0], transform_type="warp")
    kinds = {"transform_type": "affine", "sampler_type": "bilinear", "target_shape": (4, 3)}
    yield case("SpatialTransformer", data, r.normal(2, 6), grads=[0, 1], **kinds)
    for attrs in (
        {"max_displacement": 3, "stride2": 2, "pad_size": 3, "stride1": 2},
        {"max_displacement": 1, "kernel_size": 3, "stride1": 2},
        {"max_displacement": 2, "kernel_size": 3, "pad_size": 1, "is_multiply": False},
    ):
        yield case("Correlation", data, r.normal(2, 4, 6, 7), grads=[0, 1], **attrs)
    attrs = {"kernel": (2, 3), "stride": (2, 1), "dilate": (1, 2), "pad": (1, 2), "num_filter": 8}
    attrs |= {"num_group": 2, "num_deformable_group": 4}
    offset, weight, bias = r.normal(2, 48, 4, 7), r.normal(8, 2, 2, 3), r.normal(8)
    yield case("_contrib_DeformableConvolution", data, offset, weight, bias, grads=[2, 3], **attrs)
    inputs = data, offset, r.normal(2, 24, 4, 7), weight
    yield case("_contrib_ModulatedDeformableConvolution", *inputs, no_bias=True, **attrs)


def linalg_cases(r):
    square = r.definite(2, 2, 4)
    for name in ("potrf", "potri", "inverse", "det", "syevd", "sumlogdiag"):
        given = np.tril(square) if name == "potri" else square
        yield case(f"_linalg_{name}", given, grads=[0])
    yield case("_linalg_slogdet", r.normal(3, 3))
    yield case("_linalg_gelqf", r.normal(2, 3, 5), grads=[0])
    for name in ("trsm", "trmm"):
        flags = {"transpose": True, "rightside": True, "lower": False, "alpha": 2}
        yield case(f"_linalg_{name}", square, r.normal(2, 2, 3, 4), grads=[0, 1], **flags)
    inputs = r.normal(2, 3, 4, 5), r.normal(2, 6, 4, 5), r.normal(2, 3, 4, 6)
    yield case("_linalg_gemm", *inputs, grads=[0, 1, 2], transpose_b=True, axis=1, beta=2)
    for offset in (1, -1):
        for name in ("extractdiag", "extracttrian"):
            yield case(f"_linalg_{name}", square, grads=[0], offset=offset)
        for name in ("makediag", "maketrian"):
            yield case(f"_linalg_{name}", r.normal(2, 6), grads=[0], offset=offset)


def probability_cases(r):
    def positive(*shape):
        return r.between(0.2, 0.9, *shape)

    counts = r.whole(5, 2, 3, 4)
    for is_log in (False, True):
        for name, sample, count in (
            ("gamma", positive(2, 3, 4), 2),
            ("poisson", counts, 1),
            ("negative_binomial", counts, 2),
            ("generalized_negative_binomial", counts, 2),
        ):
            parameters = [positive(2, 3) for _ in range(count)]
            yield case(f"_random_pdf_{name}", sample, *parameters, grads=[1], is_log=is_log)
    yield case("_random_pdf_uniform", positive(2, 4), -positive(2), 1 + positive(2), grads=[1, 2])
    yield case("_random_pdf_dirichlet", positive(2, 4, 3), positive(2, 3), grads=[0, 1])
    events = positive(2, 3), positive(2, 9), r.whole(3, 2, 9).astype("int32")
    ends = np.float32([9, 4]), np.float32([10, 7])
    rates = positive(2, 3), positive(3), positive(3)
    yield case("_contrib_hawkesll", *rates, *events, *ends)


def image_cases(r):
    image = r.between(0, 255, 2, 6, 9, 3)
    for interp in range(5):
        yield case("_image_resize", image, size=(4, 5), interp=interp)
        yield case("_image_resize", image[0], size=8, keep_ratio=True, interp=interp)
    yield case("_image_normalize", r.normal(3, 4, 5), grads=[0], mean=(1,), std=(2, 3, 4))
    yield case("_image_crop", image, grads=[0], x=2, y=1, width=3, height=5)
    yield case("_image_adjust_lighting", image[0].astype("uint8"), alpha=(0.5, -1, 2))
    for name, factor in (("brightness", 1.4), ("contrast", 0.6), ("hue", 0.3), ("hue", 0.85)):
        yield case(f"_image_random_{name}", image[0], min_factor=factor, max_factor=factor)


def all_cases(seed=0):
    families = box_cases, detector_cases, region_cases, warping_cases, linalg_cases
    for family in (*families, probability_cases, image_cases):
        for number, found in enumerate(family(Draws(seed))):
            yield f"{found[0]}-{number}", found


def function_of(mx, op):
    for space in ("contrib", "linalg", "image"):
        if op.startswith(f"_{space}_"):
            return getattr(getattr(mx.sym, space), op[len(space) + 2 :])
    return getattr(mx.sym._internal if op[0] == "_" else mx.sym, op)


def run(mx, op, inputs, grads, attrs):
    """The outputs, and then the gradients for seeded gradients of the outputs."""
    names = [f"input{position}" for position in range(len(inputs))]
    symbol = function_of(mx, op)(*map(mx.sym.Variable, names), **attrs)
    args = {name: mx.nd.array(x, dtype=x.dtype) for name, x in zip(names, inputs, strict=True)}
    buffers = {names[at]: mx.nd.zeros_like(args[names[at]]) for at in grads}
    executor = symbol.bind(mx.cpu(), args, buffers or None, "write" if grads else "null")
    outputs = executor.forward(is_train=True)
    if grads:
        executor.backward([mx.nd.array(Draws(1).normal(*y.shape)) for y in outputs])
    return [x.asnumpy() for x in (*outputs, *buffers.values())]


if __name__ == "__main__":
    import mxnet

    results = {name: run(mxnet, *found) for name, found in all_cases()}
    arrays = {f"{name}/{at}": x for name in results for at, x in enumerate(results[name])}
    np.savez_compressed(RECORDED, **arrays)
