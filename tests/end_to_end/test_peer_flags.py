"""No flag or pass name of the installed onnxsim and onnxslim is merely unknown."""

import json
import subprocess
import sys

import numpy as np
import onnx
import pytest

# Each builds its parser inside its main function, so the parser is caught as it starts to parse.
READ_INTERFACE = """
import argparse, json, onnxsim, onnxslim.cli
from onnxsim import onnxsim_cpp2py_export as core

class Caught(Exception): pass
def catch(parser, *_): raise Caught(parser)
argparse.ArgumentParser.parse_args = argparse.ArgumentParser.parse_known_args = catch

flags = []
for main in (onnxsim.main, onnxslim.cli.main):
    try:
        main()
    except Caught as caught:
        for action in caught.args[0]._actions:
            flags += [(name, action.nargs != 0, list(action.choices or [])) for name in action.option_strings]
print(json.dumps({"flags": flags, "default": core._list_optimizers(), "other": core._list_other_optimizers()}))
"""
# For the flags that take no choice from a list, and would not take a plain number.
ARGUMENTS = {
    "--input-shape": "x:1,2",
    "--input-shapes": "x:-1,2",
    "--overwrite-input-shape": "1,2",
    "--test-input-shape": "x:3,2",
    "--model-check-inputs": "x:3,2",
    "--input-data-path": "x:x.bin",
    "--inputs": "x:fp32",
    "--outputs": "y:fp32",
    "--unused-output": "z",
    "--skip-optimization": "fuse_qkv",
    "--skip-optimizer": "fuse_qkv",
    "--enable-optimization": "replace_einsum_with_matmul",
}
MODEL = """g (float[n,2] x) => (float[n,2] y, float[n,2] z) <float[2,2] w = {1, 2, 3, 4}> {
  y = MatMul(x, w)
  z = Relu(x)
}"""


@pytest.fixture(scope="module")
def peers():
    done = subprocess.run([sys.executable, "-c", READ_INTERFACE], capture_output=True, text=True)
    assert done.returncode == 0, f"install tests/requirements.txt\n{done.stderr}"
    return json.loads(done.stdout)


@pytest.fixture
def attempt(binary, write_model, tmp_path):
    """Runs the main job, which must work or say what to use instead."""
    model = write_model(MODEL)
    np.ones((3, 2), np.float32).tofile(tmp_path / "x.bin")

    def run(*words):
        command = [binary, model, "-o", "out.onnx", "--no-bench", "--no-verify", *words]
        done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
        has_advice = "use " in done.stderr or "--calibration-data" in done.stderr
        assert done.returncode == 0 or (done.returncode == 2 and has_advice), f"{words}: {done.stderr}"
        assert "unknown" not in done.stderr

    return run


def test_every_flag_is_known_and_in_the_manual(peers, attempt, root):
    manual = (root / "docs" / "migrating.md").read_text()
    assert len(peers["flags"]) > 90
    for name, takes_value, choices in peers["flags"]:
        families = [name[: end + 1] + "*" for end, letter in enumerate(name) if letter == "-" and end > 1]
        assert any(f"`{form}" in manual for form in [name, *families]), name
        for value in choices or [ARGUMENTS.get(name, "18")]:
            attempt(name, *[value] * takes_value)


def test_every_optimizer_is_known(peers, attempt, graphweld, layer):
    graphweld(layer, "-o", "out.onnx", "--no-bench", "--skip-optimization", *peers["default"], *peers["other"])
    for name in peers["other"]:
        attempt("--enable-optimization", name)
    assert "no pass" in graphweld(layer, "-o", "out.onnx", "--skip-optimization", "fuse_nothing", status=2).stderr


def test_the_check_count(graphweld, layer, read_report):
    for count, status in (("3", "passed"), ("0", "skipped")):
        graphweld(layer, f"{count}.onnx", count, "--no-bench")
        assert read_report(f"{count}.stats.json")["verification"]["status"] == status
    assert "unexpected argument 'c.onnx'" in graphweld(layer, "b.onnx", "c.onnx", status=2).stderr


def test_an_idle_flag_draws_one_note(graphweld, layer):
    done = graphweld(layer, "out.onnx", "--no-bench", "--providers", "CUDAExecutionProvider", "CPUExecutionProvider")
    assert done.stderr.count("--providers does nothing here") == 1


def test_typed_inputs_and_outputs(graphweld, layer, oracle):
    graphweld(layer, "out.onnx", "--no-bench", "--inputs", "x:fp16", "--outputs", "product:int32")
    (product,) = oracle("out.onnx", {"x": np.array([[4, 8]], np.float16)})
    assert product.dtype == np.int32 and product.tolist() == [[14, -2, -16]]


def test_input_files_are_the_test_inputs(graphweld, layer, read_report, tmp_path):
    np.ones((5, 2), np.float32).tofile(tmp_path / "x.bin")
    np.save(tmp_path / "x.npy", np.ones((7, 2), np.float32))
    for flag, value, rows in (("--input-data-path", "x:x.bin", 5), ("--model-check-inputs", "x:x.npy", 7)):
        graphweld(layer, "-o", "out.onnx", "--no-bench", flag, value)
        assert read_report("out.stats.json")["test_shapes"] == {"x": [rows, 2]}


def test_weights_stay_as_they_are_when_they_are_not_constants(graphweld, write_model, tmp_path):
    model = write_model(
        "g (float[n,2] x) => (float[n,2] y) <float[2,2] w = {1, 2, 3, 4}, float k = {2}> "
        "{ a = Identity(x) t = Neg(w) b = MatMul(a, t) y = Mul(b, k) }"
    )
    graphweld(model, "out.onnx", "--no-bench", "--initializers-as-non-constants")
    assert [node.op_type for node in onnx.load(tmp_path / "out.onnx").graph.node] == ["Neg", "MatMul", "Mul"]
