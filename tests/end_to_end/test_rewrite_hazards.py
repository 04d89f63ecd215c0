"""Inputs on which a plausible rewrite goes wrong. Nothing is verified, so ONNX Runtime sees the rewrites alone."""

import numpy as np
import onnx
import pytest

LOWEST = np.finfo(np.float32).min


def floats(*values):
    return np.array(values, np.float32)


def noise(*shape):
    return np.random.default_rng(sum(shape)).standard_normal(shape).astype(np.float32)


def operators(model):
    return [node.op_type for node in model.graph.node]


def dimension_names(value):
    return [dim.dim_param for dim in value.type.tensor_type.shape.dim]


@pytest.fixture
def rewrite(graphweld, write_model, oracle, tmp_path):
    """Optimizes a graph, requires the original's outputs on each feed, and returns the result."""

    def run(text, *flags, feeds=(), opset=18):
        write_model(text, opset=opset)
        graphweld("in.onnx", "-o", "out.onnx", "--no-verify", "--no-bench", *flags)
        for feed in feeds:
            for actual, expected in zip(oracle("out.onnx", feed), oracle("in.onnx", feed), strict=True):
                np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-6, equal_nan=False, strict=True)
        return onnx.load(tmp_path / "out.onnx")

    return run


VALUES = {
    "factors_before_floor": (
        """g (float[n] x) => (float[n] y) <float a = {13}, float b = {10}> {
          p = Mul(x, a) q = Div(p, b) y = Floor(q) }""",
        {"x": np.arange(0, 2000, 10, dtype=np.float32)},
    ),
    "factors_in_a_branch_before_ceil": (
        """g (float[n] x, bool c) => (float[n] y) <float a = {3}, float b = {10}> {
          r = If(c) <then_branch = t () => (float[n] q) { p = Mul(x, a) q = Div(p, b) },
                     else_branch = e () => (float[n] s) { s = Neg(x) }>
          y = Ceil(r) }""",
        {"x": np.arange(0, 2000, 10, dtype=np.float32), "c": np.array(True)},
    ),
    "epsilon_before_a_logarithm": (
        """g (float[1,1,2] x) => (float[1,1,2] y) <float[1,1,1] w = {2}, float[1] b = {-4}, float e = {1e-10}> {
          c = Conv(x, w, b) s = Add(c, e) y = Log(s) }""",
        {"x": floats([[2, 3]])},
    ),
    "timestamps_centred_before_a_layer": (
        """g (float[2,1] x) => (float[2,1] y)
          <float m = {8388608}, float[1,1] w = {0.3}> { centred = Sub(x, m) y = Gemm(centred, w) }""",
        {"x": floats([8388609], [8388611])},
    ),
    "a_sum_that_wraps": (
        """g (int64[1] x) => (bool[1] y) <int64[1] zero = {0}, int64[1] one = {1}> {
          p = Max(x, zero) s = Add(p, one) y = Greater(s, zero) }""",
        {"x": np.array([2**63 - 1])},
    ),
    "positions_hashed_until_they_wrap": (
        """g (float[n] x) => (float[n] y) <int64 zero = {0}, int64 one = {1}, int64 k = {4611686018427387904}> {
          n = Size(x) r = Range(zero, n, one) h = Mul(r, k)
          below = Less(h, zero) minus = Neg(x) y = Where(below, minus, x) }""",
        {"x": noise(4)},
    ),
    "height_and_width_of_one_name": (
        """g (float[side,side] x) => (int64[1] y) {
          h = Shape<end = 1>(x) w = Shape<start = 1>(x) y = Sub(w, h) }""",
        {"x": noise(2, 5)},
    ),
    "the_mean_of_no_rows": (
        """g (float[1,2,3,3] x, bool[3] c) => (float[1,2,1,1] y) <int64[2] axes = {2, 3}> {
          rows = Compress<axis = 2>(x, c) y = ReduceMean(rows, axes) }""",
        {"x": noise(1, 2, 3, 3), "c": np.zeros(3, bool)},
    ),
    "groups_with_a_large_mean": (
        """g (float[1,4,16] x) => (float[1,4,16] y)
          <int64[3] to = {1,2,32}, int64[3] back = {1,4,16}, float[2] one = {1,1}, float[2] zero = {0,0}> {
          groups = Reshape(x, to) n = InstanceNormalization(groups, one, zero) y = Reshape(n, back) }""",
        {"x": noise(1, 4, 16) + 3000},
    ),
    "attention_without_queries": (
        """g (float[1,2,s,4] x, float[1,2,4,s] k) => (float[1,2,?,4] y)
          <int64[1] one = {1}, int64[1] end = {1000}, int64[1] axis = {2}> {
          q = Slice(x, one, end, axis) scores = MatMul(q, k) p = Softmax(scores) y = MatMul(p, x) }""",
        {"x": noise(1, 2, 1, 4), "k": noise(1, 2, 4, 1)},
    ),
}


