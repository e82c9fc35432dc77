"""The operators of ai.onnx.ml, which scikit-learn's, XGBoost's and LightGBM's exporters write."""

from typing import Any

import numpy as np
import onnx
import onnxruntime
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from onnx import TensorProto, helper, numpy_helper

import tensorkiln

FEATURES = 4
MODES = ["BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ"]


def ml(op: str, inputs: str, outputs: str, **attributes: Any) -> onnx.NodeProto:
    return helper.make_node(op, inputs.split(), outputs.split(), domain="ai.onnx.ml", **attributes)


def model_of(nodes: list[onnx.NodeProto], outputs: str, x: np.ndarray, opset: int = 3, **weights: Any) -> bytes:
    graph = helper.make_graph(
        nodes,
        "test",
        [helper.make_tensor_value_info("x", helper.np_dtype_to_tensor_dtype(x.dtype), ["n", *x.shape[1:]])],
        [onnx.ValueInfoProto(name=name) for name in outputs.split()],
        [numpy_helper.from_array(np.asarray(value), name) for name, value in weights.items()],
    )
    opsets = [helper.make_opsetid("", 18), helper.make_opsetid("ai.onnx.ml", opset)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10).SerializeToString()


def samples(rows: int = 300, dtype: Any = np.float32, odd: bool = False) -> np.ndarray:
    """Halves, which often equal a threshold."""
    random = np.random.default_rng(0)
    x = random.integers(-4, 5, (rows, FEATURES)) / 2
    if odd:
        x = np.where(random.random(x.shape) < 0.2, random.choice([np.nan, np.inf, -np.inf], x.shape), x)
    return x.astype(dtype)


def assert_agrees(nodes: list[onnx.NodeProto], outputs: str, x: np.ndarray, opset: int = 3, **weights: Any) -> None:
    model = model_of(nodes, outputs, x, opset, **weights)
    ours, theirs = tensorkiln.InferenceSession(model), onnxruntime.InferenceSession(model)
    assert [arg.type for arg in ours.get_outputs()] == [arg.type for arg in theirs.get_outputs()]
    for rows in (x, x[:1]):
        for got, want in zip(ours.run(None, {"x": rows}), theirs.run(None, {"x": rows}), strict=True):
            if isinstance(want, list):
                assert got == [pytest.approx(row, abs=1e-5) for row in want]
            elif want.dtype.kind == "f":
                assert_allclose(got, want, rtol=1e-4, atol=1e-4, strict=True)
            else:
                assert_array_equal(got, want, strict=True)
    assert all(len(output) == 0 for output in ours.run(None, {"x": x[:0]}))


def listed_trees(kind: str, targets: int, low: float = -1, high: float = 1, trees: int = 11) -> dict[str, list[Any]]:
    """Of uneven depth, with every kind of test. The first is a lone leaf."""
    random = np.random.default_rng(1)
    nodes, votes = [], []

    def grow(tree: int, node: int, depth: int) -> None:
        if depth == 0 or (node > 0 and random.random() < 0.2):
            nodes.append((tree, node, "LEAF", 0, 0.0, 0, 0, 0))
            votes.extend((tree, node, target, random.uniform(low, high)) for target in range(targets))
            return
        test = str(random.choice(MODES)), int(random.integers(FEATURES)), int(random.integers(-2, 3)) / 2
        nodes.append((tree, node, *test, 2 * node + 1, 2 * node + 2, int(random.integers(2))))
        grow(tree, 2 * node + 1, depth - 1)
        grow(tree, 2 * node + 2, depth - 1)

    for tree in range(trees):
        grow(tree, 0, 4 if tree else 0)
    columns = "treeids nodeids modes featureids values truenodeids falsenodeids missing_value_tracks_true"
    names = [f"nodes_{name}" for name in columns.split()]
    names += [f"{kind}_{name}" for name in ("treeids", "nodeids", "ids", "weights")]
    return dict(zip(names, map(list, [*zip(*nodes, strict=True), *zip(*votes, strict=True)]), strict=True))


def numbers(*shape: int) -> list[float]:
    return np.random.default_rng(sum(shape)).normal(size=shape).ravel().tolist()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_trees_take_every_kind_of_branch(dtype: Any) -> None:
    ways = ["SUM", "AVERAGE", "MIN", "MAX"]
    common = {"n_targets": 2, "base_values": [1.0, 2.0], **listed_trees("target", 2)}
    nodes = [ml("TreeEnsembleRegressor", "x", way, aggregate_function=way, **common) for way in ways]
    nodes += [
        ml(
            "TreeEnsembleRegressor",
            "x",
            "nine",
            n_targets=1,
            post_transform="LOGISTIC",
            **listed_trees("target", 1, trees=9),
        )
    ]
    assert_agrees(nodes, " ".join([*ways, "nine"]), samples(dtype=dtype, odd=True))


