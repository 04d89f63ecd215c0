"""MatMulNBits, GatherBlockQuantized and their standard forms, beside ONNX Runtime."""

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

INT4, UINT4 = (helper.tensor_dtype_to_np_dtype(kind) for kind in (TensorProto.INT4, TensorProto.UINT4))


class Graph:
    """Collects independent nodes, each of which gives one output."""

    def __init__(self):
        self.random = np.random.default_rng(0)
        self.nodes, self.constants, self.feed, self.outputs = [], [], {}, []

    def operand(self, array, constant=True):
        if array is None:
            return ""
        name = f"t{len(self.constants) + len(self.feed)}"
        if constant:
            self.constants.append(numpy_helper.from_array(array, name))
        else:
            self.feed[name] = array
        return name

    def node(self, op, inputs, is_output=True, **attributes):
        name = f"n{len(self.nodes)}"
        domain = "com.microsoft" if op in ("MatMulNBits", "GatherBlockQuantized") else ""
        self.nodes.append(helper.make_node(op, inputs, [name], f"{op}_{name}", domain=domain, **attributes))
        if is_output:
            self.outputs.append(helper.make_empty_tensor_value_info(name))
        return name

    def bytes(self, *shape):
        return self.random.integers(0, 256, shape, np.uint8)

    def floats(self, *shape, dtype="f"):
        return self.random.normal(size=shape).astype(dtype)

    def nbits(self, bits=4, block=32, depth=96, zeros=None, groups=False, dtype="f", constant=True, **attributes):
        columns, blocks = 21, -(-depth // block)
        zero_points = {
            None: None,
            "packed": self.bytes(columns, -(-blocks * bits // 8)),
            "float": self.random.uniform(0, 2**bits - 1, (columns, blocks)).astype(dtype),
        }[zeros]
        weights = [
            self.bytes(columns, blocks, block * bits // 8),
            self.floats(columns, blocks, dtype=dtype) / 2**bits,
            zero_points,
            self.random.permutation(depth).astype(np.int32) // block if groups else None,
            self.floats(columns, dtype=dtype),
        ]
        inputs = [self.operand(self.floats(2, 3, depth, dtype=dtype), constant=False)]
        inputs += [self.operand(array, constant) for array in weights]
        self.node("MatMulNBits", inputs, K=depth, N=columns, bits=bits, block_size=block, **attributes)

    def model(self):
        inputs = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
            for name, array in self.feed.items()
        ]
        graph = helper.make_graph(self.nodes, "blocked", inputs, self.outputs, self.constants)
        opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)


@pytest.fixture
def run(graphweld, write_model, tmp_path):
    def run(graph, status=0):
        (tmp_path / "data").mkdir(exist_ok=True)
        for name, array in graph.feed.items():
            np.save(tmp_path / "data" / f"{name}.npy", array)
        return graphweld(
            "run", write_model(graph.model()), "--input-data", "data", "--output-dir", "out", status=status
        )

    return run


@pytest.fixture
def check(run, graphweld, oracle, tmp_path):
    def check(graph, tolerance=1e-5, has_standard_form=True):
        run(graph)
        wanted = oracle("in.onnx", graph.feed)
        results = [(index, np.load(tmp_path / "out" / f"output_{index}.npy")) for index in range(len(wanted))]
        flags = ("--standard-operators", "--no-verify", "--no-bench")
        graphweld("in.onnx", "-o", "standard.onnx", *flags, status=0 if has_standard_form else 3)
        if has_standard_form:
            results += enumerate(oracle("standard.onnx", graph.feed))
        for index, actual in results:
            expected = wanted[index]
            assert actual.dtype == expected.dtype
            bound = (2e-3 if expected.dtype == np.float16 else tolerance) * np.abs(expected).max()
            np.testing.assert_allclose(actual, expected, rtol=0, atol=bound, err_msg=f"output {index}")

    return check


# Weights that are inputs are left to the reference evaluation.
@pytest.mark.parametrize("constant", [True, False])
def test_matmul_nbits_agrees_with_onnx_runtime(check, constant):
    graph = Graph()
    for bits in (2, 4, 8):
        for zeros in (None, "packed"):
            graph.nbits(bits, 32, 96, zeros, constant=constant)
            graph.nbits(bits, 16, 80, zeros, constant=constant)
    for zeros in (None, "packed", "float"):
        graph.nbits(4, 128, 300, zeros, constant=constant)
        if zeros != "packed":  # Beside g_idx, ONNX Runtime ignores packed zero points.
            graph.nbits(4, 32, 96, zeros, groups=True, constant=constant)
        graph.nbits(4, 32, 96, zeros, dtype="e", constant=constant)
    check(graph, has_standard_form=constant)


def test_activations_rounded_to_int8_stay_near_those_of_onnx_runtime(check):
    graph = Graph()
    for bits, block, zeros in ((4, 32, None), (4, 16, "packed"), (4, 64, "packed"), (8, 32, None)):
        graph.nbits(bits, block, 192, zeros, accuracy_level=4)
    check(graph, 2e-2)


def test_gather_block_quantized_agrees_with_onnx_runtime(check):
    graph = Graph()
    indices = graph.operand(np.array([[0, 6, -1], [3, 3, -7]]), constant=False)

    def gather(data, scales, zero_points, **attributes):
        data, scales, zero_points = map(graph.operand, (data, scales, zero_points))
        graph.node("GatherBlockQuantized", [data, indices, scales, zero_points], block_size=16, **attributes)

    for has_zeros in (False, True):
        for bits in (4, 8):
            # The blocks are even in number, since ONNX Runtime 1.26 overlooks the padding of a row's zero points.
            zeros = graph.bytes(7, 4 * bits // 8) if has_zeros else None
            gather(graph.bytes(7, 64 * bits // 8), graph.floats(7, 4), zeros, bits=bits)
        for kind, lowest in ((INT4, -8), (UINT4, 0)):
            values, zeros = (graph.random.integers(lowest, lowest + 16, (7, n)).astype(kind) for n in (41, 3))
            gather(values, graph.floats(7, 3), zeros if has_zeros else None)
            gather(values, graph.floats(7, 3, dtype="e"), zeros if has_zeros else None)
            gather(values[:, :32], graph.floats(7, 2), zeros[:, :2] if has_zeros else None)
            gather(values.T, graph.floats(3, 7), zeros.T if has_zeros else None, gather_axis=1, quantize_axis=0)
    check(graph)


@pytest.mark.parametrize(
    ("index", "array", "words"),
    [
        (0, np.zeros((21, 2, 16), np.uint8), "the shape of B is [21,2,16]"),
        (1, np.zeros(62, "f"), "the shape of scales is [62]"),
        (2, np.zeros((21, 1), np.uint8), "the shape of zero_points is [21,1]"),
        (3, np.full(96, 3, np.int32), "g_idx names block 3 of 3"),
        (4, np.zeros(20, "f"), "the shape of bias is [20]"),
    ],
)
def test_a_malformed_product_is_refused_by_name(run, index, array, words):
    graph = Graph()
    graph.nbits(zeros="packed", groups=True)
    graph.constants[index] = numpy_helper.from_array(array, graph.constants[index].name)
    message = run(graph, status=3).stderr
    assert "MatMulNBits_n0" in message and words in message


def test_a_table_with_too_few_scales_is_refused_by_name(run):
    graph = Graph()
    operands = graph.operand(graph.bytes(7, 24)), graph.operand(np.array([6]), False), graph.operand(graph.floats(7, 2))
    graph.node("GatherBlockQuantized", operands, block_size=16)
    message = run(graph, status=3).stderr
    assert "GatherBlockQuantized_n0" in message and "the shape of scales is [7,2]" in message


def test_tune_takes_a_model_whose_activations_are_rounded(graphweld, write_model):
    graph = Graph()
    graph.nbits(accuracy_level=4)
    done = graphweld("tune", write_model(graph.model()), "--runs", 1, "--threads", 1)
    assert "differs" not in done.stdout + done.stderr
