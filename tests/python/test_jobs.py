"""optimize, verify and inspect, and their keywords."""

import json
import pickle
import tempfile

import jsonschema
import numpy as np
import onnx
import pytest


def operators(model):
    return [node.op_type for node in model.graph.node]


def shape_of(value):
    return [dim.dim_param or dim.dim_value for dim in value.type.tensor_type.shape.dim]


@pytest.fixture
def temporary(tmp_path, monkeypatch):
    """The folder that the package's temporary files go to."""
    (folder := tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return folder


def test_the_result_is_the_commands(package, graphweld, layer, proto, tmp_path, read_report, capfd):
    printed = graphweld(layer, "-o", "out.onnx", "--no-bench").stdout
    wanted = read_report("out.stats.json")
    for model in (layer, layer.read_bytes(), proto):
        result = package.optimize(model, bench=False)
        assert result.model == onnx.load(tmp_path / "out.onnx")
        assert result.report["verification"] == wanted["verification"]
    assert result.report["original_graph"] == "<model>" and result.report["optimized_graph"] == "<result>"
    assert str(result).splitlines()[:4] == printed.splitlines()[:4] and "Wrote" not in str(result)
    assert proto == onnx.load(layer)
    assert capfd.readouterr() == ("", "")


def test_files(package, proto, tmp_path, temporary, read_report):
    result = package.optimize(proto, tmp_path / "out.json", report=tmp_path / "report.json", runs=1)
    assert operators(result.model) == ["Gemm", "Relu"] and result.report["measured_speedup"] > 0
    assert read_report("report.json")["optimized_operations"] == 2
    assert not list(temporary.iterdir()) and not (tmp_path / "out.stats.json").exists()

    result = package.optimize(proto, bench=False)
    result.save(tmp_path / "saved.onnx")
    assert onnx.load(tmp_path / "saved.onnx") == result.model
    del result
    assert not list(temporary.iterdir())


def test_keywords_become_flags(package, proto):
    run = lambda **options: package.optimize(proto, bench=False, **options)  # noqa: E731
    for options in [
        {"input_shape": {"x": (4, 2)}},
        {"input_shape": [4, 2]},
        {"input_shape": ["x:4,2"]},
        {"input_shape": {None: np.array([4, 2])}},
        {"dim": {"batch": 4}},
    ]:
        assert shape_of(run(**options).model.graph.input[0]) == [4, 2], options
    assert operators(run(skip=["matmul_add", "no_ops"], opset=None).model) == operators(proto)
    assert run(verify=False).report["verification"]["status"] == "skipped"
    assert run(verify=True, strict=True, opset=23).report["optimized_opset"] == 23
    assert [output.name for output in run(outputs=["product", "sum"]).model.graph.output] == ["product", "sum"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"opsett": None}, "unknown option 'opsett'; did you mean 'opset'"),
        ({"help": True}, "unknown option 'help'"),
        ({"opset": 99}, "--opset.*'99' is not"),
        ({"opset": True}, "'opset' takes a value"),
        ({"strict": "no"}, "'strict' is True or False"),
        ({"config": ""}, "--config: the value is empty"),
        ({"skip": "--help"}, "'--help'"),
        ({"report": "-"}, "must name a file"),
        ({"check_with": "tvm"}, "check_with is 'onnxruntime' or 'openvino'"),
    ],
)
def test_wrong_keywords(package, proto, options, message):
    with pytest.raises(package.Error, match=message) as caught:
        package.optimize(proto, **options)
    assert caught.value.status == 2


def test_errors_are_the_commands(package, graphweld, tmp_path, temporary):
    printed = graphweld(tmp_path / "absent.onnx", "-o", "out.onnx", status=3).stderr
    with pytest.raises(package.Error) as caught:
        package.optimize(tmp_path / "absent.onnx")
    error = pickle.loads(pickle.dumps(caught.value))
    assert (f"graphweld: error: {error}\n", error.status) == (printed, 3)
    with pytest.raises(package.Error, match="^<model>: "):
        package.optimize(b"\x08\x08")
    assert not list(temporary.iterdir())


