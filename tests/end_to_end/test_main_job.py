"""The plain command: what it writes, what it reports, and when it refuses."""

import json

import numpy as np
import onnx
import pytest

RATIO = "g (float[n,4] x) => (float[n,4] y) { s = Sinh(x) c = Cosh(x) r = Div(s, c) k = Identity(r) y = Cos(k) }"
WRONG_RULE = "rule ratio rounding {\n match s = Sinh(x)\n c = Cosh(x)\n y = Div(s, c)\n replace y = Sigmoid(x)\n}\n"
OUT_OF_RANGE = """g (float[n] x) => (float y) <int64 far = {1000000}> { k = Identity(x) y = Gather(k, far) }"""


def operators(path):
    return [node.op_type for node in onnx.load(path).graph.node]


@pytest.mark.parametrize(
    ("sample", "shape"), [("cnn_block.onnxtxt", (2, 4, 56, 56)), ("transformer_layer.onnxtxt", (3, 5, 8))]
)
def test_a_sample_shrinks_and_agrees_under_another_runtime(
    graphweld, root, read_report, oracle, sample, shape, tmp_path
):
    graphweld("convert", root / "samples" / sample, "-o", "in.onnx")
    graphweld("in.onnx", "-o", "out.onnx", "--runs", 6)
    report = read_report("out.stats.json")
    assert report["original_operations"] == len(operators(tmp_path / "in.onnx"))
    assert report["optimized_operations"] == len(operators(tmp_path / "out.onnx")) <= report["original_operations"] / 2
    assert report["optimized_file_bytes"] == (tmp_path / "out.onnx").stat().st_size
    assert report["verification"]["status"] == "passed" and not report["failed_optimizations"]
    name = onnx.load(tmp_path / "in.onnx").graph.input[0].name
    feed = {name: np.random.default_rng(0).standard_normal(shape, np.float32)}
    np.testing.assert_allclose(oracle("out.onnx", feed)[0], oracle("in.onnx", feed)[0], atol=1e-4)


def test_the_speedups_are_the_ratios_of_the_variants(graphweld, layer, read_report):
    graphweld(layer, "-o", "out.onnx", "--runs", 9, "--threads", 1)
    report = read_report("out.stats.json")
    profiles = {variant["variant_id"]: variant["performance_profile"] for variant in report["variants"]}
    assert list(profiles) == ["original", "optimized", "fused"]
    assert {(profile["runs"], profile["threads"]) for profile in profiles.values()} == {(9, 1)}
    for field, variant in (("measured_speedup", "fused"), ("portable_speedup", "optimized")):
        assert report[field] == pytest.approx(profiles["original"]["median_ms"] / profiles[variant]["median_ms"])
        low, high = report[f"{field}_interval"]
        assert low <= report[field] <= high
    assert report["compilation"]["execution_steps"] == len(report["kernels"]) == 1
    assert report["kernels_optimized"] == len(report["performance_improvements"]) == 1
    assert [len(nodes) for nodes in report["fused_ops"].values()] == [report["fused_operations"]] == [2]


def test_what_was_not_taken_is_null(graphweld, layer, read_report):
    graphweld(layer, "-o", "out.onnx", "--no-bench", "--no-verify")
    report = read_report("out.stats.json")
    assert report["measured_speedup"] is report["kernels_optimized"] is report["compilation"]["execution_steps"] is None
    assert report["verification"]["status"] == "skipped" and report["verification"]["max_absolute_error"] is None


def test_checking_and_timing_do_not_change_the_bytes(graphweld, layer, tmp_path):
    graphweld(layer, "-o", "a.onnx", "--runs", 1)
    graphweld(layer, "-o", "b.onnx", "--no-bench", "--no-verify", "--seed", 5)
    assert (tmp_path / "a.onnx").read_bytes() == (tmp_path / "b.onnx").read_bytes()


def test_a_report_on_stdout_is_all_that_is_there(graphweld, layer, tmp_path):
    done = graphweld(layer, "-o", "out.onnx", "--report", "-", "--no-bench")
    assert json.loads(done.stdout)["optimized_graph"] == "out.onnx"
    assert done.stderr == "" and not (tmp_path / "out.stats.json").exists()


