#!/usr/bin/env python3
"""Times graphweld beside ONNX Runtime, and OpenVINO where it is installed, and prints a Markdown table.

Each round runs every runtime once, in a fresh process, and takes its median latency. A runtime's time is that of its
fastest round, which the machine's other work has disturbed least. A speed-up is the peer's time over graphweld's.

Inputs come from test_data_set_0 beside a model. Without that folder, or with --dim, they are generated: normal
floats, and ones for the rest. Peak memory is resident memory; a peer's leaves out Python and its imports.

The exit status is 1 if a model fails, or if graphweld's outputs differ from ONNX Runtime's.
"""

import argparse
import importlib.util
import json
import multiprocessing
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

# NumPy and the runtimes are imported only in child processes: a child's peak memory starts from its parent's.

PEERS = {"onnxruntime": "ONNX Runtime", "openvino": "OpenVINO"}
Result = TypeVar("Result")


@dataclass(frozen=True)
class Sample:
    milliseconds: float
    peak_mib: float


@dataclass(frozen=True)
class Row:
    name: str
    error: float
    samples: dict[str, list[Sample]]  # By runtime, a sample a round. A peer that cannot run the model has none.

    def milliseconds(self, runtime: str) -> float:
        return min(sample.milliseconds for sample in self.samples[runtime])

    def speedup(self, peer: str) -> float:
        return self.milliseconds(peer) / self.milliseconds("graphweld")


def reporting_errors(function: Callable[..., Result], *arguments: object) -> Result:
    try:
        return function(*arguments)
    except Exception as error:  # The runtimes' own exception types cannot cross processes.
        raise RuntimeError(str(error)) from None


def in_child(function: Callable[..., Result], *arguments: object) -> Result:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(reporting_errors, function, *arguments).result()


def read_tensors(folder: Path, kind: str) -> list[Any]:
    import onnx

    count = len(list(folder.glob(f"{kind}_*.pb")))
    return [onnx.numpy_helper.to_array(onnx.load_tensor(folder / f"{kind}_{k}.pb")) for k in range(count)]


def generate_inputs(model: Path, sizes: dict[str, int], folder: Path) -> None:
    import numpy as np
    import onnx

    graph = onnx.load(model, load_external_data=False).graph
    defaults = {tensor.name for tensor in graph.initializer}
    random = np.random.default_rng(0)
    for k, value in enumerate(value for value in graph.input if value.name not in defaults):
        declared = value.type.tensor_type
        shape = [
            dim.dim_value if dim.HasField("dim_value") else sizes.get(dim.dim_param, 1) for dim in declared.shape.dim
        ]
        dtype = onnx.helper.tensor_dtype_to_np_dtype(declared.elem_type)
        array = random.standard_normal(shape).astype(dtype) if dtype.kind == "f" else np.ones(shape, dtype)
        onnx.save_tensor(onnx.numpy_helper.from_array(array, value.name), folder / f"input_{k}.pb")


def load_peer(peer: str, model: Path, inputs: list[Any], threads: int) -> Callable[[], Any]:
    library = importlib.import_module(peer)
    if peer == "openvino":
        settings = {"INFERENCE_NUM_THREADS": threads, "PERFORMANCE_HINT": "LATENCY", "INFERENCE_PRECISION_HINT": "f32"}
        core = library.Core()
        network = core.read_model(model)
        network.reshape(
            {k: list(array.shape) for k, array in enumerate(inputs)}
        )  # graphweld plans for fixed shapes too.
        request = core.compile_model(network, "CPU", settings).create_infer_request()
        return lambda: request.infer(inputs, share_outputs=True)
    options = library.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 4
    options.add_session_config_entry("session.x64quantprecision", "1")  # Or int8 sums saturate without VNNI.
    session = library.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    feed = {value.name: array for value, array in zip(session.get_inputs(), inputs, strict=True)}
    return lambda: session.run(None, feed)


def latency_ms(run: Callable[[], Any]) -> float:
    start = time.perf_counter()
    run()
    return (time.perf_counter() - start) * 1e3


def check_outputs(model: Path, data: Path, outputs: Path, threads: int) -> tuple[float, float]:
    """The largest difference from ONNX Runtime, as a share of its output's largest magnitude; and a rough latency."""
    import numpy as np

    run = load_peer("onnxruntime", model, read_tensors(data, "input"), threads)
    worst = 0.0
    for ours, theirs in zip(read_tensors(outputs, "output"), run(), strict=True):
        ours, theirs = ours.astype(np.float64), theirs.astype(np.float64)
        finite = np.isfinite(theirs)
        if ours.shape != theirs.shape or not np.array_equal(ours[~finite], theirs[~finite], equal_nan=True):
            return float("inf"), 0
        difference = np.nan_to_num(np.abs(ours[finite] - theirs[finite]), nan=np.inf).max(initial=0)
        worst = max(worst, float(difference / np.abs(theirs[finite]).max(initial=1e-30)))
    return worst, latency_ms(run)


def status_mib(field: str) -> float:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) / 1024


def time_peer(peer: str, model: Path, data: Path, threads: int, runs: int) -> Sample:
    # onnx is imported first: a peer may load the system's libstdc++, which is too old for conda-forge's onnx.
    inputs = read_tensors(data, "input")
    importlib.import_module(peer)
    before = status_mib("VmRSS")
    run = load_peer(peer, model, inputs, threads)
    for _ in range(2):
        run()
    return Sample(statistics.median(latency_ms(run) for _ in range(runs)), status_mib("VmHWM") - before)


