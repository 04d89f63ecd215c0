"""--opset below the model's: the result is valid there, and gives the same under ONNX Runtime."""

import numpy as np
import onnx
import pytest

X = "float[n,4,6] x"
HEADS = "float[n,4,t,8] q, float[n,2,t,8] k, float[n,2,t,8] v"
CONSTANTS = """<float[6] g = {1, 2, 3, 4, 5, 6}, float[4] c = {1, -2, 3, 0.5}, float half = {0.5},
    int64[1] i1 = {1}, int64[1] last = {-1}, int64[0] none = {}, int64 one = {1}, int64 two = {2},
    int64[2] rim = {1, 2}, int64[1] nine = {9}, float[1] twice = {2}, int32 three = {3}, int8 byte = {1}>"""

# The model's opset, its inputs, and the nodes that lead to y. Each is lowered to 11.
CASES = {
    "gelu": (20, X, "y = Gelu(x)"),
    "gelu_tanh": (20, X, 'y = Gelu<approximate = "tanh">(x)'),
    "hard_swish": (14, X, "y = HardSwish(x)"),
    "swish": (24, X, "y = Swish<alpha = 1.5>(x)"),
    "mish": (18, X, "y = Mish(x)"),
    "celu": (12, X, "y = Celu<alpha = 2.0>(x)"),
    "layer_norm": (17, X, "y = LayerNormalization(x, g, g)"),
    "layer_norm_statistics": (17, X, "a, m, s = LayerNormalization<axis = 1>(x, g) b = Add(m, s) y = Mul(a, b)"),
    "layer_norm_half": (
        17,
        X,
        "h = Cast<to = 10>(x) w = Cast<to = 10>(g) a = LayerNormalization(h, w) y = Cast<to = 1>(a)",
    ),
    "rms_norm": (23, X, "y = RMSNormalization(x, g)"),
    "group_norm": (21, X, "y = GroupNormalization<num_groups = 2>(x, c, c)"),
    "softmax_axis": (13, X, "y = Softmax<axis = 1>(x)"),
    "softmax_default": (13, X, "y = LogSoftmax(x)"),
    "or_equal": (16, X, "a = GreaterOrEqual(x, half) y = CastLike(a, x)"),
    "trilu": (14, X, "a = Trilu(x, one) b = Trilu<upper = 0>(x) y = Sub(a, b)"),
    "shape_range": (15, X, "s = Shape<start = -3, end = 1>(x) a = Cast<to = 1>(s) y = Mul(x, a)"),
    "split_uneven": (18, "float[n,5] x", "a, b = Split<axis = 1, num_outputs = 2>(x) y = Concat<axis = 1>(b, a)"),
    "split_open": (18, "float[2,t] x", "a, b = Split<axis = 1, num_outputs = 2>(x) y = Concat<axis = 1>(b, a)"),
    "reduce": (18, X, "a = ReduceMean(x, i1) b = ReduceSum(x, last) y = Add(a, b)"),
    "reduce_nothing": (18, X, "y = ReduceSum<noop_with_empty_axes = 1>(x, none)"),
    "reduce_all": (18, X, "y = ReduceMax(x, none)"),
    "unsqueeze": (13, X, "y = Unsqueeze(x, last)"),
    "reshape": (14, X + ", float[n,6,4] z", "s = Shape(z) y = Reshape<allowzero = 1>(x, s)"),
    "pad_axes": (18, X, "y = Pad(x, rim, half, i1)"),
    "pad_wrap": (19, X, 'y = Pad<mode = "wrap">(x, rim, , last)'),
    "resize_scales": (18, X, 'y = Resize<axes = [2], mode = "nearest">(x, , twice)'),
    "resize_sizes": (18, "float[n,2,4,6] x", 'y = Resize<axes = [3], mode = "linear">(x, , , nine)'),
    "pool": (19, X, "y = AveragePool<kernel_shape = [2], dilations = [1]>(x)"),
    "dropout": (13, X, "y = Dropout(x, half)"),
    "quantize": (21, X, "a = QuantizeLinear<output_dtype = 3>(x, half) y = DequantizeLinear(a, half)"),
    "integer_clamps": (14, "int32[n,4] x", "a = Relu(x) b = Min(a, three) y = Cast<to = 1>(b)"),
    "bytes": (14, "int8[n,4] x", "a = Add(x, byte) y = Cast<to = 1>(a)"),
    "mixed_pow": (15, X, "y = Pow(x, two)"),
    "stft": (17, "float[n,20,1] x", "y = STFT(x, two, g)"),
    "in_a_branch": (
        20,
        X,
        "m = ReduceMax<keepdims = 0>(x) b = Less(m, half) "
        "y = If(b) <then_branch = p () => (a) { a = Cos(x) }, else_branch = q () => (e) { e = Gelu(x) }>",
    ),
    "attention_causal": (23, HEADS, "y = Attention<is_causal = 1>(q, k, v)"),
    "attention_masked": (23, HEADS + ", bool[n,1,t,t] m", "y = Attention<scale = 0.2>(q, k, v, m)"),
    "attention_capped": (23, HEADS, "y = Attention<softcap = 2.0>(q, k, v)"),
    "attention_cache": (
        23,
        "float[n,t,32] q, float[n,t,16] k, float[n,t,16] v, float[n,2,p,8] a, float[n,2,p,8] b",
        "o, ks, vs = Attention<q_num_heads = 4, kv_num_heads = 2, is_causal = 1>(q, k, v, , a, b) "
        "m = Mul(ks, vs) s = ReduceSum(m) y = Add(o, s)",
    ),
    "rotary": (23, "float[n,4,t,8] x, float[n,t,4] a, float[n,t,4] b", "y = RotaryEmbedding(x, a, b)"),
    "rotary_interleaved": (
        23,
        "float[n,t,16] x, float[512,2] a, float[512,2] b, int64[n,t] p",
        "y = RotaryEmbedding<interleaved = 1, num_heads = 2, rotary_embedding_dim = 4>(x, a, b, p)",
    ),
}


