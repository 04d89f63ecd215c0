#!/usr/bin/env python3
"""Measures how the optimizer's CPU time and memory grow with the size of a graph.

Each shape of graph is generated at one and at ten times a size. Linear work takes about ten times as long
on the larger graph, and quadratic work a hundred times. Exits 1 if a job fails or grows too fast.
"""

import argparse
import os
import resource
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

IMPORTS = 'opset_import: ["": 18, "local": 1]'
X = "float[batch,8] x0"
SLICE_BOUNDS = "int64[1] last = {-1}, int64[1] end = {9223372036854775807}, int64[1] one = {1}"


def graph(inputs: str, outputs: str, nodes: Iterable[str], constants: str = "") -> str:
    body = "\n".join(nodes)
    return f"<ir_version: 9, {IMPORTS}>\ng ({inputs}) => ({outputs}) <{constants}> {{\n{body}\n}}\n"


def function(name: str, body: str) -> str:
    return f'<domain: "local", {IMPORTS}> {name} (a) => (b) {{ {body} }}\n'


def listed(template: str, count: int) -> str:
    return ", ".join(template.format(i=i) for i in range(count))


def run_of_nodes(name: str, source: str, count: int) -> str:
    """`count` nodes from `source` to the value `name`, three in four of which can be removed."""
    operators = ("Tanh", "Identity", "Transpose", "Transpose")
    values = [source, *(f"{name}_{i}" for i in range(1, count)), name]
    return "\n".join(f"{values[i + 1]} = {operators[i % 4]}({values[i]})" for i in range(count))


def branch(result: str, then: str, otherwise: str) -> str:
    """An If on `c`, whose branches compute `result`_t and `result`_e."""
    return (
        f"{result} = If(c)<then_branch = t () => (float[?,?] {result}_t) {{ {then} }}, "
        f"else_branch = e () => (float[?,?] {result}_e) {{ {otherwise} }}>"
    )


def chain(size: int) -> str:
    return graph(X, "float[?,?] y", [run_of_nodes("y", "x0", size)])


def fan(size: int) -> str:
    nodes = [f"b{i} = LeakyRelu<alpha = {i // 2}.0>(x0)" for i in range(size)]
    return graph(X, "float[batch,8] y", [*nodes, f"y = Max({listed('b{i}', size)})"])


def layers(size: int) -> str:
    count = size // 4
    nodes = (
        f"p{i} = MatMul(x{i}, w{i}) q{i} = Mul(p{i}, half) r{i} = Relu(q{i}) x{i + 1} = Add(x{i}, r{i})"
        for i in range(count)
    )
    weights = listed("float[2,2] w{i} = {{1, 2, 3, {i}}}", count)
    return graph("float[batch,2] x0", f"float[batch,2] x{count}", nodes, f"float half = {{0.5}}, {weights}")


def interface(size: int) -> str:
    """Many inputs and outputs, each with a dimension of its own."""
    count = size // 2
    nodes = (f"j{i} = Concat<axis = 0>(x{i}, x{i}) y{i} = Identity(j{i})" for i in range(count))
    return graph(listed("float[n{i},8] x{i}", count), listed("float[?,8] y{i}", count), nodes)


def split_and_join(size: int) -> str:
    count = size // 2
    split = f"{listed('p{i}', count)} = Split<axis = 1, num_outputs = {count}>(x0)"
    nodes = (f"q{i} = Identity(p{i}) r{i} = LeakyRelu<alpha = {i}.0>(q{i})" for i in range(count))
    join = f"y = Concat<axis = 1>({listed('r{i}', count)})"
    return graph(f"float[batch,{count}] x0", "float[?,?] y", [split, *nodes, join])


