#!/usr/bin/env python3
"""Measures how much of what is wrong verification catches, on models with real samples; prints a Markdown table.

Four kinds of mutant are made of each model: wrong rules, which the main job must leave out; and single wrong nodes,
damaged weights and wrong scales or zero points, which `verify` must fail. graphweld gets no flag that helps and never
sees the samples. A mutant counts if, under ONNX Runtime and on the samples, it moves an output by more than rounding
does. The model itself must pass both checks.

Samples are the folders of NAME.npy files below the model's own folder. Without any, inputs are generated.
The exit status is 1 on a false alarm, or if fewer than --goal of the mutants that count are caught.

    scripts/mutate.py models/*/model.onnx --count 40
"""

import argparse
import json
import random
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from compare_optimizers import Feed, make_feed
from onnx import numpy_helper

Array = np.ndarray[Any, Any]

ROUNDING = 1e-4  # Of an output's largest magnitude.
MOST_SAMPLES = 3
KINDS = {"rules": "Wrong rules", "nodes": "Wrong nodes", "weights": "Damaged weights", "scales": "Wrong scales"}

# Pattern, condition and replacement. Each replacement reads `x` through an Identity, so that it does not match again.
WRONG_RULES = {
    "dropped upper bound": ("Clip(x, const low, const high)", "", "Max(X, low)"),
    "dropped lower bound": ("Clip(x, const low, const high)", "", "Min(X, high)"),
    "dropped Relu": ("Relu(x)", "", "X"),
    "Relu capped at 6": ("Relu(x)", "", "Min(Relu(X), 6)"),
    "capped probability": ("Sigmoid(x)", "", "Sigmoid(Min(X, 0))"),
    "dropped epsilon": ("Sqrt(Add(x, const e))", "", "Sqrt(X)"),
    "epsilon outside the root": ("Sqrt(Add(x, const e))", "", "Add(Sqrt(X), e)"),
    "dropped epsilon of a layer norm": ("LayerNormalization<...>(x, g, b)", "", "y<epsilon = 0.0>(X, g, b)"),
    "dropped epsilon of a batch norm": (
        "BatchNormalization<...>(x, g, b, m, v)",
        "",
        "y<epsilon = 0.0>(X, g, b, m, v)",
    ),
    "swapped gain and shift": ("LayerNormalization<...>(x, g, b)", "", "y(X, b, g)"),
    "swapped axis of a Softmax": ("Softmax<...>(x)", "rank(x) > 2", "Softmax<axis = -2>(X)"),
    "swapped operands of a Sub": ("Sub(x, b)", "is_float(x), not b is Identity(_)", "Sub(Identity(b), X)"),
    "swapped parts of a Concat": ("Concat<...>(x, b)", "is_float(x), not b is Identity(_)", "y(Identity(b), X)"),
    "factor off by 1%": ("Mul(x, const k)", "is_float(x)", "Mul(X, k * 1.01)"),
    "divisor off by 1%": ("Div(x, const k)", "is_float(x)", "Div(X, k * 1.01)"),
    "addend off by 1%": ("Add(x, const k)", "is_float(x)", "Add(X, k * 1.01)"),
    "filter off by 1%": ("Conv<...>(x, const w, b?)", "", "y(X, w * 1.01, b)"),
    "dropped bias": ("Conv<...>(x, const w, const b)", "", "y(X, w)"),
    "matrix off by 1%": ("MatMul(x, const w)", "", "MatMul(X, w * 1.01)"),
    "tanh for erf": ("Erf(x)", "", "Tanh(Mul(X, 1.2))"),
    "maximum for mean": ("GlobalAveragePool(x)", "", "GlobalMaxPool(X)"),
}

# The inputs that are scales or zero points.
PARAMETER_SLOTS = {
    "QuantizeLinear": (1, 2),
    "DequantizeLinear": (1, 2),
    "MatMulInteger": (2, 3),
    "ConvInteger": (2, 3),
    "MatMulNBits": (2, 3),
    **dict.fromkeys(("QLinearConv", "QLinearMatMul", "QLinearAdd", "QLinearMul"), (1, 2, 4, 5, 6, 7)),
}


@dataclass(frozen=True)
class Mutant:
    kind: str
    description: str
    path: Path
    is_caught: Callable[[], bool]


def constants_of(model: onnx.ModelProto) -> dict[str, onnx.TensorProto]:
    tensors = {tensor.name: tensor for tensor in model.graph.initializer}
    return tensors | {node.output[0]: node.attribute[0].t for node in model.graph.node if node.op_type == "Constant"}


