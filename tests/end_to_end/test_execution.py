"""The commands that execute a model: run, bench, tune and targets."""

import json
import subprocess
import sys

import numpy as np
import onnx
import onnx.numpy_helper
import onnx.parser
import pytest

NETWORK = """
<ir_version: 10, opset_import: ["" : 18]>
network (float[batch,16,12,12] x) => (float[batch,10] y) {
  features = Conv<pads = [1,1,1,1]>(x, filters)
  active = Relu(features)
  pooled = GlobalAveragePool(active)
  flat = Flatten(pooled)
  y = MatMul(flat, weights)
}"""


@pytest.fixture
def network(write_model):
    model = onnx.parser.parse_model(NETWORK)
    random = np.random.default_rng(0)
    for name, shape in (("filters", (32, 16, 3, 3)), ("weights", (32, 10))):
        model.graph.initializer.append(onnx.numpy_helper.from_array(random.normal(size=shape).astype("f"), name))
    return write_model(model, "network.onnx")


@pytest.fixture
def image(tmp_path):
    """The network's input, also saved as data/x.npy."""
    array = np.random.default_rng(1).normal(size=(2, 16, 12, 12)).astype("f")
    (tmp_path / "data").mkdir()
    np.save(tmp_path / "data" / "x.npy", array)
    return array


@pytest.fixture
def run(graphweld, network, image, tmp_path):
    def run(*flags):
        graphweld("run", network, "--input-data", "data", "--output-dir", "new/outputs", *flags)
        (written,) = (tmp_path / "new" / "outputs").iterdir()
        return np.load(written)

    return run


def supported_targets(graphweld):
    rows = graphweld("targets").stdout.splitlines()
    return [row.split()[0] for row in rows if "supported" in row and "not supported" not in row]


def test_run_agrees_with_onnx_runtime_on_every_target_and_level(graphweld, run, oracle, network, image):
    (expected,) = oracle(network, {"x": image})
    targets = supported_targets(graphweld)
    assert targets
    for target in targets:
        for level in ("-O0", "-O2"):
            np.testing.assert_allclose(run("--target", target, level), expected, atol=1e-4 * abs(expected).max())


def test_threads_do_not_change_a_bit(run):
    assert run("--threads", 1).tobytes() == run("--threads", 3).tobytes()


def test_run_answers_protobuf_inputs_with_protobuf_outputs(graphweld, layer, oracle, tmp_path):
    x = np.array([[1, -2], [3, 4]], "f")
    onnx.save_tensor(onnx.numpy_helper.from_array(x), tmp_path / "input_0.pb")
    graphweld("run", layer, "--input-data", ".", "--output-dir", "out")
    y = onnx.numpy_helper.to_array(onnx.load_tensor(tmp_path / "out" / "output_0.pb"))
    np.testing.assert_allclose(y, oracle(layer, {"x": x})[0], rtol=1e-6)


def test_run_refuses_missing_and_misshapen_inputs(graphweld, layer, image, tmp_path):
    assert "--input-data" in graphweld("run", layer, "--output-dir", "out", status=2).stderr
    assert "x" in graphweld("run", layer, "--input-data", "data", "--output-dir", "out", status=3).stderr
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("command", [("run", "--output-dir", "out"), ("bench",), ("tune",)])
def test_an_operator_without_a_kernel_is_named(graphweld, write_model, image, command):
    model = write_model(
        """<ir_version: 10, opset_import: ["" : 18, "acme" : 1]>
        g (float[2,16,12,12] x) => (float[2] y) { y = acme.Frobnicate(x) }"""
    )
    assert "Frobnicate" in graphweld(*command, model, "--input-data", "data", status=3).stderr


def test_an_unknown_target_is_wrong_usage(graphweld, layer):
    assert "AVX9" in graphweld("bench", layer, "--target", "AVX9", status=2).stderr


def test_bench_reports_its_steps_and_writes_a_trace(graphweld, network, read_report, tmp_path):
    flags = ("--runs", 5, "--threads", 1, "--test-shape", "x:3,16,12,12", "--report", "r.json", "--trace", "t.json")
    table = graphweld("bench", network, *flags).stdout
    assert all(word in table for word in ("3x3+relu", "GFLOP/s", "GB/s", "Of peak"))
    report = read_report("r.json")
    profile = report["variants"][0]["performance_profile"]
    assert (profile["runs"], profile["threads"]) == (5, 1)
    assert 0 < profile["min_ms"] <= profile["median_ms"] <= profile["p95_ms"]
    events = json.loads((tmp_path / "t.json").read_text())["traceEvents"]
    assert len(events) == report["compilation"]["execution_steps"]
    assert sum(event["args"].get("flops", 0) for event in events) >= 2 * 3 * 12 * 12 * 32 * 16 * 9
    assert report["reference_steps"] == {"time_share": 0, "steps": []}
    assert "reference" not in table


