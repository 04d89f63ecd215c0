"""Where ONNX Runtime departs from the specification, the result still gives what the original gave."""

import re
import subprocess
import sys

import numpy as np
import onnx
import pytest

RAMP = "float[1,1,14] t = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13}"
NEAREST = 'Resize<coordinate_transformation_mode = "asymmetric", nearest_mode = "floor">(t, , , s)'
CORNERS = 'Resize<mode = "linear", coordinate_transformation_mode = "align_corners">(t, , s)'
UNPOOL = "MaxUnpool<kernel_shape = [2], strides = [2]>(t, i, s)"
TF_IDF = """TfIdfVectorizer<mode = "TFIDF", min_gram_length = 1, max_gram_length = 1, max_skip_count = 0,
    ngram_counts = [0], ngram_indexes = %s, pool_int64s = [5, 6], weights = [2.0, 30.0]>(t)"""

# A node on constants: where it is disputed, and a neighbour where it is not.
CONSTANT_NODES = {
    "nearest": (NEAREST, RAMP + ", int64[3] s = {1, 1, %s}", "16", "28"),
    "corners": (CORNERS, RAMP + ", float[3] s = {1, 1, %s}", "1.25", "1.5"),
    "clip": ("Clip(t, s)", "float[2] t = {-3, %s}, float s = {0}", "inf", "-inf"),
    "cast": ("Cast<to = 2>(t)", "float[2] t = {3, %s}", "-2", "-0.5"),
    "maximum": ("ReduceMax(t)", "float[2] t = {1, %s}", "nan", "inf"),
    "unpool": (UNPOOL, "float[1,2,1] t = {1, 2}, int64[1,2,1] i = {0, 3}, int64[3] s = {1, 2, %s}", "3", "2"),
    "range": ("Range(a, b, c)", "float a = {1}, float b = {%s}, float c = {-0.7}", "-1.1", "-1"),
    "tf_idf": (TF_IDF, "int64[3] t = {5, 6, 6}", "[1, 0]", "[0, 1]"),
}


def operators(path):
    return [node.op_type for node in onnx.load(path).graph.node]


@pytest.mark.parametrize("disputed", [True, False])
@pytest.mark.parametrize("name", CONSTANT_NODES)
def test_only_undisputed_nodes_fold(graphweld, write_model, oracle, tmp_path, name, disputed):
    node, constants, *variants = CONSTANT_NODES[name]
    source = write_model(f"g () => (y) <{constants}> {{ y = {node} }}" % variants[not disputed])
    graphweld(source, "-o", "out.onnx", "--no-bench")
    assert operators(tmp_path / "out.onnx") == (operators(source) if disputed else ["Constant"])
    np.testing.assert_allclose(oracle("out.onnx", {})[0], oracle(source, {})[0], rtol=1e-6, strict=True)


@pytest.mark.parametrize(("end", "expected"), [(2**63 - 1, [3, 2]), (-(2**63), [3, 2])])
def test_no_rewrite_reaches_past_a_disputed_slice(graphweld, write_model, oracle, tmp_path, end, expected):
    source = write_model(f"""g (float[4] x) => (float[?] y, int64[1] n)
        <int64[1] back = {{-1}}, int64[1] end = {{{end}}}, int64[1] zero = {{0}}, int64[1] two = {{2}}> {{
          reversed = Slice(x, back, end, zero, back)
          y = Slice(reversed, zero, two)
          n = Shape(y)
        }}""")
    graphweld(source, "-o", "out.onnx", "--no-bench")
    y, n = oracle("out.onnx", {"x": np.arange(4, dtype=np.float32)})
    assert (y.tolist(), n.tolist()) == (expected, [2])
    assert operators(tmp_path / "out.onnx").count("Slice") == (2 if end > 0 else 1)


@pytest.mark.parametrize(
    ("graph", "expected"),
    [
        ("g () => (y) <int64[3] t = {5, 6, 6}> { y = " + TF_IDF % "[1, 0]" + "}", [60, 2]),
        ("g () => (y) <float[1,1,2] t = {1, 5}> { y = AveragePool<kernel_shape = [3], strides = [3]>(t) }", [3]),
    ],
)
def test_reference_values(graphweld, write_model, tmp_path, graph, expected):
    (tmp_path / "data").mkdir()
    np.save(tmp_path / "data" / "x", np.zeros(1, np.float32))
    graphweld("run", write_model(graph.replace("g ()", "g (float[1] x)")), "--input-data", "data", "--output-dir", "o")
    assert np.load(tmp_path / "o" / "output_0.npy").ravel().tolist() == expected


def test_every_operator_agrees_with_onnx_runtime(root, binary):
    command = [sys.executable, root / "scripts" / "compare_operators.py", binary, "--count", "12"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert int(re.search(r"(\d+) folded", done.stdout)[1]) > 1400


def test_data_can_equal_the_largest_integer(graphweld, write_model, oracle):
    source = write_model(f"g (int64[2] x) => (bool[2] y) <int64 top = {{{2**63 - 1}}}> {{ y = Equal(x, top) }}")
    graphweld(source, "-o", "out.onnx", "--no-bench", "--no-verify")
    assert oracle("out.onnx", {"x": np.array([2**63 - 1, 0])})[0].tolist() == [True, False]