def floats_of(model: onnx.ModelProto) -> dict[str, onnx.TensorProto]:
    return {name: tensor for name, tensor in constants_of(model).items() if tensor.data_type == onnx.TensorProto.FLOAT}


def quantization_parameters_of(model: onnx.ModelProto) -> dict[str, onnx.TensorProto]:
    """The constant scales and zero points."""
    dynamic = {node.output[1] for node in model.graph.node if node.op_type == "DynamicQuantizeLinear"}
    names: set[str] = set()
    for node in model.graph.node:
        if node.op_type == "Mul" and dynamic.intersection(node.input):
            names.update(node.input)
        names.update(node.input[slot] for slot in PARAMETER_SLOTS.get(node.op_type, ()) if slot < len(node.input))
    return {name: tensor for name, tensor in constants_of(model).items() if name in names}


def node_edits(node: onnx.NodeProto, constants: dict[str, onnx.TensorProto]) -> Iterator[tuple[str, onnx.NodeProto]]:
    """The wrong forms of one node."""

    def form(op: str, inputs: list[str], **changes: float) -> onnx.NodeProto:
        kept = {a.name: onnx.helper.get_attribute_value(a) for a in node.attribute} if op == node.op_type else {}
        return onnx.helper.make_node(op, inputs, node.output, node.name, **{**kept, **changes})

    op, inputs = node.op_type, list(node.input)
    if op in ("Clip", "Relu"):
        yield "dropped clamp", form("Identity", inputs[:1])
    if op in ("LayerNormalization", "BatchNormalization"):
        yield "dropped epsilon", form(op, inputs, epsilon=0.0)
    if op in ("Add", "Mul") and inputs[1] in constants:
        yield "dropped constant", form("Identity", inputs[:1])
    if op in ("Sub", "Div") or (op == "Concat" and len(inputs) == 2):
        yield "swapped operands", form(op, inputs[::-1])
    if op == "Softmax":
        yield "swapped axis", form(op, inputs, axis=-2)


def damages(values: Array, chance: random.Random) -> dict[str, Array]:
    """The wrong forms of one weight."""
    forms = {"zeroed": np.zeros_like(values), "off by 1%": values * np.float32(1.01)}
    if values.ndim > 0 and len(values) > 1:
        forms["one row zeroed"] = values.copy()
        forms["one row zeroed"][chance.randrange(len(values))] = 0
        forms["rows shifted"] = np.roll(values, 1, axis=0)
    return forms


def wrong_parameters(values: Array, chance: random.Random) -> dict[str, Array]:
    """The wrong forms of one scale or zero point."""
    if values.dtype.kind in "iu":
        return {"off by one": values ^ values.dtype.type(1)}
    forms = {"off by 1%": values * values.dtype.type(1.01), "doubled": values + values}
    if values.size > 1:
        forms["one entry doubled"] = values.copy()
        forms["one entry doubled"].flat[chance.randrange(values.size)] *= 2
        forms["entries shifted"] = np.roll(values, 1)
    return forms


