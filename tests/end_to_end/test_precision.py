"""--precision: what is written is standard, near the original under ONNX Runtime, and reported truly."""

import collections
import json
import re
import subprocess
import sys

import numpy as np
import onnx
import onnx.numpy_helper
import onnx.parser
import onnxruntime
import pytest

PRECISIONS = ["float16", "int8", "int8-dynamic", "int8-weights", "int4"]
MOST_ERROR = {"float16": 0.004, "int8": 0.1, "int8-dynamic": 0.1, "int8-weights": 0.03, "int4": 0.22}

# For each: the graph, the shapes of its weights, and that of a sample of x, where 0 is a length that varies.
MODELS = {
    "gemms": (
        """g (float[n,40] x) => (float[n,10] y) {
          [first] a = Gemm<transB=1>(x, w1, b1)  r = Relu(a)  [second] c = Gemm<alpha=0.5, beta=2.0>(r, w2, b2)
          t = Tanh(c)  [third] y = MatMul(t, w3) }""",
        {"w1": (70, 40), "b1": (70,), "w2": (70, 33), "b2": (33,), "w3": (33, 10)},
        (0, 40),
    ),
    "convolutions": (
        """g (float[n,3,12,12] x) => (float[n,10] y) {
          a = Conv<pads=[1,1,1,1]>(x, w1, b1)  r = Relu(a)  p = MaxPool<kernel_shape=[2,2], strides=[2,2]>(r)
          d = Conv<group=8, pads=[1,1,1,1]>(p, w2)  e = Relu(d)  [middle] f = Conv<group=2>(e, w3, b3)  s = Add(f, p)
          t = Relu(s)  u = Conv<strides=[2,2]>(t, w4)  h = HardSwish(u)  m = GlobalAveragePool(h)  v = Flatten(m)
          y = Gemm(v, w5) }""",
        {"w1": (8, 3, 3, 3), "b1": (8,), "w2": (8, 1, 3, 3), "w3": (8, 4, 1, 1), "b3": (8,), "w4": (32, 8, 3, 3)}
        | {"w5": (32, 10)},
        (2, 3, 12, 12),
    ),
    "tied": (
        """g (int64[n,t] x) => (float[n,t,100] y) {
          e = Gather(table, x)  l = LayerNormalization(e, gain1, b1)  g = MatMul(l, w1)  u = MatMul(l, w2)
          s = Sigmoid(g)  m = Mul(s, u)  d = MatMul(m, w3)  r = Add(d, e)  f = LayerNormalization(r, gain2)
          head = Transpose(table)  y = MatMul(f, head) }""",
        {"table": (100, 32), "gain1": (32,), "b1": (32,), "w1": (32, 64), "w2": (32, 64), "w3": (64, 32)}
        | {"gain2": (32,)},
        (2, 0),
    ),
    "control_flow": (
        """g (float[n,32] x) => (float[n,32] y) <int64 trips = {12}, float zero = {0}> {
          sum = ReduceSum<keepdims=0>(x)  positive = Greater(sum, zero)
          b = If(positive) <then_branch = t () => (float[n,32] p) { p = MatMul(x, w1) },
                            else_branch = e () => (float[n,32] q) { m = MatMul(x, w1)  q = Abs(m) }>
          y = Loop(trips, "", b) <body = l (int64 i, bool on, float[n,32] h) => (bool still, float[n,32] next) {
            still = Identity(on)  z = MatMul(h, w2)  s = Sigmoid(z)  next = Add(s, x) }> }""",
        {"w1": (32, 32), "w2": (32, 32)},
        (0, 32),
    ),
    "shared": (
        "g (float[n,32] x) => (float[n,32] y) { a = MatMul(x, w)  t = Tanh(a)  y = MatMul(t, w) }",
        {"w": (32, 32)},
        (0, 32),
    ),
    "cell": (
        """g (float[t,1,32] x) => (float[t,1,1,8] y) { h = LSTM<hidden_size=16>(x, w1, w2)  y = MatMul(h, w3) }""",
        {"w1": (1, 64, 32), "w2": (1, 64, 16), "w3": (16, 8)},
        (0, 1, 32),
    ),
}