@pytest.mark.parametrize("transform", ["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"])
def test_trees_classify(transform: str) -> None:
    trees = listed_trees("class", 3, 0.05, 0.09)
    node = ml("TreeEnsembleClassifier", "x", "y z", classlabels_int64s=[7, 2, 2**40], post_transform=transform, **trees)
    assert_agrees([node], "y z", samples())


@pytest.mark.parametrize(
    ("low", "high", "more"),
    [
        (0, 0.1, {}),
        (-1, 1, {}),
        (-1, 1, {"post_transform": "LOGISTIC"}),
        (-1, 1, {"post_transform": "LOGISTIC", "base_values": [0.3]}),
    ],
)
def test_one_score_stands_for_two_classes(low: float, high: float, more: dict[str, Any]) -> None:
    node = ml(
        "TreeEnsembleClassifier", "x", "y z", classlabels_int64s=[3, 5], **listed_trees("class", 1, low, high), **more
    )
    assert_agrees([node], "y z", samples())


def test_a_logistic_label_is_the_likelier_class_even_if_no_weight_is_negative() -> None:
    """ONNX Runtime then takes the margin for a probability, and contradicts its own scores."""
    more = {"post_transform": "LOGISTIC", "base_values": [-5.0], **listed_trees("class", 1, 0, 1)}
    model = model_of([ml("TreeEnsembleClassifier", "x", "y z", classlabels_int64s=[0, 1], **more)], "y z", samples())
    labels, chances = tensorkiln.InferenceSession(model).run(None, {"x": samples()})
    assert_array_equal(labels, chances.argmax(axis=1))
    assert_allclose(chances, onnxruntime.InferenceSession(model).run(["z"], {"x": samples()})[0], atol=1e-5)


def test_tree_ensemble_tests_membership() -> None:
    def tensor(values: list[float], dtype: Any = np.float32) -> TensorProto:
        return numpy_helper.from_array(np.array(values, dtype))

    node = ml(
        "TreeEnsemble",
        "x",
        "y",
        n_targets=2,
        tree_roots=[0, 2],
        nodes_modes=tensor([6, 1, 6], np.uint8),
        nodes_featureids=[0, 1, 3],
        nodes_splits=tensor([0, 0.5, 0]),
        nodes_truenodeids=[1, 0, 3],
        nodes_trueleafs=[0, 1, 1],
        nodes_falsenodeids=[2, 1, 4],
        nodes_falseleafs=[1, 1, 1],
        membership_values=tensor([-1, 0, 2, np.nan, 1, np.nan]),
        leaf_targetids=[0, 1, 0, 1, 0],
        leaf_weights=tensor([1, 2, 4, 8, 16]),
    )
    assert_agrees([node], "y", samples().round(), opset=5)  # ONNX Runtime truncates what it looks for in a set.


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [
        ("nodes_truenodeids", 0, "form a cycle"),
        ("nodes_falsenodeids", 99, "tree 1 has no node with the id 99"),
        ("nodes_featureids", 9, "has 4 features, and the trees read 10"),
        ("nodes_featureids", -1, "tests feature -1"),
        ("nodes_modes", "BRANCH_NEAR", "not a known mode"),
        ("target_ids", 1, "target 1, of 1"),
    ],
)
def test_faulty_trees_are_refused(column: str, value: Any, message: str) -> None:
    trees = listed_trees("target", 1)
    trees[column][1] = value
    with pytest.raises(tensorkiln.Error, match=message):
        tensorkiln.compile(model_of([ml("TreeEnsembleRegressor", "x", "y", n_targets=1, **trees)], "y", samples()))


def test_linear_models() -> None:
    three = {"coefficients": numbers(3, FEATURES), "intercepts": numbers(3)}
    nodes = [
        ml("Scaler", "x", "scaled", offset=numbers(FEATURES), scale=numbers(1, FEATURES)),
        ml("LinearClassifier", "scaled", "label odds", classlabels_ints=[4, 5, 9], post_transform="LOGISTIC", **three),
        ml("Normalizer", "odds", "chances", norm="L1"),
        ml("ZipMap", "chances", "maps", classlabels_int64s=[4, 5, 9]),
        ml("LinearRegressor", "x", "values", targets=3, **three),
        ml(
            "LinearClassifier",
            "x",
            "side odd",
            classlabels_ints=[1, 8],
            coefficients=numbers(FEATURES),
            intercepts=[0.1],
        ),
    ]
    assert_agrees(nodes, "label maps values side odd", samples())


