"""Graphs that are deep, wide or nested, up to the stated limits. scripts/benchmark_growth.py times them."""

import runpy
from pathlib import Path

import numpy as np
import onnx
import pytest

GENERATORS = runpy.run_path(str(Path(__file__).parents[2] / "scripts" / "benchmark_growth.py"))
graph, function, branch = (GENERATORS[name] for name in ("graph", "function", "branch"))
X = np.linspace(-1, 1, 24, dtype=np.float32).reshape(3, 8)
STRICT = ("-o", "out.onnx", "--no-bench", "--strict")


def operators(path):
    return [node.op_type for node in onnx.load(path).graph.node]


def feed_for(model):
    generator = np.random.default_rng(0)

    def tensor(declared):
        dims = [dim.dim_value or 3 for dim in declared.shape.dim]
        dtype = onnx.helper.tensor_dtype_to_np_dtype(declared.elem_type)
        return np.asarray(generator.uniform(1, 1.9, dims), dtype)

    return {value.name: tensor(value.type.tensor_type) for value in model.graph.input}


# ONNX Runtime cannot read the 60 levels of nested_branches.
@pytest.mark.parametrize("shape", sorted(set(GENERATORS["SHAPES"]) - {"nested_branches"}))
def test_each_benchmark_graph_keeps_its_outputs(shape, graphweld, write_model, oracle):
    source = write_model(GENERATORS["SHAPES"][shape](120))
    graphweld(source, "-o", "out.onnx", "--no-verify", "--no-bench")
    feed = feed_for(onnx.load(source))
    for actual, expected in zip(oracle("out.onnx", feed), oracle(source, feed), strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-5)


def test_products_merge_within_each_branch(graphweld, write_model, tmp_path):
    graphweld(write_model(GENERATORS["branches"](15)), *STRICT)
    for node in onnx.load(tmp_path / "out.onnx").graph.node:
        then = onnx.helper.get_node_attr_value(node, "then_branch")
        assert [inner.op_type for inner in then.node] == ["MatMul", "Split", "Max"]


def test_a_state_that_changes_shape_late_is_not_declared_fixed(graphweld, write_model, oracle, tmp_path):
    source = write_model(GENERATORS["shift_register"](12))
    graphweld(source, "-o", "out.onnx", "--no-verify", "--no-bench")
    assert onnx.load(tmp_path / "out.onnx").graph.output[0].type.tensor_type.shape.dim[0].dim_param != "batch"
    assert oracle("out.onnx", {"x0": X, "trips": np.array(12)})[0].shape == (6, 8)


def test_calls_nested_to_the_limit_are_inlined(graphweld, write_model, tmp_path):
    graphweld(write_model(GENERATORS["nested_calls"](6000)), *STRICT)
    assert operators(tmp_path / "out.onnx") == ["Tanh"] * 60


def calls_in_branches(depth, constants, inputs=""):
    def body(level):
        call = f"b_t = local.f{level + 1}(a, c)" if level < depth else "b_t = Tanh(a)"
        return function(f"f{level}", branch("b", call, "b_e = Sin(a)")).replace("(a) =>", "(a, c) =>")

    main = graph(f"float[3,8] x{inputs}", "float[3,8] y", ["y = local.f1(x, c)"], constants)
    return main + "".join(body(level) for level in range(1, depth + 1))


def test_decided_branches_are_inlined_through_many_calls(graphweld, write_model, tmp_path):
    graphweld(write_model(calls_in_branches(50, "bool c = {1}")), *STRICT)
    assert operators(tmp_path / "out.onnx") == ["Tanh"]


def test_inlining_nests_no_deeper_than_protobuf_reads(graphweld, write_model, tmp_path):
    source = write_model(calls_in_branches(70, "", ", bool c"))
    graphweld(source, "-o", "out.onnx", "--no-verify", "--no-bench")
    assert len(onnx.load(tmp_path / "out.onnx").functions) == 40
    graphweld("verify", source, "out.onnx")


def test_calls_that_expand_through_subgraphs_are_counted(graphweld, write_model):
    last = function(
        "f13",
        "c = Constant<value = bool {1}>() " + branch("b", GENERATORS["run_of_nodes"]("b_t", "a", 1000), "b_e = Sin(a)"),
    )
    doubling = (function(f"f{i}", f"t = local.f{i + 1}(a) b = local.f{i + 1}(t)") for i in range(13))
    source = write_model(graph("float[3,8] x", "float[3,8] y", ["y = local.f0(x)"]) + "".join(doubling) + last)
    assert "expand to more than 4000000" in graphweld("inspect", source, status=3).stderr


def test_a_branch_that_reads_a_later_node_is_sorted_after_it(graphweld, write_model, oracle, tmp_path):
    inner = branch("y_t", "y_t_t = Neg(late)", "y_t_e = Abs(x)")
    nodes = [branch("y", inner, "y_e = Sin(x)"), "late = Exp(x)"]
    graphweld(write_model(graph("float[3,8] x, bool c", "float[3,8] y", nodes)), *STRICT)
    assert operators(tmp_path / "out.onnx") == ["Exp", "If"]
    np.testing.assert_allclose(oracle("out.onnx", {"x": X, "c": np.array(True)})[0], -np.exp(X), rtol=1e-6)


def test_counting_costs_leaves_no_trace_of_the_test_shapes(graphweld, write_model, oracle, read_report):
    nodes = ["n = Shape<end = 1>(x)", "f = Cast<to = 1>(n)", "r = Sqrt(f)", "y = Mul(x, r)"]
    graphweld(
        write_model(graph("float[batch,8] x", "float[?,8] y", nodes)), "-o", "out.onnx", "--no-verify", "--no-bench"
    )
    assert read_report("out.stats.json")["test_shapes"] == {"x": [1, 8]}
    np.testing.assert_allclose(oracle("out.onnx", {"x": X})[0], X * np.sqrt(3), rtol=1e-6)
