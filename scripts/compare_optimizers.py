#!/usr/bin/env python3
"""Counts the operators that graphweld and each installed peer leave in a folder of models; prints a Markdown table.

A result counts only if it passes ONNX's checker, holds no operator from a domain that the original lacks, and gives
the original's outputs under ONNX Runtime. Inputs come from test_data_set_0 beside a model. Without that folder they
are generated: normal floats, and ones for the rest, with each open dimension at --size.

With --speed the table has instead how many times as fast as the original each result runs on one thread, under
ONNX Runtime and, where it is installed, OpenVINO. Each figure is the median over rounds in which all run in turn.
A result also "fails" where the original does under that runtime.

The exit status is 1 if one of graphweld's results does not count.
"""

import argparse
import importlib.metadata
import importlib.util
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.inliner
import onnxruntime
from compare_runtimes import PEERS as RUNTIMES
from compare_runtimes import load_peer

# Each runs in a process of its own, with the model in `a` and the result's path in `b`.
PEERS = {
    "onnxsim": "import onnx, onnxsim; onnx.save(onnxsim.simplify(a)[0], b)",
    "onnxslim": "import onnxslim; onnxslim.slim(a, b)",
    "onnxscript": "import onnx_ir as ir, onnxscript.optimizer as o; ir.save(o.optimize(ir.load(a)), b)",
    # The basic level is the last that writes standard operators only.
    "onnxruntime": "import onnxruntime as r; o = r.SessionOptions(); o.optimized_model_filepath = b; "
    "o.graph_optimization_level = r.GraphOptimizationLevel.ORT_ENABLE_BASIC; r.InferenceSession(a, o)",
}
TOLERANCE = 1e-3  # Of an output's largest magnitude; ten times that in half precision.
TIME_LIMIT_SECONDS = 600
LEAST_ROUNDS, LEAST_SECONDS = 5, 1.0  # Of timing one model under one runtime.
Feed = dict[str, Any]


def nodes_in(graph: onnx.GraphProto) -> Iterator[onnx.NodeProto]:
    for node in graph.node:
        if node.op_type != "Constant":
            yield node
        for attribute in node.attribute:
            yield from nodes_in(attribute.g)


def domains_of_operators(path: Path) -> list[str]:
    model = onnx.inliner.inline_local_functions(onnx.load(path, load_external_data=False))
    return [node.domain for node in nodes_in(model.graph)]


def make_feed(path: Path, size: int) -> Feed:
    graph = onnx.load(path, load_external_data=False).graph
    defaults = {tensor.name for tensor in graph.initializer}
    random = np.random.default_rng(0)
    feed: Feed = {}
    for index, value in enumerate(value for value in graph.input if value.name not in defaults):
        stored = path.parent / "test_data_set_0" / f"input_{index}.pb"
        if stored.exists():
            feed[value.name] = onnx.numpy_helper.to_array(onnx.load_tensor(stored))
            continue
        dtype = onnx.helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type)
        shape = [dim.dim_value if dim.dim_value > 0 else size for dim in value.type.tensor_type.shape.dim]
        feed[value.name] = np.asarray(random.standard_normal(shape) if dtype.kind == "f" else np.ones(shape), dtype)
    return feed


def outputs(path: Path, feed: Feed) -> list[Any]:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    return list(onnxruntime.InferenceSession(str(path), options).run(None, feed))


def agree(actual: Any, expected: Any) -> bool:
    if actual.shape != expected.shape or expected.dtype.kind != "f":
        return bool(np.array_equal(actual, expected))
    scale = float(np.abs(expected[np.isfinite(expected)]).max(initial=0))
    tolerance = TOLERANCE * (10 if expected.dtype.itemsize < 4 else 1)
    return bool(np.allclose(actual, expected, rtol=0, atol=tolerance * scale, equal_nan=True))


def count_results(model: Path, commands: list[list[str]], size: int) -> list[int | None]:
    """Runs each command with the model and a new file as its last arguments. None for a result that fails."""
    feed = make_feed(model, size)
    expected, known = outputs(model, feed), {"", *domains_of_operators(model)}
    counts: list[int | None] = []
    for command in commands:
        with tempfile.TemporaryDirectory() as folder:
            result = Path(folder) / "result.onnx"
            try:
                subprocess.run([*command, model, result], check=True, capture_output=True, timeout=TIME_LIMIT_SECONDS)
                onnx.checker.check_model(result, full_check=True)
                domains, pairs = domains_of_operators(result), zip(outputs(result, feed), expected, strict=True)
                right = known.issuperset(domains) and all(agree(*pair) for pair in pairs)
                counts.append(len(domains) if right else None)
            except Exception as error:  # The checker and the runtime each have several exception types.
                print(f"{model}: {str(error)[:300]}", file=sys.stderr)
                counts.append(None)
    return counts


def write_result(command: list[str], model: Path, result: Path) -> Path | None:
    done = subprocess.run([*command, model, result], capture_output=True, timeout=TIME_LIMIT_SECONDS)
    return None if done.returncode else result


