"""Writes the fuzzer's first inputs, a folder for each format: make_seeds.py GRAPHWELD FOLDER"""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx

ROOT = Path(__file__).resolve().parents[3]
NODE_TESTS = Path(onnx.__file__).parent / "backend" / "test" / "data" / "node"


def with_constant_inputs(test: Path) -> onnx.ModelProto:
    """Such a model is folded, so its mutations reach the kernels."""
    model = onnx.load(test / "model.onnx")
    for index, declared in enumerate(model.graph.input):
        if declared.type.HasField("tensor_type"):
            model.graph.initializer.append(onnx.load_tensor(test / "test_data_set_0" / f"input_{index}.pb"))
    del model.graph.input[: len(model.graph.initializer)]
    return model


def main(graphweld: str, folder: Path) -> None:
    for name in ("onnx", "json", "onnxtxt", "rules", "npy"):
        (folder / name).mkdir(parents=True, exist_ok=True)
    by_operator = {}
    for test in sorted(NODE_TESTS.iterdir()):
        model = with_constant_inputs(test)
        if len(model.graph.node) == 1 and model.ByteSize() < 4096:
            (folder / "onnx" / f"{test.name}.onnx").write_bytes(model.SerializeToString())
            by_operator[model.graph.node[0].op_type] = folder / "onnx" / f"{test.name}.onnx"
    stored = [
        *ROOT.glob("samples/*.onnxtxt"),
        *ROOT.glob("tests/fuzz/regressions/*"),
        ROOT / "samples" / "classifier.json",
    ]
    for source in [*by_operator.values(), *stored]:
        for name in ("onnx", "json", "onnxtxt"):
            subprocess.run(
                [graphweld, "convert", source, "-o", folder / name / f"{source.stem}.{name}"], capture_output=True
            )
    for source in ROOT.glob("lib/passes/rules/*.rules"):
        text = source.read_text()
        patterns = "".join(re.findall(r"^pattern .*\n(?: .*\n)*", text, re.MULTILINE))
        for name, rest in re.findall(r"^rule (\w+)(.*?^})", text, re.MULTILINE | re.DOTALL):
            (folder / "rules" / name).write_text(f"version 1\n{patterns}rule my_{name}{rest}\n")
    for index, dtype in enumerate(("<f4", ">i8", "?", ">c8")):
        np.save(folder / "npy" / str(index), np.ones((2, 3), dtype, order="F" if index % 2 else "C"))


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
