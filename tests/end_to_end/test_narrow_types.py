"""The 2-bit, 4-bit and float8 types beside ONNX Runtime, and quantized nodes whose parameters do not fit."""

import json

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

RANDOM = np.random.default_rng(0)


def constant(name, values, kind=TensorProto.FLOAT):
    return numpy_helper.from_array(np.asarray(values).astype(helper.tensor_dtype_to_np_dtype(kind)), name)


def model_of(nodes, constants, shape=(3, 10), opset=21):
    x, y = helper.make_tensor_value_info("x", TensorProto.FLOAT, shape), onnx.ValueInfoProto(name="y")
    graph = helper.make_graph(nodes, "g", [x], [y], constants)
    return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", opset)])


def blocked_layer(kind, scale_shape, zero_shape, **attributes):
    low = -8 if kind == TensorProto.INT4 else 0
    constants = [
        constant("w", RANDOM.integers(low, low + 16, (10, 7)), kind),
        constant("s", RANDOM.uniform(0.1, 1, scale_shape)),
        constant("z", RANDOM.integers(low, low + 16, zero_shape), kind),
    ]
    widen = helper.make_node("DequantizeLinear", ["w", "s", "z"], ["f"], "widen", **attributes)
    return model_of([widen, helper.make_node("MatMul", ["x", "f"], ["y"])], constants)


@pytest.fixture
def check(graphweld, write_model, oracle, tmp_path):
    def run(model, x):
        path = write_model(model)
        (tmp_path / "data").mkdir()
        np.save(tmp_path / "data" / "x", x)
        (expected,) = oracle(path, {"x": x})
        graphweld("run", path, "--input-data", "data", "--output-dir", "out")
        np.testing.assert_allclose(np.load(tmp_path / "out" / "output_0.npy"), expected, 1e-5, 1e-4, strict=True)
        graphweld(path, "-o", "out.onnx", "--no-bench", "--strict")
        np.testing.assert_allclose(oracle("out.onnx", {"x": x})[0], expected, 1e-5, 1e-4)
        assert json.loads((tmp_path / "out.stats.json").read_text())["verification"]["method"] == "whole model"

    return run


@pytest.mark.parametrize("kind", [TensorProto.INT4, TensorProto.UINT4])
@pytest.mark.parametrize(("axis", "block", "shape"), [(0, 4, (3, 7)), (1, 2, (10, 4)), (-1, 0, (7,)), (0, 0, ())])
def test_weights_of_four_bits(check, kind, axis, block, shape):
    check(blocked_layer(kind, shape, shape, axis=axis, block_size=block), RANDOM.normal(size=(3, 10)).astype("f"))


@pytest.mark.parametrize("name", ["INT4", "UINT4", "FLOAT8E4M3FN", "FLOAT8E4M3FNUZ", "FLOAT8E5M2", "FLOAT8E5M2FNUZ"])
def test_activations_are_rounded_and_saturated(check, name):
    nodes = [
        helper.make_node("QuantizeLinear", ["x", "s", "z"], ["q"]),
        helper.make_node("DequantizeLinear", ["q", "s", "z"], ["y"]),
    ]
    constants = [constant("s", 0.25), constant("z", 0, getattr(TensorProto, name))]
    check(model_of(nodes, constants), (RANDOM.normal(size=(3, 10)) * np.logspace(-3, 5, 10)).astype("f"))


@pytest.mark.parametrize("kind", [TensorProto.INT4, TensorProto.FLOAT8E4M3FN])
def test_verification_generates_narrow_inputs(graphweld, write_model, read_report, kind):
    for name, scale in (("a.onnx", 0.5), ("b.onnx", 0.51)):
        model = model_of([helper.make_node("DequantizeLinear", ["x", "s"], ["y"])], [constant("s", scale)])
        model.graph.input[0].type.tensor_type.elem_type = kind
        write_model(model, name)
    graphweld("a.onnx", "-o", "out.onnx", "--no-bench", "--strict")
    graphweld("verify", "a.onnx", "b.onnx", "--report", "r.json", status=1)
    assert read_report("r.json")["verification"]["status"] == "failed"


def test_movement_of_packed_weights_is_folded(check, tmp_path):
    nodes = [
        helper.make_node("Transpose", ["w"], ["t"]),
        helper.make_node("DequantizeLinear", ["t", "s"], ["f"]),
        helper.make_node("MatMul", ["x", "f"], ["y"]),
    ]
    constants = [constant("w", RANDOM.integers(-8, 8, (7, 10)), TensorProto.INT4), constant("s", 0.5)]
    check(model_of(nodes, constants), RANDOM.normal(size=(3, 10)).astype("f"))
    assert [node.op_type for node in onnx.load(tmp_path / "out.onnx").graph.node] == ["DequantizeLinear", "MatMul"]


@pytest.mark.parametrize(
    ("scale", "zero", "attributes", "words"),
    [
        ((2, 7), (2, 7), {"axis": 0, "block_size": 4}, "its scale has shape [2,7]"),
        ((3, 7), (3, 6), {"axis": 0, "block_size": 4}, "its zero point has shape [3,6]"),
        ((6,), (6,), {"axis": 1}, "axis 1 of [10,7] needs [7]"),
        ((7,), (7,), {"axis": 2}, "axis 2 is out of range"),
        ((3, 7), (3, 7), {"axis": 0, "block_size": -4}, "block_size is -4"),
    ],
)
def test_parameters_that_do_not_fit_are_refused_by_name(graphweld, write_model, scale, zero, attributes, words):
    path = write_model(blocked_layer(TensorProto.INT4, scale, zero, **attributes))
    message = graphweld(path, "-o", "out.onnx", status=3).stderr
    assert "'widen'" in message and words in message


@pytest.mark.parametrize(
    ("dtype", "data", "too_large"), [("int4", [-8, 7, 3], 8), ("float8e4m3fn", [0.5, -448, 3], 500)]
)
def test_json_graphs_list_narrow_elements(graphweld, tmp_path, dtype, data, too_large):
    def convert(values, status):
        weights = {"name": "w", "dtype": dtype, "data": values}
        copy = {"op": "Identity", "inputs": ["w"], "outputs": ["y"]}
        graph = {"opset": 21, "inputs": [], "outputs": ["y"], "initializers": [weights], "nodes": [copy]}
        (tmp_path / "m.json").write_text(json.dumps(graph))
        graphweld("convert", "m.json", "-o", "m.onnx", status=status)

    convert(data, 0)
    assert numpy_helper.to_array(onnx.load(tmp_path / "m.onnx").graph.initializer[0]).astype("f").tolist() == data
    convert([too_large], 3)
