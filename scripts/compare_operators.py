"""Compares graphweld with ONNX Runtime on every operator, at each of its versions, over random attributes.

Many nodes of one operator share a model, which is optimized in four ways: with constant operands, so that the nodes
fold; with the first operand an input of fixed shape, or of open shape; and raised to a later opset. Each result must
pass ONNX's full check, and give the original's values and shapes under ONNX Runtime.

    python scripts/compare_operators.py build/graphweld --count 200 Resize MaxPool
"""

import argparse
import importlib
import json
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper
from operator_cases import RECIPES, Array, Case, Draw

importlib.import_module("layer_cases")

FIRST_OPSET, LAST_OPSET = 7, 27
WAYS = ("folded", "fixed", "open", "raised")
NO_BUDGET = {"version": 1, "options": {"fold_allowance_bytes": 1 << 30}}


@dataclass
class Sample:
    """A node that ONNX Runtime runs, and what it gives."""

    name: str
    op: str
    case: Case
    expected: list[Array] = field(default_factory=list)

    def __str__(self) -> str:
        def show(x: Array | None) -> str:
            return "-" if x is None else f"{x.dtype}{list(x.shape)}" + (str(x.ravel().tolist()) if x.size <= 8 else "")

        return f"{self.name} {self.case.attributes} {' '.join(map(show, self.case.inputs))}"


@dataclass
class Findings:
    nodes: int = 0
    folded: int = 0
    faults: list[str] = field(default_factory=list)


def declare(name: str, like: Array, shape: list[int | str | None]) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(like.dtype), shape)


def build(samples: list[Sample], opset: int, way: str) -> tuple[onnx.ModelProto, dict[str, Array]]:
    """A model with each sample's results and their shapes as outputs, and its feed."""
    graph, feed = onnx.GraphProto(name="operators"), {}
    for sample in samples:
        inputs = ["" if x is None else f"{sample.name}_x{i}" for i, x in enumerate(sample.case.inputs)]
        for name, x in zip(inputs, sample.case.inputs, strict=True):
            if x is not None and name == inputs[0] and way != "folded":
                shape = [f"{name}_{axis}" if way == "open" and size else size for axis, size in enumerate(x.shape)]
                graph.input.append(declare(name, x, list(shape)))
                feed[name] = x
            elif x is not None:
                graph.initializer.append(numpy_helper.from_array(x, name))
        outputs = [f"{sample.name}_y{i}" for i in range(sample.case.outputs)]
        node = graph.node.add(op_type=sample.op, input=inputs, output=outputs)
        for name, value in sample.case.attributes.items():
            kind = onnx.AttributeProto.INTS if value == [] else None
            node.attribute.append(helper.make_attribute(name, value, attr_type=kind))
        if not sample.expected:
            graph.output.extend(onnx.ValueInfoProto(name=name) for name in outputs)
        for name, y in zip(outputs, sample.expected, strict=False):
            graph.node.add(op_type="Shape", input=[name], output=[f"{name}_shape"])
            graph.output.append(declare(name, y, [None] * y.ndim))
            graph.output.append(helper.make_tensor_value_info(f"{name}_shape", onnx.TensorProto.INT64, [None]))
    return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", opset)]), feed


def run(model: onnx.ModelProto, feed: dict[str, Array]) -> list[Array]:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    return list(onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feed))


def outputs_of(sample: Sample, opset: int) -> list[Array]:
    """Empty where ONNX's checker or ONNX Runtime refuses the node."""
    try:
        sample.expected = run(*build([sample], opset, "fixed"))
        onnx.checker.check_model(build([sample], opset, "folded")[0], full_check=True)
    except Exception:  # The checker and the runtime have many exception types.
        return []
    return sample.expected


def newest_opset() -> int:
    """The newest that both graphweld and this ONNX Runtime read."""
    probe = Case([np.zeros(1, np.float32)])
    return next(opset for opset in range(LAST_OPSET, 0, -1) if outputs_of(Sample("probe", "Relu", probe), opset))


def difference(got: Array, want: Array, sample: Sample) -> str:
    if (got.dtype, got.shape) != (want.dtype, want.shape):
        return f"{got.dtype}{list(got.shape)}, not {want.dtype}{list(want.shape)}"
    wrong = got != want
    if want.dtype.kind == "f":
        is_narrow = any(x is not None and x.dtype == np.float16 for x in sample.case.inputs)
        tolerance = 1e-2 if is_narrow else 1e-4
        scale = min(float(np.abs(want[np.isfinite(want)]).max(initial=1)), 100)
        wrong = ~np.isclose(got.astype(float), want.astype(float), tolerance, tolerance * scale, equal_nan=True)
    return f"{got[wrong][:3].tolist()}, not {want[wrong][:3].tolist()}" if np.any(wrong) else ""


class CannotRaise(Exception):
    """graphweld names an operator that stops the opset, or that ONNX Runtime lacks at the new one."""


