"""Layers that compute, as ONNX layers."""

import math
from typing import Any

from kiln import Error
from tensorrt._basics import bfloat16, float16, float32, from_kiln, int32
from tensorrt._draft import Writer
from tensorrt._enums import LayerType, MatrixOperation, PaddingMode, PoolingType, ScaleMode
from tensorrt._layer import ILayer, Kind, Setting

# ONNX's names where they are not TensorRT's in title case.
_RENAMED = {
    "SUM": "Add",
    "PROD": "Mul",
    "RECIP": "Reciprocal",
    "ISINF": "IsInf",
    "ISNAN": "IsNaN",
}
# By activation: ONNX's operator, and its names for alpha and beta.
ACTIVATIONS = {
    "LEAKY_RELU": ("LeakyRelu", "alpha"),
    "ELU": ("Elu", "alpha"),
    "SELU": ("Selu", "alpha", "gamma"),
    "HARD_SIGMOID": ("HardSigmoid", "alpha", "beta"),
    "THRESHOLDED_RELU": ("ThresholdedRelu", "alpha"),
}
_DEFAULT_PARAMETERS = {
    "LEAKY_RELU": (0.01, 0.0),
    "ELU": (1.0, 0.0),
    "SELU": (1.67326319, 1.05070102),
    "HARD_SIGMOID": (0.2, 0.5),
    "CLIP": (-math.inf, math.inf),
}


def operator_of(op: Any) -> str:
    return str(_RENAMED.get(op.name, op.name.title()))


def reduction_of(op: Any) -> str:
    return "ReduceMean" if op.name == "AVG" else f"Reduce{op.name.title()}"


def default_parameters(activation: str) -> tuple[float, float]:
    return _DEFAULT_PARAMETERS.get(activation, (1.0, 1.0))


def _require_equal_ranks(w: Writer) -> None:
    if len(ranks := {w.rank(index) for index in range(w.layer.num_inputs)}) > 1:
        raise Error(f"broadcasting needs inputs of one rank, not of {sorted(ranks)}")


def _alike(w: Writer, first: int = 0) -> list[str]:
    """Two inputs. In a weakly typed network, floats of different types meet in fp32."""
    types = {from_kiln(w.port(index).dtype) for index in (first, first + 1)}
    mixed = (
        len(types) > 1 and types <= {float32, float16, bfloat16} and not w.layer._network._is_strongly_typed
    )
    return [w.cast(w[index], float32) if mixed else w[index] for index in (first, first + 1)]


class _WindowLayer(ILayer):
    stride_nd = Setting()
    pre_padding = Setting()
    post_padding = Setting()
    padding_mode = Setting(PaddingMode.EXPLICIT_ROUND_DOWN)

    @property
    def padding_nd(self) -> Any:
        return self.pre_padding

    @padding_nd.setter
    def padding_nd(self, padding: Any) -> None:
        self.pre_padding = self.post_padding = padding

    def _window(self, taps: Any) -> dict[str, Any]:
        window = {"kernel_shape": list(taps), "strides": list(self.stride_nd or [1] * len(taps))}
        if self.padding_mode.name.startswith("SAME"):
            return window | {"auto_pad": self.padding_mode.name}
        zeros = [0] * len(taps)
        return window | {"pads": [*(self.pre_padding or zeros), *(self.post_padding or zeros)]}


class _FilterLayer(_WindowLayer):
    _MOST_INPUTS = 3
    num_output_maps = Setting()
    kernel_size_nd = Setting()
    kernel = Setting()
    bias = Setting()
    dilation_nd = Setting()
    num_groups = Setting(1)

    def _filter(self, w: Writer, op_type: str, leading: list[int]) -> str:
        if self.padding_mode == PaddingMode.EXPLICIT_ROUND_UP:
            raise Error("only pooling can round its size up")
        taps = list(self.kernel_size_nd)
        kernel = w[1] or w.weight("KERNEL", self.kernel, [*leading, *taps], w[0])
        bias = w[2] or w.weight("BIAS", self.bias, [self.num_output_maps], w[0])
        dilations = list(self.dilation_nd or [1] * len(taps))
        return w(
            op_type, w[0], kernel, bias, group=self.num_groups, dilations=dilations, **self._window(taps)
        )


class IConvolutionLayer(_FilterLayer):
    _TYPE = LayerType.CONVOLUTION

    def _write(self, w: Writer) -> str:
        return self._filter(w, "Conv", [self.num_output_maps, -1])