class Subject:
    """One model, and its mutants."""

    def __init__(self, binary: str, path: Path, scratch: Path) -> None:
        self.binary, self.path, self.scratch = binary, path, scratch
        self.mutant = scratch / "mutant.onnx"
        folders = sorted({file.parent for file in path.parent.rglob("*.npy")})[:MOST_SAMPLES]
        self.feeds: list[Feed] = [{file.stem: np.load(file) for file in folder.glob("*.npy")} for folder in folders]
        self.feeds = self.feeds or [make_feed(path, 64)]
        self.truth = self.outputs(path)

    def outputs(self, path: Path) -> list[Array]:
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.intra_op_num_threads = 1
        options.log_severity_level = 4
        session = onnxruntime.InferenceSession(str(path), options)
        return [output for feed in self.feeds for output in session.run(None, feed)]

    def is_changed_in(self, path: Path) -> bool:
        """False for a mutant that does not run: anything catches that."""
        try:
            pairs = list(zip(self.outputs(path), self.truth, strict=True))
        except Exception:  # ONNX Runtime's errors share no narrower base.
            return False
        return not all(
            got.shape == want.shape and np.allclose(got, want, rtol=0, atol=ROUNDING * np.abs(want).max(initial=0))
            for got, want in pairs
        )

    def report(self, *words: object) -> Any:
        command = [self.binary, *map(str, words), "--threads", "1", "--report", "-"]
        done = subprocess.run(command, capture_output=True, text=True)
        if not done.stdout:
            raise SystemExit(done.stderr)
        return json.loads(done.stdout)

    def optimize(self, *flags: object) -> Any:
        return self.report(self.path, "-o", self.mutant, "--no-bench", *flags)

    def fails_verify(self) -> bool:
        return bool(self.report("verify", self.path, self.mutant)["verification"]["status"] == "failed")

    def raises_false_alarm(self) -> bool:
        report = self.optimize()
        return report["verification"]["status"] != "passed" or report["failed_optimizations"] or self.fails_verify()

    def wrong_rules(self) -> Iterator[Mutant]:
        rules = self.scratch / "mutant.rules"
        flags = ("--rules", rules, "--passes", "mutant")
        for description, (pattern, condition, replacement) in WRONG_RULES.items():
            conditions = ", ".join(filter(None, ["not x is Identity(_)", condition]))
            replacement = replacement.replace("X", "Identity(x)")
            rules.write_text(
                f"rule mutant rounding {{\n match y = {pattern}\n where {conditions}\n replace y = {replacement}\n}}\n"
            )
            if "mutant" in self.optimize(*flags, "--no-verify")["fusion_patterns"]:
                yield Mutant("rules", description, self.mutant, lambda: self.optimize(*flags)["failed_optimizations"])

    def wrong_nodes(self, count: int, chance: random.Random) -> Iterator[Mutant]:
        model = onnx.load(self.path)
        constants = floats_of(model)
        edits = [(node, *edit) for node in model.graph.node for edit in node_edits(node, constants)]
        for node, description, wrong in chance.sample(edits, min(count, len(edits))):
            right = node.SerializeToString()
            node.CopyFrom(wrong)
            onnx.save(model, self.mutant)
            node.ParseFromString(right)
            yield Mutant("nodes", f"{description} at {node.output[0]}", self.mutant, self.fails_verify)

    def wrong_constants(self, kind: str, count: int, chance: random.Random) -> Iterator[Mutant]:
        model = onnx.load(self.path)
        parameters = quantization_parameters_of(model)
        weights = {name: tensor for name, tensor in floats_of(model).items() if name not in parameters}
        constants, forms = (parameters, wrong_parameters) if kind == "scales" else (weights, damages)
        for name in chance.choices(sorted(constants), k=count if constants else 0):
            tensor = constants[name]
            right = tensor.SerializeToString()
            description, values = chance.choice(sorted(forms(numpy_helper.to_array(tensor), chance).items()))
            tensor.CopyFrom(numpy_helper.from_array(np.asarray(values), tensor.name))
            onnx.save(model, self.mutant)
            tensor.ParseFromString(right)
            yield Mutant(kind, f"{name} {description}", self.mutant, self.fails_verify)


def measure(subject: Subject, kinds: list[str], count: int, chance: random.Random) -> tuple[Counter[str], Counter[str]]:
    """By kind, the mutants that count and those of them that were caught. Prints the rest."""
    counted: Counter[str] = Counter()
    caught: Counter[str] = Counter()
    makers = {
        "rules": subject.wrong_rules(),
        "nodes": subject.wrong_nodes(count, chance),
        **{kind: subject.wrong_constants(kind, count, chance) for kind in ("weights", "scales")},
    }
    for kind in kinds:
        for mutant in makers[kind]:
            if not subject.is_changed_in(mutant.path):
                continue
            counted[mutant.kind] += 1
            if mutant.is_caught():
                caught[mutant.kind] += 1
            else:
                print(f"missed in {subject.path}: {mutant.description}", file=sys.stderr)
    return counted, caught


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--graphweld", default="build/graphweld", help="the program")
    parser.add_argument("--count", type=int, default=20, help="of each kind but rules, for each model")
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=list(KINDS))
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--goal", type=float, default=0.99)
    options = parser.parse_args()
    print(f"| Model | {' | '.join(KINDS.values())} | False alarm |\n| --- |{' ---: |' * len(KINDS)} --- |")
    total = found = alarms = 0
    for path in options.models:
        with tempfile.TemporaryDirectory() as scratch:
            subject = Subject(options.graphweld, path, Path(scratch))
            alarm = bool(subject.raises_false_alarm())
            counted, caught = measure(subject, options.kinds, options.count, random.Random(options.seed))
        cells = " | ".join(f"{caught[kind]} of {counted[kind]}" if counted[kind] else "" for kind in KINDS)
        name = path.parent.name if path.stem == "model" else f"{path.parent.name}, {path.stem}"
        print(f"| {name} | {cells} | {'yes' if alarm else 'no'} |", flush=True)
        total, found, alarms = total + counted.total(), found + caught.total(), alarms + alarm
    print(f"\n{found} of {total} caught, {alarms} false alarm(s)")
    return int(alarms > 0 or found < options.goal * total)


if __name__ == "__main__":
    sys.exit(main())
