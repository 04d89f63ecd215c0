"""What verification reports, and a short run of scripts/mutate.py."""

import re
import subprocess
import sys

import numpy as np
import onnx.parser
from onnx import numpy_helper

BLOCK = """
<ir_version: 10, opset_import: ["" : 18]>
block (float[batch,6,16] x) => (float[batch,6,16] y) <float low = {0}, float high = {6}, float half = {0.5}> {
  normal = LayerNormalization<epsilon = 0.01>(x, gain, shift)
  wide = MatMul(normal, up)
  biased = Add(wide, bias)
  clamped = Clip(biased, low, high)
  scaled = Mul(clamped, half)
  weights = Softmax(scaled)
  narrow = MatMul(weights, down)
  y = Sub(x, narrow)
}"""


def test_mutants_are_caught(root, binary, write_model):
    model = onnx.parser.parse_model(BLOCK)
    random = np.random.default_rng(0)
    shapes = {"gain": [16], "shift": [16], "up": [16, 32], "bias": [32], "down": [32, 16]}
    for name, shape in shapes.items():
        model.graph.initializer.append(numpy_helper.from_array(random.standard_normal(shape, np.float32), name))
    command = [sys.executable, root / "scripts" / "mutate.py", write_model(model), "--graphweld", binary]
    done = subprocess.run([*command, "--count", "8", "--goal", "1"], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert int(re.search(r"(\d+) caught", done.stdout)[1]) >= 20


def test_the_report_says_what_was_seen(graphweld, write_model, read_report):
    write_model("""g (float[n,4] x) => (float[n,4] y, float[n,4] silent) <float far = {1e4}> {
        copy = Identity(x) y = Sin(copy) below = Sub(x, far) silent = Relu(below) }""")
    done = graphweld("in.onnx", "-o", "out.onnx", "--no-bench")
    assert "never varied: silent (always 0)" in done.stdout
    assert read_report("out.stats.json")["verification"]["coverage"] == {
        "input_sets_run": 6,
        "input_sets_refused": 0,
        "rewrites_checked": 1,
        "rewrites_unchecked": 0,
        "unvaried_outputs": [{"name": "silent", "always": "0"}],
        "untaken_branches": [],
    }


def test_a_decoder_runs_with_several_tokens_and_a_filled_cache(root, graphweld, read_report, tmp_path):
    command = [sys.executable, root / "scripts" / "make_decoder.py", tmp_path / "decoder.onnx", "--layers", "1"]
    subprocess.run(command, check=True)
    graphweld("decoder.onnx", "-o", "out.onnx", "--strict", "--runs", 1)
    report = read_report("out.stats.json")
    assert report["measured_speedup"] is not None
    assert report["verification"]["coverage"]["input_sets_refused"] == 0
    assert all(size > 1 for shape in report["test_shapes"].values() for size in shape[1:])