def checked_runner(runtime: str, path: Path | None, feed: Feed, expected: list[Any]) -> Callable[[], Any] | None:
    """None for a model that is missing, does not run or gives other outputs."""
    if path is None:
        return None
    try:
        run = load_peer(runtime, path, list(feed.values()), threads=1)
        results = run()
        return run if all(agree(results[index], value) for index, value in enumerate(expected)) else None
    except Exception as error:  # The runtimes each have several exception types.
        print(f"{path} under {runtime}: {str(error)[:300]}", file=sys.stderr)
        return None


def speedups(runners: list[Callable[[], Any] | None]) -> list[float | None]:
    """Of each but the first over the first. Processor time leaves out what other programs take meanwhile."""
    if runners[0] is None:
        return [None] * (len(runners) - 1)
    seconds: list[list[float]] = [[] for _ in runners]
    deadline = time.process_time() + LEAST_SECONDS
    while len(seconds[0]) < LEAST_ROUNDS or time.process_time() < deadline:
        for run, times in zip(runners, seconds, strict=True):
            if run:
                start = time.process_time()
                run()
                times.append(time.process_time() - start)
    return [statistics.median(np.divide(seconds[0], times)) if times else None for times in seconds[1:]]


def print_row(*cells: object) -> None:
    print("|", " | ".join("fails" if cell is None else str(cell) for cell in cells), "|", flush=True)


def name_of(model: Path) -> str:
    return (model.parent.name if model.stem == "model" else model.stem).replace("|", "\\|")


def mean_text(ratios: list[float]) -> str:
    return f"{statistics.geometric_mean(ratios):.2f}" if ratios else ""


def print_counts(models: list[Path], peers: dict[str, list[str]], ours: list[str], opset: str, size: int) -> bool:
    """Returns whether all of graphweld's results count."""
    commands = [*peers.values(), ours, [*ours, "--opset", opset]]
    titles = [f"{peer} {importlib.metadata.version(peer)}" for peer in peers]
    print_row("Model", "Original", *titles, "graphweld", f"with `--opset {opset}`")
    print_row("---", *["---:"] * (len(commands) + 1))
    ratios: list[list[float]] = [[], []]
    failed = False
    for model in models:
        original = len(domains_of_operators(model))
        counts = count_results(model, commands, size)
        print_row(name_of(model), original, *counts)
        best = min(count for count in [original, *counts[:-2]] if count is not None)
        for column, count in zip(ratios, counts[-2:], strict=True):
            failed |= count is None
            if count and best:
                column.append(count / best)
    print_row("Over the best peer, geometric mean", *[""] * (len(peers) + 1), *map(mean_text, ratios))
    return not failed


def print_speeds(models: list[Path], peers: dict[str, list[str]], ours: list[str], size: int) -> bool:
    """Returns whether all of graphweld's results run under ONNX Runtime."""
    commands = {**peers, "graphweld": ours}
    tools = {"onnxruntime": list(commands)}
    if importlib.util.find_spec("openvino"):
        commands["`--preset openvino`"] = [*ours, "--preset", "openvino"]
        tools["openvino"] = list(commands)
    columns: dict[tuple[str, str], list[float]] = {(runtime, tool): [] for runtime in tools for tool in tools[runtime]}
    print_row("Model", *(f"{RUNTIMES[runtime]}: {tool}" for runtime, tool in columns))
    print_row("---", *["---:"] * len(columns))
    for model in models:
        feed = make_feed(model, size)
        expected, row = outputs(model, feed), []
        with tempfile.TemporaryDirectory() as folder:
            paths = {
                tool: write_result(command, model, Path(folder) / f"{index}.onnx")
                for index, (tool, command) in enumerate(commands.items())
            }
            for runtime, names in tools.items():
                files = [model, *(paths[name] for name in names)]
                row += speedups([checked_runner(runtime, path, feed, expected) for path in files])
        print_row(name_of(model), *(ratio and f"{ratio:.2f}" for ratio in row))
        for column, ratio in zip(columns.values(), row, strict=True):
            column += [ratio] if ratio else []
    print_row("Geometric mean", *map(mean_text, columns.values()))
    return len(columns["onnxruntime", "graphweld"]) == len(models)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folders", type=Path, nargs="+", help="searched for *.onnx at any depth")
    parser.add_argument("--graphweld", default="build/graphweld", help="the program (default: %(default)s)")
    parser.add_argument("--peers", nargs="*", choices=PEERS, help="default: those that are installed")
    parser.add_argument("--opset", default="23", help="for graphweld's second column (default: %(default)s)")
    parser.add_argument("--size", type=int, default=32, help="of open dimensions (default: %(default)s)")
    parser.add_argument("--speed", action="store_true", help="time the results instead of counting their operators")
    options = parser.parse_args()
    installed = [peer for peer in PEERS if importlib.util.find_spec(peer)]
    models = sorted(model for folder in options.folders for model in folder.rglob("*.onnx"))
    if not models:
        parser.error("there is no .onnx file below these folders")
    peers = {
        peer: [sys.executable, "-c", f"import sys; a, b = sys.argv[1:]; {PEERS[peer]}"]
        for peer in (installed if options.peers is None else options.peers)
    }
    ours = [options.graphweld, "--no-verify", "--no-bench"]
    if options.speed:
        return int(not print_speeds(models, peers, ours, options.size))
    return int(not print_counts(models, peers, ours, options.opset, options.size))


if __name__ == "__main__":
    sys.exit(main())
