"""ONNX Runtime's own operators, run here and written as standard ones, beside ONNX Runtime."""

import numpy as np
import onnx
import pytest
from numpy import float32, int8, int32, int64, uint8
from single_nodes import Case, Fed, assert_agree, floats, integers, run_in_graphweld

# A batch of 2 with 5 tokens, 2 heads of 16 elements, and a past of 3.
TOKENS = Fed(floats(2, 5, 32), "batch", "length")
OTHER, THIRD = (Fed(floats(2, 5, 32, seed=seed), "batch", "length") for seed in (1, 2))
MEMORY, MEMORY_VALUES = (Fed(floats(2, 7, 32, seed=seed), "batch", "keys") for seed in (1, 2))
GAMMA, BETA, BIAS = (floats(32, seed=seed) for seed in range(3))
QKV = (TOKENS, floats(32, 96) / 4, floats(96))
PAST = Fed(floats(2, 2, 2, 3, 16), None, "batch", None, "past")
PAST_KEY, PAST_VALUE = (Fed(floats(2, 2, 3, 16, seed=seed), "batch", None, "past") for seed in (1, 2))
PADDING = Fed(int32([[1, 1, 1, 1, 1], [1, 1, 1, 0, 0]]), "batch", "length")
LONG_PADDING = Fed(int32([[1] * 8, [0, 0] + [1] * 6]), "batch", "total")
IDS, SEGMENTS = (Fed(integers(int32, 2, 5, most=most), "batch", "length") for most in (10, 1))
TABLES = (floats(11, 32), floats(64, 32), floats(2, 32))
COS, SIN = np.cos(floats(64, 8)), np.sin(floats(64, 8))
POSITIONS = Fed(integers(int64, 2, 5, most=63), "batch", "length")
IMAGE, FILTERS = Fed(floats(2, 3, 6, 6), "batch"), floats(4, 3, 3, 3)
STEP, ZERO, SIGNED_ZERO = float32(0.023), uint8(121), int8(-3)
BYTES = Fed(integers(uint8, 2, 5, 32), "batch", "length")
WEIGHTS, STEPS = integers(int8, 32, 96) // 2, np.abs(floats(96)) / 300 + 1e-3  # Of 7 bits, which never saturate.


def quantized(kind, *shape, seed=0):
    return Fed(integers(kind, *shape, seed=seed)), STEP * (seed + 1), ZERO if kind == uint8 else SIGNED_ZERO


def group_query(*later, length=5, past=3, last=None, total=None, batch=1, packed=False, **attributes):
    """4 heads of 16 that share 2 of keys. `later` are the operands from cos_cache on."""
    query, key, value = (floats(batch, length, width, seed=seed) for seed, width in enumerate((64, 32, 32)))
    tokens = [np.concatenate([query, key, value], 2), None, None] if packed else [query, key, value]
    tokens = [None if array is None else Fed(array, "batch", "length") for array in tokens]
    caches = [None if past is None else Fed(floats(batch, 2, past, 16, seed=s), "batch", None, "past") for s in (3, 4)]
    total = total or length + (past or 0)
    lengths = Fed(int32(last or [total - 1] * batch), "batch"), Fed(int32(total))
    attributes |= {"num_heads": 4, "kv_num_heads": 2}
    return Case("GroupQueryAttention", *tokens, *caches, *lengths, *later, outputs="y k v", **attributes)


def embedding(mask, *later, outputs="y count"):
    return Case("EmbedLayerNormalization", IDS, SEGMENTS, *TABLES, GAMMA, BETA, mask, *later, outputs=outputs)