def model_of(text, weights, opset=17):
    """`weights` holds arrays, or shapes for seeded ones. Gains have a few large channels, as trained ones do."""
    rng = np.random.default_rng(0)
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : {opset}]>' + text)
    for name, values in weights.items():
        if isinstance(values, tuple):
            fan_in = np.prod(values[1:]) if len(values) > 2 else values[0]
            values = np.exp(rng.normal(size=values)) if "gain" in name else rng.normal(0, fan_in**-0.5, values)
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(values, np.float32), name))
    return model


def all_nodes(graph):
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            yield from all_nodes(attribute.g)


def all_weights(graph):
    inner = [attribute.g for node in all_nodes(graph) for attribute in node.attribute]
    return [tensor for scope in [graph, *inner] for tensor in scope.initializer]


class Case:
    """A model with samples to calibrate on and others to test on."""

    def __init__(self, graphweld, read_report, folder, model, draw):
        self.graphweld, self.read_report, self.folder = graphweld, read_report, folder
        onnx.save(model, folder / "in.onnx")
        (folder / "samples").mkdir()
        rng = np.random.default_rng(1)
        for index in range(16):
            np.savez(folder / "samples" / f"{index:02}.npz", x=draw(rng))
        self.tests = [{"x": draw(rng)} for _ in range(4)]

    def lower(self, precision, *flags, samples=True, status=0, out="out.onnx"):
        data = ["--calibration-data", "samples"] if samples else []
        words = ["in.onnx", "-o", out, "--precision", precision, "--no-bench", *data, *flags]
        self.done = self.graphweld(*words, status=status)
        if status == 0:
            self.model = onnx.load(self.folder / out)
            self.report = self.read_report(out.replace(".onnx", ".stats.json"))
            self.precisions = {layer["name"]: layer["precision"] for layer in self.report["precision"]["layers"]}
        return self

    def session(self, name):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 3
        options.optimized_model_filepath = str(self.folder / "fused.onnx")
        return onnxruntime.InferenceSession(str(self.folder / name), options)

    def error(self):
        want, got = (
            np.concatenate([session.run(None, feed)[0].ravel() for feed in self.tests])
            for session in map(self.session, ["in.onnx", "out.onnx"])
        )
        return np.linalg.norm(got - want) / np.linalg.norm(want)

    def runtime_operators(self):
        self.session("out.onnx")
        return collections.Counter(node.op_type for node in onnx.load(self.folder / "fused.onnx").graph.node)


@pytest.fixture
def custom(graphweld, read_report, tmp_path):
    return lambda model, draw: Case(graphweld, read_report, tmp_path, model, draw)


@pytest.fixture
def case(custom):
    def make(name):
        text, weights, shape = MODELS[name]

        def draw(rng):
            dims = [size or rng.integers(12, 24) for size in shape]
            return rng.integers(100, size=dims) if "int64[n,t]" in text else rng.standard_normal(dims, np.float32)

        return custom(model_of(text, weights), draw)

    return make


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("name", MODELS)
def test_results_are_standard_and_near(case, name, precision):
    made = case(name).lower(precision, "--strict")
    onnx.checker.check_model(made.model, full_check=True)
    original = onnx.load(made.folder / "in.onnx").graph
    assert {node.domain for node in all_nodes(made.model.graph)} == {""}
    for before, after in [(original.input, made.model.graph.input), (original.output, made.model.graph.output)]:
        interfaces = [[(value.name, value.type.tensor_type.elem_type) for value in side] for side in (before, after)]
        assert interfaces[0] == interfaces[1]
    assert made.model.opset_import[0].version == (21 if precision in ("int4", "int8-weights") else 17)
    assert precision in made.precisions.values() or (name, precision) == ("convolutions", "int8-dynamic")
    assert all(layer["error"] <= layer["bound"] for layer in made.report["precision"]["layers"] if layer["bound"])
    error, reported = made.error(), made.report["precision"]["outputs"][0]["relative_error"]
    assert 0 < error < MOST_ERROR[precision]
    assert error < 2 * reported


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize(("name", "size"), [("tied", 3200), ("control_flow", 1024)])
def test_shared_weights_are_stored_once(case, name, size, precision):
    weights = all_weights(case(name).lower(precision).model.graph)
    types = [tensor.data_type for tensor in weights if np.prod(tensor.dims) == size]
    assert len(types) == (1 if name == "tied" else 2)
    assert onnx.TensorProto.FLOAT not in types


