"""A model that passed ONNX's full check, and loaded in ONNX Runtime, still does."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

CEIL_POOL = "kernel_shape = [2], strides = [3], pads = [0, 1], ceil_mode = 1"

# The input's shape, the constants, and nodes whose sizes ONNX's inference gets wrong.
MISINFERRED = {
    "last_window_dropped": ([1, 1, 6], "", f"a = MaxPool<{CEIL_POOL}>(x)"),
    "padding_counted": ([1, 1, 6], "", f"a = AveragePool<{CEIL_POOL}, count_include_pad = 1>(x)"),
    "transposed_same": (
        [1, 1, 4],
        "float[1,1,3] w = {1, 2, 3}",
        'a = ConvTranspose<auto_pad = "SAME_LOWER", strides = [3], output_padding = [2]>(x, w)',
    ),
    "onesided_by_default": ([1, 12, 1], "int64 hop = {2}, int64 n = {6}", "a = STFT(x, hop, , n)"),
    "scale_in_single_precision": ([1, 1, 10], "float[3] s = {1, 1, 0.7}", "a = Resize(x, , s)"),
}


def check_same(graphweld, oracle, tmp_path, source, feed, *flags):
    done = graphweld(source, "-o", "out.onnx", "--no-bench", *flags)
    onnx.checker.check_model(tmp_path / "out.onnx", full_check=True)
    np.testing.assert_allclose(oracle("out.onnx", feed)[0], oracle(source, feed)[0], 1e-5, 1e-6, strict=True)
    return done


def ramp(*shape):
    return np.linspace(-2, 3, np.prod(shape), dtype=np.float32).reshape(shape)


@pytest.mark.parametrize("name", MISINFERRED)
def test_declared_shapes_pass_the_full_check(graphweld, write_model, oracle, tmp_path, name):
    shape, constants, nodes = MISINFERRED[name]
    result = ",".join("?" * (4 if "STFT" in nodes else 3))
    source = write_model(f"g (float{shape} x) => (float[{result}] y) <{constants}> {{ {nodes} b = Sin(a) y = Cos(b) }}")
    onnx.checker.check_model(source, full_check=True)
    check_same(graphweld, oracle, tmp_path, source, {"x": ramp(*shape)})


def test_a_shape_that_becomes_known_does_not_expose_a_misinferred_pool(graphweld, write_model, oracle, tmp_path):
    source = write_model("""g (float[6] x) => (float[1,1,2] y) <int64[2] ones = {1, 1}, float[2] b = {1, 2}> {
        n = Shape(x) target = Concat<axis = 0>(ones, n) row = Reshape(x, target)
        pooled = MaxPool<kernel_shape = [2], strides = [3], pads = [0, 1], ceil_mode = 1>(row)
        y = Add(pooled, b) }""")
    onnx.checker.check_model(source, full_check=True)
    check_same(graphweld, oracle, tmp_path, source, {"x": ramp(6)})


def test_a_foreign_operators_subgraph_keeps_its_names(graphweld, write_model, tmp_path):
    source = write_model("""<ir_version: 10, opset_import: ["" : 18, "vendor" : 1]>
        g (float[2] ids) => (float[2] y) {
          outer = Identity(ids)
          logits = vendor.Search<step = s (float[2] ids) => (float[2] scores) { scores = Sub(ids, outer) }>(ids)
          scores = Sin(logits)
          y = Cos(scores)
        }""")
    graphweld(source, "-o", "out.onnx", "--no-bench")
    onnx.checker.check_model(tmp_path / "out.onnx", full_check=True)
    copy, search = onnx.load(tmp_path / "out.onnx").graph.node[:2]
    step = search.attribute[0].g
    assert (step.input[0].name, step.output[0].name) == ("ids", "scores")
    assert (copy.input, step.node[0].input) == (["ids"], ["ids", copy.output[0]])


@pytest.mark.parametrize(
    ("old", "new", "node"),
    [
        (24, 25, "Swish<alpha = 1.5>(x)"),
        (17, 22, "GlobalLpPool(x)"),
        (17, 22, "GlobalLpPool<p = 3>(x)"),
        (9, 18, "MeanVarianceNormalization(x)"),
        (12, 17, "LayerNormalization<axis = -1>(x, k)"),
        (9, 13, "ThresholdedRelu(x)"),
    ],
)
def test_a_raised_operator_still_runs(graphweld, write_model, oracle, tmp_path, old, new, node):
    graph = f"g (float[1,2,2,3] x) => (float[?,?,?,?] y) <float[3] k = {{1, 2, 3}}> {{ y = {node} }}"
    feed = {"x": ramp(1, 2, 2, 3)}
    done = check_same(graphweld, oracle, tmp_path, write_model(graph, opset=old), feed, "--opset", new, "--strict")
    assert "ONNX Runtime" not in done.stderr


@pytest.mark.parametrize(("opset", "warns"), [(21, False), (22, True)])
def test_raising_past_the_runtimes_kernel_warns(graphweld, write_model, opset, warns):
    source = write_model("g (float[3] x) => (float[3] y) { y = RandomNormalLike(x) }")
    done = graphweld(source, "-o", "out.onnx", "--no-bench", "--opset", opset)
    assert ("ONNX Runtime has no RandomNormalLike at opset 22" in done.stderr) == warns


@pytest.mark.parametrize(
    ("node", "last", "reason"),
    [("GRUUnit(x, x, x, x)", 9, "GRUUnit ended at opset 9"), ("Mish(x)", 17, "the standard has from opset 18")],
)
def test_an_operator_outside_the_standard_limits_the_opset(graphweld, write_model, node, last, reason):
    source = write_model(f"g (float[3] x) => (float[3] y) {{ y = {node} }}", opset=8)
    done = graphweld(source, "-o", "out.onnx", "--opset", last)
    assert "opset 0" not in done.stdout + done.stderr
    assert reason in graphweld(source, "-o", "out.onnx", "--opset", last + 1, status=3).stderr


@pytest.mark.parametrize(
    ("constants", "node", "expected"),
    [
        ("float[2] s = {1, 2}", "Upsample(x, s)", [[-2, -2, 3, 3]]),
        ("int64[1,1] i = {1}, float[1,1] u = {7}", "Scatter<axis = 1>(x, i, u)", [[-2, 7]]),
    ],
)
def test_a_removed_operator_becomes_its_successor(graphweld, write_model, oracle, constants, node, expected):
    source = write_model(f"g (float[1,2] x) => (float[1,?] y) <{constants}> {{ y = {node} }}", opset=13)
    graphweld(source, "-o", "out.onnx", "--no-bench", "--strict")
    assert oracle("out.onnx", {"x": ramp(1, 2)})[0].tolist() == expected


def sparse_product(form, indices, dims=(2, 3)):
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["" : 18]>
        g (float[1,2] x) => (float[1,?] y) { copy = Identity(x) y = MatMul(copy, w) }""")
    values = numpy_helper.from_array(np.array([2, 5], np.float32), "w")
    sparse = helper.make_sparse_tensor(values, numpy_helper.from_array(np.array(indices, np.int64)), dims)
    if form == "node":
        model.graph.node.insert(0, helper.make_node("Constant", [], ["w"], sparse_value=sparse))
    else:
        model.graph.sparse_initializer.append(sparse)
    return model


