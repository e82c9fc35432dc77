"""ONNX's node tests with every input made a weight, so that constant folding gives the answer instead of a kernel."""

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import tensorkiln
from onnx_cases import onnx_cases

# Between them these have every kind of stage and most kinds of expression that the interpreter meets.
CASES = [
    "argmax_keepdims_random",
    "averagepool_2d_pads",
    "bitshift_right_uint16",
    "cast_FLOAT_to_FLOAT8E5M2",
    "cast_FLOAT16_to_DOUBLE",
    "cast_INT4_to_INT8",
    "conv_with_strides_padding",
    "convtranspose_pads",
    "cumsum_2d_axis_1",
    "einsum_batch_matmul",
    "gathernd_example_int32",
    "gridsample_bicubic",
    "layer_normalization_3d_axis1_epsilon",
    "logsoftmax_axis_0",
    "mod_mixed_sign_int8",
    "pow_types_int32_float32",
    "quantizelinear_axis",
    "reflect_pad",
    "resize_downsample_sizes_linear_antialias",
    "scatternd_add",
]


@pytest.mark.parametrize("case", CASES)
def test_folding_gives_the_expected_output(case: str) -> None:
    test = onnx_cases()[f"node/test_{case}"]
    model = onnx.ModelProto()
    model.CopyFrom(test.model)
    inputs, outputs = test.data_sets[0]
    for value, array in zip(model.graph.input, inputs, strict=True):
        model.graph.initializer.append(numpy_helper.from_array(array, value.name))
    del model.graph.input[:]

    for got, wanted in zip(tensorkiln.compile(model).run({}).values(), outputs, strict=True):
        assert got.dtype == wanted.dtype
        np.testing.assert_allclose(got.astype(np.float64), wanted.astype(np.float64), rtol=1e-3, atol=1e-5, strict=True)
