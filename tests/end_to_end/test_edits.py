"""Edits before a deployment: other input sizes, new names, one file, and presets."""

import json

import numpy as np
import onnx
import pytest

CONSTANTS = """<float[1,1,4] token = {1, 2, 3, 4}, float[4,4] w = {1, 0, 2, 0, 0, 1, 0, 3, -1, 0, 1, 0, 0, 2, 0, 1},
    float[1,3,4] table = {1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12}, float[4] b = {1, -1, 2, 0},
    int64[2] flat = {1, 12}, int64[2] rest = {1, -1}, int64[2] rows = {3, 4}, int64[3] back = {1, 3, 4},
    int64[4] heads = {1, 3, 2, 2}, int64[3] merged = {2, 3, 2}, int64[4] apart = {1, 2, 3, 2},
    int64[3] first = {3, 1, 4}, int64[4] rim = {1, 0, 0, 2}, int64 zero = {0}, int64[1] i0 = {0}, int64[1] i1 = {1}>"""
# From x, of shape [1,3,4], to y.
BAKED_BATCHES = {
    "flatten": "y = Reshape(x, flat)",
    "flatten_rest": "y = Reshape(x, rest)",
    "rows": "r = Reshape(x, rows) m = Gemm(r, w, b) y = Reshape(m, back)",
    "class_token": "y = Concat<axis = 1>(token, x)",
    "heads_in_the_batch": "h = Reshape(x, heads) t = Transpose<perm = [0, 2, 1, 3]>(h) m = Reshape(t, merged) "
    "s = Softmax(m) y = Reshape(s, apart)",
    "sequence_first": "t = Transpose<perm = [1, 0, 2]>(x) r = Reshape(t, rows) m = MatMul(r, w) "
    "u = Reshape(m, first) y = Transpose<perm = [1, 0, 2]>(u)",
    "one_token": "r = Reshape(x, rows) s = Sin(r) y = Gather(s, i1)",
    "features_first": "r = Reshape(x, rows) t = Transpose(r) s = Softmax(t) g = Gemm<transA = 1>(s, w, b) "
    "k = Squeeze(token, i0) c = Concat<axis = 0>(k, g) p = Pad(c, rim) y = Unsqueeze(p, i0)",
    "along_the_batch": "s = Softmax<axis = 0>(x) c = CumSum(x, zero) y = Add(s, c)",
    "recurrent": "r = Reshape(x, rows) t = Transpose(r) s = Softmax(t) u = Transpose(s) f = Unsqueeze(u, i1) "
    "k = Unsqueeze(w, i0) o, h = RNN<hidden_size = 4>(f, k, k, , , token) a = Add(o, h) y = Reshape(a, back)",
    "mean_of_all": "m = ReduceMean(x) d = Sub(x, m) y = MaxPool<kernel_shape = [2]>(d)",
    "expand": "m = ReduceMax(x, i1) y = Expand(m, back)",
}


@pytest.fixture
def fixed(write_model):
    return lambda nodes: write_model(f"g (float[1,3,4] x) => (y) {CONSTANTS} {{ {nodes} }}")


def interface(path):
    graph = onnx.load(path).graph
    dims = {value.name: value.type.tensor_type.shape.dim for value in [*graph.input, *graph.output]}
    return {name: [dim.dim_param or dim.dim_value for dim in dims[name]] for name in dims}


@pytest.mark.parametrize("name", BAKED_BATCHES)
@pytest.mark.parametrize("batch", ["batch", "-1", "5"])
def test_a_baked_batch_is_followed(graphweld, fixed, oracle, tmp_path, name, batch):
    model = fixed(BAKED_BATCHES[name])
    graphweld(model, "out.onnx", "--input-shape", f"x:{batch},3,4", "--no-bench", "--strict")
    x = np.random.default_rng(0).normal(size=(5, 3, 4)).astype("f")
    expected = np.concatenate([oracle(model, {"x": row[None]})[0] for row in x])
    np.testing.assert_allclose(oracle("out.onnx", {"x": x})[0], expected, atol=1e-5)
    assert [shape[0] for shape in interface(tmp_path / "out.onnx").values()] == [5 if batch == "5" else "batch"] * 2


@pytest.mark.parametrize(
    ("nodes", "shape"),
    [
        ('[culprit] m = Einsum<equation = "bij->ij">(x) y = Sub(x, m)', "batch,3,4"),
        ("r = Reshape(x, rows) [culprit] y = Trilu(r)", "batch,3,4"),
        ("[culprit] y = Add(x, table)", "1,length,4"),
        ("[culprit] y = Add(x, table)", "1,7,4"),
        ("[culprit] y = MatMul(x, w)", "1,3,width"),
    ],
)
def test_what_holds_the_old_size_is_named(graphweld, fixed, tmp_path, nodes, shape):
    assert "'culprit'" in graphweld(fixed(nodes), "out.onnx", "--input-shape", f"x:{shape}", status=3).stderr
    assert not (tmp_path / "out.onnx").exists()