def test_bench_names_the_steps_without_a_kernel_in_a_loop_too(graphweld, write_model, read_report):
    model = write_model("""g (float[8,8] x) => (float[8,8] y) <int64 n = {20}> {
      y = Loop<body = b (int64 i, bool c, float[8,8] a) => (bool d, float[8,8] z) {
        d = Identity(c) t = Tanh(a) volume = Det(t) z = Add(t, volume) }>(n, , x) }""")
    table = graphweld("bench", model, "--runs", 3, "--report", "r.json").stdout
    report = read_report("r.json")
    (step,) = report["reference_steps"]["steps"]
    assert (step["operator"], step["name"]) == ("Det", "Loop:y > Det:volume")
    total_ms = sum(each["time_ms"] for each in report["kernels"])
    assert report["reference_steps"]["time_share"] == pytest.approx(step["time_ms"] / total_ms)
    assert "No kernel for" in table
    assert f"computes 1 of {len(report['kernels'])} steps" in table


def test_bench_times_two_models_in_turns(graphweld, network, layer, write_model, read_report):
    graphweld("convert", network, "-o", "copy.onnx")
    graphweld("bench", network, "copy.onnx", "--runs", 7, "--report", "r.json")
    report = read_report("r.json")
    first, second = (variant["performance_profile"]["median_ms"] for variant in report["variants"])
    assert report["measured_speedup"] == pytest.approx(first / second, rel=1e-2)
    other = write_model("g (float[2] z) => (float[2] y) { y = Relu(z) }")
    assert "no input z" in graphweld("bench", layer, other, status=3).stderr


@pytest.fixture
def tuning(graphweld, network, image, read_report):
    """What `tune` writes for the network."""
    graphweld("tune", network, "--input-data", "data", "--runs", 2, "--threads", 1, "--report", "tune.json")
    return read_report("network.tuning.json", "tuning")


def test_tune_times_every_target_and_level(graphweld, tuning, read_report):
    variants = [variant for variant in read_report("tune.json")["variants"] if variant["compilation_successful"]]
    expected = {f"O{level}-{target}-1t" for level in range(3) for target in supported_targets(graphweld)}
    assert expected <= {variant["variant_id"] for variant in variants}
    assert all(variant["target_features"] and variant["performance_profile"]["runs"] == 2 for variant in variants)
    assert len(tuning["entries"]) == 1


def test_tune_keeps_one_entry_for_each_shape(graphweld, network, tuning, read_report):
    for shape in ("x:2,16,12,12", "x:1,16,12,12"):
        graphweld("tune", network, "--test-shape", shape, "--runs", 1, "--threads", 1, "-O2")
    assert len(read_report("network.tuning.json", "tuning")["entries"]) == 2


@pytest.fixture
def bench_with(graphweld, network, tuning, tmp_path):
    """Runs `bench` with the tuning file, after changing its entry."""

    def bench(**changes):
        entry = {**tuning["entries"][0], "level": 2, **changes}
        (tmp_path / "edited.json").write_text(json.dumps({**tuning, "entries": [entry]}))
        return graphweld("bench", network, "--input-data", "data", "--runs", 1, "--tuning", "edited.json")

    return bench


def test_a_tuning_file_chooses_the_algorithm(bench_with):
    key = "conv 3x3 s1x1 d1x1 2x12x12 16->32"
    assert "winograd" not in bench_with(kernels={key: "gemm"}).stdout
    assert "winograd" in bench_with(kernels={key: "winograd 2x2"}).stdout
    assert "does not offer" in bench_with(kernels={key: "fourier"}).stderr


@pytest.mark.parametrize(
    ("change", "note"), [({"hardware": "a pocket calculator"}, "other hardware"), ({"graphweld": "0.1"}, "version")]
)
def test_a_foreign_or_stale_entry_is_ignored_with_a_note(bench_with, change, note):
    assert "O0-" in bench_with(level=0).stdout
    done = bench_with(level=0, **change)
    assert note in done.stderr
    assert "O2-" in done.stdout


@pytest.mark.parametrize("text", ['{"version": 2, "entries": []}', '{"passes": []}', "{"])
def test_tune_does_not_replace_a_file_that_it_cannot_read(graphweld, layer, tmp_path, text):
    (tmp_path / "other.json").write_text(text)
    assert "other.json" in graphweld("tune", layer, "-o", "other.json", status=3).stderr
    assert (tmp_path / "other.json").read_text() == text


def test_the_comparison_script_runs_a_decoder_with_a_cache(root, binary, tmp_path):
    def script(name, *words):
        command = [sys.executable, root / "scripts" / name, *map(str, words)]
        return subprocess.run(command, cwd=tmp_path, check=True, stdout=subprocess.PIPE, text=True).stdout

    script("make_decoder.py", "decoder.onnx", "--layers", 1, "--words", 64)
    sizes = ("--dim", "past=7", "--dim", "total=8")
    table = script("compare_runtimes.py", ".", *sizes, "--rounds", 1, "--seconds", 0.01, "--binary", binary)
    assert "| decoder |" in table
    assert "Geometric mean" in table
