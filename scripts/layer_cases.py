"""The recipes of operator_cases.py for the layers of neural networks."""

import math
from typing import Any

import numpy as np
from operator_cases import Array, Case, Draw, floats, ints, recipe


def window(d: Draw, rank: int) -> dict[str, Any]:
    kernel, auto_pad = d.some(rank, 1, 4), d.pick(None, None, None, "VALID", "SAME_UPPER", "SAME_LOWER")
    return {
        "kernel_shape": kernel,
        "strides": d.maybe(d.some(rank, 1, 3), 0.7),
        "dilations": d.maybe(d.some(rank, 1, 2), 0.3),
        "auto_pad": auto_pad,
        "pads": None if auto_pad else d.maybe([d.randint(0, taps - 1) for taps in kernel * 2], 0.7),
    }


@recipe("AveragePool LpPool MaxPool GlobalAveragePool GlobalLpPool GlobalMaxPool")
def pool(d: Draw) -> Case:
    rank = d.pick(1, 1, 2, 3)
    x = (d.wild if d.chance(0.3) else d.tensor)([1, 2, *d.some(rank, 1, 7)])
    flags = {name: d.flag() for name in ("ceil_mode", "count_include_pad", "storage_order")}
    return d.node(x, outputs=d.randint(1, d.schema.max_output), p=d.pick(None, 1, 3), **flags, **window(d, rank))


@recipe("MaxUnpool")
def unpool(d: Draw) -> Case:
    x, kernel, strides = d.tensor([1, 2, *d.some(2, 1, 3)]), d.some(2, 2, 3), d.some(2, 1, 3)
    pads = d.pick([0] * 4, d.some(4, 0, 1))
    shape = [1, 2, *((x.shape[2 + i] - 1) * strides[i] + kernel[i] - pads[i] - pads[2 + i] for i in (0, 1))]
    stated = d.maybe([1, 2, *(size + d.randint(0, 1) for size in shape[2:])])
    indices = d.tensor(x.shape, 0, math.prod(stated or shape) - 1, np.int64)
    return d.node(x, indices, kernel_shape=kernel, strides=strides, pads=pads, output_shape=stated)


@recipe("Conv ConvTranspose")
def convolution(d: Draw) -> Case:
    rank, group = d.pick(1, 1, 2, 3), d.randint(1, 2)
    x, attributes = d.tensor([1, 2 * group, *d.some(rank, 1, 6)]), window(d, rank)
    weights = d.tensor([2 * group, 2, *attributes["kernel_shape"]])
    strides = attributes["strides"] or [1] * rank
    attributes["output_padding"] = d.maybe([d.randint(0, stride - 1) for stride in strides])
    # ONNX Runtime's result varies from run to run where output_shape is longer than the taps reach.
    reach = [(n - 1) * s + k for n, s, k in zip(x.shape[2:], strides, attributes["kernel_shape"], strict=True)]
    attributes["output_shape"] = d.maybe([length - d.randint(0, 3) for length in reach], 0.3)
    return d.node(x, weights, d.maybe(d.tensor([2 * group])), group=group, **attributes)


