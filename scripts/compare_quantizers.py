#!/usr/bin/env python3
"""Quantizes a model with graphweld and with each installed peer, and prints a Markdown table of what that cost.

Every result runs under ONNX Runtime on one thread, on the test samples, which should be others than those that
calibrate. Both folders hold an .npz file or a subfolder of NAME.npy files for each sample. The peers are ONNX
Runtime's own quantizers, NNCF, and onnxsim's GPTQ and SmoothQuant.

The exit status is 1 if graphweld's result cannot be made, or does not load in ONNX Runtime or OpenVINO.
"""

import argparse
import importlib.util
import logging
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

Feed = dict[str, np.ndarray]


@dataclass(frozen=True)
class Job:
    model: Path
    precision: str
    calibration: Path
    graphweld: Path

    def at_opset(self, least: int) -> onnx.ModelProto:
        model = onnx.load(self.model)
        opset = next(entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx"))
        return model if opset >= least else onnx.version_converter.convert_version(model, least)


def read_samples(folder: Path) -> list[Feed]:
    return [
        {file.stem: np.load(file) for file in path.glob("*.npy")} if path.is_dir() else dict(np.load(path))
        for path in sorted(folder.iterdir())
        if path.is_dir() or path.suffix == ".npz"
    ]


def with_graphweld(job: Job, result: Path) -> None:
    # The peers use the full range too, and open_session keeps it from saturating.
    flags = ["--precision", job.precision, "--calibration-data", str(job.calibration), "--full-range", "--no-bench"]
    subprocess.run([job.graphweld, job.model, "-o", result, "--quiet", *flags], check=True)


def with_onnxruntime(job: Job, result: Path, model: onnx.ModelProto | None = None) -> None:
    from onnxruntime import quantization

    onnx.save(model or job.at_opset(13), result)
    if job.precision == "int8":
        feeds = iter(read_samples(job.calibration))
        reader = type("Reader", (), {"get_next": lambda _: next(feeds, None)})()
        quantization.quant_pre_process(result, result, skip_symbolic_shape=True)
        unsigned = quantization.QuantType.QUInt8
        quantization.quantize_static(result, result, reader, per_channel=True, activation_type=unsigned)
    elif job.precision == "int8-dynamic":
        quantization.quantize_dynamic(result, result, ["MatMul", "Gather"], per_channel=True)
    elif job.precision == "float16":
        from onnxruntime.transformers.onnx_model import OnnxModel

        halved = OnnxModel(onnx.load(result))
        halved.convert_float_to_float16(use_symbolic_shape_infer=False, keep_io_types=True)
        halved.save_model_to_file(str(result))
    else:
        from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

        bits = 4 if job.precision == "int4" else 8
        blocks = MatMulNBitsQuantizer(onnx.load(result), bits=bits, block_size=32, is_symmetric=True, accuracy_level=4)
        blocks.process()
        blocks.model.save_model_to_file(str(result))


def with_nncf(job: Job, result: Path) -> None:
    import nncf

    if job.precision == "int8":
        onnx.save(nncf.quantize(job.at_opset(13), nncf.Dataset(read_samples(job.calibration))), result)
    elif job.precision == "int4":
        mode = nncf.CompressWeightsMode.INT4_ASYM
        onnx.save(nncf.compress_weights(job.at_opset(21), mode=mode, group_size=32), result)
    else:
        onnx.save(nncf.compress_weights(job.at_opset(21)), result)


def with_gptq(job: Job, result: Path) -> None:
    import onnxsim

    model = job.at_opset(21)
    rounded = onnxsim.quantize_weight_only_int4(model)
    onnx.save(onnxsim.apply_gptq(model, rounded, read_samples(job.calibration)), result)


def with_smoothquant(job: Job, result: Path) -> None:
    import onnxsim

    with_onnxruntime(job, result, onnxsim.apply_smoothquant(job.at_opset(13), read_samples(job.calibration)))


PRECISIONS = ("float16", "int8", "int8-dynamic", "int8-weights", "int4")
# Each with the module that it needs, and the precisions that it makes.
TOOLS: dict[str, tuple[Callable[[Job, Path], None], str, tuple[str, ...]]] = {
    "graphweld": (with_graphweld, "onnx", PRECISIONS),
    "ONNX Runtime": (with_onnxruntime, "onnxruntime", PRECISIONS),
    "NNCF": (with_nncf, "nncf", ("int8", "int8-weights", "int4")),
    "onnxsim GPTQ": (with_gptq, "onnxsim", ("int4",)),
    "onnxsim SmoothQuant": (with_smoothquant, "onnxsim", ("int8", "int8-dynamic")),
}


def open_session(path: Path) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    options.add_session_config_entry("session.x64quantprecision", "1")
    return onnxruntime.InferenceSession(str(path), options)


def first_outputs(session: onnxruntime.InferenceSession, feeds: list[Feed]) -> list[np.ndarray]:
    return [session.run([session.get_outputs()[0].name], feed)[0].astype(np.float64) for feed in feeds]


def log_probabilities(scores: np.ndarray) -> np.ndarray:
    if scores.min() >= 0 and np.allclose(scores.sum(-1), 1, atol=0.1):
        scores = np.log(scores + 1e-4)
    shifted = scores - scores.max(-1, keepdims=True)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(-1, keepdims=True)))


