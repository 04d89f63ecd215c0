"""8-bit models with everyday scales, run on the integer kernels and compared with ONNX Runtime."""

import numpy as np
import onnx
import onnx.numpy_helper
import onnx.parser
import pytest

HEADER = '<ir_version: 10, opset_import: ["" : 18, "com.microsoft" : 1]>'

PAIRS = """
block (float[2,8,9,9] x) => (float[2,24,9,9] y) {
  xq = QuantizeLinear(x, x_scale, zero)
  xd = DequantizeLinear(xq, x_scale, zero)
  wd = DequantizeLinear<axis = 0>(filters, w_scales)
  c = Conv<pads = [1,1,1,1]>(xd, wd, float_bias)
  cq = QuantizeLinear(c, y_scale, zero)
  y = DequantizeLinear(cq, y_scale, zero)
}"""

OPERATORS = """
block (float[2,8,9,9] x) => (float[2,24,9,9] y) {
  xq = QuantizeLinear(x, x_scale, zero)
  c = QLinearConv<pads = [1,1,1,1]>(xq, x_scale, zero, filters, w_scales, w_zeros, y_scale, zero, bias)
  sum = com.microsoft.QLinearAdd(c, y_scale, zero, c, x_scale, zero, y_scale, zero)
  y = DequantizeLinear(sum, y_scale, zero)
}"""

GEMM = """
block (float[2,8,9,9] x) => (float[18,24] y) <int64[2] rows = {18, 72}, int64[2] columns = {24, 72}> {
  flat = Reshape(x, rows)
  xq = QuantizeLinear(flat, x_scale, zero)
  w = Reshape(filters, columns)
  p = com.microsoft.QGemm<transB = 1>(xq, x_scale, zero, w, w_scales, w_zeros, bias, y_scale, zero)
  y = DequantizeLinear(p, y_scale, zero)
}"""

DYNAMIC = """
block (float[2,8,9,9] x) => (float[2,8,9,24] y) {
  y = com.microsoft.DynamicQuantizeMatMul(x, matrix, w_scales, w_zeros, float_bias)
}"""

Y_SCALE = 0.043


def quantized_model(graph, activations):
    """The weights have seven bits, so that ONNX Runtime does not saturate on a CPU without VNNI."""
    random = np.random.default_rng(0)
    constants = {
        "x_scale": np.float32(0.031),
        "y_scale": np.float32(Y_SCALE),
        "zero": activations(117 if activations is np.uint8 else -11),
        "filters": random.integers(-64, 64, (24, 8, 3, 3), np.int8),
        "matrix": random.integers(-64, 64, (9, 24), np.int8),
        "w_scales": random.uniform(0.002, 0.006, 24).astype("f"),
        "w_zeros": np.zeros(24, np.int8),
        "bias": random.integers(-5000, 5000, 24, np.int32),
        "float_bias": random.normal(size=24).astype("f"),
    }
    model = onnx.parser.parse_model(HEADER + graph)
    read = {name for node in model.graph.node for name in node.input}
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(np.asarray(value), name) for name, value in constants.items() if name in read
    )
    return model


@pytest.fixture
def image(tmp_path):
    array = np.random.default_rng(1).normal(size=(2, 8, 9, 9)).astype("f")
    (tmp_path / "data").mkdir()
    np.save(tmp_path / "data" / "x.npy", array)
    return array


@pytest.mark.parametrize(
    ("graph", "activations"),
    [(PAIRS, np.uint8), (PAIRS, np.int8), (OPERATORS, np.uint8), (GEMM, np.uint8), (DYNAMIC, np.uint8)],
    ids=["pairs", "signed pairs", "operators", "gemm", "dynamic"],
)
def test_each_form_runs_on_integer_kernels_and_agrees_with_onnx_runtime(
    graphweld, write_model, oracle, read_report, image, tmp_path, graph, activations
):
    path = write_model(quantized_model(graph, activations))
    (expected,) = oracle(path, {"x": image})
    graphweld("run", path, "--input-data", "data", "--output-dir", "outputs")
    difference = np.abs(np.load(tmp_path / "outputs" / "output_0.npy") - expected)
    assert difference.max() < 2.01 * Y_SCALE  # A tie may round the other way, once in each rounding.
    assert np.mean(difference > 1e-5) < 0.002

    printed = graphweld("bench", path, "--input-data", "data", "--runs", 1, "--report", "bench.json").stdout
    report = read_report("bench.json")
    assert sum(".integer" in step["kernel"] for step in report["kernels"]) == 1
    assert report["machine_peaks"]["integer_gops"] > 0
    assert "on 8-bit integers" in printed


def test_tune_takes_a_model_in_which_one_rounding_moves_the_outputs_far(graphweld, write_model):
    """Each layer doubles a difference, and the scales put many products beside a tie."""
    layer = """
      q{0} = QuantizeLinear(x{0}, scale, zero)
      d{0} = DequantizeLinear(q{0}, scale, zero)
      p{0} = MatMul(d{0}, w)
      r{0} = QuantizeLinear(p{0}, scale, zero)
      e{0} = DequantizeLinear(r{0}, scale, zero)
      x{1} = Sin(e{0})"""
    layers = "".join(layer.format(i, i + 1) for i in range(12))
    model = onnx.parser.parse_model(f"""{HEADER}
      chaos (float[16,32] x0) => (float[16,32] x12)
      <float scale = {{0.07}}, float step = {{0.1}}, uint8 zero = {{128}}> {{
        w = DequantizeLinear(codes, step) {layers}
      }}""")
    codes = np.random.default_rng(2).integers(-9, 10, (32, 32), np.int8)
    model.graph.initializer.append(onnx.numpy_helper.from_array(codes, "codes"))
    path = write_model(model)
    assert "differs" in graphweld("tune", path, "--runs", 1, "--threads", 1, "--rtol", 0.1, status=1).stderr
    done = graphweld("tune", path, "--runs", 1, "--threads", 1)
    assert "differs" not in done.stdout + done.stderr
