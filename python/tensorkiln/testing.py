"""Checks a converter against a reference."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from ._compile import compile
from ._opsets import opset_imports
from ._plugins import Plugin

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, NDArray

__all__ = ["check_converter"]


def _model(
    node: onnx.NodeProto,
    arrays: Mapping[str, NDArray[Any]],
    constants: Collection[str],
    opset: int | None,
    is_open: bool,
) -> onnx.ModelProto:
    inputs = []
    for name, array in arrays.items():
        shape = [f"{name}_{axis}" if is_open else size for axis, size in enumerate(array.shape)]
        if name not in constants:
            inputs.append(helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), shape))
    outputs = [helper.make_empty_tensor_value_info(name) for name in node.output]
    initializers = [numpy_helper.from_array(arrays[name], name) for name in constants]
    graph = helper.make_graph([node], "check", inputs, outputs, initializers)
    return helper.make_model(graph, opset_imports=opset_imports(node, opset))


def _compare(actual: NDArray[Any], expected: NDArray[Any], what: str, rtol: float, atol: float) -> None:
    # NumPy widens freely, so a float64 reference may stand for any float.
    same_type = actual.dtype == expected.dtype or (expected.dtype == np.float64 and "float" in actual.dtype.name)
    if actual.shape != expected.shape or not same_type:
        raise AssertionError(
            f"{what} is {actual.dtype}{list(actual.shape)}, and the reference {expected.dtype}{list(expected.shape)}"
        )
    if actual.dtype.kind in "biu":
        np.testing.assert_array_equal(actual, expected, err_msg=what)
    else:
        np.testing.assert_allclose(actual.astype(np.float64), expected.astype(np.float64), rtol, atol, err_msg=what)


def check_converter(
    plugins: Plugin | Iterable[Plugin],
    op: str,
    inputs: Sequence[ArrayLike | None],
    reference: Callable[..., Any],
    *,
    attributes: Mapping[str, Any] | None = None,
    constants: Collection[int] = (),
    opset: int | None = None,
    dynamic: bool = False,
    rtol: float = 1e-4,
    atol: float = 1e-5,
) -> None:
    """Compiles a model of one node, runs it, and raises AssertionError unless it agrees with `reference(*inputs)`.

    Args:
        plugins: As for `compile`.
        op: "domain::Name", or a standard operator's name.
        inputs: An array for each input of the node; None leaves one out.
        reference: Gives the expected output, or a tuple of several.
        attributes: The node's.
        constants: The positions of the inputs that are weights. The others are fed at run time.
        opset: The version of the operator's domain: by default 1, or the newest for the standard one.
        dynamic: Also checks a library that is compiled with every size left open.
        rtol, atol: The tolerance for floats, as in `numpy.allclose`. NaN equals NaN.
    """
    given = [None if each is None else np.asarray(each) for each in inputs]
    result = reference(*(None if each is None else each.copy() for each in given))
    expected = [np.asarray(each) for each in (result if isinstance(result, tuple) else (result,))]
    names = ["" if each is None else f"input{k}" for k, each in enumerate(given)]
    arrays = {name: each for name, each in zip(names, given, strict=True) if each is not None}
    weights = [names[k] for k in constants]
    feeds = {name: array for name, array in arrays.items() if name not in weights}

    domain, _, op_type = op.rpartition("::")
    node = helper.make_node(op_type, names, [f"output{k}" for k in range(len(expected))], op_type, domain=domain)
    node.attribute.extend(helper.make_attribute(*each) for each in (attributes or {}).items())
    plugins = list(plugins) if isinstance(plugins, Iterable) and not isinstance(plugins, str) else plugins
    for is_open in (False, True) if dynamic else (False,):
        outputs = compile(_model(node, arrays, weights, opset, is_open), plugins=plugins).run(feeds)
        for k, (actual, wanted) in enumerate(zip(outputs.values(), expected, strict=True)):
            _compare(actual, wanted, f"output {k} of {op}" + (" with open sizes" if is_open else ""), rtol, atol)
