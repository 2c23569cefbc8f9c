"""Layers made by hand through the tensorrt module, against NumPy."""

import math

import ml_dtypes
import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from trt_programs import Buffer, Program, run

import tensorrt as trt

X = np.random.default_rng(0).standard_normal((2, 4, 3, 6), np.float32)
W = np.random.default_rng(1).standard_normal((4, 4), np.float32)
A, E, M = trt.ActivationType, trt.ElementWiseOperation, trt.MatrixOperation


def edited(layer, inputs=None, **settings):
    layer.get_output(0).shape  # noqa: B018 (an edit after this must still count)
    for name, value in settings.items():
        setattr(layer, name, value)
    for index, tensor in (inputs or {}).items():
        layer.set_input(index, tensor)
    return layer


def softmax(x, axis):
    return np.exp(x) / np.exp(x).sum(axis, keepdims=True)


def normalized(x, axes):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 1e-5)


def padded(**options):
    return np.pad(X, [(0, 0), (0, 0), (0, 0), (2, 3)], **options)


def sliced(mode):
    return lambda n, x, c: edited(n.add_slice(x, (0, 0, 0, -2), (2, 4, 3, 11), (1, 1, 1, 1)), mode=mode)


def activated(kind):
    return lambda n, x, c: edited(n.add_activation(x, kind), alpha=-0.5, beta=0.75)


def norm(groups, axes, channels):
    ones = np.ones((1, channels, 1, 1))
    return lambda n, x, c: edited(n.add_normalization(x, c(2 * ones), c(ones), axes), num_groups=groups)


def requantized(n, x, c):
    return n.add_dequantize(n.add_quantize(x, c(0.25)).get_output(0), c(0.25))


def mixture(n, x, c):
    layer = n.add_moe(c(X[0]), c(PICKS, np.int32), c(X[1, ..., :2]))
    layer.set_gated_weights(c(GATE), c(UP), c(DOWN), trt.MoEActType.SILU)
    layer.set_gated_biases(c(GATE[:, 0]), c(UP[:, 0]), c(DOWN[:, 0]))
    return layer


def mixed():
    gate, up = (np.einsum("bsh,bskhi->bski", X[0], w[PICKS]) + w[PICKS, 0] for w in (GATE, UP))
    results = np.einsum("bski,bskih->bskh", up * gate / (1 + np.exp(-gate)), DOWN[PICKS]) + DOWN[PICKS, 0]
    return np.einsum("bskh,bsk->bsh", results, X[1, ..., :2])


def updated():
    cache = X.copy()
    cache[0, :, 2], cache[1, :, 0] = 7, 7
    return cache


