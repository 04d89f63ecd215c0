"""The operators of ai.onnx.ml beside ONNX Runtime."""

import numpy as np
import onnx
import pytest
from numpy import float32, int64
from onnx import TensorProto, helper, numpy_helper
from single_nodes import Case, Fed, assert_agree, floats, run_in_graphweld, save_feed

SAMPLES = Fed(floats(40, 4), "n")
WITH_GAPS = Fed(np.where(floats(40, 4, seed=1) > 1, np.nan, SAMPLES.array.round()), "n")
WORDS = Fed(np.array([["b", "a"], ["z", "c"]], object), "n")
NUMBERS = Fed(int64([[3, 1], [7, 2]]), "n")
TWO, THREE = {"classlabels_strings": ["no", "yes"]}, {"classlabels_strings": ["a", "b", "c"]}


def listed(*shape, seed=0):
    return floats(*shape, seed=seed).ravel().tolist()


def forest(prefix, targets, positive=False):
    """Six trees of three tests and four leaves, which use every kind of test."""
    tests = [f"BRANCH_{name}" for name in ("LEQ", "LT", "GTE", "GT", "EQ", "NEQ")]
    leaves = [(tree, node, target) for tree in range(6) for node in range(3, 7) for target in range(targets)]
    weights = floats(len(leaves))
    return {
        "nodes_treeids": np.repeat(range(6), 7).tolist(),
        "nodes_nodeids": [*range(7)] * 6,
        "nodes_modes": [mode for test in tests for mode in [test] * 3 + ["LEAF"] * 4],
        "nodes_featureids": [i % 4 for i in range(42)],
        "nodes_values": floats(42).round().tolist(),
        "nodes_truenodeids": [1, 3, 5, 0, 0, 0, 0] * 6,
        "nodes_falsenodeids": [2, 4, 6, 0, 0, 0, 0] * 6,
        "nodes_missing_value_tracks_true": [i % 2 for i in range(42)],
        **{f"{prefix}_{name}": [leaf[i] for leaf in leaves] for i, name in enumerate(["treeids", "nodeids", "ids"])},
        f"{prefix}_weights": (np.abs(weights) / 5 if positive else weights).tolist(),
    }


def classifier(op, samples=SAMPLES, **attributes):
    return Case(op, samples, outputs="label scores", **attributes)


def trees(targets, positive=False, **attributes):
    return classifier("TreeEnsembleClassifier", WITH_GAPS, **forest("class", targets, positive), **attributes)


def machine(classes, kernel, probabilities):
    pairs = classes * (classes - 1) // 2
    return classifier(
        "SVMClassifier",
        classlabels_ints=[*range(5, 5 + classes)],
        vectors_per_class=[2, 3, 1][:classes],
        support_vectors=listed(classes + 3, 4),
        coefficients=listed(classes - 1, classes + 3),
        rho=listed(pairs),
        kernel_type=kernel,
        kernel_params=[0.3, 0.5, 2.0],
        **({"prob_a": listed(pairs, seed=1), "prob_b": listed(pairs, seed=2)} if probabilities else {}),
    )


def tree_ensemble(**attributes):
    return Case(
        "TreeEnsemble",
        WITH_GAPS,
        n_targets=2,
        tree_roots=[0, 2],
        nodes_modes=numpy_helper.from_array(np.uint8([0, 6, 3])),
        nodes_featureids=[0, 1, 2],
        nodes_splits=numpy_helper.from_array(float32([0, 0, -1])),
        nodes_missing_value_tracks_true=[1, 0, 0],
        membership_values=numpy_helper.from_array(float32([-1, 1, np.nan])),
        nodes_truenodeids=[1, 0, 3],
        nodes_trueleafs=[0, 1, 1],
        nodes_falsenodeids=[2, 1, 4],
        nodes_falseleafs=[1, 1, 1],
        leaf_targetids=[0, 1, 0, 1, 0],
        leaf_weights=numpy_helper.from_array(floats(5)),
        **attributes,
    )


