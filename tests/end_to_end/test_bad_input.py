"""A file that cannot be used gets exit 3 and its cause, and harms nothing."""

import gzip
import pickle
import resource

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

HEADER = '<ir_version: 8, opset_import: ["" : 18]>\n'


@pytest.fixture
def refusal(graphweld, tmp_path):
    def refuse(name, content):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        (tmp_path / "out.onnx").write_text("earlier")
        message = graphweld(name, "-o", "out.onnx", status=3).stderr
        assert (tmp_path / "out.onnx").read_text() == "earlier"
        assert name in message and len(message.splitlines()) <= 4
        return message

    return refuse


FOREIGN = {
    "empty": b"",
    "LFS": b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 5\n",
    "HTML": b"\n<!DOCTYPE html><html><body>Sign in</body></html>",
    "PyTorch": b"PK\x03\x04\x00\x00\x08\x08archive/data.pkl",
    "pickle": pickle.dumps({"weight": [1.0]}, 2),
    "safetensors": (12).to_bytes(8, "little") + b'{"w":{}}    ',
    "compressed": gzip.compress(b"model", mtime=0),
}


@pytest.mark.parametrize("name", ["m.onnx", "m.json", "m.onnxtxt"])
@pytest.mark.parametrize("cause", FOREIGN)
def test_other_kinds_of_file_are_recognised(refusal, name, cause):
    assert cause in refusal(name, FOREIGN[cause])


def test_every_truncation_is_refused(refusal, layer):
    whole = layer.read_bytes()
    for size in range(1, len(whole), 7):
        assert "truncated" in refusal("m.onnx", whole[:size])


def test_a_misnamed_text_format_is_recognised(refusal, root):
    assert ".json" in refusal("m.onnx", (root / "samples" / "classifier.json").read_bytes())
    assert ".onnxtxt" in refusal("m.onnx", HEADER + "g (float x) => (float y) { y = Neg(x) }")


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("{ a = Add(x, y) y = Neg(a) }", "cycle"),
        ("{ y = Add(x, ghost) }", "'ghost', which is not defined"),
        ("{ z = Neg(x) }", "'y' is not produced"),
        ("{ y = Neg(x) y = Abs(x) }", "defined twice"),
        ("{ y = Add(x) }", "Add"),
        ("<float[3] w = {1, 2}> { y = Add(x, w) }", "needs 12 bytes"),
        ("<float[-3] w = {}> { y = Add(x, w) }", "negative"),
        ("<float[4294967296,4294967296] w = {}> { y = Add(x, w) }", "overflows"),
        (f"<float[{'1,' * 64}1] w = {{1}}> {{ y = Add(x, w) }}", "rank 65"),
        ("<float w = {1e99}> { y = Add(x, w) }", "out of range"),
        ("{\n y = Neg(x }", "line 3"),
    ],
)
def test_broken_graphs(refusal, body, cause):
    assert cause in refusal("m.onnxtxt", f"{HEADER}g (float[3] x) => (float[3] y) {body}")


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"opset": 18,', '"opset": 18', "line 4"),
        ('"opset": 18,', "", "no opset"),
        ('"opset": 18,', '"opset": 18, "opset": 17,', '"opset" appears twice'),
        ('"format_version": 1', '"format_version": 2', "reads version 1, not 2"),
        ('"initializers"', '"initialisers"', 'Did you mean "initializers"?'),
        ('{"op": "Div", ', "{", 'nodes[1]: the key "op" is missing'),
        ('"axis": -1', '"axis": 0.5', "nodes[5].attributes.axis: expected an integer, found 0.5"),
        ('"axis": -1', '"axes": -1', "did you mean 'axis'"),
        ("[0.25, -0.5]", '[0.25, "x"]', "initializers[3].data[1]: expected a number"),
        ("[0.25, -0.5]", "[0.25, 1e39]", "range"),
        ("[0.25, -0.5]", "[0.25, NaN]", "Put it in quotes"),
        ("[0.25, -0.5]", "[0.25, -Infinity]", "Put it in quotes"),
        ('["features", "mean"]', '["feature", "mean"]', "Did you mean 'features'?"),
        ("[0.25, -0.5]", '[0.25], "shape": [1099511627776]', "the shape is [1099511627776]"),
        ('"float32", "data": [0.25, -0.5]', '"uint8", "data": [256]', "fits uint8"),
        ("-1.6, -0.8]", "-1.6]", "initializers[2].data[1]"),
        ('"float32"', '"double"', '"float64"'),
    ],
)
def test_json_errors_give_the_place(refusal, root, old, new, cause):
    text = (root / "samples" / "classifier.json").read_text()
    assert old in text
    assert cause in refusal("m.json", text.replace(old, new, 1))


def test_a_whole_number_may_have_a_point(graphweld, root, tmp_path):
    text = (root / "samples" / "classifier.json").read_text()
    (tmp_path / "m.json").write_text(
        text.replace('"opset": 18', '"opset": 18.0').replace('"batch", 4', '"batch", 4.00')
    )
    graphweld("convert", "m.json", "-o", "m.onnx")
    graphweld("convert", root / "samples" / "classifier.json", "-o", "plain.onnx")
    assert (tmp_path / "m.onnx").read_bytes() == (tmp_path / "plain.onnx").read_bytes()


