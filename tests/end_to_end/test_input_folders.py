"""Which tensor file reaches which input."""

import numpy as np
import onnx
import pytest


@pytest.fixture
def subtract(graphweld, write_model, tmp_path):
    """Runs first - second. A file is given as its value, or as its value and the name that it stores."""

    def run(inputs, files, command="run", status=0):
        first, second = (f'"{name}"' for name in inputs.split())
        model = write_model(f"g (float {first}, float {second}) => (float y) {{ y = Sub({first}, {second}) }}")
        (tmp_path / "in").mkdir()
        for file, content in files.items():
            value, name = content if isinstance(content, tuple) else (content, "")
            if file.endswith(".npy"):
                np.save(tmp_path / "in" / file, np.float32(value))
            else:
                onnx.save_tensor(onnx.numpy_helper.from_array(np.array(value, "f"), name), tmp_path / "in" / file)
        done = graphweld(command, model, "--input-data", "in", "-o", "out", status=status)
        if status != 0:
            return done.stderr
        (result,) = (tmp_path / "out").iterdir()
        return np.load(result) if result.suffix == ".npy" else onnx.numpy_helper.to_array(onnx.load_tensor(result))

    return run


@pytest.mark.parametrize(
    ("inputs", "files"),
    [
        ("input_1 input_2", {"input_1.npy": 9, "input_2.npy": 2}),
        ("input_1 input_2", {"input_0.npy": 9, "input_1.npy": 2}),
        ("input_1 mask", {"input_0.npy": 9, "input_1.npy": 2}),
        ("input_1 mask", {"input_1.npy": 9, "mask.npy": 2}),
        ("input_1 input_0", {"input_1.npy": 9, "input_0.npy": 2}),
        ("input_1 input_2", {"input_0.pb": (9, "input_0"), "input_1.pb": (2, "input_1")}),
        ("input_1 input_2", {"input_1.pb": (9, "input_1"), "input_2.pb": (2, "input_2")}),
        ("a b", {"input_0.pb": (2, "b"), "input_1.pb": (9, "a")}),
        ("a b", {"input_0.pb": (9, "other"), "input_1.pb": 2}),
        ("a b", {"b.npy": 2, "input_0.pb": 9}),
        ("a/b a_b", {"input_0.npy": 9, "input_1.npy": 2}),
    ],
)
def test_each_file_reaches_its_input(subtract, inputs, files):
    assert subtract(inputs, files) == 7


@pytest.mark.parametrize(
    ("inputs", "files", "command", "cause"),
    [
        ("input_1 input_2", {"input_1.npy": 9}, "run", "no file for the input 'input_2'"),
        ("input_1 input_2", {f"input_{k}.npy": k for k in range(3)}, "run", "numbered by position"),
        ("a/b a_b", {"a_b.npy": 9}, "run", "fits both"),
        ("a b", {"input_0.pb": (9, "b"), "input_1.pb": 2}, "run", "both hold the input 'b'"),
        ("a b", {"input_1.npy": 9, "input_2.npy": 2}, "optimize", "from input_0.npy"),
    ],
)
def test_a_folder_that_could_be_misread_is_refused(subtract, inputs, files, command, cause):
    assert cause in subtract(inputs, files, command, status=3)