PICKS = np.random.default_rng(2).integers(0, 3, (4, 3, 2))
GATE, UP, DOWN = np.random.default_rng(3).standard_normal((3, 3, 6, 6), np.float32) / 2
WINDOWS = sliding_window_view(X, (2, 2), (2, 3))[:, :, :, ::2]
SQUARES = sliding_window_view(np.pad(X**2, [(0, 0), (1, 1), (0, 0), (0, 0)]), 3, 1).sum(-1)
CASES = {
    "convolution": (
        lambda n, x, c: edited(
            n.add_convolution_nd(x, 4, (1, 1), W, W[0]), stride_nd=(1, 2), padding_nd=(1, 0)
        ),
        np.pad(np.einsum("nchw,kc->nkhw", X[..., ::2], W), [(0, 0), (0, 0), (1, 1), (0, 0)])
        + W[0][:, None, None],
    ),
    "deconvolution": (
        lambda n, x, c: n.add_deconvolution_nd(x, 4, (1, 1), W),
        np.einsum("nchw,ck->nkhw", X, W),
    ),
    "blended pooling": (
        lambda n, x, c: edited(
            n.add_pooling_nd(x, trt.PoolingType.MAX_AVERAGE_BLEND, (2, 2)),
            stride_nd=(1, 2),
            blend_factor=0.25,
        ),
        0.75 * WINDOWS.max((4, 5)) + 0.25 * WINDOWS.mean((4, 5)),
    ),
    "product": (lambda n, x, c: n.add_matrix_multiply(x, M.NONE, x, M.TRANSPOSE), X @ X.swapaxes(2, 3)),
    "product with a vector": (
        lambda n, x, c: n.add_matrix_multiply(x, M.NONE, c(np.ones((1, 1, 6))), M.VECTOR),
        X.sum(3),
    ),
    "einsum": (lambda n, x, c: n.add_einsum([x, x], "abcd,abcd->ba"), (X * X).sum((2, 3)).T),
    "relu": (activated(A.RELU), np.maximum(X, 0)),
    "clip": (activated(A.CLIP), X.clip(-0.5, 0.75)),
    "hard sigmoid": (activated(A.HARD_SIGMOID), (0.75 - 0.5 * X).clip(0, 1)),
    "softplus": (activated(A.SOFTPLUS), -0.5 * np.log1p(np.exp(0.75 * X))),
    "selu": (activated(A.SELU), 0.75 * np.where(X > 0, X, -0.5 * np.expm1(X))),
    "gelu": (activated(A.GELU_ERF), X * (1 + np.vectorize(math.erf)(X / 2**0.5)) / 2),
    "prelu": (lambda n, x, c: n.add_parametric_relu(x, c([[[[0.5]]]])), np.maximum(X, X / 2)),
    "mixed floats": (lambda n, x, c: n.add_elementwise(x, c([[[[3]]]], np.float16), E.PROD), 3 * X),
    "floor division": (
        lambda n, x, c: n.add_elementwise(c([-7, 7], np.int32), c([2], np.int32), E.FLOOR_DIV),
        [-4, 3],
    ),
    "select": (
        lambda n, x, c: n.add_select(
            n.add_elementwise(x, c([[[[0]]]]), E.LESS).get_output(0), x, c([[[[9]]]])
        ),
        np.where(X < 0, X, 9),
    ),
    "unary": (lambda n, x, c: n.add_unary(x, trt.UnaryOperation.ASINH), np.arcsinh(X)),
    "scale": (
        lambda n, x, c: n.add_scale(x, trt.ScaleMode.CHANNEL, W[0], W[1]),
        X * W[1][:, None, None] + W[0][:, None, None],
    ),
    "softmax": (lambda n, x, c: n.add_softmax(x), softmax(X, 1)),
    "ragged softmax": (
        lambda n, x, c: n.add_ragged_softmax(c([[[0, 0, 5]]]), c([[[2]]], np.int32)),
        [[[0.5, 0.5, 0]]],
    ),
    "lrn": (lambda n, x, c: n.add_lrn(x, 3, 0.3, 0.5, 2), X / np.sqrt(2 + 0.1 * SQUARES)),
    "instance norm": (norm(1, 0b1100, 4), 2 * normalized(X, (2, 3)) + 1),
    "group norm": (norm(2, 0b1100, 4), 2 * normalized(X.reshape(2, 2, -1), 2).reshape(X.shape) + 1),
    "reduce": (lambda n, x, c: n.add_reduce(x, trt.ReduceOperation.AVG, 0b1010, False), X.mean((1, 3))),
    "top k": (lambda n, x, c: n.add_topk(x, trt.TopKOperation.MIN, 2, 0b1000), np.sort(X)[..., :2]),
    "cumulative": (
        lambda n, x, c: n.add_cumulative(x, c(1, np.int32), trt.CumulativeOperation.SUM, False, False),
        X.cumsum(1),
    ),
    "quantize": (requantized, np.round(X * 4) / 4),
    "attention": (
        lambda n, x, c: n.add_attention(x, x, x, trt.AttentionNormalizationOp.SOFTMAX, False),
        softmax(X @ X.swapaxes(2, 3), 3) @ X,
    ),
    "attention from the lower right": (
        lambda n, x, c: n.add_attention_v2(
            c(X[:, :, :2]), x, x, trt.AttentionNormalizationOp.SOFTMAX, trt.CausalMaskKind.LOWER_RIGHT
        ),
        softmax(X[:, :, :2] @ X.swapaxes(2, 3) + [[0, 0, -np.inf], [0, 0, 0]], 3) @ X,
    ),
    "cache update": (
        lambda n, x, c: n.add_kv_cache_update(
            x, c(np.full((2, 4, 1, 6), 7)), c([2, 0], np.int32), trt.KVCacheMode.LINEAR
        ),
        updated(),
    ),
    "experts": (mixture, mixed()),
    "rotary": (
        lambda n, x, c: n.add_rotary_embedding(x, c(np.zeros((2, 3, 3))), c(np.ones((2, 3, 3))), False, 0),
        np.concatenate([-X[..., 3:], X[..., :3]], 3),
    ),
    "shuffle": (
        lambda n, x, c: edited(
            n.add_shuffle(x), first_transpose=(1, 0, 2, 3), reshape_dims=(0, -1), second_transpose=(1, 0)
        ),
        X.swapaxes(0, 1).reshape(4, -1).T,
    ),
    "shuffle by a shape": (
        lambda n, x, c: edited(n.add_shuffle(c(X.ravel())), {1: n.add_shape(x).get_output(0)}),
        X,
    ),
    "slice": (
        lambda n, x, c: n.add_slice(x, (1, 3, 0, 1), (1, 4, 3, 2), (1, -1, 1, 2)),
        X[1:, ::-1, :, 1:5:2],
    ),
    "wrap": (sliced(trt.SampleMode.WRAP), padded(mode="wrap")),
    "clamp": (sliced(trt.SampleMode.CLAMP), padded(mode="edge")),
    "reflect": (sliced(trt.SampleMode.REFLECT), padded(mode="reflect")),
    "fill": (sliced(trt.SampleMode.FILL), padded()),
    "padding": (lambda n, x, c: n.add_padding_nd(x, (0, 2), (0, 3)), padded()),
    "concatenation": (lambda n, x, c: n.add_concatenation([x, x]), np.concatenate([X, X], 1)),
    "unsqueeze": (lambda n, x, c: n.add_unsqueeze(x, c([1], np.int32)), X[:, None]),
    "squeeze": (lambda n, x, c: n.add_squeeze(c([[1, 2]]), c([0], np.int32)), [1, 2]),
    "reverse": (lambda n, x, c: n.add_reverse_sequence(x, c([2] * 4, np.int32)), X[::-1]),
    "gather": (lambda n, x, c: n.add_gather(x, c([3, 0], np.int32), 1), X[:, [3, 0]]),
    "gather nd": (lambda n, x, c: n.add_gather_v2(x, c([[1, 2]], np.int32), trt.GatherMode.ND), X[[1], [2]]),
    "scatter": (
        lambda n, x, c: n.add_scatter(c([1, 2]), c([1], np.int32), c([7]), trt.ScatterMode.ELEMENT),
        [1, 7],
    ),
    "one hot": (lambda n, x, c: n.add_one_hot(c([1], np.int32), c([4, 5]), c(3, np.int32), -1), [[4, 5, 4]]),
    "non zero": (
        lambda n, x, c: n.add_non_zero(n.add_activation(x, A.RELU).get_output(0)),
        np.nonzero(X > 0),
    ),
    "nms": (
        lambda n, x, c: n.add_nms(
            c([[[0, 0, 1, 1], [0, 0, 1, 2], [5, 5, 6, 6]]]),
            c([[[0.5, 0], [0.6, 0], [0, 0.9]]]),
            c(5, np.int32),
        ),
        [[0, 1, 2], [0, 0, 1]],
    ),
    "resize": (lambda n, x, c: edited(n.add_resize(x), scales=(1, 1, 2, 1)), X.repeat(2, 2)),
    "resize by a fraction": (
        lambda n, x, c: edited(
            n.add_resize(x),
            scales=(1, 1, 0.7, 1),
            coordinate_transformation=trt.ResizeCoordinateTransformation.ALIGN_CORNERS,
        ),
        X[:, :, [0, 2]],
    ),
    "grid sample": (
        lambda n, x, c: edited(n.add_grid_sample(x, c(np.ones((2, 1, 1, 2)))), align_corners=True),
        X[..., 2:, 5:],
    ),
    "linspace": (
        lambda n, x, c: edited(n.add_fill((2, 3), trt.FillOperation.LINSPACE), {1: c(1), 2: c([10, 2])}),
        [[1, 3, 5], [11, 13, 15]],
    ),
    "cast": (lambda n, x, c: n.add_cast(x, trt.int32), X.astype(np.int32)),
}