@pytest.mark.parametrize(("kernel", "counts"), [("RBF", [2, 3]), ("POLY", [2, 1, 3]), ("SIGMOID", [1, 2, 2, 1])])
def test_support_vector_machines(kernel: str, counts: list[int]) -> None:
    vectors, classes = sum(counts), len(counts)
    pairs = classes * (classes - 1) // 2
    common = {"kernel_type": kernel, "kernel_params": [0.2, 0.5, 3.0], "support_vectors": numbers(vectors, FEATURES)}
    machine = common | {"coefficients": numbers(classes - 1, vectors), "rho": numbers(pairs)}
    machine |= {"vectors_per_class": counts, "classlabels_ints": list(range(5, 5 + classes))}
    nodes = [
        ml("SVMClassifier", "x", "label margins", **machine),
        ml("SVMClassifier", "x", "_ chances", prob_a=[-0.3] * pairs, prob_b=numbers(pairs), **machine),
        ml("SVMRegressor", "x", "value", n_supports=vectors, coefficients=numbers(vectors), rho=[0.5], **common),
    ]
    assert_agrees(nodes, "label margins chances value", samples(20))


def test_features_are_prepared() -> None:
    x = samples()
    x[0], x[1, 2], x[2] = 0, np.nan, -1.5
    nodes = [
        ml("Imputer", "x", "whole", imputed_value_floats=numbers(FEATURES), replaced_value_float=np.nan),
        *(ml("Normalizer", "whole", norm, norm=norm) for norm in ("MAX", "L1", "L2")),
        ml("Binarizer", "whole", "bits", threshold=0.5),
        ml("ArrayFeatureExtractor", "x columns", "chosen"),
        ml("FeatureVectorizer", "whole bits", "joined", inputdimensions=[FEATURES + 1, FEATURES - 1]),
        ml("OneHotEncoder", "whole", "hot", cats_int64s=[1, -1, 0]),
        ml(
            "LabelEncoder", "x", "codes", keys_floats=[0.5, np.nan, -2.0], values_int64s=[2**40, 5, 6], default_int64=-7
        ),
        ml("LabelEncoder", "codes", "back", keys_int64s=[2**40 + 1, 2**40], values_floats=[1.5, 2.5]),
    ]
    assert_agrees(nodes, "MAX L1 L2 bits chosen joined hot codes back", x, opset=4, columns=[3, 0])


def test_an_unknown_category_can_be_an_error() -> None:
    x = np.array([[1], [2]])
    model = tensorkiln.compile(model_of([ml("OneHotEncoder", "x", "y", cats_int64s=[2, 1], zeros=0)], "y", x))
    assert model.run({"x": x})["y"].tolist() == [[[0, 1]], [[1, 0]]]
    with pytest.raises(tensorkiln.Error, match="1 of the values are of no known category"):
        model.run({"x": x + 1})


def named_classifier(*more: onnx.NodeProto) -> list[onnx.NodeProto]:
    weights = {"coefficients": numbers(3, FEATURES), "intercepts": numbers(3)}
    return [ml("LinearClassifier", "x", "label z", classlabels_strings=["cat", "dög", "7"], **weights), *more]


def test_a_session_gives_labels_as_strings_and_a_library_as_positions() -> None:
    nodes = named_classifier(
        helper.make_node("Identity", ["label"], ["name"]),
        ml("ZipMap", "z", "maps", classlabels_strings=["cat", "dög", "7"]),
        helper.make_node("ArgMax", ["z"], ["best"], axis=1),
        ml("ArrayFeatureExtractor", "names best", "row"),
        helper.make_node("Reshape", ["row", "flat"], ["other_name"]),
    )
    weights = {"names": np.array(["a", "b", "c"], object), "flat": [-1]}
    assert_agrees(nodes, "name maps other_name", samples(), **weights)
    outputs = tensorkiln.compile(model_of(nodes, "name maps", samples(), **weights)).run({"x": samples()})
    assert_array_equal(outputs["name"], outputs["maps"].argmax(axis=1))


def test_strings_that_are_computed_with_are_refused() -> None:
    nodes = named_classifier(helper.make_node("Cast", ["label"], ["number"], to=TensorProto.INT64))
    with pytest.raises(tensorkiln.Error, match="cannot compute with strings"):
        tensorkiln.compile(model_of(nodes, "number", samples()))