@dataclass
class Comparison:
    binary: Path
    folder: Path
    findings: Findings = field(default_factory=Findings)
    unfolded: set[str] = field(default_factory=set)

    def optimize(self, model: onnx.ModelProto, raised_to: int) -> onnx.ModelProto:
        onnx.save(model, self.folder / "in.onnx")
        (self.folder / "pipeline.json").write_text(json.dumps(NO_BUDGET))
        command = [str(self.binary.resolve()), "in.onnx", "-o", "out.onnx", "--no-verify", "--no-bench"]
        command += ["--config", "pipeline.json", *(["--opset", str(raised_to)] if raised_to else [])]
        done = subprocess.run(command, cwd=self.folder, capture_output=True, text=True)
        if "cannot be raised" in done.stderr or "ONNX Runtime has no" in done.stderr:
            raise CannotRaise(done.stderr)
        if done.returncode != 0:
            raise RuntimeError(f"exit {done.returncode}: {done.stderr}")
        return onnx.load(self.folder / "out.onnx")

    def faults(self, samples: list[Sample], opset: int, way: str, raised_to: int) -> Iterator[tuple[Sample, str]]:
        model, feed = build(samples, opset, way)
        try:
            result = self.optimize(model, raised_to)
            onnx.checker.check_model(result, full_check=True)
            outputs = iter(run(result, feed))
        except CannotRaise as reason:
            rest = [sample for sample in samples if not re.search(rf"(has no |'){sample.op}\b", str(reason))]
            if 0 < len(rest) < len(samples):
                yield from self.faults(rest, opset, way, raised_to)
            return
        except Exception as error:  # One node spoils the model for all; halving finds it.
            if len(samples) == 1:
                yield samples[0], " ".join(str(error).split())[-240:]
                return
            for half in (samples[: len(samples) // 2], samples[len(samples) // 2 :]):
                if found := next(self.faults(half, opset, way, raised_to), None):
                    yield found
                    return
            yield samples[0], f"together with others: {error}"
            return
        if way == "folded":
            kept = {
                name.split("_y")[0] for node in result.graph.node if node.op_type in RECIPES for name in node.output
            }
            self.unfolded |= kept
            self.findings.folded += len(samples) - len(kept)
        for sample in samples:
            wanted = [each for y in sample.expected for each in (y, np.array(y.shape, np.int64))]
            differences = [difference(next(outputs), want, sample) for want in wanted]
            # ONNX Runtime's own answer to a disputed node may change with the opset.
            if any(differences) and not (raised_to and sample.name in self.unfolded):
                yield sample, next(f"output {i // 2} is {text}" for i, text in enumerate(differences) if text)

    def check(self, samples: list[Sample], opset: int, newest: int) -> None:
        self.findings.nodes += len(samples)
        reported = set()
        for way in WAYS:
            for sample, fault in self.faults(samples, opset, way, newest if way == "raised" else 0):
                if sample.name not in reported:
                    reported.add(sample.name)
                    self.findings.faults.append(f"{way}: {sample}: {fault}")


def draw_samples(operators: list[str], count: int, seed: int, newest: int) -> dict[int, list[Sample]]:
    """By opset."""
    samples: dict[int, list[Sample]] = {}
    worker = ProcessPoolExecutor(1)  # ONNX Runtime dies of a signal on some nodes.
    for op in operators:
        opsets = [opset for opset in range(FIRST_OPSET, newest + 1) if onnx.defs.has(op, opset)]
        versions = {onnx.defs.get_schema(op, opset).since_version: opset for opset in reversed(opsets)}
        for index in range(count if versions else 0):
            opset = list(versions.values())[index % len(versions)]
            draw = Draw(f"{op} {seed} {index}", onnx.defs.get_schema(op, opset))
            sample = Sample(f"{op}_{opset}_{index}", op, RECIPES[op](draw))
            try:
                sample.expected = worker.submit(outputs_of, sample, opset).result()
            except BrokenExecutor:
                worker = ProcessPoolExecutor(1)
            if sample.expected:
                samples.setdefault(opset, []).append(sample)
    worker.shutdown()
    return samples


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("binary", type=Path, help="the graphweld program")
    parser.add_argument("operators", nargs="*", default=sorted(RECIPES), help="all of them, if none is named")
    parser.add_argument("--count", type=int, default=200, help="the nodes that are drawn of each operator")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_intermixed_args()
    onnxruntime.set_default_logger_severity(4)
    newest = newest_opset()
    with tempfile.TemporaryDirectory() as folder, np.errstate(all="ignore"):
        comparison = Comparison(options.binary, Path(folder))
        for opset, samples in draw_samples(options.operators, options.count, options.seed, newest).items():
            for start in range(0, len(samples), 400):
                comparison.check(samples[start : start + 400], opset, newest)
    found = comparison.findings
    print(*sorted(found.faults), f"{found.nodes} nodes, {found.folded} folded, {len(found.faults)} faults", sep="\n")
    return 1 if found.faults else 0


if __name__ == "__main__":
    sys.exit(main())