def test_a_baked_length_is_followed(graphweld, write_model, oracle):
    def model(length, name):
        return write_model(
            f"""g (float[1,{length},4] x) => (y) <float[8,4] table = {{{", ".join(map(str, range(32)))}}},
            int64[1,{length}] positions = {{{", ".join(map(str, range(length)))}}},
            int64[4] heads = {{1, {length}, 2, 2}}, int64[3] back = {{1, {length}, 4}}> {{
              p = Gather(table, positions) a = Add(x, p) h = Reshape(a, heads) s = Softmax(h) y = Reshape(s, back)
            }}""",
            name,
        )

    graphweld(model(3, "short.onnx"), "out.onnx", "--input-shape", "x:1,length,4", "--no-bench")
    feed = {"x": np.random.default_rng(0).normal(size=(1, 7, 4)).astype("f")}
    np.testing.assert_allclose(oracle("out.onnx", feed)[0], oracle(model(7, "long.onnx"), feed)[0], atol=1e-6)


def test_a_baked_image_size_is_followed(graphweld, write_model, oracle):
    def model(height, width, name):
        return write_model(
            f"""g (float[1,2,{height},{width}] x) => (y) <int64[4] sizes = {{1, 2, {height}, {width}}},
            int64[3] pixels = {{1, 2, {height * width}}}> {{
              p = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(x) r = Resize(p, , , sizes) a = Add(r, x)
              m = AveragePool<kernel_shape = [{height}, {width}]>(a) d = Sub(a, m) y = Reshape(d, pixels)
            }}""",
            name,
        )

    graphweld(model(4, 6, "small.onnx"), "out.onnx", "--input-shape", "x:batch,2,-1,-1", "--no-bench")
    feed = {"x": np.random.default_rng(0).normal(size=(1, 2, 10, 8)).astype("f")}
    np.testing.assert_allclose(oracle("out.onnx", feed)[0], oracle(model(10, 8, "large.onnx"), feed)[0], atol=1e-5)


def test_new_names_apply_last(graphweld, layer, oracle, tmp_path):
    renames = ("--rename", "x=y", "y=product", "batch=rows")
    graphweld(layer, "out.onnx", *renames, "--test-shape", "x:3,2", "--no-bench", "-O0")
    assert interface(tmp_path / "out.onnx") == {"y": ["rows", 2], "product": ["rows", 3]}
    onnx.checker.check_model(tmp_path / "out.onnx", full_check=True)
    x = np.ones((3, 2), "f")
    np.testing.assert_array_equal(oracle("out.onnx", {"y": x})[0], oracle(layer, {"x": x})[0])


@pytest.mark.parametrize(("pair", "message"), [("x=y", "both"), ("batsh=n", "'batch'"), ("x", "pair of names")])
def test_a_wrong_name_is_refused(graphweld, layer, pair, message):
    assert message in graphweld(layer, "out.onnx", "--rename", pair, status=2).stderr


def test_one_file_or_two(graphweld, write_model, tmp_path):
    model = onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["" : 18]> g (float[n,64] x) => (float[n,64] y) { y = MatMul(x, w) }'
    )
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.eye(64, dtype="f"), "w"))
    graphweld(write_model(model), "two.onnx", "--no-bench", "--external-data-threshold", "1KB")
    graphweld("two.onnx", "one.onnx", "--no-bench", "--no-external-data")
    assert (tmp_path / "two.onnx").stat().st_size < 64 * 64 * 4 < (tmp_path / "one.onnx").stat().st_size
    assert [path.name for path in tmp_path.glob("one*") if path.suffix != ".json"] == ["one.onnx"]


def test_a_pipeline_file_takes_the_edits(graphweld, layer, read_report, tmp_path):
    edits = {"preset": "quantizable", "opset": 13, "input_shape": {"x": ["n", 2]}, "rename": {"y": "scores"}}
    (tmp_path / "edits.json").write_text(json.dumps(edits | {"no_external_data": True}))
    read_report("edits.json", "pipeline")
    graphweld(layer, "out.onnx", "--no-bench", "--config", "edits.json")
    result = onnx.load(tmp_path / "out.onnx")
    assert interface(tmp_path / "out.onnx") == {"x": ["n", 2], "scores": ["n", 3]}
    assert result.opset_import[0].version == 13
    assert [node.op_type for node in result.graph.node] == ["MatMul", "Add", "Relu"]


def test_every_preset_is_a_listed_pipeline_file(graphweld, layer, read_report, root):
    presets = sorted((root / "lib" / "passes" / "presets").glob("*.json"))
    listed = graphweld("passes").stdout
    assert presets
    for path in presets:
        assert read_report(path, "pipeline")["description"] in listed
        graphweld(layer, "-o", "out.onnx", "--no-bench", "--strict", "--preset", path.stem)
    assert "quantizable" in graphweld(layer, "-o", "out.onnx", "--preset", "fastest", status=2).stderr