def branches(size: int) -> str:
    """Ifs in a row, each with three products of one shared input."""
    count = size // 6
    nodes = (
        branch(
            f"y{i + 1}",
            f"p{i} = MatMul(x0, u{i}) q{i} = MatMul(x0, v{i}) r{i} = MatMul(x0, w{i}) "
            f"y{i + 1}_t = Max(p{i}, q{i}, r{i}, y{i})",
            f"y{i + 1}_e = Sin(y{i})",
        )
        for i in range(count)
    )
    weights = listed("float[1,1] u{i} = {{{i}.75}}, float[1,1] v{i} = {{{i}.25}}, float[1,1] w{i} = {{{i}.5}}", count)
    return graph("float[b,1] x0, bool c, float[b,1] y0", f"float[?,?] y{count}", nodes, weights)


def nested_branches(size: int) -> str:
    depth = 60
    body = f"y{depth}_t = Sin(r{depth})"
    for level in range(depth, 0, -1):
        run = run_of_nodes(f"r{level}", f"r{level - 1}", max(size // depth // 4, 1) * 4)
        inner = branch(f"y{level}", body, f"y{level}_e = Cos(r{level})")
        body = f"{run} {inner} y{level - 1}_t = Abs(y{level})"
    return graph("float[batch,8] r0, bool c", "float[?,?] y0_t", [body])


def loop(name: str, states: list[tuple[str, str, str]], outputs: str, body: str) -> str:
    """A Loop of `trips` iterations. Each state is its start, its name in the body, and its next value."""
    starts = ", ".join(start for start, _, _ in states)
    formals = ", ".join(f"float[?,?] {formal}" for _, formal, _ in states)
    results = ", ".join(f"float[?,?] {result}" for _, _, result in states)
    return (
        f'{outputs} = Loop(trips, "", {starts})<body = b (int64 {name}_i, bool {name}_c, {formals}) '
        f"=> (bool {name}_d, {results}) {{ {name}_d = Identity({name}_c) {body} }}>"
    )


def nested_loops(size: int) -> str:
    """Each loop's state grows, so inference must revise its shape."""
    depth = 12
    body = f"y{depth} = Sin(x{depth})"
    for level in range(depth, 0, -1):
        run = run_of_nodes(f"r{level}", f"y{level}", max(size // depth // 4, 1) * 4)
        grow = f"n{level} = Concat<axis = 0>(x{level}, r{level})"
        state = (f"x{level - 1}", f"x{level}", f"n{level}")
        body = loop(f"l{level}", [state], f"y{level - 1}", f"{body} {run} {grow}")
    return graph(f"{X}, int64 trips", "float[?,?] y0", [body])


def shift_register(size: int) -> str:
    """A loop that hands each state to the next, so a change of shape reaches one more in each iteration."""
    nodes = ["n0 = Concat<axis = 0>(s0, s0)", *(f"n{i} = Tanh(s{i - 1})" for i in range(1, size))]
    states = [("x0", f"s{i}", f"n{i}") for i in range(size)]
    node = loop("l", states, listed("y{i}", size), "\n".join(nodes))
    return graph(f"{X}, int64 trips", f"float[?,?] y{size - 1}", [node])


def unrolled_decoder(size: int) -> str:
    count = size // 3
    nodes = (
        f"s{i} = Slice(x{i}, last, end, one) t{i} = Tanh(s{i}) x{i + 1} = Concat<axis = 1>(x{i}, t{i})"
        for i in range(count)
    )
    return graph("float[batch,length,8] x0", f"float[?,?,8] x{count}", nodes, SLICE_BOUNDS)


def shape_arithmetic(size: int) -> str:
    count = size // 5
    nodes = (
        f"a{i} = Add(n{i}, m) d{i} = Div(a{i}, two) l{i} = Min(d{i}, m) h{i} = Sub(n{i}, l{i}) "
        f"n{i + 1} = Max(h{i}, d{i})"
        for i in range(count)
    )
    sizes = "n0 = Shape<end = 1>(x0) m = Shape<start = 1>(x0)"
    result = f"y = Slice(x0, one, n{count}, one)"
    constants = "int64[1] one = {1}, int64[1] two = {2}"
    return graph("float[rows,columns] x0", "float[?,?] y", [sizes, *nodes, result], constants)


def functions(size: int) -> str:
    count = min(size // 4, 10_000)
    nodes = (f"x{i + 1} = local.f{i}(x{i})" for i in range(count))
    bodies = (function(f"f{i}", run_of_nodes("b", "a", size // count // 4 * 4)) for i in range(count))
    return graph(X, f"float[?,?] x{count}", nodes) + "".join(bodies)


def nested_calls(size: int) -> str:
    depth = 100
    count = max(size // depth, 1)
    nodes = (f"x{i + 1} = local.f1(x{i})" for i in range(count))
    bodies = "".join(function(f"f{i}", f"b = local.f{i + 1}(a)") for i in range(1, depth))
    return graph(X, f"float[?,?] x{count}", nodes) + bodies + function(f"f{depth}", "b = Tanh(a)")


SHAPES: dict[str, Callable[[int], str]] = {
    make.__name__: make
    for make in (
        chain,
        fan,
        layers,
        interface,
        split_and_join,
        branches,
        nested_branches,
        nested_loops,
        shift_register,
        unrolled_decoder,
        shape_arithmetic,
        functions,
        nested_calls,
    )
}


@dataclass
class Usage:
    seconds: float
    mebibytes: float


def run(command: list[str | Path], limit: int) -> Usage:
    """Raises RuntimeError if the command fails or needs more than `limit` seconds of CPU."""
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as process:
        resource.prlimit(process.pid, resource.RLIMIT_CPU, (limit, limit))
        message = process.stderr.read() if process.stderr else ""
        _, status, usage = os.wait4(process.pid, 0)
    if os.WIFSIGNALED(status):
        raise RuntimeError(f"ended by signal {os.WTERMSIG(status)} after {usage.ru_utime:.0f} s")
    if status != 0:
        raise RuntimeError(message.partition("\n")[0])
    return Usage(usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)


def measure(options: argparse.Namespace, shape: str, size: int, folder: Path) -> Usage:
    text, model = folder / f"{shape}_{size}.onnxtxt", folder / f"{shape}_{size}.onnx"
    if not model.exists():
        text.write_text(SHAPES[shape](size))
        run([options.graphweld, "convert", text, "-o", model], options.limit)
    job = [options.graphweld, model, "-o", folder / "result.onnx", "--no-verify", "--no-bench", "--quiet"]
    return run(job, options.limit)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shapes", nargs="*", metavar="SHAPE", help=f"of {', '.join(SHAPES)}; all by default")
    parser.add_argument("--graphweld", default="build/graphweld")
    parser.add_argument("--size", type=int, default=10_000, help="about the nodes of the smaller graph")
    parser.add_argument("--max-growth", type=float, default=20, help="the most that the time may grow")
    parser.add_argument("--limit", type=int, default=60, help="the most seconds of CPU for one job")
    parser.add_argument("--keep", type=Path, help="a folder to keep the graphs in, and to reuse them from")
    options = parser.parse_args()
    if unknown := set(options.shapes) - set(SHAPES):
        parser.error(f"there is no shape {min(unknown)}")

    status = 0
    print(f"| Shape | {options.size:,} nodes, s | {10 * options.size:,} nodes, s | Growth | Peak MiB |")
    print("| --- | --: | --: | --: | --: |")
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.keep or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        for shape in options.shapes or SHAPES:
            try:
                small, large = (measure(options, shape, options.size * n, folder) for n in (1, 10))
            except RuntimeError as error:
                print(f"| {shape} | {error} | | | |", flush=True)
                status = 1
                continue
            growth = large.seconds / small.seconds
            figures = f"{small.seconds:.2f} | {large.seconds:.2f} | {growth:.1f} | {large.mebibytes:.0f}"
            print(f"| {shape} | {figures} |", flush=True)
            status |= growth > options.max_growth
    return status


if __name__ == "__main__":
    sys.exit(main())