@recipe("DeformConv")
def deformable_convolution(d: Draw) -> Case:
    group, offset_group, pad, stride = d.randint(1, 2), d.randint(1, 2), d.randint(0, 1), d.randint(1, 2)
    size = (2 + 2 * pad) // stride + 1
    offsets, mask = d.tensor([1, 8 * offset_group, size, size]), d.tensor([1, 4 * offset_group, size, size])
    operands = d.tensor([1, 2, 4, 4]), d.tensor([2, 2 // group, 2, 2]), offsets, d.maybe(d.tensor([2])), d.maybe(mask)
    return d.node(*operands, group=group, offset_group=offset_group, pads=[pad] * 4, strides=[stride] * 2)


@recipe("Col2Im")
def columns_to_image(d: Draw) -> Case:
    image, block, pads, strides, dilations = (
        d.some(2, 4, 6),
        d.some(2, 1, 2),
        d.some(4, 0, 1),
        d.some(2, 1, 2),
        d.some(2, 1, 2),
    )
    count = math.prod(
        (image[i] + pads[i] + pads[2 + i] - dilations[i] * (block[i] - 1) - 1) // strides[i] + 1 for i in (0, 1)
    )
    x = d.tensor([1, 2 * math.prod(block), count])
    return d.node(x, ints(image), ints(block), pads=pads, strides=strides, dilations=dilations)


@recipe("Resize Upsample")
def resize(d: Draw) -> Case:
    x = d.tensor([1, 1, d.randint(1, 5), d.randint(1, 15)], -20, 20)
    axes = d.pick(None, [2, 3], [3, 2], [-2, -1]) if d.opset >= 18 else None
    lead = [] if axes else [1, 1]
    scales = floats(lead + [d.pick(1, 2, 3, 1.5, 1.1, 1.7, 0.5, 0.6, 0.7, 1 / 3) for _ in range(2)])
    sizes = d.maybe([*lead, d.randint(1, 6), d.randint(1, 18)]) if d.opset >= 11 else None
    modes = ["half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel", "tf_crop_and_resize"]
    mode = d.pick(None, *modes, {11: "tf_half_pixel_for_nn", 19: "half_pixel_symmetric"}.get(d.opset))
    roi = floats([0] * len(lead) + [d.pick(0, 0.25, -0.2), 0.1] + lead + [d.pick(1, 0.75, 1.3), 0.9])
    absent = floats([]) if d.opset == 11 else None
    return d.node(
        x,
        roi=roi if mode == "tf_crop_and_resize" else absent,
        scales=absent if sizes else scales,
        sizes=sizes,
        axes=axes,
        mode=d.pick(None, "linear", "cubic" if d.opset >= 11 else "nearest"),
        coordinate_transformation_mode=mode,
        nearest_mode=d.pick(None, "floor", "ceil", "round_prefer_ceil"),
        cubic_coeff_a=d.maybe(-0.5),
        exclude_outside=d.maybe(1, 0.2),
        antialias=d.maybe(1, 0.2),
        extrapolation_value=d.maybe(7.0),
        keep_aspect_ratio_policy=d.pick(None, None, "not_larger", "not_smaller") if sizes and axes else None,
    )


@recipe("GridSample")
def grid_sample(d: Draw) -> Case:
    rank = d.randint(2, 3) if d.opset >= 20 else 2
    grid = d.tensor([1, *d.some(rank, 1, 3), rank], -2, 2)
    prefix = "" if d.opset >= 20 else "bi"
    return d.node(
        d.tensor([1, 2, *d.some(rank, 1, 4)]),
        np.rint(grid * 4) / 4 if d.chance() else grid,
        mode=d.pick(None, "nearest", prefix + "linear", prefix + "cubic"),
        padding_mode=d.pick(None, "border", "reflection"),
        align_corners=d.flag(),
    )


@recipe("AffineGrid")
def affine_grid(d: Draw) -> Case:
    rank = d.randint(2, 3)
    shortest = 1 if d.dtype == np.float32 else 2  # In other types, ONNX Runtime's result varies with the opset.
    return d.node(d.tensor([2, rank, rank + 1]), ints([2, 1, *d.some(rank, shortest, 4)]), align_corners=d.flag())


@recipe("RoiAlign MaxRoiPool")
def regions(d: Draw) -> Case:
    x, corner, (height, width) = d.tensor([2, 2, 5, 6]), d.tensor([3, 2], -2, 4), d.some(2, 1, 3)
    boxes, images = np.hstack([corner, corner + d.tensor([3, 2], 0, 5)]), ints(d.some(3, 0, 1))
    scale = d.pick(None, 0.5)
    if d.op == "MaxRoiPool":
        boxes = np.hstack([images[:, None], boxes]).astype(x.dtype)
        return d.node(x, boxes, pooled_shape=[height, width], spatial_scale=scale)
    return d.node(
        x,
        boxes,
        images,
        mode=d.maybe("max"),
        output_height=height,
        output_width=width,
        sampling_ratio=d.pick(None, 1, 2),
        spatial_scale=scale,
        coordinate_transformation_mode=d.maybe("output_half_pixel"),
    )


@recipe("NonMaxSuppression")
def suppression(d: Draw) -> Case:
    boxes, scores = np.rint(d.tensor([2, 6, 4], 0, 4)), np.rint(d.tensor([2, 2, 6], 0, 8)) / 8
    limits = d.maybe(ints([d.randint(0, 7)]), 0.9), d.maybe(floats([d.pick(0, 0.25, 0.5)])), d.maybe(floats([0.5]))
    return d.node(boxes, scores, *limits, center_point_box=d.flag())


@recipe("MatMul Det")
def matrices(d: Draw) -> Case:
    batch, (m, k, n) = d.shape(0, 2), d.shape(3, 3)
    if d.op == "Det":
        return d.node(d.tensor([*batch, k, k]))
    return d.node(d.tensor(d.pick([k], [*batch, m, k])), d.tensor(d.pick([k], [*d.broadcastable(batch), k, n])))


@recipe("Gemm")
def gemm(d: Draw) -> Case:
    (m, k, n), flip_a, flip_b = d.shape(3, 3), d.flag(), d.flag()
    a, b = d.tensor([k, m] if flip_a else [m, k]), d.tensor([n, k] if flip_b else [k, n])
    c = d.maybe(d.wild(d.broadcastable([m, n])), 0.8)
    return d.node(a, b, c, transA=flip_a, transB=flip_b, alpha=d.pick(None, 0.5, 0.0), beta=d.pick(None, 2.0, 0.0))


@recipe("Einsum")
def einsum(d: Draw) -> Case:
    sizes = dict(zip("ijKl.", d.some(5, 1, 3), strict=True))
    terms = [d.pick("", "", ".") + "".join(d.choices("ijKl", k=d.randint(1, 3))) for _ in range(d.randint(1, 3))]
    letters = sorted(set("".join(terms)) - {"."})
    result = "." * ("." in "".join(terms)) + "".join(d.sample(letters, d.randint(0, len(letters))))
    equation = (",".join(terms) + d.pick("", "->" + result)).replace(".", "...")
    return d.node(*(d.tensor([sizes[letter] for letter in term]) for term in terms), equation=equation)


@recipe("BatchNormalization GroupNormalization InstanceNormalization LRN MeanVarianceNormalization")
def channel_normalization(d: Draw) -> Case:
    x, groups = d.tensor([2, 4, *d.some(d.pick(1, 2, 2), 2, 3)]), d.pick(1, 2, 4)
    channels = groups if (d.op, d.opset) == ("GroupNormalization", 18) else 4
    training = d.maybe(1) if "training_mode" in d.schema.attributes else None
    return d.node(
        x,
        *(d.tensor([channels], 0.1, 2) for _ in range(d.schema.max_input - 1)),
        outputs=3 if training else 1,
        training_mode=training,
        num_groups=groups,
        size=d.randint(1, 5),
        axes=d.maybe(d.axes(x.ndim), 0.5 if x.ndim == 4 else 1),
        **{name: d.maybe(0.5) for name in ("epsilon", "momentum", "alpha", "beta")},
    )


@recipe("LayerNormalization RMSNormalization")
def row_normalization(d: Draw) -> Case:
    shape = d.some(d.randint(1, 3), 2, 4)
    axis = d.axis(len(shape))
    scale, bias = (d.tensor(d.pick(shape[axis:], d.broadcastable(shape))) for _ in range(2))
    outputs = d.randint(1, d.schema.max_output)
    return d.node(d.tensor(shape), scale, B=d.maybe(bias), outputs=outputs, axis=axis, epsilon=d.maybe(0.5))


@recipe("GRU LSTM RNN")
def recurrent(d: Draw) -> Case:
    direction = d.pick(None, "reverse", "bidirectional")
    sides, (gates, functions) = 1 + (direction == "bidirectional"), {"RNN": (1, 1), "GRU": (3, 2), "LSTM": (4, 3)}[d.op]
    names = ["Tanh", "Sigmoid", "Relu", "Softsign", "Softplus", "LeakyRelu", "HardSigmoid", "Elu", "ThresholdedRelu"]
    activations = d.maybe(d.choices([*names, "Affine", "ScaledTanh"], k=functions * sides))
    return d.node(
        *(d.tensor(shape, -1, 1) for shape in ([3, 2, 3], [sides, 2 * gates, 3], [sides, 2 * gates, 2])),
        outputs=d.schema.max_output,
        B=d.maybe(d.tensor([sides, 4 * gates], -1, 1)),
        sequence_lens=d.maybe(np.array(d.some(2, 0, 3), np.int32)),
        initial_h=d.maybe(d.tensor([sides, 2, 2], -1, 1)),
        initial_c=d.maybe(d.tensor([sides, 2, 2], -1, 1)),
        P=d.maybe(d.tensor([sides, 6], -1, 1)),
        hidden_size=2,
        direction=direction,
        activations=activations,
        activation_alpha=d.maybe([d.uniform(0.1, 0.9) for _ in activations]) if activations else None,
        activation_beta=d.maybe([d.uniform(0.1, 0.9) for _ in activations]) if activations else None,
        clip=d.maybe(0.5, 0.3),
        input_forget=d.maybe(1, 0.3),
        linear_before_reset=d.flag(),
    )


@recipe("Attention")
def attention(d: Draw) -> Case:
    heads, shared, queries, keys, past = (
        d.pick(2, 4),
        d.randint(1, 2),
        d.randint(1, 3),
        d.randint(1, 3),
        d.pick(0, 0, 2),
    )
    packed = d.chance()

    def operand(count: int, length: int) -> Array:
        return d.tensor([2, length, count * 4] if packed else [2, count, length, 4], -1, 1)

    mask = d.tensor([*d.pick([], [2, 1], [2, heads]), queries, past + keys], dtype=d.pick(None, bool))
    cache = [d.tensor([2, shared, past, 4], -1, 1) if past else None for _ in range(2)]
    return d.node(
        *(operand(heads, queries), operand(shared, keys), operand(shared, keys), d.maybe(mask), *cache),
        outputs=d.pick(3, 4) if past else 1,
        nonpad_kv_seqlen=None if past else d.maybe(d.some(2, 1, keys), 0.3),
        q_num_heads=heads if packed else None,
        kv_num_heads=shared if packed else None,
        is_causal=d.flag(),
        scale=d.maybe(0.3),
        softcap=d.maybe(0.5, 0.3),
        qk_matmul_output_mode=d.randint(0, 3),
    )


@recipe("RotaryEmbedding")
def rotary_embedding(d: Draw) -> Case:
    packed, turned, positions = d.chance(), d.pick(None, 4), d.maybe(d.tensor([2, 3], 0, 4, np.int64))
    table = [*([2, 3] if positions is None else [5]), (turned or 8) // 2]
    operands = d.tensor([2, 3, 16] if packed else [2, 2, 3, 8]), d.tensor(table), d.tensor(table), positions
    return d.node(*operands, interleaved=d.flag(), num_heads=2 if packed else None, rotary_embedding_dim=turned)


@recipe("QuantizeLinear DequantizeLinear DynamicQuantizeLinear")
def quantization(d: Draw) -> Case:
    x, axis = d.tensor([2, 4], -100, 100), d.randint(0, 1)
    shape = d.pick([], [x.shape[axis]]) if d.opset >= 13 else []
    scale = d.tensor(shape, 0.2, 2, np.float32)
    zero = d.maybe(d.tensor(shape, dtype=None if d.op == "DequantizeLinear" else d.pick("int8", "uint8")))
    return d.node(
        x, outputs=d.schema.max_output, axis=axis, x_scale=scale, y_scale=scale, x_zero_point=zero, y_zero_point=zero
    )


@recipe("MatMulInteger ConvInteger QLinearMatMul QLinearConv")
def integer_product(d: Draw) -> Case:
    attributes = window(d, 2) if "Conv" in d.op else {}
    shapes = ([1, 2, 6, 6], [2, 2, *attributes["kernel_shape"]]) if attributes else ([3, 4], [4, 2])
    a, b = (d.tensor(shape, -50, 50) for shape in shapes)
    if d.op.endswith("Integer"):
        return d.node(a, b, d.maybe(d.tensor([])), d.maybe(d.tensor([])), **attributes)
    grids = [(d.tensor([], 0.1, 0.2, np.float32), d.tensor([])) for _ in range(3)]
    return d.node(a, *grids[0], b, *grids[1], *grids[2], **attributes)


@recipe("DFT")
def fourier(d: Draw) -> Case:
    x = d.tensor([1, *d.some(d.randint(1, 2), 1, 6), d.randint(1, 2)])
    length, axis = d.maybe(d.randint(2, 8)), d.pick(None, 1, -2)
    return d.node(x, dft_length=length, axis=axis, inverse=d.flag(), onesided=d.flag())


@recipe("STFT")
def short_time_fourier(d: Draw) -> Case:
    x, length = d.tensor([2, d.randint(8, 16), 1]), d.randint(2, 8)  # ONNX Runtime reads past a complex signal.
    taper = d.maybe(d.tensor([length]))
    stated = length if taper is None else d.maybe(length)
    return d.node(x, frame_step=d.randint(1, 4), window=taper, frame_length=stated, onesided=d.flag())


@recipe("BlackmanWindow HammingWindow HannWindow")
def taper(d: Draw) -> Case:
    return d.node(d.tensor([], 1, 9), periodic=d.flag(), output_datatype=d.pick(None, 11, 6))


@recipe("MelWeightMatrix")
def mel_filters(d: Draw) -> Case:
    sizes = [np.array(size, d.dtype) for size in (d.randint(1, 8), d.pick(16, 31, 64), 8000)]
    return d.node(*sizes, floats(d.pick(0, 20, 300)), floats(d.pick(2000, 3800, 4000)), output_datatype=d.maybe(11))


@recipe("NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss")
def loss(d: Draw) -> Case:
    extra = d.some(d.randint(0, 2), 1, 3)
    operands = d.tensor([3, 4, *extra]), d.tensor([3, *extra], 0, 3, np.int64), d.maybe(d.tensor([4], 0.1, 2))
    outputs = d.randint(1, d.schema.max_output)
    return d.node(*operands, outputs=outputs, reduction=d.pick(None, "none", "sum"), ignore_index=d.maybe(1))


@recipe("TfIdfVectorizer")
def term_frequencies(d: Draw) -> Case:
    shortest = d.randint(1, 2)
    return d.node(
        d.tensor(d.pick([7], [2, 5]), 1, 3),
        mode=d.pick("TF", "IDF", "TFIDF"),
        min_gram_length=shortest,
        max_gram_length=d.randint(shortest, 2),
        max_skip_count=d.randint(0, 2),
        ngram_counts=[0, 3],
        ngram_indexes=d.pick([0, 1, 2, 3, 4], d.sample(range(5), 5)),
        pool_int64s=[1, 2, 3, 1, 2, 2, 2],
        weights=d.maybe([d.uniform(1, 9) for _ in range(5)]),
    )


@recipe("CausalConvWithState")
def causal_convolution(d: Draw) -> Case:
    taps = d.randint(1, 4)
    x, weights, state = d.tensor([2, 3, d.randint(1, 5)]), d.tensor([3, 1, taps]), d.tensor([2, 3, taps - 1])
    return d.node(x, weights, d.maybe(d.tensor([3])), d.maybe(state), outputs=2, activation=d.maybe("silu"))


@recipe("LinearAttention")
def linear_attention(d: Draw) -> Case:
    rule, length, heads = d.pick("linear", "gated", "delta", "gated_delta"), d.randint(1, 3), d.pick(2, 4)
    return d.node(
        *(d.tensor([1, length, 3 * count], -1, 1) for count in (heads, 2, 2)),
        outputs=2,
        past_state=d.maybe(d.tensor([1, 2, 3, 3])),
        decay=d.tensor([1, length, d.pick(2, 6)], -1, 0) if "gated" in rule else None,
        beta=d.tensor([1, length, d.pick(1, 2)], 0, 1) if "delta" in rule else None,
        q_num_heads=heads,
        kv_num_heads=2,
        update_rule=rule,
        scale=d.maybe(0.5),
    )
