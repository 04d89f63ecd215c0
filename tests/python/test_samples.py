"""Inputs and calibration samples that are in memory."""

import numpy as np
import onnx
import pytest

pytestmark = pytest.mark.filterwarnings("ignore:raised the opset", "ignore:the error was measured on the only sample")


def test_input_data(package, proto):
    feed = {"x": np.ones((7, 2), np.float32)}
    assert package.optimize(proto, input_data=feed, bench=False).report["test_shapes"] == {"x": [7, 2]}
    assert package.inspect(proto, input_data=iter([feed]))["test_shapes"] == {"x": [7, 2]}
    for data, message in [({"z": feed["x"]}, "no input 'z'"), ([], "no samples"), ([feed["x"]], "not ndarray")]:
        with pytest.raises(package.Error, match=message):
            package.optimize(proto, input_data=data)


def test_verify_runs_every_feed(package, parse):
    """The two differ only on values that generated inputs do not reach."""
    same = parse("g (float[1] x) => (float[1] y) { y = Identity(x) }")
    clipped = parse("g (float[1] x) => (float[1] y) <float most = {1e12}> { y = Min(x, most) }")
    feeds = [{"x": np.array([x], np.float32)} for x in (1, 1e13, 2)]
    assert package.verify(same, clipped, input_data=feeds[::2])
    assert not package.verify(same, clipped, input_data=iter(feeds))


def test_renamed_inputs_are_checked_in_the_runtime(package, proto):
    options = {"rename": {"x": "image", "y": "scores"}, "test_shape": {"x": [3, 2]}, "bench": False, "runs": 1}
    result = package.optimize(proto, check_with="onnxruntime", **options)
    assert result.model.graph.input[0].name == "image" and result.report["runtime_check"]["agrees"]


@pytest.fixture
def product(parse):
    model = parse("g (float[batch,64] x) => (float[batch,64] y) { y = MatMul(x, w) }")
    weights = np.random.default_rng(0).standard_normal((64, 64), np.float32)
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
    return model


def test_any_iterable_calibrates_as_a_folder_does(package, product, tmp_path):
    arrays = [np.random.default_rng(seed).standard_normal((4, 64), np.float32) * (1 + seed) for seed in range(9)]
    (folder := tmp_path / "samples").mkdir()
    for number, x in enumerate(arrays):
        np.savez(folder / f"{number}.npz", x=x)

    def through_one_buffer():
        feed = {"x": np.empty((4, 64), np.float32)}
        for x in arrays:
            feed["x"][:] = x
            yield feed

    forms = [folder, [{"x": np.asfortranarray(x)} for x in arrays], through_one_buffer(), [{"x": arrays[0]}]]
    *same, other = (
        package.optimize(product, precision="int8", calibration_data=form, bench=False).model for form in forms
    )
    assert "QuantizeLinear" in [node.op_type for node in other.graph.node]
    assert same[0] == same[1] == same[2] != other


def test_unusable_samples(package, product):
    def failing():
        yield {"x": np.ones((1, 64), np.float32)}
        raise KeyError("the caller's own")

    with pytest.raises(KeyError):
        package.optimize(product, precision="int8", calibration_data=failing())
    for samples, message in [([], "no samples"), ([{"z": np.ones(3)}], "calibration_data"), ([{"x": None}], "input x")]:
        with pytest.raises(package.Error, match=message):
            package.optimize(product, precision="int8", calibration_data=samples)


def test_a_quantized_result_is_checked_against_its_own_error(package, product):
    samples = [{"x": np.random.default_rng(seed).standard_normal((4, 64), np.float32)} for seed in range(4)]
    options = {"calibration_data": samples, "check_with": "onnxruntime", "bench": False, "runs": 1}
    check = package.optimize(product, precision="int4", **options).report["runtime_check"]
    assert check["agrees"] and check["relative_error"] > 0.01
