"""Editing a parsed network through the tensorrt module must give what the edited model would."""

import numpy as np
import pytest
from trt_programs import Program, run

import tensorrt as trt

X = np.random.default_rng(0).standard_normal((1, 2, 4, 6), np.float32)
WEIGHTS = """float[2, 2, 1, 1] w = {1, 2, 3, 4}, float[2, 2, 1, 1] v = {4, 0, 1, 2}, float[2] b = {5, 6},
    int64[1] one = {1}, int64[1] three = {3}, int64[2] flat = {2, -1}, int64[2] tall = {-1, 3}"""
POOL = "Pool<kernel_shape = [2, 2]"

# The node; the setting, its value and a new one; the node that this makes.
EDITS = [
    ("y = Conv(x, w)", "stride_nd", (1, 1), (2, 1), "y = Conv<strides = [2, 1]>(x, w)"),
    ("y = Conv(x, w)", "padding_nd", (0, 0), (1, 2), "y = Conv<pads = [1, 2, 1, 2]>(x, w)"),
    ("y = Conv(x, w)", "kernel", [1, 2, 3, 4], np.float32([4, 0, 1, 2]), "y = Conv(x, v)"),
    ("y = Conv(x, w)", "bias", [], np.float32([5, 6]), "y = Conv(x, w, b)"),
    (f"y = Max{POOL}>(x)", "type", trt.LayerType.POOLING, trt.PoolingType.AVERAGE, f"y = Average{POOL}>(x)"),
    (
        f"y = Max{POOL}>(x)",
        "padding_mode",
        trt.PaddingMode.EXPLICIT_ROUND_DOWN,
        trt.PaddingMode.SAME_LOWER,
        f'y = Max{POOL}, auto_pad = "SAME_LOWER">(x)',
    ),
    ("y = LeakyRelu<alpha = 0.5>(x)", "alpha", 0.5, 0.25, "y = LeakyRelu<alpha = 0.25>(x)"),
    ("y = Elu<alpha = 2.0>(x)", "type", trt.LayerType.ACTIVATION, trt.ActivationType.TANH, "y = Tanh(x)"),
    ("y = Add(x, x)", "op", trt.ElementWiseOperation.SUM, trt.ElementWiseOperation.PROD, "y = Mul(x, x)"),
    ("y = Neg(x)", "op", trt.UnaryOperation.NEG, trt.UnaryOperation.ABS, "y = Abs(x)"),
    ("y = Softmax(x)", "axes", 0b1000, 0b10, "y = Softmax<axis = 1>(x)"),
    ("y = Concat<axis = -1>(x, x)", "axis", 3, 1, "y = Concat<axis = 1>(x, x)"),
    ("y = ReduceMax<axes = [1]>(x)", "axes", 0b10, 0b1100, "y = ReduceMax<axes = [2, 3]>(x)"),
    ("y = ReduceSum(x, one)", "keep_dims", True, False, "y = ReduceSum<keepdims = 0>(x, one)"),
    ("y, i = TopK(x, one)", "k", 1, 3, "y, i = TopK(x, three)"),
    ("y = Reshape(x, flat)", "reshape_dims", (2, -1), (-1, 3), "y = Reshape(x, tall)"),
    (
        "y = Transpose(x)",
        "first_transpose",
        (3, 2, 1, 0),
        (0, 2, 1, 3),
        "y = Transpose<perm = [0, 2, 1, 3]>(x)",
    ),
    ("y = Cast<to = 10>(x)", "to_type", trt.float16, trt.int32, "y = Cast<to = 6>(x)"),
    (
        "c = Constant<value = float[1] {2}>() y = Mul(x, c)",
        "weights",
        [2],
        np.float32([3]),
        "c = Constant<value = float[1] {3}>() y = Mul(x, c)",
    ),
]


def parsed(nodes):
    program = Program()
    assert program.parse(f"(float[1, 2, 4, 6] x) => (y) <{WEIGHTS}> {{ {nodes} }}"), program.log.take()
    return program


def result(program):
    return run(program.engine().create_execution_context(), x=X)[0]


@pytest.mark.parametrize(("nodes", "setting", "old", "new", "edited"), EDITS)
def test_a_setting_is_read_and_changed(nodes, setting, old, new, edited):
    program = parsed(nodes)
    layer = program.network[0]
    np.testing.assert_array_equal(getattr(layer, setting), old)
    setattr(layer, setting, new)
    want = result(parsed(edited))
    assert program.network.get_output(0).shape == want.shape
    np.testing.assert_array_equal(result(program), want, strict=True)


def test_a_layer_by_hand_goes_between_parsed_ones():
    program = parsed("a = Neg(x) y = Relu(a)")
    first, second = program.network
    pool = program.network.add_pooling_nd(first.get_output(0), trt.PoolingType.MAX, (1, 2))
    second.set_input(0, pool.get_output(0))
    assert second.get_output(0).shape == (1, 2, 4, 5)
    pool.stride_nd = (1, 2)
    assert second.get_output(0).shape == (1, 2, 4, 3)
    np.testing.assert_array_equal(result(program), (-X).reshape(1, 2, 4, 3, 2).max(4).clip(0))


def test_a_setting_that_the_node_lacks_is_refused():
    layer = parsed("y = Flatten(x)").network[0]
    assert "reshape_dims" not in dir(layer)
    assert not hasattr(layer, "reshape_dims")
    with pytest.raises(RuntimeError, match="an ONNX Flatten, cannot be changed"):
        layer.reshape_dims = (2, -1)