@pytest.mark.parametrize("indices", [[1, 3], [[0, 1], [1, 0]]])
@pytest.mark.parametrize("form", ["initializer", "node"])
def test_a_sparse_weight_runs_and_stays_sparse(graphweld, write_model, oracle, tmp_path, form, indices):
    graphweld(write_model(sparse_product(form, indices)), "-o", "out.onnx", "--strict", "--runs", 1)
    assert oracle("out.onnx", {"x": ramp(1, 2)})[0].tolist() == [[15, -4, 0]]
    graph = onnx.load(tmp_path / "out.onnx").graph
    assert not graph.initializer
    assert graph.node[0].attribute[0].name == "sparse_value" if form == "node" else graph.sparse_initializer


def test_a_damaged_sparse_weight_is_refused(graphweld, write_model):
    done = graphweld(write_model(sparse_product("initializer", [1, 6])), "-o", "out.onnx", status=3)
    assert "'w' has the index 6" in done.stderr


@pytest.mark.parametrize("form", ["initializer", "node"])
def test_a_huge_sparse_weight_passes_through(graphweld, write_model, tmp_path, form):
    graphweld(write_model(sparse_product(form, [1, 3], (2, 2**40))), "-o", "out.onnx")
    assert onnx.load(tmp_path / "out.onnx").graph.node[-1].input == ["x", "w"]


def test_opset_27_is_optimized(graphweld, write_model, tmp_path):
    source = write_model("g (float[N] x) => (float[N] y) { a = Abs(x) y = Abs(a) }", opset=27)
    graphweld(source, "-o", "out.onnx", "--strict", "--no-bench")
    assert [node.op_type for node in onnx.load(tmp_path / "out.onnx").graph.node] == ["Abs"]


def test_a_mean_over_channels_that_data_can_empty_still_runs(graphweld, write_model, oracle, tmp_path):
    source = write_model("""g (float[1,2,2,2] x, bool[2] keep) => (float[1,?,1,1] y) <int64[2] axes = {2, 3}> {
        rest = Compress<axis = 1>(x, keep) y = ReduceMean(rest, axes) }""")
    check_same(graphweld, oracle, tmp_path, source, {"x": ramp(1, 2, 2, 2), "keep": np.zeros(2, bool)})