@pytest.mark.parametrize(
    ("name", "precision", "kernels"),
    [
        ("convolutions", "int8", ["QLinearConv"]),
        ("tied", "int8", ["MatMulIntegerToFloat"]),
        ("tied", "int8-dynamic", ["DynamicQuantizeMatMul", "MatMulIntegerToFloat"]),
        ("tied", "int4", ["MatMulNBits"]),
    ],
)
def test_onnx_runtime_makes_integer_kernels(case, name, precision, kernels):
    made = case(name).lower(precision)
    layers = made.report["precision"]["layers"]
    lowered = [layer for layer in layers if layer["precision"] == precision and layer["operator"] != "Gemm"]
    operators = made.runtime_operators()
    assert sum(operators[kernel] for kernel in kernels) >= len(lowered) > 0


def test_the_bytes_do_not_depend_on_the_threads(custom):
    model = model_of("g (float[n,300] x) => (float[n,200] y) { y = MatMul(x, w) }", {"w": (300, 200)})
    made = custom(model, lambda rng: rng.standard_normal((20, 300), np.float32))
    assert made.lower("int4", "--threads", 1).model == made.lower("int4", "--threads", 3).model


@pytest.mark.parametrize("precision", ["int8", "int8-dynamic"])
def test_weights_cannot_saturate_unless_allowed(case, precision):
    def largest(made):
        weights = [tensor for tensor in made.model.graph.initializer if tensor.data_type == onnx.TensorProto.INT8]
        return max(np.abs(onnx.numpy_helper.to_array(tensor).astype(int)).max() for tensor in weights)

    made = case("gemms")
    assert largest(made.lower(precision)) == 64
    assert largest(made.lower(precision, "--full-range")) == 127


def test_samples_let_errors_be_passed_on(custom):
    mixing = np.random.default_rng(2).normal(size=(8, 128))
    model = model_of("g (float[n,128] x) => (float[n,64] y) { y = MatMul(x, w) }", {"w": (128, 64)})
    made = custom(model, lambda rng: (rng.normal(size=(64, 8)) @ mixing).astype(np.float32))
    plain = made.lower("int4", samples=False).error()
    assert "generated inputs" in made.done.stdout
    assert made.report["precision"]["samples"]["source"] == "generated"
    assert made.lower("int4").error() < 0.3 * plain


@pytest.mark.parametrize("precision", ["int8", "int8-dynamic"])
def test_large_channels_move_into_the_weights(custom, precision):
    gain = np.where(np.arange(64) % 16 == 0, 300, 1)
    weights = {"gain": gain, "w": np.random.default_rng(2).normal(size=(64, 64)) / gain[:, None]}
    text = "g (float[n,64] x) => (float[n,64] y) { l = LayerNormalization(x, gain)  y = MatMul(l, w) }"
    made = custom(model_of(text, weights), lambda rng: rng.standard_normal((32, 64), np.float32))
    assert made.lower(precision, "--strict").error() < 0.04


@pytest.mark.parametrize("samples", [True, False])
def test_float16_keeps_squares_masks_and_positions(custom, samples):
    text = """g (float[1,t,32] x) => (float[1,t,32] y)
      <float two = {2}, float eps = {1e-12}, float big = {300}, float lowest = {-3e38}, float zero = {0},
       int64 one = {1}, int64 far = {5000}, int64[1] last = {1}> {
      a = MatMul(x, w1)  b = Mul(a, big)  p = Pow(b, two)  m = ReduceMean<axes=[-1]>(p)  e = Add(m, eps)  s = Sqrt(e)
      l = Div(b, s)  shape = Shape(x)  count = Gather(shape, one)  end = Add(far, count)  r = Range(far, end, one)
      f = Cast<to=1>(r)  column = Unsqueeze(f, last)  angles = MatMul(column, rates)  c = Cos(angles)  q = Mul(l, c)
      z = MatMul(q, w2)  negative = Less(x, zero)  mask = Where(negative, lowest, zero)  masked = Add(z, mask)
      y = Softmax(masked) }"""
    weights = {"w1": (32, 32), "w2": (32, 32), "rates": np.linspace(0.1, 1, 32)[None]}
    made = custom(model_of(text, weights), lambda rng: rng.standard_normal((1, 9, 32), np.float32))
    made.lower("float16", "--strict", samples=samples)
    graph = onnx.shape_inference.infer_shapes(made.model).graph
    types = {value.name: value.type.tensor_type.elem_type for value in [*graph.value_info, *graph.output]}
    half = {node.op_type for node in graph.node if types[node.output[0]] == onnx.TensorProto.FLOAT16}
    assert "MatMul" in half
    assert not half & {"Pow", "ReduceMean", "Sqrt", "Cos", "Where", "Softmax"}
    assert made.error() < 0.005