def task_figures(task: str, got: np.ndarray, want: np.ndarray, feed: Feed) -> tuple[float, float]:
    """The distance from the float model on one sample, and the task's own measure."""
    if task == "embeddings":
        cosine = ((got * want).sum(-1) / np.linalg.norm(got, axis=-1) / np.linalg.norm(want, axis=-1)).mean()
        return 1 - cosine, cosine
    ours, theirs = log_probabilities(got), log_probabilities(want)
    divergence = (np.exp(theirs) * (theirs - ours)).sum(-1).mean()
    if task == "classes":
        return divergence, (got.argmax(-1) == want.argmax(-1)).mean()
    return divergence, -np.take_along_axis(ours[:, :-1], feed["input_ids"][:, 1:, None], -1).mean()


def speed_up(before: onnxruntime.InferenceSession, after: onnxruntime.InferenceSession, feed: Feed) -> float:
    def seconds(session: onnxruntime.InferenceSession) -> float:
        start = time.perf_counter()
        session.run(None, feed)
        return time.perf_counter() - start

    return statistics.median(seconds(before) / seconds(after) for _ in range(15))


def loads_in_openvino(path: Path) -> str:
    if not importlib.util.find_spec("openvino"):
        return "-"
    import openvino

    try:
        openvino.Core().compile_model(path, "CPU")
    except RuntimeError:
        return "no"
    return "yes"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("--precision", choices=PRECISIONS, required=True)
    parser.add_argument("--calibration-data", type=Path, required=True)
    parser.add_argument("--test-data", type=Path, required=True)
    parser.add_argument(
        "--task", choices=["classes", "embeddings", "text"], default="classes", help="text needs input_ids"
    )
    parser.add_argument("--tools", nargs="+", choices=TOOLS, default=list(TOOLS))
    parser.add_argument("--graphweld", type=Path, default=Path(__file__).parent.parent / "build" / "graphweld")
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)  # The peers log each node.
    job = Job(arguments.model, arguments.precision, arguments.calibration_data, arguments.graphweld)
    tests, original = read_samples(arguments.test_data), open_session(job.model)
    truth = first_outputs(original, tests)

    def cells(path: Path) -> list[str]:
        session = open_session(path)
        samples = zip(first_outputs(session, tests), truth, tests, strict=True)
        distance, measure = np.mean([task_figures(arguments.task, *sample) for sample in samples], axis=0)
        size = sum(file.stat().st_size for file in path.parent.glob(path.name + "*")) / 2**20
        measure = np.exp(measure) if arguments.task == "text" else measure
        speed = speed_up(original, session, tests[0])
        return [f"{abs(distance):.2e}", f"{measure:.4f}", f"{size:.2f}", f"{speed:.2f}", loads_in_openvino(path)]

    own_measure = {"classes": "Same top class", "embeddings": "Cosine", "text": "Perplexity"}[arguments.task]
    rows = [["Tool", "Distance", own_measure, "MiB", "Speed-up", "Loads in OpenVINO", "Seconds"], ["---"] * 7]
    rows.append(["float32", *cells(job.model), "-"])
    failed = False
    for name in arguments.tools:
        quantize, module, precisions = TOOLS[name]
        if job.precision not in precisions or not importlib.util.find_spec(module):
            continue
        with tempfile.TemporaryDirectory() as folder:
            result, start = Path(folder) / "result.onnx", time.perf_counter()
            try:
                quantize(job, result)
                seconds = time.perf_counter() - start
                rows.append([name, *cells(result), f"{seconds:.0f}"])
            except Exception as error:  # Each tool has exceptions of its own.
                rows.append([name, f"failed: {str(error).splitlines()[:1]}", *["no"] * 5])
        failed |= name == "graphweld" and "no" in rows[-1]
    print("\n".join(f"| {' | '.join(row)} |" for row in rows))
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