def random_feed(model):
    random, sizes, feed = np.random.default_rng(0), {"n": 2, "t": 3, "p": 5}, {}
    for value in model.graph.input:
        dtype = onnx.helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type)
        shape = [dim.dim_value or sizes[dim.dim_param] for dim in value.type.tensor_type.shape.dim]
        values = random.integers(8, size=shape) if dtype == np.int64 else random.normal(size=shape) * 3
        feed[value.name] = (values > -3 if dtype.kind == "b" else values).astype(dtype)
    return feed


@pytest.mark.parametrize("name", CASES)
def test_the_result_is_the_same_at_opset_11(graphweld, write_model, oracle, read_report, tmp_path, name):
    opset, inputs, nodes = CASES[name]
    model = onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["" : {opset}]> g ({inputs}) => (y) {CONSTANTS} {{ {nodes} }}'
    )
    feed = random_feed(model)
    model.graph.output[0].CopyFrom(onnx.helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, None))
    (expected,) = oracle(write_model(model), feed)
    model.graph.output[0].CopyFrom(
        onnx.helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, [None] * expected.ndim)
    )
    for level in ("-O0", "-O2"):
        graphweld(write_model(model), "-o", "out.onnx", "--opset", 11, level, "--no-bench", "--strict")
        result = onnx.load(tmp_path / "out.onnx")
        onnx.checker.check_model(result, full_check=True)
        assert (result.opset_import[0].version, result.ir_version) == (11, 6)
        tolerance = 1e-2 if "half" in name else 1e-4
        np.testing.assert_allclose(oracle("out.onnx", feed)[0], expected, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize(
    ("opset", "inputs", "nodes", "named", "least"),
    [
        (20, "float[1,2,4,4] x, float[1,3,3,2] p", "a = Gelu(x) y = GridSample(a, p)", "GridSample", 16),
        (19, "float[1,2,6] x", "y = AveragePool<kernel_shape = [2], dilations = [2]>(x)", "dilations", 19),
        (18, X + ", int64[1] axes", "y = ReduceMean(x, axes)", "ReduceMean", 18),
        (21, X, "a = Cast<to = 17>(x) y = Cast<to = 1>(a)", "float8", 19),
        (17, X, "a = QuantizeLinear(x, c) y = DequantizeLinear(a, c)", "each channel", 13),
    ],
)
def test_a_refusal_names_the_least_opset(graphweld, write_model, tmp_path, opset, inputs, nodes, named, least):
    model = write_model(f"g ({inputs}) => (y) {CONSTANTS} {{ {nodes} }}", opset=opset)
    message = graphweld(model, "out.onnx", "--opset", 12, status=3).stderr
    assert named in message and f"least opset that holds the model is {least}." in message
    assert not (tmp_path / "out.onnx").exists()
    graphweld(model, "out.onnx", "--opset", least, "--no-bench")


def test_a_query_that_sees_no_key_gives_zeros(graphweld, write_model, oracle):
    path = write_model(f"g ({HEADS}, bool[n,1,t,t] m) => (float[n,4,t,8] y) {{ y = Attention(q, k, v, m) }}", opset=23)
    graphweld(path, "out.onnx", "--opset", 13, "--no-bench", "--strict")
    feed = random_feed(onnx.load(path))
    feed["m"][0, 0, 1] = False
    (y,) = oracle("out.onnx", feed)
    assert not y[0, :, 1].any() and y[1].all()


def test_what_folds_away_is_no_obstacle(graphweld, write_model):
    model = write_model(f"g (int64[n] x) => (int64[n] y) {CONSTANTS} {{ a = BitwiseOr(one, two) y = Add(x, a) }}")
    graphweld(model, "out.onnx", "--opset", 11, "--no-bench", "--strict")


def test_a_reshape_that_needs_allowzero_draws_a_note(graphweld, write_model):
    model = write_model(
        "g (float[n] x, int64[2] s) => (float[a,b] y) "
        "{ i = NonZero(x) r = Reshape<allowzero = 1>(i, s) y = Cast<to = 1>(r) }"
    )
    assert "empty tensor" in graphweld(model, "out.onnx", "--opset", 13, "--no-bench", "--no-verify").stderr


def test_the_limits(graphweld, layer, tmp_path):
    assert "11" in graphweld(layer, "out.onnx", "--opset", 10, status=2).stderr
    graphweld(layer, "out.onnx", "--opset", "latest", "--no-bench")
    assert onnx.load(tmp_path / "out.onnx").opset_import[0].version == onnx.defs.onnx_opset_version()