def test_notes_warn_and_a_refusal_has_its_report(package, parse):
    model = parse("g (float[2] x, float[2] w) => (float[2] y) <float[2] w = {1, 2}> { y = Add(x, w) }")
    with pytest.warns(package.Note, match="initializer is also an input") as caught:
        package.optimize(model, bench=False)
    assert caught[0].filename == __file__
    model = parse("g (float[1024,1024] x) => (float[1024,1024] y) { a = Relu(x) y = Relu(a) }")
    with pytest.raises(package.Error, match="--strict: not verified") as caught:
        package.optimize(model, strict=True, memory_budget=1)
    assert caught.value.status == 1 and caught.value.report["verification"]["status"] == "unverified"


def test_verify_and_inspect(package, graphweld, layer, proto, parse):
    assert package.verify(layer, package.optimize(proto, bench=False).model)
    verdict = package.verify(*(parse(f"g (float[2] x) => (float[2] y) {{ y = {op}(x) }}") for op in ("Relu", "Abs")))
    assert not verdict and verdict.status == "failed" and "y" in verdict.reason
    printed = graphweld("inspect", layer, "--json", "--test-shape", "x:8,2").stdout
    assert package.inspect(layer, test_shape={"x": [8, 2]}) == json.loads(printed)


def test_a_proto_too_large_to_serialize(package, proto, parse, monkeypatch, temporary):
    """The limit is lowered, since the real one takes gigabytes."""
    model = parse("g (float[1,600] x) => (float[1,600] y) { a = Add(x, w) y = Mul(a, c) }")
    weights = np.arange(600, dtype=np.float32)
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
    model.graph.node.insert(
        0, onnx.helper.make_node("Constant", [], ["c"], value=onnx.numpy_helper.from_array(-weights))
    )
    before = model.SerializeToString()
    monkeypatch.setattr("graphweld._files._MOST_MESSAGE_BYTES", 2000)
    result = package.optimize(model, bench=False, level=0)
    assert list(temporary.glob("*/*.data")) and model.SerializeToString() == before
    (y,) = package.InferenceSession(result.model).run(None, {"x": np.ones((1, 600), np.float32)})
    assert np.array_equal(y[0], (1 + weights) * -weights)


def test_ctrl_c_stops_a_job_and_leaves_no_file(python, layer, tmp_path):
    python("""if True:
        import graphweld, signal
        optimize = graphweld.optimize
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_REAL, 0.3)
        try:
            optimize("layer.onnx", "out.onnx", runs=10_000_000, test_shape={"x": [100_000, 2]})
        except KeyboardInterrupt:
            assert optimize("layer.onnx", bench=False).report["optimized_operations"] == 2""")
    assert [path.name for path in tmp_path.iterdir()] == ["layer.onnx"]


def test_check_with(package, proto, root, tmp_path, read_report):
    options = {"check_with": "onnxruntime", "bench": False, "runs": 2, "threads": 1}
    report = package.optimize(proto, report=tmp_path / "report.json", **options).report
    jsonschema.validate(report, json.loads((root / "schemas" / "report.schema.json").read_text()))
    check = report["runtime_check"]
    assert check["loads"] and check["agrees"] and check["relative_error"] < 1e-6 and check["error"] is None
    assert check["speedup"] == check["original_ms"] / check["optimized_ms"]
    assert read_report("report.json")["runtime_check"] == check
    cut = package.optimize(proto, inputs=["product"], outputs=["sum"], dim={"batch": 5}, **options)
    assert cut.report["runtime_check"]["agrees"]


def test_check_with_sees_what_goes_wrong_there(package, parse, tmp_path):
    options = {"check_with": "onnxruntime", "bench": False, "verify": False, "runs": 1}
    (rules := tmp_path / "wrong.rules").write_text("rule wrong exact {\n match y = Abs(x)\n replace y = Relu(x)\n}\n")
    model = parse("g (float[64] x) => (float[64] y) { y = Abs(x) }")
    with pytest.warns(package.Note, match="outputs differ"):
        check = package.optimize(model, rules=rules, **options).report["runtime_check"]
    assert check["agrees"] is False and check["relative_error"] > 0.1
    with pytest.raises(package.Error, match="outputs differ"):
        package.optimize(model, rules=rules, strict=True, **options)

    custom = parse('<ir_version: 10, opset_import: ["" : 18, "my" : 1]> g (float[2] x) => (float[2] y) { y = my.F(x) }')
    with pytest.warns(package.Note, match="does not load"):
        check = package.optimize(custom, **options).report["runtime_check"]
    assert (check["loads"], check["agrees"], check["speedup"]) == (False, None, None)
