"""Opsets 1 to 6, and the experimental operators that ONNX removed: as they are, and raised by --opset."""

import numpy as np
import onnx
import pytest
from numpy import float32, int64
from single_nodes import Case, Fed, assert_agree, floats, run_in_graphweld

X = floats(2, 3, 4, 5)
IMAGE, CHANNELS = Fed(X, "batch"), floats(3)
BY_CHANNEL = CHANNELS[:, None, None]

# The opset, the node and its result. ONNX Runtime gives the result where that is None; it lacks the others.
CASES = {
    "add_from_an_axis": (6, Case("Add", IMAGE, floats(3, 4), broadcast=1, axis=1), X + floats(3, 4)[..., None]),
    "less_from_the_end": (1, Case("Less", IMAGE, floats(5), broadcast=1), np.less(X, floats(5))),
    "hints": (1, Case("Relu", IMAGE, consumed_inputs=[0]), np.maximum(X, 0)),
    "cast_by_name": (1, Case("Cast", IMAGE, to="DOUBLE"), X.astype(np.float64)),
    "concat": (1, Case("Concat", IMAGE, IMAGE), np.concatenate([X, X], 1)),
    "reshape": (4, Case("Reshape", IMAGE, shape=[0, -1]), X.reshape(2, -1)),
    "pad": (1, Case("Pad", IMAGE, paddings=[0, 0, 1, 0, 0, 0, 0, 2]), np.pad(X, [(0, 0), (0, 0), (1, 0), (0, 2)])),
    "tile": (5, Case("Tile", IMAGE, float32(2), float32(1)), np.tile(X, (1, 2, 1, 1))),
    "slopes": (6, Case("PRelu", IMAGE, CHANNELS), np.where(X < 0, X * BY_CHANNEL, X)),
    "lp_pool": (1, Case("GlobalLpPool", IMAGE, p=1.0), np.abs(X).sum((2, 3), keepdims=True)),
    "upsample": (6, Case("Upsample", IMAGE, height_scale=2.0, width_scale=3.0), X.repeat(2, 2).repeat(3, 3)),
    "dropout": (6, Case("Dropout", IMAGE, is_test=1), X),
    "thresholded_relu": (6, Case("ThresholdedRelu", IMAGE, alpha=0.5), X * (X > 0.5)),
    "affine": (7, Case("Affine", IMAGE, alpha=2.0, beta=-1.0), None),
    "image_scaler": (8, Case("ImageScaler", IMAGE, scale=0.5, bias=CHANNELS.tolist()), None),
    "image_scaler_too_late": (11, Case("ImageScaler", IMAGE, bias=CHANNELS.tolist()), X + BY_CHANNEL),
    "scale": (7, Case("Scale", IMAGE, scale=3.0), None),
    "scaled_tanh": (9, Case("ScaledTanh", IMAGE, alpha=2.0, beta=0.5), None),
    "softplus": (7, Case("ParametricSoftplus", IMAGE, alpha=2.0, beta=0.5), None),
    "crop_by_borders": (7, Case("Crop", IMAGE, border=[1, 2, 2, 0]), None),
    "crop_to_a_size": (7, Case("Crop", IMAGE, border=[1, 0, 0, 0], scale=[3, 2]), None),
    "dynamic_slice": (9, Case("DynamicSlice", IMAGE, int64([1, -3]), int64([9, -1]), int64([1, 3])), None),
    "normalization": (8, Case("MeanVarianceNormalization", IMAGE), None),
    "centring": (7, Case("MeanVarianceNormalization", IMAGE, across_channels=1, normalize_variance=0), None),
    "fill_like": (8, Case("ConstantFill", IMAGE, value=2.0, extra_shape=[2]), np.full((*X.shape, 2), 2, float32)),
    "fill_shape": (6, Case("ConstantFill", Fed(int64([2, 3])), input_as_shape=1, dtype=7), np.zeros((2, 3), int64)),
    "given_fill": (7, Case("GivenTensorFill", Fed(X), values=X.ravel().tolist()), X),
}


@pytest.mark.parametrize("name", CASES)
def test_runs_and_is_raised(graphweld, write_model, oracle, tmp_path, name):
    opset, case, result = CASES[name]
    path = write_model(case.model("", opset))
    expected = oracle(path, case.feed) if result is None else [result]
    assert_agree(run_in_graphweld(graphweld, path, case.feed), expected)
    graphweld(path, "-o", "raised.onnx", "--opset", 13, "--no-bench", "--strict")
    assert all(onnx.defs.has(node.op_type, 13) for node in onnx.load(tmp_path / "raised.onnx").graph.node)
    assert_agree(oracle("raised.onnx", case.feed), expected)


@pytest.mark.parametrize(("name", "opset"), [("image_scaler", 8), ("image_scaler_too_late", 11), ("dynamic_slice", 10)])
def test_standard_form(graphweld, write_model, oracle, tmp_path, name, opset):
    stated, case, result = CASES[name]
    path = write_model(case.model("", stated))
    graphweld(path, "-o", "out.onnx", "--standard-operators", "--no-bench", "--strict")
    written = onnx.load(tmp_path / "out.onnx")
    assert written.opset_import[0].version == opset
    assert all(onnx.defs.has(node.op_type, opset) for node in written.graph.node)
    assert_agree(oracle("out.onnx", case.feed), oracle(path, case.feed) if result is None else [result])
