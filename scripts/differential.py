"""Compares graphweld with ONNX Runtime on random graphs.

For each graph that ONNX Runtime runs, its outputs must equal those of graphweld's reference evaluation, and the
optimized graph, which may have a raised opset and a data file, must pass ONNX's full check and give those outputs too.
Where rounding decides the values, it must still load and run.

    python scripts/differential.py build/tests/random_graphs --count 20000
"""

import argparse
import subprocess
import sys
import tempfile
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import numpy_helper

Array = np.ndarray[Any, Any]

BATCH = 200
MASK_MAGNITUDE = 5e3


@dataclass
class Findings:
    compared: int = 0
    faults: list[str] = field(default_factory=list)


def read_tensors(folder: Path, kind: str) -> list[tuple[str, Array]]:
    count = len(list(folder.glob(f"{kind}_*.pb")))
    tensors = (onnx.load_tensor(folder / f"{kind}_{index}.pb") for index in range(count))
    return [(tensor.name, numpy_helper.to_array(tensor)) for tensor in tensors]


def run(path: Path, feed: dict[str, Array]) -> list[Array]:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    try:
        onnx.checker.check_model(path, full_check=True)
        return list(onnxruntime.InferenceSession(str(path), options).run(None, feed))
    except Exception as error:  # Not all of their exception types can leave the process.
        raise RuntimeError(str(error)) from None


class Runtime:
    """Runs models in a process of its own, as ONNX Runtime dies of a signal on some empty tensors."""

    def __init__(self) -> None:
        self.worker = ProcessPoolExecutor(1)

    def run(self, path: Path, feed: dict[str, Array]) -> list[Array]:
        try:
            return self.worker.submit(run, path, feed).result()
        except BrokenExecutor:
            self.worker = ProcessPoolExecutor(1)
            raise


def difference(actual: list[Array], expected: list[Array], tolerance: float) -> str:
    for index, (got, want) in enumerate(zip(actual, expected, strict=True)):
        if (got.dtype, got.shape) != (want.dtype, want.shape):
            return f"output {index} is {got.dtype}{got.shape}, not {want.dtype}{want.shape}"
        magnitudes = np.abs(want.astype(np.float64))
        slack = tolerance if want.dtype.kind == "f" else 0
        scale = magnitudes[magnitudes < MASK_MAGNITUDE].max(initial=1e-2)
        if not np.allclose(got.astype(np.float64), want.astype(np.float64), slack, slack * scale, equal_nan=True):
            return f"output {index} has other values"
    return ""


def tolerance_for(text: str) -> float:
    """By the narrowest float in the model: ONNX Runtime does not round between float16 operators."""

    return (
        1e-1
        if "bfloat16" in text or "to: int = 16" in text
        else 3e-2
        if "float16" in text or "to: int = 10" in text
        else 1e-3
    )


def check_case(folder: Path, runtime: Runtime, findings: Findings) -> None:
    feed = dict(read_tensors(folder, "input"))
    try:
        theirs = runtime.run(folder / "model.onnx", feed)
    except Exception:  # Mostly an element type that it has no kernel for.
        return
    findings.compared += 1
    text = onnx.printer.to_text(onnx.load(folder / "model.onnx"))
    tolerance = tolerance_for(text)
    ours = [array for _, array in read_tensors(folder, "output")]
    if ours and (fault := difference(ours, theirs, tolerance)):
        findings.faults.append(f"seed {folder.name}: reference: {fault}")
        return
    try:
        optimized = runtime.run(folder / "optimized.onnx", feed)
        fault = difference(optimized, theirs, tolerance) if ours else ""
    except Exception as error:  # The checker and the runtime have many exception types.
        fault = " ".join(str(error).split())
        if "is under development" in fault:
            return  # The opset was raised past the newest that this ONNX Runtime reads.
    if fault:
        findings.faults.append(f"seed {folder.name}: optimized: {fault}")


def compare(generator: Path, first: int, count: int) -> Findings:
    findings, runtime = Findings(), Runtime()
    for start in range(first, first + count, BATCH):
        with tempfile.TemporaryDirectory() as scratch:
            subprocess.run([generator, "save", str(start), str(min(BATCH, first + count - start)), scratch], check=True)
            for folder in sorted(Path(scratch).iterdir(), key=lambda path: int(path.name)):
                check_case(folder, runtime, findings)
    runtime.worker.shutdown()
    return findings


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("generator", type=Path, help="the random_graphs program")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=10000)
    options = parser.parse_args()
    findings = compare(options.generator, options.first, options.count)
    print(
        *findings.faults,
        f"{options.count} graphs, {findings.compared} compared, {len(findings.faults)} faults",
        sep="\n",
    )
    return 1 if findings.faults else 0


if __name__ == "__main__":
    sys.exit(main())