@pytest.mark.parametrize("name", VALUES)
def test_values_stay(rewrite, name):
    text, feed = VALUES[name]
    rewrite(text, "--opset", 23, feeds=[feed])


def test_attention_gets_no_row_of_the_lowest_float(rewrite, write_model, oracle):
    text = """g (float[1,1,3,4] x, float[1,1,4,3] k, float[1,1,3,3] mask) => (float[1,1,3,4] y) {
      scores = MatMul(x, k) masked = Add(scores, mask) p = Softmax(masked) y = MatMul(p, x) }"""
    mask = floats([[[LOWEST] * 3, [LOWEST, -np.inf, LOWEST], [0, 0.5, LOWEST]]])
    feed = {"x": noise(1, 1, 3, 4), "k": noise(1, 1, 4, 3), "mask": mask}
    model = rewrite(text, "--opset", 23, feeds=[feed])
    (attention,) = (node for node in model.graph.node if node.op_type == "Attention")
    model.graph.output.append(onnx.helper.make_tensor_value_info(attention.input[3], onnx.TensorProto.FLOAT, None))
    assert (oracle(write_model(model, "probe.onnx"), feed)[1].max(axis=-1) > LOWEST).all()


TWO_LENGTHS = """g (float[batch,length] a, float[batch,length] b) => (int64[2] y, float[batch,?] z) {{
  z = {combination} sa = Shape(a) sb = Shape(b) d = Sub(sa, sb) y = Identity(d) }}"""


@pytest.mark.parametrize(
    ("combination", "names"), [("Add(a, b)", "batch, length"), ("Concat<axis = 1>(a, b)", "batch")]
)
def test_a_name_is_trusted_where_axes_are_combined(rewrite, read_report, combination, names):
    text = TWO_LENGTHS.format(combination=combination)
    width = 3 if "length" in names else 5
    model = rewrite(text, feeds=[{"a": noise(2, 3), "b": noise(2, width)}])
    assert ("Shape" in operators(model)) == ("length" not in names)
    assert f"one size wherever the name stands: {names}" in read_report("out.stats.json")["assumptions"]
    assert [dimension_names(value) for value in model.graph.input] == [["batch", "length"]] * 2


@pytest.mark.parametrize("flags", [("--test-shape", "a:2,3", "b:1,3"), ("--input-data", "data")])
def test_given_sizes_overrule_a_name(rewrite, read_report, tmp_path, flags):
    feed = {"a": noise(2, 3), "b": noise(1, 3)}
    (tmp_path / "data").mkdir()
    for name, array in feed.items():
        np.save(tmp_path / "data" / f"{name}.npy", array)
    model = rewrite(TWO_LENGTHS.format(combination="Add(a, b)"), *flags, feeds=[feed])
    assert [dimension_names(value)[0] for value in model.graph.input] == ["batch", "batch_b_0"]
    assert not any("stands: batch" in line for line in read_report("out.stats.json")["assumptions"])


def reshaped(shape, *targets):
    constants = ", ".join(f"int64[{t.count(',') + 1}] t{i} = {{{t}}}" for i, t in enumerate(targets))
    nodes = " ".join(f"v{i + 1} = Reshape(v{i}, t{i})" for i in range(len(targets)))
    result = ",".join("?" * (targets[-1].count(",") + 1))
    return (
        f"g (float[{shape}] x) => (float[{result}] y) <{constants}> {{ v0 = Neg(x) {nodes} y = Neg(v{len(targets)}) }}"
    )


@pytest.mark.parametrize(
    ("old", "targets", "new", "result"),
    [
        ("1,2,3", ["1,6"], (4, 2, 3), (4, 6)),
        ("1,2,3", ["1,-1"], (4, 2, 3), (4, 6)),
        ("1,6", ["1,2,3", "1,6,1"], (4, 6), (4, 6, 1)),
        ("1,2,3", ["-1,3"], (4, 2, 3), (8, 3)),
        ("1,2,3,3", ["1,18"], (1, 2, 6, 6), (1, 72)),
        ("1,6", ["1,1,6"], (4, 6), (4, 1, 6)),
        ("1,2,3", ["-1,3", "1,-1,3"], (4, 2, 3), (4, 2, 3)),
    ],
)
def test_a_new_size_is_followed_through_reshapes(rewrite, oracle, old, targets, new, result):
    rewrite(reshaped(old, *targets), "--input-shape", "x:" + ",".join(map(str, new)))
    x = noise(*new)
    np.testing.assert_array_equal(oracle("out.onnx", {"x": x})[0], x.reshape(result), strict=True)


