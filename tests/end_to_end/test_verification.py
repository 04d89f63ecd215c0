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


def quantized_chain(factor=1.0, scale=0.05, zero=128):
    """Three quantized layers, after a factor."""
    model = onnx.parser.parse_model(f"""<ir_version: 10, opset_import: ["" : 18]>
    chain (float[4,64] x) => (float[4,64] y3)
    <float k = {{{0.7 * factor!r}}}, float s0 = {{0.05}}, float s1 = {{{scale}}}, float s2 = {{0.05}},
     uint8 z = {{128}}, uint8 z0 = {{128}}, uint8 z1 = {{{zero}}}, uint8 z2 = {{128}}> {{ y0 = Mul(x, k) }}""")
    random = np.random.default_rng(0)
    for i in range(3):
        model.graph.initializer.append(
            numpy_helper.from_array(random.standard_normal((64, 64), np.float32) / 8, f"w{i}")
        )
        texts = f"q{i} = QuantizeLinear(y{i}, s{i}, z)", f"d{i} = DequantizeLinear(q{i}, s{i}, z{i})"
        model.graph.node.extend(map(onnx.parser.parse_node, (*texts, f"y{i + 1} = MatMul(d{i}, w{i})")))
    return model


def test_a_rounding_step_passes_and_a_wrong_scale_does_not(graphweld, write_model):
    write_model(quantized_chain(), "a.onnx")
    write_model(quantized_chain(factor=1 + 2e-5), "b.onnx")
    outputs = [graphweld("verify", "a.onnx", "b.onnx", "--seed", seed).stdout for seed in range(6)]
    assert any("amplifies rounding" in output for output in outputs)
    for wrong in (quantized_chain(factor=1.01), quantized_chain(scale=0.0505), quantized_chain(zero=129)):
        write_model(wrong, "b.onnx")
        assert "failed" in graphweld("verify", "a.onnx", "b.onnx", status=1).stdout


def biased_chain(zero):
    """Twelve quantized layers. The third has this zero point for its bias, whose step is far below theirs."""
    model = onnx.parser.parse_model(f"""<ir_version: 10, opset_import: ["" : 18]>
    chain (float[16,64] y0) => (float[16,64] y12)
    <float s = {{0.1}}, uint8 z = {{128}}, float bias_scale = {{0.001}}, int32 bias_zero = {{{zero}}}> {{}}""")
    random = np.random.default_rng(0)
    for i in range(12):
        constants = random.standard_normal((64, 64), np.float32) / 6, random.integers(-99, 99, 64, np.int32)
        model.graph.initializer.extend(map(numpy_helper.from_array, constants, (f"w{i}", f"c{i}")))
        texts = (
            f"q{i} = QuantizeLinear(y{i}, s, z)",
            f"d{i} = DequantizeLinear(q{i}, s, z)",
            f"b{i} = DequantizeLinear(c{i}, bias_scale{', bias_zero' if i == 2 else ''})",
            f"p{i} = Gemm(d{i}, w{i}, b{i})",
            f"y{i + 1} = Relu(p{i})",
        )
        model.graph.node.extend(map(onnx.parser.parse_node, texts))
    return model


def test_a_wrong_zero_point_does_not_hide_in_the_noise_of_quantizers(graphweld, write_model):
    write_model(biased_chain(0), "a.onnx")
    write_model(biased_chain(1), "b.onnx")
    for seed in range(6):
        assert "failed" in graphweld("verify", "a.onnx", "b.onnx", "--seed", seed, status=1).stdout


def test_a_rule_that_overflows_halves_is_left_out(graphweld, write_model, read_report, tmp_path):
    write_model("g (float16[n,4] x) => (float16[n,4] y) { y = Abs(x) }")
    for factor, is_wrong in ((4096, True), (2, False)):
        (tmp_path / "a.rules").write_text(f"""rule detour rounding {{
            match y = Abs(x)
            where not x is Mul(_, _)
            replace y = Div(Abs(Mul(x, {factor})), {factor})
        }}""")
        graphweld("in.onnx", "-o", "out.onnx", "--no-bench", "--rules", "a.rules", "--passes", "detour")
        assert bool(read_report("out.stats.json")["failed_optimizations"]) == is_wrong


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
