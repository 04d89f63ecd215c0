"""Models of one node, and running them in graphweld, for tests that compare operators with ONNX Runtime."""

import zlib
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper


class Fed:
    """An operand that is an input of the model. Its `open` axes get names. Other operands are constants."""

    def __init__(self, array: Any, *open_axes: str | None) -> None:
        self.array = np.asarray(array)
        self.shape = [name or size for name, size in zip([*open_axes, *[None] * 8], self.array.shape, strict=False)]


class Case:
    def __init__(self, op: str, *operands: Any, outputs: str = "y", **attributes: Any) -> None:
        """`outputs` lists names, with "-" for one that is left out."""
        self.op, self.operands, self.attributes = op, operands, attributes
        self.outputs = [name.strip("-") for name in outputs.split()]
        self.feed = {f"x{i}": operand.array for i, operand in enumerate(operands) if isinstance(operand, Fed)}

    def model(self, domain: str, version: int, opset: int = 17) -> onnx.ModelProto:
        names, inputs, constants = [], [], []
        for i, operand in enumerate(self.operands):
            names.append("" if operand is None else f"x{i}")
            if isinstance(operand, Fed):
                kind = helper.np_dtype_to_tensor_dtype(operand.array.dtype)
                inputs.append(helper.make_tensor_value_info(names[-1], kind, operand.shape))
            elif operand is not None:
                constants.append(numpy_helper.from_array(np.asarray(operand), names[-1]))
        node = helper.make_node(self.op, names, self.outputs, "subject", domain=domain, **self.attributes)
        outputs = [onnx.ValueInfoProto(name=name) for name in self.outputs if name]
        imports = [helper.make_opsetid(*entry) for entry in {"": opset, domain: version}.items()]
        graph = helper.make_graph([node], "g", inputs, outputs, constants)
        return helper.make_model(graph, ir_version=10, opset_imports=imports)


def floats(*shape: int, seed: int = 0) -> np.ndarray:
    return np.random.default_rng([seed, zlib.crc32(repr(shape).encode())]).normal(size=shape).astype(np.float32)


def integers(kind: Any, *shape: int, seed: int = 0, most: int | None = None) -> np.ndarray:
    low, high = (np.iinfo(kind).min, np.iinfo(kind).max) if most is None else (0, most)
    return np.random.default_rng([seed, *shape]).integers(low, high, shape, kind, endpoint=True)


def save_feed(feed: dict[str, np.ndarray], folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    for index, (name, array) in enumerate(feed.items()):
        onnx.save_tensor(numpy_helper.from_array(array, name), folder / f"input_{index}.pb")


def run_in_graphweld(graphweld: Any, path: Path, feed: dict[str, np.ndarray]) -> list[np.ndarray]:
    save_feed(feed, path.parent / "data")
    graphweld("run", path, "--input-data", "data", "--output-dir", "out")
    files = [path.parent / "out" / f"output_{index}.pb" for index in range(len(onnx.load(path).graph.output))]
    return [numpy_helper.to_array(onnx.load_tensor(file)) for file in files]


def assert_agree(actual: list[np.ndarray], expected: list[np.ndarray], tolerance: float = 1e-4) -> None:
    """Bytes may be one step apart, at a few elements, as they are rounded from floats."""
    for got, want in zip(actual, expected, strict=True):
        assert (got.dtype, got.shape) == (want.dtype, want.shape)
        if want.dtype.kind == "f":
            np.testing.assert_allclose(got, want, 0, tolerance * max(1, np.nanmax(np.abs(want), initial=0)))
        elif want.dtype in (np.int8, np.uint8):
            steps = np.abs(got.astype(int) - want)
            assert steps.max() <= 1 and steps.mean() < 0.1
        else:
            np.testing.assert_array_equal(got, want)
