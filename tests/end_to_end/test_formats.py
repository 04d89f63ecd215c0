"""Models keep every field on their way through each format."""

import json
import math
import struct

import numpy as np
import onnx
import onnx.parser
import pytest
from onnx import TensorProto, helper, numpy_helper

REWRITE_ONLY = ("--no-verify", "--no-bench")
UNKNOWN_FIELD = b"\xc2\x3e\x03new"  # Field 1000, from some later ONNX.

RICH = """
<ir_version: 10, opset_import: ["" : 21, "local" : 1, "vendor.x" : 3], producer_name: "tést \\"q\\"",
 model_version: 9007199254740993, doc_string: "two\nlines", metadata_props: ["a": "1", "b": ""]>
rich (float["a b",?,-1] x, bool flag, seq(float[2]) list, map(int64, float) table, optional(int8[]) maybe)
    => (float["a b",?,?] y, float[2] "float") {
  ["/first:0"] scaled = local.Scale<by = 0.1>(x)
  y = If(flag) <then_branch = yes () => (float[?,?,?] a) <float k = {0.123456789}> { a = Mul(scaled, k) },
                else_branch = no () => (float[?,?,?] b) { b = Clip(scaled, "", ) }>
  "float", "" = vendor.x.Odd<whole: float = 2, none: floats = [], big = 9223372036854775807, words = ["a", "\\\\"],
                      t = int8[2] {-1, 2}, kind: type_proto = float[1], top: float = inf>(list, table, maybe)
}
<domain: "local", opset_import: ["" : 21]>
Scale <unused, by: float = 3> (v) => (r) {
  factor = Constant<value_float: float = @by>()
  r = Mul(v, factor)
}""".replace('"", )', '"")')


def tensors_of_every_type():
    random = np.random.default_rng(0)
    for number in range(1, TensorProto.INT2 + 1):
        if number == TensorProto.STRING:
            yield helper.make_tensor("text", number, [2], [b"caf\xc3\xa9", b""])
            continue
        dtype = helper.tensor_dtype_to_np_dtype(number)
        for size in (0, 5, 4099):
            values = random.integers(1, 3, size).astype(dtype)
            yield numpy_helper.from_array(values, f"raw_{number}_{size}")
            if size and number != TensorProto.FLOAT8E8M0:
                yield helper.make_tensor(f"typed_{number}_{size}", number, [size], values)
    extremes = [math.nan, math.inf, -math.inf, -0.0, 1e-42, 3.4028235e38, 7.038531e-26]
    yield numpy_helper.from_array(np.array(extremes, np.float32), "floats")
    yield numpy_helper.from_array(np.array([*extremes, 5e-324, 1 / 3]), "doubles")
    yield numpy_helper.from_array(np.array([-(2**63), 2**63 - 1], np.int64), "signed")
    yield numpy_helper.from_array(np.array(2**64 - 1, np.uint64), "unsigned")


def rich_model():
    model = onnx.parser.parse_model(RICH)
    model.graph.initializer.extend(tensors_of_every_type())
    return model


def annotated_model():
    """With what ONNX text and protobuf JSON cannot hold."""
    model = rich_model()
    graph = model.graph
    graph.initializer.append(helper.make_tensor("payload", 1, [1], struct.pack("<I", 0xFFC01234), raw=True))
    graph.initializer.append(helper.make_tensor("bytes", TensorProto.STRING, [1], [b"\xff\xfe"]))
    values, indices = (
        numpy_helper.from_array(np.ones(300, np.float32), "sparse"),
        numpy_helper.from_array(np.arange(300)),
    )
    graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, [1000]))
    graph.node[2].attribute.append(helper.make_attribute("blob", b"\x00\xff"))
    graph.node[2].input.extend(["sparse", "floats"])
    graph.input[0].type.denotation = "IMAGE"
    graph.input[0].type.tensor_type.shape.dim[0].denotation = "DATA_BATCH"
    for message in (model, graph, graph.node[2], graph.input[0], graph.output[0], used_tensor(model)):
        message.doc_string = "kept"
        message.metadata_props.add(key="key", value="value")
        message.MergeFromString(UNKNOWN_FIELD)
    graph.node[2].attribute[0].doc_string = "kept"
    graph.metadata_props.add(key="key", value="again")
    return model


def used_tensor(model):
    return next(tensor for tensor in model.graph.initializer if tensor.name == "floats")


@pytest.mark.parametrize("through", ["m.onnx", "m.json"])
def test_lossless_formats_give_back_the_same_bytes(graphweld, write_model, tmp_path, through):
    source = write_model(annotated_model())
    graphweld("convert", source, "-o", through)
    graphweld("convert", through, "-o", "back.onnx")
    assert (tmp_path / "back.onnx").read_bytes() == source.read_bytes()