def graphweld(binary: Path, *words: object) -> tuple[str, float]:
    """What the command prints, and its peak memory in MiB."""
    with tempfile.TemporaryFile("w+") as results, tempfile.TemporaryFile("w+") as errors:
        process = subprocess.Popen([binary, *map(str, words), "--quiet"], stdout=results, stderr=errors)
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        results.seek(0)
        errors.seek(0)
        if process.returncode:
            raise RuntimeError(errors.read() or f"graphweld ended with status {process.returncode}")
        return results.read(), usage.ru_maxrss / 1024


def measure(name: str, model: Path, options: argparse.Namespace, threads: int, scratch: Path) -> Row:
    data = model.parent / "test_data_set_0"
    if options.dim or not data.is_dir():
        data = scratch
        in_child(generate_inputs, model, dict(options.dim), data)
    common = (model, "--input-data", data, "--threads", threads)
    # Memory is that of `run`, since `bench` also fills a large buffer to measure the machine's bandwidth.
    _, peak_mib = graphweld(options.binary, "run", *common, "--output-dir", scratch / "outputs")
    error, rough_ms = in_child(check_outputs, model, data, scratch / "outputs", threads)
    if not error <= options.tolerance:
        raise RuntimeError(f"the outputs differ from ONNX Runtime's by {error:.1e}")
    runs = max(3, min(2000, int(options.seconds * 1e3 / rough_ms)))
    samples: dict[str, list[Sample]] = {runtime: [] for runtime in ["graphweld", *options.peers]}
    for _ in range(options.rounds):
        report, _ = graphweld(options.binary, "bench", *common, "--runs", runs, "--report", "-")
        samples["graphweld"].append(
            Sample(json.loads(report)["variants"][0]["performance_profile"]["median_ms"], peak_mib)
        )
        for peer in [peer for peer in options.peers if peer in samples]:
            try:
                samples[peer].append(in_child(time_peer, peer, model, data, threads, runs))
            except RuntimeError as failure:
                print(f"{name}: {PEERS[peer]}: {one_line(str(failure))}", file=sys.stderr)
                del samples[peer]
    return Row(name, error, samples)


def one_line(text: str) -> str:
    return " ".join(text.split())[:200]


def print_table(rows: list[Row], peers: list[str]) -> None:
    def line(cells: list[str]) -> None:
        print("| " + " | ".join(cells) + " |")

    runtimes = ["graphweld", *peers]
    timings = [heading for peer in peers for heading in (f"{PEERS[peer]} ms", "Speed-up")]
    line(["Model", "graphweld ms", *timings, "Peak MiB, in that order", "Difference"])
    line(["---", *["---:"] * (len(timings) + 3)])
    for row in rows:
        cells = [re.sub(r"([\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_]))", r"\\\1", one_line(row.name))]
        for runtime in runtimes:
            samples = row.samples.get(runtime)
            cells.append(f"{row.milliseconds(runtime):.4g}" if samples else "fails")
            if runtime in peers:
                cells.append(f"{row.speedup(runtime):.2f}" if samples else "")
        peaks = [
            max((sample.peak_mib for sample in row.samples.get(runtime, [])), default=None) for runtime in runtimes
        ]
        line([*cells, " / ".join("-" if peak is None else f"{peak:.0f}" for peak in peaks), f"{row.error:.0e}"])
    means = []
    for peer in peers:
        speedups = [row.speedup(peer) for row in rows if peer in row.samples]
        means += ["", f"**{statistics.geometric_mean(speedups):.2f}**" if speedups else ""]
    line(["**Geometric mean**", "", *means, "", ""])


def find_models(paths: list[Path]) -> list[tuple[str, Path]]:
    """Each with its name: its folder's if it is called model.onnx, as in ONNX's test data."""
    found = [model for path in paths for model in (sorted(path.rglob("*.onnx")) if path.is_dir() else [path])]
    return [
        (model.absolute().parent.name if model.name == "model.onnx" else model.stem, model.absolute())
        for model in found
    ]


def dimension(text: str) -> tuple[str, int]:
    name, _, size = text.rpartition("=")
    if not name:
        raise ValueError(text)
    return name, int(size)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("paths", nargs="+", type=Path, help="models, or folders with models below them")
    parser.add_argument("--threads", nargs="+", type=int, default=[1], help="a table for each count (default: 1)")
    parser.add_argument("--dim", action="append", type=dimension, default=[], metavar="NAME=SIZE", help="others are 1")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=0.5, help="of timing, per runtime and round")
    parser.add_argument("--tolerance", type=float, default=1e-3, help="of an output's largest magnitude")
    installed = [peer for peer in PEERS if importlib.util.find_spec(peer)]
    parser.add_argument("--peers", nargs="+", choices=installed, default=installed)
    built = Path(__file__).resolve().parent.parent / "build" / "graphweld"
    parser.add_argument(
        "--binary", type=Path, default=os.environ.get("GRAPHWELD", built), help="default: build/graphweld"
    )
    options = parser.parse_args()
    models = find_models(options.paths)
    if not models or options.rounds < 1 or "onnxruntime" not in installed:
        parser.error("this needs a model, at least one round, and the onnx and onnxruntime packages")

    failed = False
    for threads in options.threads:
        rows = []
        for name, model in models:
            print(f"{name} on {threads} thread(s)", file=sys.stderr)
            try:
                with tempfile.TemporaryDirectory() as scratch:
                    rows.append(measure(name, model, options, threads, Path(scratch)))
            except (RuntimeError, OSError) as failure:
                print(f"{name}: {one_line(str(failure))}", file=sys.stderr)
                failed = True
        print(f"\nThreads: {threads}\n")
        print_table(rows, options.peers)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