def program_on_x():
    program = Program()
    return program, program.network.add_input("x", trt.float32, X.shape)


def results_of(program, *layers, **inputs):
    for layer in layers:
        program.network.mark_output(layer.get_output(0))
    return run(program.engine().create_execution_context(), x=X, **inputs)


@pytest.mark.parametrize("name", CASES)
def test_layer(name):
    make, expected = CASES[name]
    program, x = program_on_x()
    layer = make(program.network, x, program.constant)
    [result] = results_of(program, layer)
    assert result.shape == np.shape(expected)
    assert all(
        size in (-1, actual) for size, actual in zip(layer.get_output(0).shape, result.shape, strict=True)
    )
    np.testing.assert_allclose(result, expected, atol=1e-5, rtol=1e-5)


@pytest.mark.parametrize(
    ("add", "code", "largest"),
    [
        (lambda n, x: n.add_dynamic_quantize(x, 3, 3, trt.fp4, trt.fp8), ml_dtypes.float4_e2m1fn, 6),
        (
            lambda n, x: n.add_dynamic_quantize_v2(x, (1, 1, 1, 3), trt.fp8, trt.e8m0),
            ml_dtypes.float8_e4m3fn,
            448,
        ),
    ],
)
def test_dynamic_quantisation(add, code, largest):
    program, x = program_on_x()
    layer = add(program.network, x)
    casts = [program.network.add_cast(layer.get_output(index), trt.float32) for index in (0, 1)]
    codes, scales = results_of(program, *casts)
    exact = abs(X).reshape(2, 4, 3, 2, 3).max(4) / np.float32(largest)
    rounded = exact.astype(ml_dtypes.float8_e4m3fn) if largest == 6 else 2 ** np.ceil(np.log2(exact))
    np.testing.assert_array_equal(scales, rounded.astype(np.float32))
    np.testing.assert_array_equal(
        codes, (X / scales.repeat(3, 3)).clip(-largest, largest).astype(code).astype(np.float32)
    )


