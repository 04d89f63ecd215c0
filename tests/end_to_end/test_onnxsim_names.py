"""Skipping one of onnxsim's optimizers keeps what it would change there."""

import onnx
import pytest

IMAGE = "float[1,2,4,4] x"
WEIGHTS = """<float[2,2,1,1] w = {1, 2, 3, 4}, float[2] c = {0.5, 2}, float[2,1,1] k = {2, 3},
    float[4,2] m = {1, 2, 3, 4, 5, 6, 7, 8}, float one = {1}, float two = {2}, bool yes = {1},
    int64[1] i0 = {0}, int64[1] i1 = {1}, int64[1] i2 = {2}, int64[1] i3 = {3},
    int64[4] same = {1, 2, 4, 4}, int64[2] rows = {8, 4}, int64[1] flat = {32},
    int64[8] none = {0, 0, 0, 0, 0, 0, 0, 0}, int64[8] rim = {0, 0, 1, 1, 0, 0, 1, 1}>"""
# The name, the input, and nodes from x to t.
CASES = [
    ("eliminate_identity", IMAGE, "t = Identity(x)"),
    ("eliminate_nop_cast", IMAGE, "t = Cast<to = 1>(x)"),
    ("eliminate_nop_concat", IMAGE, "t = Concat<axis = 0>(x)"),
    ("eliminate_nop_dropout", IMAGE, "t = Dropout(x)"),
    ("eliminate_nop_expand", IMAGE, "t = Expand(x, same)"),
    ("eliminate_nop_flatten", "float[3,4] x", "t = Flatten(x)"),
    ("eliminate_nop_pad", IMAGE, "t = Pad(x, none)"),
    ("eliminate_nop_reshape", IMAGE, "t = Reshape(x, same)"),
    ("eliminate_nop_split", IMAGE, "t = Split(x, i1)"),
    ("eliminate_nop_transpose", IMAGE, "t = Transpose<perm = [0, 1, 2, 3]>(x)"),
    ("eliminate_nop_with_unit", IMAGE, "t = Mul(x, one)"),
    ("eliminate_consecutive_idempotent_ops", IMAGE, "a = Relu(x) t = Relu(a)"),
    ("eliminate_common_subexpression", IMAGE, "a = Cos(x) b = Cos(x) t = Pow(a, b)"),
    ("eliminate_deadend", IMAGE, "a = Cos(x) t = Exp(x)"),
    ("fuse_add_bias_into_conv", IMAGE, "a = Conv(x, w) t = Add(a, k)"),
    ("fuse_bn_into_conv", IMAGE, "a = Conv(x, w) t = BatchNormalization(a, c, c, c, c)"),
    ("fuse_consecutive_concats", IMAGE, "a = Concat<axis = 0>(x, x) t = Concat<axis = 0>(a, x)"),
    ("fuse_consecutive_log_softmax", IMAGE, "a = Softmax(x) t = Log(a)"),
    ("fuse_consecutive_mul", IMAGE, "a = Mul(x, two) t = Mul(a, two)"),
    ("fuse_consecutive_reduce_unsqueeze", IMAGE, "a = ReduceSum<keepdims = 0>(x, i1) t = Unsqueeze(a, i1)"),
    ("fuse_consecutive_reshapes", IMAGE, "a = Reshape(x, rows) t = Reshape(a, flat)"),
    ("fuse_consecutive_slices", IMAGE, "a = Slice(x, i0, i1, i2) t = Slice(a, i0, i1, i3)"),
    ("fuse_consecutive_squeezes", "float[1,1,4] x", "a = Squeeze(x, i0) t = Squeeze(a, i0)"),
    ("fuse_consecutive_squeeze_unsqueeze", IMAGE, "a = Squeeze(x, i0) t = Unsqueeze(a, i0)"),
    ("fuse_consecutive_transposes", IMAGE, "a = Transpose<perm = [0, 2, 3, 1]>(x) t = Transpose(a)"),
    ("fuse_consecutive_transposes", IMAGE, "a = Transpose(x) t = Transpose(a)"),
    ("fuse_consecutive_unsqueezes", IMAGE, "a = Unsqueeze(x, i0) t = Unsqueeze(a, i0)"),
    ("fuse_matmul_add_bias_into_gemm", "float[3,4] x", "a = MatMul(x, m) t = Add(a, c)"),
    ("fuse_matmul_add_bias_into_gemm", "float[4,3] x", "r = Transpose(x) a = MatMul(r, m) t = Add(a, c)"),
    ("fuse_mul_into_conv", IMAGE, "a = Conv(x, w) t = Mul(a, two)"),
    ("fuse_pad_into_conv", IMAGE, "a = Pad(x, rim) t = Conv(a, w)"),
    ("fuse_pad_into_pool", IMAGE, "a = Pad(x, rim) t = AveragePool<kernel_shape = [2, 2]>(a)"),
    ("fuse_preceding_mul_into_conv", IMAGE, "a = Mul(x, two) t = Conv(a, w)"),
    ("fuse_transpose_into_gemm", "float[4,3] x", "a = Transpose(x) t = Gemm(a, m)"),
    (
        "eliminate_if_with_const_cond",
        IMAGE,
        "t = If(yes) <then_branch = p () => (a) { a = Cos(x) }, else_branch = q () => (b) { b = Exp(x) }>",
    ),
]


@pytest.mark.parametrize(("name", "source", "nodes"), CASES, ids=[case[0] for case in CASES])
def test_the_nodes_stay(graphweld, write_model, tmp_path, name, source, nodes):
    model = write_model(f"g ({source}) => (y) {WEIGHTS} {{ {nodes} y = Sin(t) }}")

    def operators(path):
        return sorted(node.op_type for node in onnx.load(tmp_path / path).graph.node)

    graphweld(model, "plain.onnx", "--no-verify", "--no-bench")
    graphweld(model, "kept.onnx", "--no-verify", "--no-bench", "--skip-optimization", name)
    assert operators("kept.onnx") == operators(model) != operators("plain.onnx")


def test_other_no_ops_still_go(graphweld, write_model, tmp_path):
    model = write_model("g (float[4] x) => (float[4] y) { a = Identity(x) b = Dropout(a) y = Sin(b) }")
    graphweld(model, "out.onnx", "--no-bench", "--skip-optimization", "eliminate_nop_dropout", "nop")
    assert [node.op_type for node in onnx.load(tmp_path / "out.onnx").graph.node] == ["Dropout", "Sin"]
    assert "standard operator" in graphweld(model, "-o", "out.onnx", "--skip", "no_ops:Dropuot", status=2).stderr


@pytest.mark.parametrize(
    ("flags", "shape"),
    [
        ("--overwrite-input-shape x:0,3,8", ["n", 3, 8]),
        ("--overwrite-input-shape x:2,0,-1", [2, 3, "w"]),
        ("--input-shape x:0,3,8", [0, 3, 8]),
    ],
)
def test_a_zero_keeps_the_axis_in_onnxsims_flag_only(graphweld, write_model, tmp_path, flags, shape):
    graphweld(write_model("g (float[n,3,w] x) => (float[n,3,w] y) { y = Sin(x) }"), "out.onnx", *flags.split())
    dims = onnx.load(tmp_path / "out.onnx").graph.input[0].type.tensor_type.shape.dim
    assert [dim.dim_param or dim.dim_value for dim in dims] == shape


def test_a_zero_in_a_test_shape_is_one_sample(graphweld, layer, read_report):
    graphweld(layer, "out.onnx", "--no-bench", "--test-input-shape", "x:0,2")
    assert read_report("out.stats.json")["test_shapes"] == {"x": [1, 2]}
