"""What the end-to-end tests share. The program under test is $GRAPHWELD, or else build/graphweld."""

import json
import os
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jsonschema
import numpy as np
import onnx
import onnx.parser
import onnxruntime
import pytest

ROOT = Path(__file__).resolve().parent.parent

LAYER = """
layer (float[batch,2] x) => (float[batch,3] y)
<float[2,3] w = {0.5, -1, 2, 1.5, 0.25, -3}, float[3] b = {0.3, -0.1, 0.2}> {
  product = MatMul(x, w)
  sum = Add(product, b)
  copy = Identity(sum)
  y = Relu(copy)
}"""


@pytest.fixture(scope="session")
def root() -> Path:
    return ROOT


@pytest.fixture(scope="session")
def binary() -> Path:
    path = Path(os.environ.get("GRAPHWELD", ROOT / "build" / "graphweld")).resolve()
    assert path.exists(), f"{path} is missing: build it, or set GRAPHWELD"
    return path


@pytest.fixture
def graphweld(binary: Path, tmp_path: Path) -> Callable[..., subprocess.CompletedProcess[str]]:
    """Runs the program in the test's folder and checks its exit status: graphweld("a", "-o", "b", status=2)."""

    def run(*words: object, status: int = 0, **options: Any) -> subprocess.CompletedProcess[str]:
        options = {"cwd": tmp_path, "timeout": 300, "stdin": subprocess.DEVNULL, **options}
        done = subprocess.run([binary, *map(str, words)], capture_output=True, text=True, **options)
        assert done.returncode == status, f"exit {done.returncode}:\n{done.stdout}{done.stderr}"
        return done

    return run


@pytest.fixture
def write_model(tmp_path: Path) -> Callable[..., Path]:
    """Saves a ModelProto, or a graph in ONNX text (its header may be left out), in the test's folder."""

    def write(model: str | onnx.ModelProto, name: str = "in.onnx", opset: int = 18) -> Path:
        if isinstance(model, str):
            header = "" if model.lstrip().startswith("<") else f'<ir_version: 10, opset_import: ["" : {opset}]>'
            model = onnx.parser.parse_model(header + model)
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(model.SerializeToString())
        return path

    return write


@pytest.fixture
def layer(write_model: Callable[..., Path]) -> Path:
    """A model of four nodes that optimizes to Gemm and Relu."""
    return write_model(LAYER, "layer.onnx")


@pytest.fixture
def read_report(tmp_path: Path) -> Callable[..., Any]:
    """Reads a JSON file from the test's folder and checks it against schemas/SCHEMA.schema.json."""

    def read(path: str | Path, schema: str = "report") -> Any:
        document = json.loads((tmp_path / path).read_text())
        jsonschema.validate(document, json.loads((ROOT / "schemas" / f"{schema}.schema.json").read_text()))
        return document

    return read


@pytest.fixture
def oracle(tmp_path: Path) -> Callable[..., list[np.ndarray]]:
    """A model's outputs under ONNX Runtime, with its optimizations off."""

    def run(path: str | Path, feed: dict[str, np.ndarray]) -> list[np.ndarray]:
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.intra_op_num_threads = 1
        options.log_severity_level = 3
        return onnxruntime.InferenceSession(str(tmp_path / path), options).run(None, feed)

    return run
