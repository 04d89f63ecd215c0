"""One of ONNX's node tests for each operator, through the command line. tests/conformance runs them all."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, numpy_helper

NODE_TESTS = Path(onnx.__file__).parent / "backend" / "test" / "data" / "node"
PLAIN = "FLOAT DOUBLE FLOAT16 BFLOAT16 INT8 INT16 INT32 INT64 UINT8 UINT16 UINT32 UINT64 BOOL"
PLAIN_TYPES = {getattr(TensorProto, name) for name in PLAIN.split()}
RANDOM = ("bernoulli", "random", "training_dropout")

CHOSEN = sorted({folder.name.split("_")[1]: folder for folder in sorted(NODE_TESTS.iterdir())}.values())


def should_run(test, model):
    values = [*model.graph.input, *model.graph.output]
    return (
        all(value.type.tensor_type.elem_type in PLAIN_TYPES for value in values)
        and all(node.domain == "" and node.op_type != "ImageDecoder" for node in model.graph.node)
        and all(7 <= entry.version <= 27 for entry in model.opset_import)
        and not any(word in test.name for word in RANDOM)
    )


def tensors(folder, kind):
    count = len(list(folder.glob(f"{kind}_*.pb")))
    return [onnx.load_tensor(folder / f"{kind}_{index}.pb") for index in range(count)]


def assert_close(actual, test):
    for got, want in zip(actual, tensors(test / "test_data_set_0", "output"), strict=True):
        assert (got.data_type, got.dims) == (want.data_type, want.dims), test.name
        got, want = numpy_helper.to_array(got), numpy_helper.to_array(want)
        if want.dtype.kind in "iub":
            np.testing.assert_array_equal(got, want, test.name)
            continue
        tolerance = 1e-2 if want.dtype.itemsize < 4 else 2e-4
        got, want = got.astype(np.float64), want.astype(np.float64)
        scale = np.abs(want[np.isfinite(want)]).max(initial=0)
        np.testing.assert_allclose(got, want, 0, tolerance * scale + 1e-7, err_msg=test.name)


def is_valid(path):
    try:
        onnx.checker.check_model(path, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError):
        return False
    return True


@pytest.mark.parametrize("test", CHOSEN, ids=lambda test: test.name)
def test_node_test(graphweld, tmp_path, test):
    source = test / "model.onnx"
    graphweld(source, "-o", "out.onnx", "--no-verify", "--no-bench")
    assert is_valid(tmp_path / "out.onnx") or not is_valid(source)
    if should_run(test, onnx.load(source)):
        graphweld("run", source, "--input-data", test / "test_data_set_0", "--output-dir", "out")
        assert_close(tensors(tmp_path / "out", "output"), test)


@pytest.mark.parametrize(
    ("name", "word"),
    [
        ("test_string_concat", "StringConcat"),
        ("test_adam", "ai.onnx.preview.training.Adam"),
    ],
)
def test_what_has_no_kernel_is_refused_by_name_and_kept(graphweld, tmp_path, name, word):
    source, data = NODE_TESTS / name / "model.onnx", NODE_TESTS / name / "test_data_set_0"
    assert word in graphweld("run", source, "--input-data", data, "--output-dir", "out", status=3).stderr
    graphweld(source, "-o", "out.onnx")
    assert onnx.load(tmp_path / "out.onnx").graph.node == onnx.load(source).graph.node