class IDeconvolutionLayer(_FilterLayer):
    _TYPE = LayerType.DECONVOLUTION

    def _write(self, w: Writer) -> str:
        return self._filter(w, "ConvTranspose", [-1, self.num_output_maps // max(self.num_groups, 1)])


class IPoolingLayer(_WindowLayer):
    _TYPE = LayerType.POOLING
    type = Kind()
    window_size_nd = Setting()
    blend_factor = Setting(0.0)
    average_count_excludes_padding = Setting(True)

    def _write(self, w: Writer) -> str:
        window = self._window(self.window_size_nd) | {
            "ceil_mode": self.padding_mode == PaddingMode.EXPLICIT_ROUND_UP
        }
        most = w("MaxPool", w[0], **window)
        mean = w("AveragePool", w[0], count_include_pad=not self.average_count_excludes_padding, **window)
        if self.type != PoolingType.MAX_AVERAGE_BLEND:
            return most if self.type == PoolingType.MAX else mean
        return w("Add", most, w("Mul", w("Sub", mean, most), w.number(self.blend_factor, most)))


class IMatrixMultiplyLayer(ILayer):
    _TYPE = LayerType.MATRIX_MULTIPLY
    op0 = Setting()
    op1 = Setting()

    def _write(self, w: Writer) -> str:
        operands = _alike(w)
        vectors = []
        for side, op in enumerate((self.op0, self.op1)):
            if op == MatrixOperation.TRANSPOSE:
                rank = w.rank(side)
                operands[side] = w("Transpose", operands[side], perm=[*range(rank - 2), rank - 1, rank - 2])
            elif op == MatrixOperation.VECTOR:
                vectors.append(side - 2)
                operands[side] = w("Unsqueeze", operands[side], w.ints(vectors[-1:]))
        product = w("MatMul", *operands)
        return w("Squeeze", product, w.ints(vectors)) if vectors else product


class IEinsumLayer(ILayer):
    _TYPE = LayerType.EINSUM
    equation = Setting()

    def _write(self, w: Writer) -> str:
        return w("Einsum", *w.inputs(), equation=self.equation)


class IActivationLayer(ILayer):
    _TYPE = LayerType.ACTIVATION
    type = Kind()
    alpha = Setting()
    beta = Setting()

    def _write(self, w: Writer) -> str:
        kind, x = self.type.name, w[0]
        given = zip((self.alpha, self.beta), default_parameters(kind), strict=True)
        alpha, beta = (float(default if value is None else value) for value, default in given)
        if kind in ACTIVATIONS:
            op_type, *names = ACTIVATIONS[kind]
            return w(op_type, x, **dict(zip(names, (alpha, beta), strict=False)))
        if kind == "CLIP":
            return w("Clip", x, w.number(alpha, x), w.number(beta, x))
        if kind in ("SOFTPLUS", "SCALED_TANH"):
            inner = w("Softplus" if kind == "SOFTPLUS" else "Tanh", w("Mul", x, w.number(beta, x)))
            return w("Mul", inner, w.number(alpha, x))
        if kind.startswith("GELU"):
            return w("Gelu", x, approximate="tanh" if kind == "GELU_TANH" else "none")
        return w(operator_of(self.type), x)


class IParametricReLULayer(ILayer):
    _TYPE = LayerType.PARAMETRIC_RELU

    def _write(self, w: Writer) -> str:
        return w("PRelu", *_alike(w))


class IElementWiseLayer(ILayer):
    _TYPE = LayerType.ELEMENTWISE
    op = Setting()

    def _write(self, w: Writer) -> str:
        _require_equal_ranks(w)
        a, b = _alike(w)
        if self.op.name != "FLOOR_DIV":
            return w(operator_of(self.op), a, b)
        if w.port().dtype.name.startswith(("f", "bf")):
            return w("Floor", w("Div", a, b))
        return w("Div", w("Sub", a, w("Mod", a, b)), b)


class ISelectLayer(ILayer):
    _TYPE = LayerType.SELECT

    def _write(self, w: Writer) -> str:
        _require_equal_ranks(w)
        return w("Where", w[0], *_alike(w, 1))


class IUnaryLayer(ILayer):
    _TYPE = LayerType.UNARY
    op = Setting()

    def _write(self, w: Writer) -> str:
        return w(operator_of(self.op), w[0])


class IScaleLayer(ILayer):
    _TYPE = LayerType.SCALE
    mode = Setting()
    shift = Setting()
    scale = Setting()
    power = Setting()
    channel_axis = Setting()

    def _write(self, w: Writer) -> str:
        shape = w.port().shape
        trailing = shape[max(len(shape) - 3, 0) if self.channel_axis is None else self.channel_axis :]
        if self.mode != ScaleMode.ELEMENTWISE:
            trailing = [] if self.mode == ScaleMode.UNIFORM else [-1] + [1] * (len(trailing) - 1)
        x = w[0]
        for op_type, role, weights in (
            ("Mul", "SCALE", self.scale),
            ("Add", "SHIFT", self.shift),
            ("Pow", "ANY", self.power),
        ):
            if operand := w.weight(role, weights, trailing, x):
                x = w(op_type, x, operand)
        return x


class ISoftMaxLayer(ILayer):
    _TYPE = LayerType.SOFTMAX
    axes = Setting()

    def _write(self, w: Writer) -> str:
        return w("Softmax", w[0], axis=max(w.rank() - 3, 0) if self.axes is None else w.axis(self.axes))


class IRaggedSoftMaxLayer(ILayer):
    _TYPE = LayerType.RAGGED_SOFTMAX

    def _write(self, w: Writer) -> str:
        length = w.extent(w[0], -1)
        inside = w("Less", w("Range", w.ints(0), length, w.ints(1)), w.sizes(1, None))
        weights = w("Softmax", w("Where", inside, w[0], w.number(-math.inf, w[0])), axis=-1)
        return w("Where", inside, weights, w.number(0, w[0]))


class ILRNLayer(ILayer):
    _TYPE = LayerType.LRN
    window_size = Setting()
    alpha = Setting()
    beta = Setting()
    k = Setting()

    def _write(self, w: Writer) -> str:
        return w(
            "LRN",
            w[0],
            size=self.window_size,
            alpha=float(self.alpha),
            beta=float(self.beta),
            bias=float(self.k),
        )


class INormalizationLayer(ILayer):
    _TYPE = LayerType.NORMALIZATION
    axes = Setting()
    epsilon = Setting(1e-5)
    num_groups = Setting(1)

    def _write(self, w: Writer) -> str:
        x, axes = w[0], w.axes(self.axes)
        scale, bias = (w("CastLike", w[index], x) for index in (1, 2))
        if self.num_groups == 1:
            return w("Add", w("Mul", self._normalized(w, x, axes), scale), bias)
        grouped = self._normalized(w, w("Reshape", x, w.ints([0, self.num_groups, -1])), [2])
        if w.port(1).shape[1:2] != [self.num_groups]:  # one for each channel
            return w("Add", w("Mul", w("Reshape", grouped, w("Shape", x)), scale), bias)
        scale, bias = (w("Reshape", each, w.ints([-1, 1])) for each in (scale, bias))
        return w("Reshape", w("Add", w("Mul", grouped, scale), bias), w("Shape", x))

    def _normalized(self, w: Writer, x: str, axes: list[int]) -> str:
        wide = w.cast(x, float32)
        centered = w("Sub", wide, w("ReduceMean", wide, w.ints(axes)))
        variance = w("ReduceMean", w("Mul", centered, centered), w.ints(axes))
        return w(
            "CastLike", w("Div", centered, w("Sqrt", w("Add", variance, w.number(self.epsilon, wide)))), x
        )


class IReduceLayer(ILayer):
    _TYPE = LayerType.REDUCE
    op = Setting()
    axes = Setting()
    keep_dims = Setting()

    def _write(self, w: Writer) -> str:
        return w(reduction_of(self.op), w[0], w.ints(w.axes(self.axes)), keepdims=bool(self.keep_dims))


class ITopKLayer(ILayer):
    _TYPE = LayerType.TOPK
    _OUTPUTS = 2
    _MOST_INPUTS = 2
    op = Setting()
    k = Setting()
    axes = Setting()
    indices_type = Setting(int32)

    def _write(self, w: Writer) -> list[str]:
        k = w("Reshape", w.sizes(1, [self.k]), w.ints([1]))
        values, indices = w.several(2, "TopK", w[0], k, axis=w.axis(self.axes), largest=self.op.name == "MAX")
        return [values, w.cast(indices, self.indices_type)]


class ICumulativeLayer(ILayer):
    _TYPE = LayerType.CUMULATIVE
    op = Setting()
    exclusive = Setting()
    reverse = Setting()

    def _write(self, w: Writer) -> str:
        return w("CumSum", w[0], w[1], exclusive=bool(self.exclusive), reverse=bool(self.reverse))