def test_json_graphs_follow_their_schema_with_large_tensors_aside(graphweld, write_model, read_report, root):
    graphweld("convert", write_model(annotated_model()), "-o", "m.json")
    tensors = {tensor["name"]: tensor for tensor in read_report("m.json", "graph")["initializers"]}
    assert tensors["raw_1_4099"]["file"] == tensors["typed_10_4099"]["file"] == "m.json.data"
    assert tensors["floats"]["data"][:4] == ["NaN", "Infinity", "-Infinity", -0.0]
    assert tensors["unsigned"]["data"] == [2**64 - 1]
    read_report(root / "samples" / "classifier.json", "graph")


def test_protobuf_json_agrees_with_onnx(graphweld, write_model, tmp_path):
    model = rich_model()
    graphweld("convert", write_model(model), "-o", "ours.onnxjson")
    assert onnx.load(tmp_path / "ours.onnxjson").SerializeToString() == model.SerializeToString()
    onnx.save(model, tmp_path / "theirs.json")
    graphweld("convert", "theirs.json", "-o", "back.onnx")
    assert (tmp_path / "back.onnx").read_bytes() == model.SerializeToString()


def test_text_keeps_every_digit_and_onnx_reads_it(graphweld, write_model, tmp_path):
    model = rich_model()
    graphweld("convert", write_model(model), "-o", "m.onnxtxt")
    back = onnx.parser.parse_model((tmp_path / "m.onnxtxt").read_text())
    for ours, theirs in zip(back.graph.initializer, model.graph.initializer, strict=True):
        got, wanted = numpy_helper.to_array(ours), numpy_helper.to_array(theirs)
        assert (ours.name, got.dtype, got.shape) == (theirs.name, wanted.dtype, wanted.shape)
        assert got.tolist() == wanted.tolist() if got.dtype == object else got.tobytes() == wanted.tobytes()
    for either in (back, model):
        either.graph.ClearField("initializer")
    assert back == model


def test_text_refuses_what_it_would_lose(graphweld, write_model, tmp_path):
    done = graphweld("convert", write_model(annotated_model()), "-o", "m.onnxtxt", status=4)
    assert "cannot hold" in done.stderr
    assert not (tmp_path / "m.onnxtxt").exists()


def test_optimizing_keeps_annotations_and_is_deterministic(graphweld, write_model, tmp_path):
    before = annotated_model()
    for name in ("a.onnx", "b.onnx"):
        graphweld(write_model(before), "-o", name, *REWRITE_ONLY)
    assert (tmp_path / "a.onnx").read_bytes() == (tmp_path / "b.onnx").read_bytes()
    after = onnx.load(tmp_path / "a.onnx")
    assert after.graph.input == before.graph.input
    assert after.graph.sparse_initializer == before.graph.sparse_initializer
    assert used_tensor(after).SerializeToString() == used_tensor(before).SerializeToString()
    odd = next(node for node in after.graph.node if node.op_type == "Odd")
    assert (odd.attribute[0].doc_string, odd.attribute[1:4]) == ("kept", before.graph.node[2].attribute[1:4])
    assert odd.attribute[5:] == before.graph.node[2].attribute[5:]
    assert odd.doc_string == "kept" and odd.SerializeToString().endswith(UNKNOWN_FIELD)
    for ours, theirs in ((after, before), (after.graph, before.graph), (after.graph.output[0], before.graph.output[0])):
        assert (ours.doc_string, ours.metadata_props) == (theirs.doc_string, theirs.metadata_props)
        assert ours.SerializeToString().endswith(UNKNOWN_FIELD)
    assert (after.ir_version, after.producer_name) == (before.ir_version, before.producer_name)


def test_a_handwritten_graph_becomes_valid_onnx(graphweld, oracle, root, tmp_path):
    graphweld("convert", root / "samples" / "classifier.json", "-o", "m.onnx")
    onnx.checker.check_model(tmp_path / "m.onnx", full_check=True)
    assert helper.printable_value_info(onnx.load(tmp_path / "m.onnx").graph.output[0]) == "%scores[FLOAT, batchx2]"
    (scores,) = oracle("m.onnx", {"features": np.array([[5.8, 3.1, 3.8, 1.2]], np.float32)})
    np.testing.assert_allclose(scores[0, 0] - scores[0, 1], 0.75, rtol=1e-6)


