"""Operators whose meaning or form has changed, at their old opsets and raised, beside ONNX Runtime."""

import numpy as np
import onnx
import pytest
from onnx import helper

IMAGE = "float[2,4,4,6] x"
STATISTICS = "float[4] g = {1, 2, 3, 4}, float[4] b = {0.5, 0, -1, 2}"
SUM_BODY = "body = sum (float[3] s, float[3] e) => (float[3] t, float[3] u) { t = Add(s, e) u = Neg(t) }"

# The opset, the inputs, the constants and the nodes.
CASES = {
    "softmax_flattens": (11, IMAGE, "", "y = Softmax(x)"),
    "log_softmax_flattens": (7, IMAGE, "", "y = LogSoftmax<axis = 2>(x)"),
    "hardmax_flattens": (11, IMAGE, "", "y = Hardmax<axis = -3>(x)"),
    "clip_attributes": (10, IMAGE, "", "y = Clip<min = -0.5>(x)"),
    "slice_attributes": (9, IMAGE, "", "y = Slice<starts = [1, -3], ends = [100, -1]>(x)"),
    "pad_attributes": (10, IMAGE, "", "y = Pad<pads = [0, 0, 1, -1, 0, 0, 2, 1], value = 1.5>(x)"),
    "pad_reflects": (7, IMAGE, "", 'y = Pad<pads = [0, 0, 1, 2, 0, 0, 2, 1], mode = "reflect">(x)'),
    "split_attribute": (11, IMAGE, "", "a, y = Split<axis = -1, split = [2, 4]>(x)"),
    "split_evenly": (13, IMAGE, "", "a, y, c = Split<axis = 3>(x)"),
    "squeeze_attribute": (12, IMAGE, "", "a = Unsqueeze<axes = [0, -1]>(x) y = Squeeze<axes = [0]>(a)"),
    "reduce_attribute": (12, IMAGE, "", "y = ReduceSum<axes = [1, -1], keepdims = 0>(x)"),
    "reduce_everything": (17, IMAGE, "", "y = ReduceL2(x)"),
    "top_k_attribute": (9, IMAGE, "", "v, y = TopK<k = 2, axis = 1>(x)"),
    "dropout": (7, IMAGE, "", "y = Dropout<ratio = 0.9>(x)"),
    "upsample_attribute": (7, IMAGE, "", "y = Upsample<scales = [1.0, 1.0, 2.0, 1.5]>(x)"),
    "upsample_linear": (9, IMAGE, "float[4] s = {1, 1, 2, 3}", 'y = Upsample<mode = "linear">(x, s)'),
    "resize_shrinks": (10, IMAGE, "float[4] s = {1, 1, 0.75, 0.6}", "y = Resize(x, s)"),
    "resize_linear": (10, IMAGE, "float[4] s = {1, 1, 0.5, 1.5}", 'y = Resize<mode = "linear">(x, s)'),
    "resize_empty_scales": (11, IMAGE, "float[0] e = {}, int64[4] s = {2, 4, 7, 3}", "y = Resize(x, e, e, s)"),
    "batch_norm": (7, IMAGE, STATISTICS, "y = BatchNormalization<spatial = 1>(x, g, b, b, g)"),
    "gemm": (7, "float[3,4] x", STATISTICS, "y = Gemm<transA = 1, beta = 0.5>(x, x, b)"),
    "scatter": (9, "float[4] x", "int64[2] i = {3, 1}, float[2] u = {7, 8}", "y = Scatter(x, i, u)"),
    "one_hot": (9, "float[2] x", "int64[3] i = {0, 3, 1}, int64 n = {4}", "y = OneHot<axis = 0>(i, n, x)"),
    "average_pool": (7, IMAGE, "", "y = AveragePool<kernel_shape = [3, 3], pads = [1, 1, 1, 1]>(x)"),
    "conv_transpose": (
        7,
        IMAGE + ", float[1,2,3,3] t",
        "",
        "y = ConvTranspose<strides = [2, 1], output_padding = [1, 0]>(t, x)",
    ),
    "grid_sample": (16, IMAGE + ", float[2,3,3,2] grid", "", 'y = GridSample<mode = "bicubic">(x, grid)'),
    "roi_align": (
        10,
        IMAGE,
        "float[1,4] r = {0.5, 0.2, 4.1, 3}, int64[1] i = {1}",
        "y = RoiAlign<output_height = 2, output_width = 2>(x, r, i)",
    ),
    "dft": (17, "float[2,4,6,1] x", "", "y = DFT(x)"),
    "scan": (9, "float[3] s, float[5,3] x", "", f"last, y = Scan<num_scan_inputs = 1, {SUM_BODY}>(s, x)"),
    "scan_with_a_batch": (
        8,
        "float[2,3] s, float[2,5,3] x",
        "",
        f'last, y = Scan<num_scan_inputs = 1, {SUM_BODY}>("", s, x)',
    ),
}
CANNOT_BE_RAISED = {"scan_with_a_batch"}


@pytest.mark.parametrize("name", CASES)
def test_old_meaning(graphweld, write_model, oracle, tmp_path, name):
    opset, inputs, constants, nodes = CASES[name]
    model = onnx.load(write_model(f"g ({inputs}) => (y) <{constants}> {{ {nodes} }}", opset=opset))
    path = write_model(model)
    random, feed = np.random.default_rng(0), {}
    (tmp_path / "data").mkdir()
    for value in model.graph.input:
        dims = [dim.dim_value for dim in value.type.tensor_type.shape.dim]
        feed[value.name] = random.uniform(-1, 1, dims).astype(
            helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type)
        )
        np.save(tmp_path / "data" / value.name, feed[value.name])
    (expected,) = oracle(path, feed)

    graphweld("run", path, "--input-data", "data", "--output-dir", "out")
    np.testing.assert_allclose(np.load(tmp_path / "out" / "output_0.npy"), expected, atol=1e-4, strict=True)

    if name in CANNOT_BE_RAISED:
        assert "cannot be raised" in graphweld(path, "-o", "raised.onnx", "--opset", 23, status=3).stderr
        return
    graphweld(path, "-o", "raised.onnx", "--opset", 21, "--no-bench", "--strict")
    onnx.checker.check_model(tmp_path / "raised.onnx", full_check=True)
    np.testing.assert_allclose(oracle("raised.onnx", feed)[0], expected, atol=1e-4, strict=True)
