"""simplify and slim take what onnxsim and onnxslim take."""

import warnings

import numpy as np
import onnx
import pytest

ORIGINAL, FUSED = ["MatMul", "Add", "Identity", "Relu"], ["Gemm", "Relu"]

WITH_DEFAULT = """
g (float[2] x, float[2] w) => (float[2] y, float[2] z) <float[2] w = {1, 2}> { n = Neg(w) y = Mul(x, n) z = Relu(x) }"""


def operators(model):
    return [node.op_type for node in model.graph.node]


def names(values):
    return [value.name for value in values]


def test_their_defaults_change_nothing_and_say_nothing(package, proto):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        model, agrees = package.simplify(
            *(proto, 0, True, False, None, None, None, False, False, None, False, None, False, None, "1.5GB", False),
            **dict.fromkeys(["input_shapes", "target_opset_version", "extra_optimizers", "custom_rewriter"]),
            **dict.fromkeys(
                ["function_rewrite_rules", "providers", "profile", "ort_profile", "output_path", "certify"]
            ),
            **dict.fromkeys(["inline_functions", "merge_ort_profile", "check_hazards", "range_opt"], False),
            **dict.fromkeys(["initializers_as_constants", "import_custom_schemas"], True),
            **{"check_rtol": 1e-4, "check_atol": 1e-5, "input_fill": "random", "gemm_fusion_backend": "ort_cpu"},
            external_data_threshold="100MB",
        )
        slimmed = package.slim(
            proto,
            **dict.fromkeys(["input_shapes", "inputs", "outputs", "dtype", "size_threshold", "model_check_inputs"]),
            **dict.fromkeys(["skip_optimizations", "skip_fusion_patterns"]),
            **dict.fromkeys(["model_check", "no_shape_infer", "inspect", "dump_to_disk", "verbose"], False),
            save_as_external_data=False,
        )
    assert agrees is True and operators(model) == operators(slimmed) == FUSED


def test_keywords_of_simplify(package, proto, layer, tmp_path):
    simplify = lambda **keywords: package.simplify(proto, **keywords)[0]  # noqa: E731
    assert operators(simplify(perform_optimization=False)) == ORIGINAL
    assert operators(simplify(skipped_optimizers=[])) == FUSED
    assert "MatMul" in operators(simplify(skipped_optimizers=["fuse_matmul_add_bias_into_gemm"]))
    assert simplify(target_opset_version=21).opset_import[0].version == 21
    for keywords in ({"overwrite_input_shapes": {None: [4, -1]}}, {"input_shapes": {"x": (4, 2)}}):
        assert [dim.dim_value for dim in simplify(**keywords).graph.input[0].type.tensor_type.shape.dim] == [4, 2]
    with pytest.raises(package.Error, match="<input x>.*float64"):
        simplify(check_n=1, input_data={"x": np.ones((1, 2))})
    model, _ = package.simplify(str(layer), output_path=tmp_path / "out.onnx")
    assert onnx.load(tmp_path / "out.onnx") == model


def test_initializers_are_constants_unless_asked(package, parse):
    model = parse(WITH_DEFAULT)
    assert names(package.simplify(model)[0].graph.input) == names(package.slim(model).graph.input) == ["x"]
    with pytest.warns(package.Note, match="also an input"):
        assert names(package.simplify(model, mutable_initializer=True)[0].graph.input) == ["x", "w"]
    assert "Neg" in operators(package.simplify(model, initializers_as_constants=False)[0])
    assert operators(package.simplify(model, unused_output=["z"])[0]) == ["Mul"]


def test_check_n_decides_about_what_cannot_be_verified(package, parse):
    model = parse("g (float[1024,1024] x) => (float[1024,1024] y) { a = Relu(x) y = Relu(a) }")
    for check_n, agrees in [(0, True), (3, False)]:
        with pytest.warns(package.Note, match="not verified"):
            assert package.simplify(model, check_n, memory_budget=1)[1] is agrees


def test_keywords_of_slim(package, proto, tmp_path):
    cut = package.slim(proto, inputs=["product"], outputs=["sum"], input_shapes=["product:5,3"], model_check=True)
    assert (names(cut.graph.input), names(cut.graph.output)) == (["product"], ["sum"])
    assert "MatMul" in operators(package.slim(proto, skip_fusion_patterns=["FusionGemm"]))
    assert package.slim(proto, str(tmp_path / "out.onnx"), size_threshold=1000) is None
    assert operators(onnx.load(tmp_path / "out.onnx")) == FUSED


@pytest.mark.parametrize(
    ("function", "keywords"),
    [
        ("simplify", {"skip_shape_inference": True}),
        ("simplify", {"custom_lib": "libops.so"}),
        ("simplify", {"providers": ["CUDAExecutionProvider", ("CPUExecutionProvider", {})]}),
        ("simplify", {"input_fill": "ones"}),
        ("simplify", {"profile": ""}),
        ("simplify", {"gemm_fusion_backend": "webgpu"}),
        ("slim", {"no_shape_infer": True}),
        ("slim", {"verbose": True}),
    ],
)
def test_idle_keywords_warn(package, proto, function, keywords):
    with pytest.warns(package.Note, match="does nothing here"):
        getattr(package, function)(proto, **keywords)


def test_refused_keywords_name_an_alternative(package, proto):
    with pytest.raises(package.Error, match="rules=FILE"):
        package.simplify(proto, custom_rewriter=lambda model: model)
    with pytest.raises(package.Error, match="graphweld.inspect"):
        package.slim([proto, proto])