def test_attribute_types_come_from_the_schema(graphweld, tmp_path):
    nodes = [
        {"op": "LeakyRelu", "inputs": ["x"], "outputs": ["a"], "attributes": {"alpha": 1}},
        {"op": "ReduceMax", "inputs": ["a"], "outputs": ["y"], "attributes": {"keepdims": False}},
    ]
    graph = {"opset": 18, "inputs": [{"name": "x", "dtype": "float32", "shape": [2]}], "outputs": ["y"], "nodes": nodes}
    (tmp_path / "m.json").write_text(json.dumps(graph))
    graphweld("convert", "m.json", "-o", "m.onnx")
    attributes = [node.attribute[0] for node in onnx.load(tmp_path / "m.onnx").graph.node]
    assert attributes == [helper.make_attribute("alpha", 1.0), helper.make_attribute("keepdims", 0)]


@pytest.mark.parametrize("suffix", [".json", ".onnxtxt", ".onnxjson"])
def test_text_files_may_come_from_a_windows_editor(graphweld, layer, tmp_path, suffix):
    graphweld("convert", layer, "-o", f"clean{suffix}")
    clean = (tmp_path / f"clean{suffix}").read_bytes()
    (tmp_path / f"saved{suffix.upper()}").write_bytes(b"\xef\xbb\xbf" + clean.replace(b"\n", b"\r\n"))
    graphweld("convert", f"clean{suffix}", "-o", "a.onnx")
    graphweld("convert", f"saved{suffix.upper()}", "-o", "b.onnx")
    assert (tmp_path / "a.onnx").read_bytes() == (tmp_path / "b.onnx").read_bytes()


@pytest.mark.parametrize("command", [("convert",), ("-O0", *REWRITE_ONLY)])
def test_unsorted_nodes_and_repeated_names_are_repaired(graphweld, layer, write_model, tmp_path, command):
    model = onnx.load(layer)
    model.graph.node.reverse()
    for node, name in zip(model.graph.node, ["n", "n", "n_1", "n"], strict=True):
        node.name = name
    graphweld(*command, write_model(model), "-o", "out.onnx")
    onnx.checker.check_model(tmp_path / "out.onnx", full_check=True)
    assert [node.name for node in onnx.load(tmp_path / "out.onnx").graph.node] == ["n_3", "n_1", "n_2", "n"]


@pytest.mark.parametrize("opset", [7, 9])
def test_constants_are_placed_validly_in_ir_version_3(graphweld, write_model, oracle, tmp_path, opset):
    text = f"""<ir_version: 3, opset_import: ["" : {opset}]>
    old (float[4] x, int64[1] two = {{2}}) => (float[2,2] y) {{
      shape = Concat<axis = 0>(two, two)
      square = Reshape(x, shape)
      half = Constant<value = float {{0.5}}>()
      y = Mul(square, half)
    }}"""
    graphweld(write_model(text), "-o", "out.onnx", *REWRITE_ONLY)
    onnx.checker.check_model(tmp_path / "out.onnx", full_check=True)
    assert onnx.load(tmp_path / "out.onnx").ir_version == 3
    assert oracle("out.onnx", {"x": np.arange(4, dtype=np.float32)})[0].tolist() == [[0, 0.5], [1, 1.5]]


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("dtype", ["<f4", ">f4", "<f2", ">i8", "u1", "?"])
def test_numpy_files_are_read_and_written(graphweld, write_model, tmp_path, dtype, order):
    values = np.asarray(np.arange(24).reshape(2, 3, 4) % 5, dtype, order=order)
    name = TensorProto.DataType.Name(helper.np_dtype_to_tensor_dtype(values.dtype.newbyteorder("="))).lower()
    model = write_model(f'g ({name}[2,3,4] "a/b") => ({name}[2,3,4] y) {{ y = Identity("a/b") }}')
    np.save(tmp_path / "a_b.npy", values)
    graphweld("run", model, "--input-data", ".", "--output-dir", "out")
    np.testing.assert_array_equal(np.load(tmp_path / "out" / "output_0.npy"), values)


@pytest.mark.parametrize("extension", ["txtpb", "textproto", "prototxt", "pbtxt"])
def test_protobufs_text_format_both_ways(graphweld, layer, tmp_path, extension):
    model = onnx.load(layer)
    weights = np.random.default_rng(0).standard_normal(300).astype(np.float32)
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "é"))
    onnx.save(model, tmp_path / f"theirs.{extension}")
    graphweld("convert", f"theirs.{extension}", "-o", f"ours.{extension}")
    assert onnx.load(tmp_path / f"ours.{extension}") == model
    graphweld("inspect", layer.rename(tmp_path / f"binary.{extension}"))


def test_protobufs_text_format_has_errors_of_its_own(graphweld, tmp_path):
    for name, cause in (("m.txtpb", "line 2"), ("m.onnx", ".txtpb")):
        (tmp_path / name).write_text("ir_version: 9\ngarph {}")
        assert cause in graphweld("inspect", name, status=3).stderr
