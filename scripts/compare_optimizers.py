#!/usr/bin/env python3
"""Counts the operators that graphweld and each installed peer leave in a folder of models; prints a Markdown table.

A result counts only if it passes ONNX's checker, holds no operator from a domain that the original lacks, and gives
the original's outputs under ONNX Runtime. Inputs come from test_data_set_0 beside a model. Without that folder they
are generated: normal floats, and ones for the rest, with each open dimension at --size.

The exit status is 1 if one of graphweld's results does not count.
"""

import argparse
import importlib.metadata
import importlib.util
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.inliner
import onnxruntime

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


def print_row(*cells: object) -> None:
    print("|", " | ".join("fails" if cell is None else str(cell) for cell in cells), "|", flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, help="searched for *.onnx at any depth")
    parser.add_argument("--graphweld", default="build/graphweld", help="the program (default: %(default)s)")
    parser.add_argument("--peers", nargs="+", choices=PEERS, help="default: those that are installed")
    parser.add_argument("--opset", default="23", help="for graphweld's second column (default: %(default)s)")
    parser.add_argument("--size", type=int, default=32, help="of open dimensions (default: %(default)s)")
    options = parser.parse_args()
    peers = options.peers or [peer for peer in PEERS if importlib.util.find_spec(peer)]
    models = sorted(options.folder.rglob("*.onnx"))
    if not models:
        parser.error(f"there is no .onnx file below {options.folder}")
    ours = [options.graphweld, "--no-verify", "--no-bench"]
    commands = [[sys.executable, "-c", f"import sys; a, b = sys.argv[1:]; {PEERS[peer]}"] for peer in peers]
    commands += [ours, [*ours, "--opset", options.opset]]

    titles = [f"{peer} {importlib.metadata.version(peer)}" for peer in peers]
    print_row("Model", "Original", *titles, "graphweld", f"with `--opset {options.opset}`")
    print_row("---", *["---:"] * (len(commands) + 1))
    ratios: list[list[float]] = [[], []]
    failed = False
    for model in models:
        original = len(domains_of_operators(model))
        counts = count_results(model, commands, options.size)
        name = model.parent.name if model.stem == "model" else model.stem
        print_row(name.replace("|", "\\|"), original, *counts)
        best = min(count for count in [original, *counts[:-2]] if count is not None)
        for column, count in zip(ratios, counts[-2:], strict=True):
            failed |= count is None
            if count and best:
                column.append(count / best)
    means = [f"{statistics.geometric_mean(column):.2f}" if column else "" for column in ratios]
    print_row("Over the best peer, geometric mean", *[""] * (len(peers) + 1), *means)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
