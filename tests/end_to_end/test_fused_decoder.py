"""A decoder in the form that ONNX Runtime's builder of generative models writes."""

import json

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from single_nodes import assert_agree, floats, integers, run_in_graphweld


class Decoder:
    def __init__(self, layers=2, heads=4, key_heads=2, size=16, hidden=96, words=50, **product):
        self.nodes, self.constants, self.product = [], [], product
        self.heads, self.key_heads, self.size, self.width = heads, key_heads, size, heads * size
        self.caches = [f"{layer}.{kind}" for layer in range(layers) for kind in ("key", "value")]
        angles = np.outer(np.arange(2048), 1e4 ** -np.linspace(0, 1, size // 2)).astype(np.float32)
        self.tables = [self.constant(np.cos(angles)), self.constant(np.sin(angles))]
        last = self.add("Sub", self.add("ReduceSum", "attention_mask", np.int64([1])), np.int64([1]))
        total = self.add("Gather", self.add("Shape", "attention_mask"), np.int64(1))
        self.lengths = [self.add("Cast", value, to=TensorProto.INT32) for value in (last, total)]

        residual = self.add("Gather", floats(words, self.width), "input_ids")
        x = self.add("SimplifiedLayerNormalization", residual, self.weights(self.width), epsilon=1e-5, axis=-1)
        for layer in range(layers):
            x, residual = self.add_and_normalize(residual, self.attention(x, layer))
            gate, up = (self.linear(x, self.width, hidden) for _ in range(2))
            x = self.add("Mul", self.add("Mul", gate, self.add("Sigmoid", gate)), up)
            x, residual = self.add_and_normalize(residual, self.linear(x, hidden, self.width))
        self.linear(x, self.width, words)
        self.nodes[-1].output[0] = "logits"

    def constant(self, array):
        self.constants.append(numpy_helper.from_array(np.asarray(array), f"c{len(self.constants)}"))
        return self.constants[-1].name

    def weights(self, *shape):
        return floats(*shape, seed=len(self.nodes))

    def add(self, op, *operands, more=(), **attributes):
        names = [operand if isinstance(operand, str) else self.constant(operand) for operand in operands]
        domain = "" if onnx.defs.has(op) or op.startswith("Simplified") else "com.microsoft"
        self.nodes.append(helper.make_node(op, names, [f"v{len(self.nodes)}", *more], domain=domain, **attributes))
        return self.nodes[-1].output[0]

    def linear(self, x, depth, columns):
        packed = integers(np.uint8, columns, depth // 32, 16, seed=len(self.nodes))
        scales = self.weights(columns * depth // 32) / np.float32(5 * depth**0.5)
        return self.add("MatMulNBits", x, packed, scales, K=depth, N=columns, bits=4, block_size=32, **self.product)

    def add_and_normalize(self, residual, x):
        more = ["", "", f"sum{len(self.nodes)}"]
        return self.add("SkipSimplifiedLayerNormalization", residual, x, self.weights(self.width), more=more), more[2]

    def attention(self, x, layer):
        packed = self.linear(x, self.width, (self.heads + 2 * self.key_heads) * self.size)
        caches = self.caches[2 * layer : 2 * layer + 2]
        y = self.add(
            "GroupQueryAttention",
            *(packed, "", "", *(f"past.{name}" for name in caches), *self.lengths, *self.tables),
            more=[f"present.{name}" for name in caches],
            num_heads=self.heads,
            kv_num_heads=self.key_heads,
            do_rotary=1,
            local_window_size=-1,
            softcap=0.0,
        )
        return self.linear(y, self.width, self.width)

    def model(self):
        def caches(prefix, length):
            shape = ["batch", self.key_heads, length, self.size]
            return [helper.make_tensor_value_info(f"{prefix}.{name}", TensorProto.FLOAT, shape) for name in self.caches]

        inputs = [
            helper.make_tensor_value_info("input_ids", TensorProto.INT64, ["batch", "length"]),
            helper.make_tensor_value_info("attention_mask", TensorProto.INT64, ["batch", "total"]),
            *caches("past", "past"),
        ]
        outputs = [helper.make_tensor_value_info("logits", TensorProto.FLOAT, ["batch", "length", None])]
        graph = helper.make_graph(self.nodes, "decoder", inputs, outputs + caches("present", "total"), self.constants)
        imports = [helper.make_opsetid("", 14), helper.make_opsetid("com.microsoft", 1)]
        return helper.make_model(graph, ir_version=7, opset_imports=imports)

    def feed(self, batch, length, past):
        shape = (batch, self.key_heads, past, self.size)
        return {
            "input_ids": integers(np.int64, batch, length, most=49),
            "attention_mask": np.ones((batch, past + length), np.int64),
            **{f"past.{name}": floats(*shape, seed=seed) for seed, name in enumerate(self.caches)},
        }


STEPS = [(2, 7, 0), (1, 3, 7), (2, 1, 10)]  # A prompt, more of one, and a token.


@pytest.mark.parametrize("step", STEPS)
def test_runs(graphweld, write_model, oracle, step):
    decoder = Decoder()
    path, feed = write_model(decoder.model()), decoder.feed(*step)
    assert_agree(run_in_graphweld(graphweld, path, feed), oracle(path, feed))


def test_is_verified_whole_and_a_wrong_rotation_is_found(graphweld, write_model, read_report):
    model = Decoder().model()
    graphweld(write_model(model), "-o", "out.onnx", "--strict", "--no-bench")
    assert read_report("out.stats.json")["verification"]["method"] == "whole model"
    last = [node for node in model.graph.node if node.op_type == "GroupQueryAttention"][-1]
    last.attribute.append(helper.make_attribute("rotary_interleaved", 1))
    graphweld("verify", "out.onnx", write_model(model), status=1)


@pytest.mark.parametrize(("how", "opset"), [("--standard-operators", 21), ("--config=standard.json", 23)])
def test_standard_form(graphweld, write_model, oracle, tmp_path, how, opset):
    (tmp_path / "standard.json").write_text(json.dumps({"standard_operators": True, "opset": 23}))
    decoder = Decoder()
    path = write_model(decoder.model())
    printed = graphweld(path, "-o", "out.onnx", how, "--strict", "--no-bench")
    assert ("raised from 14 to 21" in printed.stderr) == (opset == 21)
    onnx.checker.check_model(tmp_path / "out.onnx", full_check=True)
    assert [(entry.domain, entry.version) for entry in onnx.load(tmp_path / "out.onnx").opset_import] == [("", opset)]
    for step in STEPS:
        assert_agree(oracle("out.onnx", decoder.feed(*step)), oracle(path, decoder.feed(*step)))