CASES = {
    **{
        f"trees_{name}": Case(
            "TreeEnsembleRegressor",
            WITH_GAPS,
            **forest("target", 2),
            n_targets=2,
            aggregate_function=name,
            base_values=[1.0, 2.0],
        )
        for name in ("SUM", "AVERAGE", "MIN", "MAX")
    },
    "trees_one_target": Case(
        "TreeEnsembleRegressor", WITH_GAPS, **forest("target", 1), n_targets=1, post_transform="LOGISTIC"
    ),
    "trees_probit": Case(
        "TreeEnsembleRegressor",
        WITH_GAPS,
        **forest("target", 1, True),
        n_targets=1,
        aggregate_function="MAX",
        post_transform="PROBIT",
    ),
    "forest_of_two_classes": trees(1, True, **TWO),
    "boosting_of_two_classes": trees(1, post_transform="LOGISTIC", base_values=[0.3], classlabels_int64s=[0, 1]),
    "boosting_without_a_base": trees(1, post_transform="LOGISTIC", **TWO),
    "margins_of_two_classes": trees(1, **TWO),
    "boosting_of_three_classes": trees(3, post_transform="SOFTMAX", base_values=listed(3), **THREE),
    "softmax_zero": trees(2, post_transform="SOFTMAX_ZERO", **THREE),
    "ensemble": tree_ensemble(),
    "ensemble_average": tree_ensemble(aggregate_function=0),
    "linear": Case("LinearRegressor", SAMPLES, coefficients=listed(2, 4), intercepts=listed(2), targets=2),
    "logistic": classifier(
        "LinearClassifier", coefficients=listed(3, 4), intercepts=listed(3), post_transform="LOGISTIC", **THREE
    ),
    "linear_one_score": classifier(
        "LinearClassifier", coefficients=listed(4), intercepts=[0.2], classlabels_ints=[4, 9]
    ),
    "svm_two_classes": machine(2, "RBF", False),
    "svm_two_probabilities": machine(2, "SIGMOID", True),
    "svm_three_classes": machine(3, "POLY", False),
    "svm_three_probabilities": machine(3, "LINEAR", True),
    "svm_without_vectors": classifier(
        "SVMClassifier", coefficients=listed(3, 4), rho=[0.5, 1.0, 2.0], kernel_params=[0.0] * 3, **THREE
    ),
    "svr": Case(
        "SVMRegressor",
        SAMPLES,
        n_supports=3,
        support_vectors=listed(3, 4),
        coefficients=listed(3),
        rho=[0.1],
        kernel_type="RBF",
        kernel_params=[0.3, 0.0, 3.0],
    ),
    "one_class": Case("SVMRegressor", SAMPLES, coefficients=listed(4), rho=[0.1], one_class=1, kernel_params=[0.0] * 3),
    "scaler": Case("Scaler", NUMBERS, offset=[1.0, 2.0], scale=[0.5, 3.0]),
    **{f"normalizer_{name}": Case("Normalizer", SAMPLES, norm=name) for name in ("MAX", "L1", "L2")},
    "binarizer": Case("Binarizer", SAMPLES, threshold=0.5),
    "imputer": Case("Imputer", WITH_GAPS, imputed_value_floats=listed(4), replaced_value_float=np.nan),
    "imputer_of_integers": Case("Imputer", NUMBERS, imputed_value_int64s=[9], replaced_value_int64=7),
    "extractor": Case("ArrayFeatureExtractor", SAMPLES, int64([3, 0])),
    "extractor_of_labels": Case("ArrayFeatureExtractor", np.array(list("abcdefgh"), object), NUMBERS),
    "vectorizer": Case("FeatureVectorizer", SAMPLES, SAMPLES, inputdimensions=[5, 2]),
    "one_hot": Case("OneHotEncoder", WORDS, cats_strings=["a", "b", "c"]),
    "one_hot_of_floats": Case("OneHotEncoder", SAMPLES, cats_int64s=[1, -1]),
    "labels": Case("LabelEncoder", WORDS, keys_strings=["a", "b"], values_floats=[0.5, 2.0], default_float=9.0),
    "labels_of_floats": Case("LabelEncoder", WITH_GAPS, keys_floats=[np.nan, 1.0], values_strings=["none", "one"]),
    "mapper": Case("CategoryMapper", WORDS, cats_strings=["a", "b"], cats_int64s=[3, 7]),
    "mapper_backwards": Case("CategoryMapper", NUMBERS, cats_strings=["a", "b"], cats_int64s=[3, 7]),
}