def test_float16_keeps_what_the_samples_show_to_overflow(custom):
    text = (
        "g (float[n,32] x) => (float[n,32] y) { [large] a = MatMul(x, w1)  s = Softsign(a)  [small] y = MatMul(s, w2) }"
    )
    made = custom(model_of(text, {"w1": (32, 32), "w2": (32, 32)}), lambda rng: 1e5 * rng.random((4, 32), np.float32))
    assert made.lower("float16").precisions == {"large": "float16-weights", "small": "float16"}
    assert made.error() < 0.005


@pytest.mark.parametrize("precision", ["int8", "int8-dynamic", "int4"])
def test_max_error_holds_under_onnx_runtime(case, precision):
    made = case("gemms")
    limit = 0.7 * made.lower(precision).error()
    assert made.lower(precision, "--max-error", limit).error() <= limit
    assert any("--max-error" in (layer["reason"] or "") for layer in made.report["precision"]["layers"])
    made.lower(precision, "--max-error", 1e-7, out="none.onnx", status=1)
    assert "--max-error 1e-07 cannot be met" in made.done.stderr
    assert not (made.folder / "none.onnx").exists()


def test_keep_precision(case):
    made = case("gemms")
    assert made.lower("int4", "--keep-precision", "second").precisions["second"] == "float32"
    made.lower("int8", "--keep-precision", "Gemm")
    assert made.precisions == {"first": "float32", "second": "float32", "third": "int8"}
    assert "did you mean 'second'" in made.lower("int8", "--keep-precision", "secnd", status=2).done.stderr


def test_onnx_runtime_leaves_a_kept_convolution_in_float(case):
    made = case("convolutions").lower("int8", "--keep-precision", "middle")
    layers = made.report["precision"]["layers"]
    integer = [layer for layer in layers if (layer["operator"], layer["precision"]) == ("Conv", "int8")]
    assert made.runtime_operators()["QLinearConv"] == len(integer)


def test_block_size(case):
    nodes = case("gemms").lower("int8-weights", "--block-size", 16).model.graph.node
    assert {field.i for node in nodes for field in node.attribute if field.name == "block_size"} == {16}


def test_samples_of_every_form_are_used_or_named(case):
    made = case("gemms")
    folder, x = made.folder / "samples", np.random.default_rng(3).normal(size=(5, 40))
    np.savez_compressed(folder / "doubles.npz", x=x, label=np.array("cat"))
    np.savez(folder / "unbatched.npz", x[0].astype(np.float32))
    for name in ["arrays", "protos", "empty"]:
        (folder / name).mkdir()
    np.save(folder / "arrays" / "x.npy", x.astype(np.int32))
    onnx.save_tensor(onnx.numpy_helper.from_array(x.astype(np.float32)), folder / "protos" / "input_0.pb")
    np.savez(folder / "nan.npz", x=x * np.nan)
    np.savez(folder / "narrow.npz", x=x[:, :7])
    packed = (folder / "doubles.npz").read_bytes()
    (folder / "cut.npz").write_bytes(packed[:500])
    (folder / "flipped.npz").write_bytes(packed[:300] + bytes([packed[300] ^ 1]) + packed[301:])

    samples = made.lower("int8").report["precision"]["samples"]
    causes = {entry["name"].removeprefix("samples/"): entry["cause"] for entry in samples["skipped"]}
    expected = {"cut.npz": "truncated", "empty": "no value", "flipped.npz": "damaged", "nan.npz": "NaN"}
    expected["narrow.npz"] = "[5,7]"
    assert causes.keys() == expected.keys()
    assert all(word in causes[name] and name in made.done.stderr for name, word in expected.items())
    assert (samples["fitted"], samples["held_out"]) == (15, 5)
    assert made.error() < MOST_ERROR["int8"]


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        ("--precision int8", 2, "needs --calibration-data"),
        ("--precision int3", 2, "int8-dynamic"),
        ("--max-error 0.1", 2, "needs --precision"),
        ("--precision int4 --block-size 24", 2, "block sizes"),
        ("--precision int4 --opset 18", 2, "needs opset 21"),
        ("--precision int8 --calibration-data missing", 3, "missing"),
        ("--precision int8 --calibration-data wrong", 3, "no sample can be used"),
    ],
)
def test_wrong_requests(graphweld, layer, tmp_path, flags, status, message):
    (tmp_path / "wrong").mkdir()
    np.savez(tmp_path / "wrong" / "0.npz", x=np.zeros((1, 5)))
    assert message in graphweld(layer, "-o", "out.onnx", *flags.split(), status=status).stderr
    assert not (tmp_path / "out.onnx").exists()