@pytest.mark.parametrize(
    ("old", "targets", "new", "node"),
    [
        ("1,6", ["1,2,3"], "1,12", "v1"),
        ("1,2,3,3", ["-1,18"], "1,2,6,6", "v1"),
        ("batch,6", ["1,6"], "4,6", "v1"),
    ],
)
def test_a_new_size_with_no_one_reading_is_refused(graphweld, write_model, tmp_path, old, targets, new, node):
    write_model(reshaped(old, *targets))
    done = graphweld("in.onnx", "-o", "out.onnx", "--input-shape", f"x:{new}", status=3)
    assert f"Reshape:{node}" in done.stderr
    assert not (tmp_path / "out.onnx").exists()


def test_a_node_that_is_cut_off_does_not_refuse_a_size(rewrite):
    model = rewrite(reshaped("1,6", "1,2,3"), "--input-shape", "x:1,12", "--outputs", "v0")
    assert operators(model) == ["Neg"]


@pytest.mark.parametrize("opset", [13, 14])
def test_an_identity_of_a_sequence_needs_opset_14(rewrite, opset):
    text = """g (float[2] x) => (seq(float[2]) y, seq(float[2]) z) {
      y = SequenceConstruct(x, x) z = SequenceConstruct(x, x) }"""
    model = rewrite(text, opset=opset)
    onnx.checker.check_model(model, full_check=True)
    assert ("Identity" in operators(model)) == (opset == 14)


@pytest.mark.parametrize(("element", "operator"), [("int32", "Relu"), ("int64", "Max")])
def test_no_operator_is_written_for_a_type_without_a_kernel(rewrite, tmp_path, element, operator):
    (tmp_path / "my.rules").write_text("rule my_relu exact { match y = Max(x, 0) replace y = Relu(x) }")
    text = f"g ({element}[2] x) => ({element}[2] y) <{element} zero = {{0}}> {{ y = Max(x, zero) }}"
    assert operators(rewrite(text, "--rules", "my.rules", feeds=[{"x": np.array([-1, 1], element)}])) == [operator]


def test_equal_int8_weights_and_zero_points_stay_apart(rewrite):
    text = """g (uint8[1,2] x, uint8[1,2] z) => (int32[1,1] y)
      <int8[2,1] v = {1, 2}, int8[2,1] w = {1, 2}, int8 a = {0}, int8 b = {0}, uint8 c = {3}, uint8 d = {3}> {
      p = MatMulInteger(x, v, c, a) q = MatMulInteger(z, w, d, b) y = Add(p, q) }"""
    first, second, _ = rewrite(text).graph.node
    assert [a == b for a, b in zip(first.input, second.input, strict=True)] == [False, False, True, False]


def test_weights_type_the_result_of_an_unknown_operator(rewrite):
    text = """<ir_version: 10, opset_import: ["" : 18, "com.microsoft" : 1]>
      g (float[1,1,4] x) => (float[1,1,4] y) <float[1,1,1] w = {2}, float k = {3}> {
      a = com.microsoft.Trilu(x) r = Relu(a) c = Conv(r, w) y = Mul(c, k) }"""
    assert operators(rewrite(text, feeds=[{"x": noise(1, 1, 4)}])) == ["Trilu", "Relu", "Conv"]


@pytest.mark.parametrize(("flags", "folds"), [((), False), (("--fold-limit", "1MB"), True)])
def test_a_given_fold_limit_lifts_the_budget(rewrite, flags, folds):
    text = """g (float[4096] x) => (float[4096] y) <float zero = {0}, float one = {1}, float n = {4096}> {
      r = Range(zero, n, one) y = Add(x, r) }"""
    assert ("Range" not in operators(rewrite(text, *flags, feeds=[{"x": noise(4096)}]))) == folds


def test_a_channel_shuffle_counts_its_axis_from_the_end(rewrite):
    """OpenVINO gives wrong values for a convolution after a Gather along axis 1."""
    model = rewrite(
        """g (float[1,6,4,4] x) => (float[1,6,4,4] y)
        <int64[5] groups = {1, 2, 3, 4, 4}, int64[4] back = {1, 6, 4, 4}> {
          a = Reshape(x, groups) t = Transpose<perm = [0, 2, 1, 3, 4]>(a) y = Reshape(t, back)
        }"""
    )
    assert [(node.op_type, node.attribute[0].i) for node in model.graph.node] == [("Gather", -3)]