LAYERS = {
    "gelu": Case("Gelu", TOKENS),
    "bias_gelu": Case("BiasGelu", TOKENS, BIAS),
    "fast_gelu": Case("FastGelu", TOKENS, BIAS),
    "quick_gelu": Case("QuickGelu", TOKENS),
    "matmul": Case("FusedMatMul", TOKENS, OTHER, transB=1, alpha=0.3),
    "matmul_batch_a": Case("FusedMatMul", Fed(floats(4, 2, 3, 5)), floats(2, 3, 4, 6), transBatchA=1, transA=1),
    "matmul_batch_b": Case("FusedMatMul", Fed(floats(2, 3, 4, 5)), floats(5, 2, 3, 6), transBatchB=1),
    "gemm": Case(
        "FusedGemm", Fed(floats(3, 8)), floats(32, 8), BIAS, transB=1, activation="LeakyRelu", activation_alpha=0.2
    ),
    "conv": Case("FusedConv", IMAGE, FILTERS, floats(4), activation="Clip", activation_params=[0.0, 2.0]),
    "conv_residual": Case(
        "FusedConv",
        *(IMAGE, FILTERS, floats(4), Fed(floats(2, 4, 3, 3), "batch")),
        activation="HardSigmoid",
        activation_params=[0.3, 0.4],
        strides=[2, 2],
        pads=[1, 1, 1, 1],
    ),
    "skip_norm": Case("SkipLayerNormalization", TOKENS, OTHER, GAMMA, BETA, BIAS, outputs="y - - sum", epsilon=0.1),
    "skip_norm_broadcast": Case("SkipLayerNormalization", Fed(TOKENS.array), floats(1, 5, 32), GAMMA),
    "skip_rms": Case("SkipSimplifiedLayerNormalization", TOKENS, OTHER, GAMMA, BIAS, outputs="y - - sum"),
    "rms": Case("SimplifiedLayerNormalization", TOKENS, GAMMA, outputs="y inverse", epsilon=0.1),
    "rms_two_axes": Case("SimplifiedLayerNormalization", Fed(TOKENS.array), floats(5, 32), axis=1),
    "early_layer_norm": Case("LayerNormalization", TOKENS, GAMMA, BETA),
    "embedding": embedding(PADDING),
    "embedding_positions": embedding(None, Fed(int32(POSITIONS.array), "batch", "length"), outputs="y count sum"),
    "embedding_no_segments": Case(
        "EmbedLayerNormalization", IDS, None, *TABLES[:2], None, GAMMA, BETA, PADDING, outputs="y count"
    ),
}
ATTENTION = {
    "plain": Case("Attention", *QKV, num_heads=2),
    "ends": Case("Attention", *QKV, Fed(int32([5, 2]), "batch"), num_heads=2, mask_filter_value=-3.4e38),
    "ends_and_starts": Case("Attention", *QKV, Fed(int32([5, 4, 2, 1]), "twice"), num_heads=2, scale=0.1),
    "weak_mask": Case("Attention", *QKV, PADDING, num_heads=2, mask_filter_value=-2.0),
    "row_masked_whole": Case("Attention", *QKV, Fed(int32([5, 0]), "batch"), num_heads=2, mask_filter_value=-3.4e38),
    "mask_by_query": Case("Attention", *QKV, Fed(integers(int32, 2, 5, 5, most=1) | int32(np.eye(5))), num_heads=2),
    "causal": Case("Attention", *QKV, outputs="y present", num_heads=2, unidirectional=1),
    "past": Case("Attention", *QKV, LONG_PADDING, PAST, outputs="y present", num_heads=2, unidirectional=1),
    "biased": Case("Attention", *QKV, PADDING, None, Fed(floats(1, 2, 5, 5)), num_heads=2),
    "narrow_values": Case(
        "Attention", TOKENS, floats(32, 80) / 4, floats(80), num_heads=2, qkv_hidden_sizes=[32, 32, 16]
    ),
    "multi_head": Case("MultiHeadAttention", TOKENS, OTHER, THIRD, floats(96), PADDING, num_heads=2),
    "multi_head_cross": Case(
        "MultiHeadAttention", TOKENS, MEMORY, MEMORY_VALUES, None, Fed(int32([7, 3]), "batch"), num_heads=2
    ),
    "multi_head_split_keys": Case("MultiHeadAttention", TOKENS, PAST_KEY, PAST_VALUE, floats(96), num_heads=2),
    "multi_head_present": Case(
        "MultiHeadAttention", TOKENS, OTHER, THIRD, outputs="y k v", num_heads=2, unidirectional=1
    ),
    "multi_head_past": Case(
        "MultiHeadAttention",
        *(TOKENS, OTHER, THIRD, floats(96), LONG_PADDING, Fed(floats(2, 1, 5, 8)), PAST_KEY, PAST_VALUE),
        outputs="y k v",
        num_heads=2,
        unidirectional=1,
    ),
    "rotary": Case("RotaryEmbedding", TOKENS, POSITIONS, COS, SIN),
    "rotary_offset": Case("RotaryEmbedding", TOKENS, Fed(int64([9])), COS, SIN, interleaved=1),
    "rotary_part": Case(
        "RotaryEmbedding", TOKENS, POSITIONS, COS[:, :4], SIN[:, :4], num_heads=2, rotary_embedding_dim=8
    ),
    "rotary_heads": Case("RotaryEmbedding", Fed(floats(2, 3, 5, 16), "batch", None, "length"), POSITIONS, COS, SIN),
    "group_prompt": group_query(past=0, batch=2),
    "group_no_past": group_query(COS, SIN, past=None, do_rotary=1),
    "group_chunk": group_query(COS, SIN, do_rotary=1, rotary_interleaved=1, scale=0.1),
    "group_token": group_query(COS, SIN, length=1, batch=2, packed=True, do_rotary=1),
    "group_uneven_lengths": group_query(COS, SIN, length=1, past=6, batch=2, last=[6, 2], do_rotary=1),
    "group_long_buffer": group_query(COS, SIN, length=1, past=9, total=5, do_rotary=1),
    "group_prompt_into_buffer": group_query(past=9, total=5),
    "group_window": group_query(local_window_size=3),
    "group_softcap": group_query(softcap=1.5),
    "group_positions": group_query(COS, SIN, Fed(POSITIONS.array[:1], "batch", "length"), do_rotary=1),
    "group_bias": group_query(None, None, None, Fed(floats(1, 4, 5, 8))),
    "group_smooth": group_query(smooth_softmax=1),
    "group_sink": group_query(None, None, None, None, floats(4), local_window_size=4),
}
QUANTIZED = {
    "attention": Case("QAttention", BYTES, WEIGHTS, floats(96), STEP, STEPS, PADDING, ZERO, num_heads=2),
    "attention_past": Case(
        "QAttention",
        *(BYTES, WEIGHTS, floats(96), STEP, float32(0.003), None, ZERO, SIGNED_ZERO, PAST),
        outputs="y present",
        num_heads=2,
        unidirectional=1,
    ),
    "embedding": Case(
        "QEmbedLayerNormalization",
        *(IDS, SEGMENTS, *(integers(uint8, *table.shape) for table in (*TABLES, GAMMA)), integers(uint8, 32, seed=1)),
        *(PADDING, *(STEP * i for i in range(1, 6)), *(uint8(100 + i) for i in range(5))),
        outputs="y count",
    ),
    "dynamic_matmul": Case("DynamicQuantizeMatMul", TOKENS, WEIGHTS, STEPS, integers(int8, 96) // 16, floats(96)),
    "dynamic_matmul_plain": Case("DynamicQuantizeMatMul", TOKENS, WEIGHTS, STEP),
    "matmul_to_float": Case("MatMulIntegerToFloat", BYTES, WEIGHTS, STEP, STEPS, ZERO, None, floats(96)),
    "gemm": Case(
        "QGemm",
        *(*quantized(uint8, 3, 32), WEIGHTS.T, STEPS, np.zeros(96, int8), integers(int32, 96, most=9000), STEP, ZERO),
        transB=1,
        alpha=0.5,
    ),
    "gemm_to_float": Case(
        "QGemm", *quantized(uint8, 32, 3), WEIGHTS, STEP, SIGNED_ZERO, int32([[900], [5], [-7]]), transA=1
    ),
    "add": Case("QLinearAdd", *quantized(uint8, 4, 32), *quantized(uint8, 32, seed=1), float32(0.05), ZERO),
    "mul": Case("QLinearMul", *quantized(int8, 4, 32), *quantized(int8, 4, 1, seed=1), float32(0.1)),
    "sigmoid": Case("QLinearSigmoid", *quantized(uint8, 4, 32), float32(1 / 256), uint8(0)),
    "leaky_relu": Case("QLinearLeakyRelu", *quantized(int8, 4, 32), float32(0.02), SIGNED_ZERO, alpha=0.2),
    "softmax": Case("QLinearSoftmax", *quantized(uint8, 3, 4, 5), float32(1 / 256), uint8(0), axis=1, opset=13),
    "softmax_flattens": Case(
        "QLinearSoftmax", *quantized(uint8, 3, 4, 5), float32(1 / 256), uint8(0), axis=1, opset=11
    ),
    "pool": Case(
        "QLinearAveragePool", *quantized(uint8, 2, 3, 6, 6), float32(0.017), ZERO, kernel_shape=[3, 3], pads=[1] * 4
    ),
    "global_pool": Case(
        "QLinearGlobalAveragePool", *quantized(int8, 2, 5, 6, 16), float32(0.01), SIGNED_ZERO, channels_last=1
    ),
    "max_pool": Case("NhwcMaxPool", Fed(integers(uint8, 2, 5, 6, 3)), kernel_shape=[2, 3], strides=[2, 1]),
    "conv": Case(
        "QLinearConv",
        *(*quantized(uint8, 2, 5, 6, 3), integers(int8, 4, 3, 3, 3) // 2, STEPS[:4], np.zeros(4, int8), STEP, ZERO),
        channels_last=1,
    ),
    "concat": Case(
        "QLinearConcat", float32(0.03), ZERO, *quantized(uint8, 4, 9), *quantized(uint8, 4, 7, seed=1), axis=-1
    ),
    "where": Case(
        "QLinearWhere",
        Fed(floats(4, 9) > 0),
        *quantized(uint8, 4, 9),
        *quantized(uint8, 9, seed=1),
        float32(0.03),
        ZERO,
    ),
    "quantize": Case("QuantizeLinear", TOKENS, np.abs(GAMMA) / 99, integers(np.int16, 32, most=9), axis=2),
    "dequantize": Case("DequantizeLinear", Fed(integers(np.uint16, 4, 9)), STEP, np.uint16(7)),
    "lstm": Case(
        "DynamicQuantizeLSTM",
        *(Fed(floats(5, 2, 6), "length", "batch"), integers(int8, 2, 6, 16) // 2, integers(int8, 2, 4, 16) // 2),
        *(
            floats(2, 32),
            None,
            None,
            None,
            None,
            STEPS[:32].reshape(2, 16),
            np.zeros((2, 16), int8),
            STEPS[32:64].reshape(2, 16),
            np.zeros((2, 16), int8),
        ),
        outputs="y h c",
        hidden_size=4,
        direction="bidirectional",
    ),
}
CASES = LAYERS | {f"attention_{k}": v for k, v in ATTENTION.items()} | {f"int8_{k}": v for k, v in QUANTIZED.items()}
TOLERANCES = {"int8_lstm": 1e-2}  # ONNX Runtime also rounds the states.
LEAST_OPSETS = {"int8_gemm": 13, "int8_quantize": 21, "int8_dequantize": 21}  # Of the standard form, if above 11.


def model_of(case, opset=14):
    is_in_default_domain = case.op in ("SimplifiedLayerNormalization", "LayerNormalization")
    return case.model("", opset) if is_in_default_domain else case.model("com.microsoft", 1, opset)


@pytest.mark.parametrize("name", CASES)
def test_operator_runs_and_has_a_standard_form(graphweld, write_model, oracle, tmp_path, name):
    """Opset 11 needs the newer operators spelt out, and opset 24 has them."""
    case, tolerance = CASES[name], TOLERANCES.get(name, 1e-4)
    path = write_model(model_of(case))
    expected = oracle(path, case.feed)
    assert_agree(run_in_graphweld(graphweld, path, case.feed), expected, tolerance)
    for opset in (11, 24):
        graphweld(
            write_model(model_of(case, opset)), "-o", "out.onnx", "--standard-operators", "--no-verify", "--no-bench"
        )
        result, written = onnx.load(tmp_path / "out.onnx"), max(opset, LEAST_OPSETS.get(name, 0))
        assert [(entry.domain, entry.version) for entry in result.opset_import] == [("", written)]
        assert all(onnx.defs.has(node.op_type, written) for node in result.graph.node)
        assert_agree(oracle("out.onnx", case.feed), expected, tolerance)


def test_packed_operands_of_multi_head_attention(graphweld, write_model, oracle):
    """ONNX Runtime has no CPU kernel for these, so it is given the same numbers apart."""
    apart = Case("MultiHeadAttention", TOKENS, OTHER, THIRD, num_heads=2)
    expected = oracle(write_model(model_of(apart)), apart.feed)
    heads = [operand.array.reshape(2, 5, 2, 16) for operand in apart.operands]
    for operands in [(Fed(np.stack(heads, 3)),), (TOKENS, Fed(np.stack(heads[1:], 3)))]:
        packed = Case("MultiHeadAttention", *operands, num_heads=2)
        assert_agree(run_in_graphweld(graphweld, write_model(model_of(packed)), packed.feed), expected)


@pytest.mark.parametrize(
    "name", ["embedding", "attention_past", "attention_group_token", "attention_rotary", "int8_gemm"]
)
def test_operator_is_kept_and_verified_whole(graphweld, write_model, read_report, tmp_path, name):
    source = model_of(CASES[name])
    graphweld(write_model(source), "-o", "out.onnx", "--no-bench", "--strict")
    (kept,), (given,) = onnx.load(tmp_path / "out.onnx").graph.node, source.graph.node
    assert (kept.domain, kept.op_type, kept.attribute) == (given.domain, given.op_type, given.attribute)
    assert read_report("out.stats.json")["verification"]["method"] == "whole model"


def test_shapes_flow_through(graphweld, write_model, tmp_path):
    path = write_model("""<ir_version: 10, opset_import: ["" : 17, "com.microsoft" : 1]>
        g (float[n,4,6] x) => (int64 width) <float[3,6] w = {1,2,3,4,5,6,1,2,3,4,5,6,1,2,3,4,5,6}, int64 last = {2}> {
          y = com.microsoft.FusedMatMul<transB = 1>(x, w) shape = Shape(y) width = Gather(shape, last) }""")
    graphweld(path, "-o", "out.onnx", "--no-bench")
    assert "FusedMatMul" not in [node.op_type for node in onnx.load(tmp_path / "out.onnx").graph.node]
    assert run_in_graphweld(graphweld, tmp_path / "out.onnx", {"x": floats(2, 4, 6)}) == [3]


@pytest.mark.parametrize(
    ("case", "words"),
    [
        (Case("Attention", *QKV, num_heads=2, do_rotary=1), "do_rotary is not supported"),
        (Case("Gelu", TOKENS, added_later=1), "com.microsoft.Gelu"),
    ],
)
def test_what_has_no_standard_form_passes_through(graphweld, write_model, tmp_path, case, words):
    path = write_model(model_of(case))
    assert words in graphweld("bench", path, status=3).stderr
    graphweld(path, "-o", "out.onnx")
    assert onnx.load(tmp_path / "out.onnx").graph.node == onnx.load(path).graph.node
    assert (
        "'subject' has no standard form" in graphweld(path, "-o", "out.onnx", "--standard-operators", status=3).stderr
    )


@pytest.mark.parametrize(
    ("case", "words"),
    [
        (Case("QLinearAdd", BYTES, STEPS[:5], ZERO, BYTES, STEP, ZERO, STEP), "its A_scale has shape [5]"),
        (Case("DynamicQuantizeMatMul", TOKENS, WEIGHTS, STEPS[:95]), "scale has shape [95]"),
        (Case("QGemm", *quantized(uint8, 3, 32), WEIGHTS, STEPS[:32], SIGNED_ZERO), "scale has shape [32]"),
    ],
)
def test_a_scale_of_the_wrong_length_is_refused_by_name(graphweld, write_model, case, words):
    message = graphweld(write_model(model_of(case)), "-o", "out.onnx", status=3).stderr
    assert "'subject'" in message and words in message