def test_a_model_that_cannot_be_run_is_lowered_unmeasured(custom):
    model = model_of("g (float[n,32] x) => (float[n,32] y) { m = MatMul(x, w)  y = my.Op(m) }", {"w": (32, 32)})
    model.opset_import.add(domain="my", version=1)
    made = custom(model, lambda rng: rng.random((4, 32), np.float32))
    assert list(made.lower("int4").precisions.values()) == ["int4"]
    assert made.report["precision"]["outputs"] == []
    assert made.report["verification"]["status"] != "passed"
    assert "int8 needs to run the model" in made.lower("int8", status=3).done.stderr


def test_page_gate_pipeline_file_and_batch(case, graphweld, read_report, tmp_path):
    made = case("gemms").lower("int8-weights", "--html", "page.html", out="base.onnx")
    assert re.search(r"Error by layer.*second.*in int8-weights", (tmp_path / "page.html").read_text(), re.DOTALL)
    made.lower("int4")
    others = ["--threshold", "file_bytes=off,operations=off,flops=off,activation_bytes=off"]
    gate = graphweld("compare", "base.stats.json", "out.stats.json", *others, status=1)
    assert re.search(r"output_error.*regressed", gate.stdout)
    graphweld("compare", "out.stats.json", "base.stats.json", *others)

    (tmp_path / "pipeline.json").write_text(json.dumps({"precision": "int4", "calibration_data": "samples"}))
    read_report("pipeline.json", "pipeline")

    def batch():
        graphweld("batch", "in.onnx", "-o", "all", "--config", "pipeline.json", "--no-bench")
        return read_report("all/summary.json", "summary")["models"][0]

    assert batch()["report"]["precision"]["outputs"] == made.report["precision"]["outputs"]
    assert onnx.load(tmp_path / "all" / "in.onnx") == made.model
    assert batch()["cached"]
    (tmp_path / "samples" / "00.npz").unlink()
    assert not batch()["cached"]


def test_the_manual_and_the_comparison_script(binary, root, tmp_path):
    (tmp_path / "samples").symlink_to(root / "samples")
    command = re.search(r"^\$ graphweld (.*)$", (root / "docs" / "quantizing.md").read_text(), re.MULTILINE)
    done = subprocess.run([binary, *command[1].split()], cwd=tmp_path, check=True, capture_output=True, text=True)
    assert re.search(r"Precision: int8 .*Check: +passed", done.stdout, re.DOTALL)

    waves = root / "samples" / "waves"
    words = [waves / "model.onnx", "--precision", "int8", "--graphweld", binary, "--tools", "graphweld"]
    words += ["--calibration-data", waves / "calibration", "--test-data", waves / "calibration"]
    table = subprocess.check_output([sys.executable, root / "scripts" / "compare_quantizers.py", *words], text=True)
    distance, agreement = re.search(r"\| graphweld \| (\S+) \| (\S+) \|", table).groups()
    assert 0 < float(distance) < 1e-3
    assert float(agreement) > 0.98