@pytest.mark.parametrize("name", CASES)
def test_operator_runs(graphweld, write_model, oracle, name):
    case = CASES[name]
    path = write_model(case.model("ai.onnx.ml", {"TreeEnsemble": 5, "LabelEncoder": 4}.get(case.op, 3)))
    expected = oracle(path, case.feed)
    if name == "forest_of_two_classes":  # ONNX Runtime 1.26 takes the probability for a margin; 1.32 does not.
        second = expected[1][:, 1]
        expected = [np.where(second > 0.5, "yes", "no").astype(object), np.stack([1 - second, second], 1)]
    assert_agree(run_in_graphweld(graphweld, path, case.feed), expected)


def pipeline(weight=0.5):
    """Two columns of words with categories of their own, and numbers, into a classifier that gives maps."""
    model = onnx.parser.parse_model(f"""<ir_version: 8, opset_import: ["" : 17, "ai.onnx.ml" : 3]>
    g (string[n,2] words, float[n,1] number) => (string[n] label, float maps)
    <int64[1] first = {{0}}, int64[2] backwards = {{1, 0}}, int64[2] rows = {{-1, 2}}> {{
      colour = Gather<axis = 1>(words, first)
      swapped = ai.onnx.ml.ArrayFeatureExtractor(words, backwards)
      size, unused = Split<axis = 1>(swapped)
      a = ai.onnx.ml.OneHotEncoder<cats_strings = ["red", "blue"], zeros = 0>(colour)
      b = ai.onnx.ml.OneHotEncoder<cats_strings = ["small", "large"], zeros = 0>(size)
      flat_a = Reshape(a, rows)
      flat_b = Reshape(b, rows)
      scaled = ai.onnx.ml.Scaler<offset = [1.0], scale = [2.0]>(number)
      features = Concat<axis = 1>(flat_a, flat_b, scaled)
      chosen, scores = ai.onnx.ml.LinearClassifier<classlabels_strings = ["no", "yes"], post_transform = "SOFTMAX",
        coefficients = [1.0, 2.0, -1.0, {weight}, 0.1, 0.0, 1.0, 1.0, -2.0, 0.3], intercepts = [0.0, 0.1]>(features)
      label = Identity(chosen)
      maps = ai.onnx.ml.ZipMap<classlabels_strings = ["no", "yes"]>(scores)
    }}""")
    scores = helper.make_map_type_proto(TensorProto.STRING, helper.make_tensor_type_proto(TensorProto.FLOAT, []))
    model.graph.output[1].type.CopyFrom(helper.make_sequence_type_proto(scores))
    return model


def test_pipeline_is_verified_whole(graphweld, write_model, read_report):
    graphweld(write_model(pipeline()), "-o", "out.onnx", "--strict")
    assert read_report("out.stats.json")["verification"]["method"] == "whole model"
    graphweld("verify", "out.onnx", write_model(pipeline(weight=0.6), "other.onnx"), status=1)


def test_maps_are_written(graphweld, write_model, oracle, tmp_path):
    feed = {"words": np.array([["red", "large"], ["blue", "small"]], object), "number": floats(2, 1)}
    save_feed(feed, tmp_path / "data")
    graphweld("run", write_model(pipeline()), "--input-data", "data", "--output-dir", "out")
    maps = onnx.SequenceProto.FromString((tmp_path / "out" / "output_1.pb").read_bytes()).map_values
    for got, want in zip(maps, oracle("in.onnx", feed)[1], strict=True):
        assert {key.decode(): float(value) for key, value in numpy_helper.to_dict(got).items()} == pytest.approx(
            want, 1e-5
        )


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        ({"nodes_truenodeids": [0] * 42}, "cycle"),
        ({"nodes_falsenodeids": [9] * 42}, "has no node 9"),
        ({"nodes_featureids": [4] * 42}, "feature 4 of 4"),
        ({"target_ids": [0]}, "target_ids has 1 entries"),
    ],
)
def test_a_damaged_tree_is_refused(graphweld, write_model, damage, words):
    case = Case("TreeEnsembleRegressor", SAMPLES, **forest("target", 1) | damage, n_targets=1)
    assert words in graphweld("bench", write_model(case.model("ai.onnx.ml", 3)), status=3).stderr