def test_utf16_is_named(refusal, root):
    assert "UTF-16" in refusal("m.json", (root / "samples" / "classifier.json").read_text().encode("utf-16"))


def nested_ifs(depth):
    branch = "g () => (float r0) { r0 = Neg(x) }"
    for level in range(1, depth):
        other = f"g () => (float e{level}) {{ e{level} = Abs(x) }}"
        branch = f"g () => (float r{level}) {{ r{level} = If(c) <then_branch = {branch}, else_branch = {other}> }}"
    other = "g () => (float e) { e = Abs(x) }"
    return f"{HEADER}g (float x, bool c) => (float y) {{ y = If(c) <then_branch = {branch}, else_branch = {other}> }}"


def test_nesting_works_up_to_its_limit(graphweld, refusal, tmp_path):
    (tmp_path / "deep.onnxtxt").write_text(nested_ifs(32))
    graphweld("convert", "deep.onnxtxt", "-o", "deep.json")
    graphweld("convert", "deep.json", "-o", "deep.onnx")
    graphweld("deep.onnx", "-o", "result.onnx", "--no-bench")
    assert "nest more than" in refusal("m.onnxtxt", nested_ifs(65))
    assert "nest more than" in refusal("m.onnxtxt", HEADER + "g (" + "seq(" * 100_000)
    assert "nest more than" in refusal("m.json", "[" * 100_000)


@pytest.mark.parametrize(
    ("count", "body", "cause"),
    [
        (1, "y = local.f1(x)", "calls itself"),
        (101, "y = local.f{below}(x)", "nest more than 100"),
        (60, "a = local.f{below}(x) y = local.f{below}(a)", "expand to more than"),
        (10_000, "y = Neg(x)", "more than 10000 functions"),
    ],
)
def test_calls_past_the_limits(refusal, count, body, cause):
    imports = 'opset_import: ["" : 18, "local" : 1]'
    bodies = ["y = Abs(x)", *(body.format(below=index) for index in range(count))]
    functions = "".join(f'<domain: "local", {imports}> f{i} (x) => (y) {{ {text} }}' for i, text in enumerate(bodies))
    graph = f"<ir_version: 10, {imports}> g (float x) => (float y) {{ y = local.f{count}(x) }}"
    assert cause in refusal("m.onnxtxt", graph + functions)


def test_a_tiny_model_of_a_huge_tensor_needs_little_memory(graphweld, write_model, tmp_path):
    model = write_model("""g (float[1] x) => (float[1,1,1] y) <int64[3] shape = {4096, 4096, 4096}> {
      huge = ConstantOfShape<value = float[1] {2}>(shape)
      product = Mul(huge, x)
      y = ReduceMax(product)
    }""")
    before = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
    graphweld(model, "-o", "out.onnx")
    assert resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss <= max(before, 1 << 20)
    assert (tmp_path / "out.onnx").stat().st_size < 2000


FUNCTION = '<domain: "local", opset_import: ["" : 23]> F (a) => (b) { b = Identity(a) }'


@pytest.mark.parametrize(
    "body",
    [
        "<float[3] low = {0, 1, 2}> { y = Clip(x, low) }",
        "{ y = Transpose<perm = [0, 2, 2, 3]>(x) }",
        '{ a = local.F("") y = Neg(a) }',
        "<int64[8] p = {0, 0, 0, 0, 0, 0, 1099511627776, 0}> { a = Pad(x, p) y = MaxPool<kernel_shape = [2, 2]>(a) }",
    ],
)
def test_a_node_that_cannot_run_is_kept_and_refused_by_run(graphweld, write_model, tmp_path, body):
    header = '<ir_version: 10, opset_import: ["" : 23, "local" : 1]>'
    model = write_model(f"{header} g (float[1,2,2,2] x) => (float[?,?,?,?] y) {body} {FUNCTION}")
    graphweld(model, "-o", "out.onnx", "--no-bench", timeout=60)
    np.save(tmp_path / "x.npy", np.ones((1, 2, 2, 2), np.float32))
    graphweld("run", model, "--input-data", ".", "--output-dir", "out", status=3, timeout=60)


def test_an_unknown_element_type(refusal, layer):
    model = onnx.load(layer)
    model.graph.initializer[0].data_type = 999
    assert "element type 999" in refusal("m.onnx", model.SerializeToString())


def test_a_list_of_graphs_may_not_read_outer_tensors(refusal, layer):
    model = onnx.load(layer)
    output = helper.make_tensor_value_info("r", TensorProto.FLOAT, None)
    body = helper.make_graph([helper.make_node("Neg", ["copy"], ["r"])], "body", [], [output])
    model.graph.node.append(helper.make_node("Switch", [], ["s"], domain="vendor", cases=[body]))
    assert "must stand alone" in refusal("m.onnx", model.SerializeToString())