def test_an_assertion_fails_a_run_with_its_message():
    program = Program()
    network, x = program.network, program.network.add_input("x", trt.float32, (-1,))
    length = network.add_shape(x).get_output(0)
    network.add_assertion(
        network.add_elementwise(length, program.constant([3], np.int64), E.LESS).get_output(0), "too {} long"
    )
    network.mark_output(network.add_unary(x, trt.UnaryOperation.NEG).get_output(0))
    program.profile("x", (1,), (2,), (4,))
    context = program.engine().create_execution_context()
    assert run(context, x=np.float32([1, 2]))[0].tolist() == [-1, -2]
    with pytest.raises(AssertionError, match="too {} long"):
        run(context, x=np.float32([1, 2, 3]))


def test_a_cache_is_updated_where_it_lies():
    program, x = program_on_x()
    update, places = program.constant(np.full((2, 4, 1, 6), 7)), program.constant([2, 0], np.int32)
    layer = program.network.add_kv_cache_update(x, update, places, trt.KVCacheMode.LINEAR)
    program.network.mark_output(layer.get_output(0))
    engine, cache = program.engine(), Buffer(X)
    assert engine.get_aliased_input_tensor(engine[1]) == "x"
    assert engine.create_execution_context().execute_v2([cache.pointer] * 2)
    np.testing.assert_array_equal(cache.get(), updated())


def test_an_edit_reaches_the_shapes_of_later_layers():
    program, x = program_on_x()
    pool = program.network.add_pooling_nd(x, trt.PoolingType.MAX, (1, 2))
    y = program.network.add_activation(pool.get_output(0), A.RELU).get_output(0)
    assert y.shape == (2, 4, 3, 5)
    pool.stride_nd = (1, 2)
    x.shape = (-1, 4, 3, 8)
    assert y.shape == (-1, 4, 3, 4)
    with pytest.raises(AttributeError, match="no setting 'strides'"):
        pool.strides = (1, 1)
    pool.set_input(0, y)
    with pytest.raises(ValueError, match="__len__"):
        len(y.shape)
    assert "depends on itself" in program.log.take()


@pytest.mark.parametrize("flag", [True, False])
def test_conditional(flag):
    program, x = program_on_x()
    branches = program.network.add_if_conditional()
    branches.set_condition(program.network.add_input("flag", trt.bool, ()))
    inside = branches.add_input(x).get_output(0)
    yes, no = (
        program.network.add_unary(inside, op).get_output(0)
        for op in (trt.UnaryOperation.ABS, trt.UnaryOperation.NEG)
    )
    [result] = results_of(program, branches.add_output(yes, no), flag=flag)
    np.testing.assert_array_equal(result, abs(X) if flag else -X)


def test_counted_loop():
    program, x = program_on_x()
    loop = program.network.add_loop()
    loop.add_trip_limit(program.constant(4, np.int32), trt.TripLimit.COUNT)
    total = loop.add_recurrence(program.constant(np.zeros((2, 3, 6))))
    element = loop.add_iterator(x, 1, reverse=True).get_output(0)
    following = program.network.add_elementwise(total.get_output(0), element, E.SUM).get_output(0)
    total.set_input(1, following)
    exits = (
        loop.add_loop_output(total.get_output(0), trt.LoopOutput.LAST_VALUE),
        loop.add_loop_output(following, trt.LoopOutput.REVERSE, 1),
    )
    last, every = results_of(program, *exits)
    np.testing.assert_allclose(last, X.sum(1), atol=1e-5)
    np.testing.assert_allclose(every, X[:, ::-1].cumsum(1)[:, ::-1], atol=1e-5)


@pytest.mark.parametrize(("start", "end"), [(3, 192), (100, 100)])
def test_while_loop(start, end):
    program, _ = program_on_x()
    network, loop = program.network, program.network.add_loop()
    recurrence = loop.add_recurrence(network.add_input("start", trt.float32, ()))
    value = recurrence.get_output(0)
    loop.add_trip_limit(
        network.add_elementwise(value, program.constant(100), E.LESS).get_output(0), trt.TripLimit.WHILE
    )
    recurrence.set_input(1, network.add_elementwise(value, value, E.SUM).get_output(0))
    assert results_of(
        program, loop.add_loop_output(value, trt.LoopOutput.LAST_VALUE), start=np.float32(start)
    ) == [end]