def test_a_wrong_rule_is_named_and_the_rest_is_done(graphweld, write_model, read_report, tmp_path):
    (tmp_path / "my.rules").write_text(WRONG_RULE)
    done = graphweld(write_model(RATIO), "-o", "out.onnx", "--rules", "my.rules", "--no-bench")
    assert operators(tmp_path / "out.onnx") == ["Sinh", "Cosh", "Div", "Cos"]
    (failure,) = read_report("out.stats.json")["failed_optimizations"]
    assert (failure["name"], failure["nodes"]) == ("ratio", ["Sinh:s", "Cosh:c", "Div:r"])
    assert "'r' differs" in failure["error"] and "'ratio'" in done.stderr and "'r' differs" in done.stderr


def test_strict_writes_no_model_when_a_rewrite_is_at_fault(graphweld, write_model, read_report, tmp_path):
    (tmp_path / "my.rules").write_text(WRONG_RULE)
    (tmp_path / "out.onnx").write_text("earlier")
    graphweld(write_model(RATIO), "-o", "out.onnx", "--rules", "my.rules", "--strict", "--report", "r.json", status=1)
    assert (tmp_path / "out.onnx").read_text() == "earlier"
    assert read_report("r.json")["optimized_graph"] is None


def test_a_model_that_does_not_run_is_unverified(graphweld, write_model, read_report):
    source = write_model(OUT_OF_RANGE)
    assert "--input-data" in graphweld(source, "-o", "out.onnx").stderr
    assert read_report("out.stats.json")["verification"]["status"] == "unverified"
    graphweld(source, "-o", "out.onnx", "--strict", status=1)
    graphweld(source, "-o", "out.onnx", "--strict", "--test-shape", "x:1000001", "--no-bench")


def test_a_model_without_kernels_is_verified_around_them_and_not_timed(graphweld, write_model, read_report):
    source = write_model("""<ir_version: 10, opset_import: ["" : 18, "vendor" : 1]>
        g (float[n,4] x) => (float[n,4] y) {
          a = Identity(x) b = Relu(a) c = vendor.Mix(b) d = Identity(c) y = Neg(d) }""")
    assert "vendor.Mix" in graphweld(source, "-o", "out.onnx", "--strict").stderr
    report = read_report("out.stats.json")
    assert (report["verification"]["method"], report["measured_speedup"]) == ("regions", None)


def test_a_small_budget_verifies_rewrite_by_rewrite(graphweld, write_model, read_report):
    source = write_model("""g (float[64,64] x) => (float[64,64] y) <int64[2] size = {512, 4096}> {
        a = Neg(x) b = Neg(a) c = Exp(b) d = Tile(c, size) e = ReduceMax(d) y = Add(c, e) }""")
    graphweld(source, "-o", "out.onnx", "--memory-budget", "4MiB", "--strict")
    report = read_report("out.stats.json")
    assert report["verification"]["method"] == "rewrites" and "--memory-budget" in report["notes"][0]


@pytest.mark.parametrize("flag", ["--report", "--html"])
def test_a_report_that_cannot_be_written_leaves_the_output_alone(graphweld, layer, flag, tmp_path):
    (tmp_path / "out.onnx").write_text("earlier")
    graphweld(layer, "-o", "out.onnx", flag, "absent/report", status=4)
    graphweld(layer, "-o", "out.onnx", flag, layer, status=2)
    assert (tmp_path / "out.onnx").read_text() == "earlier" and len(operators(layer)) == 4


def test_verify_names_the_first_tensor_that_differs(graphweld, write_model, read_report):
    write_model(RATIO, "a.onnx")
    write_model(RATIO.replace("Cosh", "Exp"), "b.onnx")
    write_model("g (float[2,4] x) => (float[2,4] y) { t = Tanh(x) y = Cos(t) }", "fixed.onnx")
    graphweld("verify", "a.onnx", "fixed.onnx")
    assert "'c' differs" in graphweld("verify", "a.onnx", "b.onnx", "--report", "r.json", status=1).stderr
    assert read_report("r.json")["verification"]["first_difference"]["tensor"] == "c"
    graphweld("verify", "a.onnx", "b.onnx", "--atol", 3)
    graphweld("verify", "a.onnx", "absent.onnx", status=3)
