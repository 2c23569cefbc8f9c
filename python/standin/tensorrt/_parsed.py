"""A parsed layer is one ONNX node. TensorRT's settings of it read and change the node's attributes."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from kiln import Error, _arrays, _dtypes, _native
from kiln._network import set_attributes
from tensorrt import _layers_data as data
from tensorrt import _layers_math as math
from tensorrt import _layers_quantization as quantization
from tensorrt._basics import Dims, Weights, from_kiln, onnx_code
from tensorrt._enums import (
    ActivationType,
    ElementWiseOperation,
    InterpolationMode,
    LayerType,
    MatrixOperation,
    PaddingMode,
    PoolingType,
    ReduceOperation,
    TopKOperation,
    UnaryOperation,
)
from tensorrt._layer import ILayer, ITensor


class Node:
    """The settings of a parsed layer."""

    def __init__(self, layer: ILayer, position: int, source: _native.SourceLayer) -> None:
        self.layer, self.position, self.source = layer, position, source

    def names(self) -> list[str]:
        """Those that can be read. One that is computed as the model runs cannot."""
        return [name for name in self._fields() if hasattr(self.layer, name)]

    def __getitem__(self, name: str) -> Any:
        if name not in self._fields():
            raise AttributeError(f"'{self.layer.name}' is an ONNX {self.source.op_type}, which has no {name}")
        return self._fields()[name].read(self)

    def __setitem__(self, name: str, value: Any) -> None:
        field = self._fields().get(name)
        if field is None or field.write is None:
            raise Error(
                f"the {name} of '{self.layer.name}', an ONNX {self.source.op_type}, cannot be changed\n"
                "  fix: add a layer by hand, and give its output to the readers with set_input"
            )
        field.write(self, value)
        self.commit()

    def _fields(self) -> dict[str, "Field"]:
        return {} if self.source.domain else _FIELDS.get(self.source.op_type, {})

    def commit(self) -> None:
        self.layer._network._edit_base().set_layer(self.position, self.source)

    def attribute(self, name: str, default: Any = None) -> Any:
        return self.source.attributes.get(name, default)

    def change(self, **attributes: Any) -> None:
        set_attributes(self.source, attributes)

    def input(self, index: int = 0) -> ITensor:
        tensor = self.layer.get_input(index)
        if tensor is None:
            raise AttributeError(f"'{self.layer.name}' has no input {index}")
        return tensor

    def rank(self) -> int:
        return len(self.input().shape)

    def connect(self, index: int, tensor: ITensor) -> None:
        inputs = self.layer._inputs
        inputs += [None] * (index + 1 - len(inputs))
        inputs[index] = tensor
        self.source.inputs = ["" if each is None else each._key for each in inputs]
        self.layer._network._rewired[self.position] = self.layer

    def weight(self, index: int) -> Any:
        """The values of an input that the model stores."""
        stored = self.layer._network._stored.get(self.input(index)._key)
        if stored is None:
            raise AttributeError(f"input {index} of '{self.layer.name}' is computed as the model runs")
        return _arrays.to_read_only(stored)

    def set_weight(self, index: int, array: Any) -> None:
        """Under a new name, since other layers may read the old one."""
        network = self.layer._network
        key = f"{self.layer.name} {network._draft.new_key()}"
        network._stored[key] = _arrays.to_tensor(np.array(array), f"input {index} of '{self.layer.name}'")
        network._edit_base().add_weight(key, network._stored[key])
        self.connect(index, ITensor(network, key, key, None))


@dataclass(frozen=True)
class Field:
    read: Callable[[Node], Any]
    write: Callable[[Node, Any], None] | None = None


def _attribute(name: str, default: Any, kind: Callable[[Any], Any]) -> Field:
    return Field(
        lambda node: kind(node.attribute(name, default)),
        lambda node, value: node.change(**{name: kind(value)}),
    )


def _choice(name: str, default: Any, meanings: dict[Any, Any]) -> Field:
    spellings = {meaning: spelling for spelling, meaning in meanings.items()}
    return Field(
        lambda node: meanings[node.attribute(name, default)],
        lambda node, value: node.change(**{name: spellings[value]}),
    )


def _become(node: Node, meanings: dict[str, Any], value: Any) -> None:
    names = [name for name, meaning in meanings.items() if meaning == value]
    if not names:
        raise Error(f"'{node.layer.name}' cannot become {value.name}\n  fix: add a layer by hand")
    node.source.op_type = names[0]


def _operator(meanings: dict[str, Any]) -> Field:
    return Field(
        lambda node: meanings[node.source.op_type], lambda node, value: _become(node, meanings, value)
    )


def _axis(default: int) -> Field:
    return Field(lambda node: node.attribute("axis", default) % node.rank(), _attribute("axis", 0, int).write)


def _axis_mask(default: int) -> Field:
    def write(node: Node, mask: int) -> None:
        if mask.bit_count() != 1:
            raise Error(f"the mask {mask:#b} must have one axis")
        node.change(axis=mask.bit_length() - 1)

    return Field(lambda node: 1 << _axis(default).read(node), write)


def _spatial(name: str) -> Field:
    return Field(
        lambda node: Dims(node.attribute(name, [1] * (node.rank() - 2))),
        lambda node, sizes: node.change(**{name: Dims(sizes)}),
    )


def _padding(side: int) -> Field:
    def sides(node: Node) -> Any:
        return np.reshape(node.attribute("pads", [0, 0] * (node.rank() - 2)), (2, -1))

    def write(node: Node, padding: Any) -> None:
        pads = sides(node)
        pads[side] = list(padding)
        node.change(pads=pads.ravel().tolist())
        if node.attribute("auto_pad") == "VALID":
            node.change(auto_pad=None)

    return Field(lambda node: Dims(sides(node)[side]), write)


def _read_padding_mode(node: Node) -> Any:
    automatic = node.attribute("auto_pad", "")
    explicit = "EXPLICIT_ROUND_UP" if node.attribute("ceil_mode") else "EXPLICIT_ROUND_DOWN"
    return PaddingMode[automatic if automatic.startswith("SAME") else explicit]


def _write_padding_mode(node: Node, mode: Any) -> None:
    if mode.name.startswith("SAME"):
        node.change(auto_pad=mode.name, pads=None, ceil_mode=None)
    else:
        node.change(auto_pad=None, ceil_mode=1 if mode == PaddingMode.EXPLICIT_ROUND_UP else None)


def _filter_weights(index: int) -> Field:
    def read(node: Node) -> Any:
        return Weights().numpy() if node.layer.get_input(index) is None else node.weight(index).ravel()

    def write(node: Node, weights: Any) -> None:
        array = Weights(weights).numpy()
        shape = tuple(node.input(1).shape) if index == 1 else (_output_maps(node),)
        if array.size != np.prod(shape):
            raise Error(f"{array.size} weights do not fill the shape {shape}")
        dtype = node.layer._network._draft.describe(node.input(1)).dtype
        node.set_weight(index, array.reshape(shape).astype(_dtypes.to_numpy(dtype)))

    return Field(read, write)


def _output_maps(node: Node) -> int:
    shape = node.input(1).shape
    return int(shape[0] if node.source.op_type == "Conv" else shape[1] * node.attribute("group", 1))


def _layer_type(node: Node) -> Any:
    """Programs walk a network by `type`, so on a parsed layer only assigning it means the kind of pooling."""
    return node.layer._type


def _write_pooling(node: Node, kind: Any) -> None:
    _become(node, _POOLS, kind)
    node.change(count_include_pad=None, storage_order=None)


def _write_activation(node: Node, kind: Any) -> None:
    _become(node, _ACTIVATIONS, kind)
    node.change(**dict.fromkeys(node.source.attributes))


def _read_reduced_axes(node: Node) -> int:
    axes = list(node.weight(1)) if node.layer.get_input(1) else node.attribute("axes", [])
    everything = [] if node.attribute("noop_with_empty_axes") else range(node.rank())
    return sum(1 << int(axis) % node.rank() for axis in axes or everything)


def _write_reduced_axes(node: Node, mask: int) -> None:
    node.change(axes=None)
    node.set_weight(1, np.array([axis for axis in range(mask.bit_length()) if mask >> axis & 1], np.int64))


def _write_constant(node: Node, weights: Any) -> None:
    value = Weights(weights).numpy().reshape(node.layer._outputs[0].shape)
    node.change(**dict.fromkeys(node.source.attributes) | {"value": value})
    node.layer._network._stored[node.source.outputs[0]] = node.attribute("value")


def _read_constant(node: Node) -> Any:
    [value] = node.source.attributes.values()
    return (_arrays.to_read_only(value) if isinstance(value, _native.Tensor) else np.array(value)).ravel()


def _integers(index: int, read: Callable[[Any], Any]) -> Field:
    return Field(
        lambda node: read(node.weight(index)),
        lambda node, value: node.set_weight(index, np.array(value, np.int64, ndmin=1)),
    )


_POOLS = {"MaxPool": PoolingType.MAX, "AveragePool": PoolingType.AVERAGE}
_ACTIVATIONS = {
    name: ActivationType[name.upper()] for name in ("Relu", "Sigmoid", "Tanh", "Softsign", "Softplus")
}
_ACTIVATIONS |= {op_type: ActivationType[name] for name, (op_type, *_) in math.ACTIVATIONS.items()}
_BINARY = {math.operator_of(op): op for op in ElementWiseOperation if op.name != "FLOOR_DIV"}
_UNARY = {math.operator_of(op): op for op in UnaryOperation}
_REDUCTIONS = {math.reduction_of(op): op for op in ReduceOperation}
_TRANSPOSES = {0: MatrixOperation.NONE, 1: MatrixOperation.TRANSPOSE}
_INTERPOLATIONS = {mode.name.lower(): mode for mode in InterpolationMode}

_WINDOW = {
    "stride_nd": _spatial("strides"),
    "pre_padding": _padding(0),
    "post_padding": _padding(1),
    "padding_mode": Field(_read_padding_mode, _write_padding_mode),
}
_FILTER = _WINDOW | {
    "dilation_nd": _spatial("dilations"),
    "num_groups": _attribute("group", 1, int),
    "kernel_size_nd": Field(lambda node: Dims(node.input(1).shape[2:])),
    "num_output_maps": Field(_output_maps),
    "kernel": _filter_weights(1),
    "bias": _filter_weights(2),
}
_POOL = _WINDOW | {"window_size_nd": _spatial("kernel_shape"), "type": Field(_layer_type, _write_pooling)}
_EPSILON = {"epsilon": _attribute("epsilon", 1e-5, float)}


def _activation(op_type: str) -> dict[str, Field]:
    name = _ACTIVATIONS[op_type].name
    parameters = zip(
        ("alpha", "beta"), math.ACTIVATIONS.get(name, ())[1:], math.default_parameters(name), strict=False
    )
    fields = {setting: _attribute(attribute, default, float) for setting, attribute, default in parameters}
    return fields | {"type": Field(_layer_type, _write_activation)}


_FIELDS: dict[str, dict[str, Field]] = {
    "Conv": _FILTER,
    "ConvTranspose": _FILTER,
    "MaxPool": _POOL,
    "AveragePool": _POOL
    | {"average_count_excludes_padding": _choice("count_include_pad", 0, {0: True, 1: False})},
    "Cast": {
        "to_type": Field(
            lambda node: from_kiln(node.layer._network._draft.describe(node.layer._outputs[0]).dtype),
            lambda node, dtype: node.change(to=onnx_code(dtype)),
        )
    },
    "Concat": {"axis": _axis(0)},
    "Constant": {
        "weights": Field(_read_constant, _write_constant),
        "shape": Field(lambda node: node.layer._outputs[0].shape),
    },
    "Einsum": {"equation": _attribute("equation", "", str)},
    "Gemm": {"op0": _choice("transA", 0, _TRANSPOSES), "op1": _choice("transB", 0, _TRANSPOSES)},
    "GridSample": {"align_corners": _attribute("align_corners", 0, bool)},
    "LRN": {
        "window_size": _attribute("size", 0, int),
        "alpha": _attribute("alpha", 1e-4, float),
        "beta": _attribute("beta", 0.75, float),
        "k": _attribute("bias", 1, float),
    },
    "Reshape": {"reshape_dims": _integers(1, Dims)},
    "Resize": {"resize_mode": _choice("mode", "nearest", _INTERPOLATIONS)},
    "Softmax": {"axes": _axis_mask(-1)},
    "TopK": {
        "axes": _axis_mask(-1),
        "k": _integers(1, lambda k: int(k.item())),
        "op": _choice("largest", 1, {1: TopKOperation.MAX, 0: TopKOperation.MIN}),
    },
    "Transpose": {
        "first_transpose": Field(
            lambda node: Dims(node.attribute("perm", reversed(range(node.rank())))),
            lambda node, order: node.change(perm=Dims(order)[: node.rank()]),
        )
    },
    **{op_type: {"axis": _axis(0)} for op_type in ("Gather", "GatherElements", "ScatterElements")},
    **{op_type: {"axis": _attribute("axis", 1, int)} for op_type in ("QuantizeLinear", "DequantizeLinear")},
    **{f"{kind}Normalization": _EPSILON for kind in ("Layer", "Group", "Instance", "RMS")},
    **{op_type: _activation(op_type) for op_type in _ACTIVATIONS},
    **{op_type: {"op": _operator(_BINARY)} for op_type in _BINARY},
    **{op_type: {"op": _operator(_UNARY)} for op_type in _UNARY},
    **{
        op_type: {
            "op": _operator(_REDUCTIONS),
            "axes": Field(_read_reduced_axes, _write_reduced_axes),
            "keep_dims": _attribute("keepdims", 1, bool),
        }
        for op_type in _REDUCTIONS
    },
}

_CLASSES: dict[type[ILayer], str] = {
    math.IActivationLayer: " ".join(_ACTIVATIONS) + " Clip HardSwish Gelu",
    math.IConvolutionLayer: "Conv",
    math.ICumulativeLayer: "CumSum",
    math.IDeconvolutionLayer: "ConvTranspose",
    math.IEinsumLayer: "Einsum",
    math.IElementWiseLayer: " ".join(_BINARY) + " Mod Sum GreaterOrEqual LessOrEqual",
    math.ILRNLayer: "LRN",
    math.IMatrixMultiplyLayer: "MatMul Gemm",
    math.INormalizationLayer: "LayerNormalization GroupNormalization InstanceNormalization RMSNormalization",
    math.IParametricReLULayer: "PRelu",
    math.IPoolingLayer: " ".join(_POOLS),
    math.IReduceLayer: " ".join(_REDUCTIONS) + " GlobalAveragePool GlobalMaxPool",
    math.IScaleLayer: "BatchNormalization",
    math.ISelectLayer: "Where",
    math.ISoftMaxLayer: "Softmax LogSoftmax",
    math.ITopKLayer: "TopK ArgMax ArgMin",
    math.IUnaryLayer: " ".join(_UNARY),
    data.ICastLayer: "Cast CastLike",
    data.IConcatenationLayer: "Concat",
    data.IConstantLayer: "Constant",
    data.IFillLayer: "Range ConstantOfShape RandomUniform RandomNormal RandomUniformLike RandomNormalLike",
    data.IGatherLayer: "Gather GatherElements GatherND",
    data.IGridSampleLayer: "GridSample",
    data.IIdentityLayer: "Identity Dropout",
    data.INMSLayer: "NonMaxSuppression",
    data.INonZeroLayer: "NonZero",
    data.IOneHotLayer: "OneHot",
    data.IResizeLayer: "Resize Upsample",
    data.IReverseSequenceLayer: "ReverseSequence",
    data.IScatterLayer: "ScatterElements ScatterND",
    data.IShapeLayer: "Shape Size",
    data.IShuffleLayer: "Reshape Transpose Flatten DepthToSpace SpaceToDepth",
    data.ISliceLayer: "Slice Split Pad Expand Tile",
    data.ISqueezeLayer: "Squeeze",
    data.IUnsqueezeLayer: "Unsqueeze",
    quantization.IDequantizeLayer: "DequantizeLinear",
    quantization.IQuantizeLayer: "QuantizeLinear",
}
_CLASS_OF = {op_type: kind for kind, operators in _CLASSES.items() for op_type in operators.split()}
_CONSTRUCTS = {"If": LayerType.CONDITIONAL_OUTPUT} | dict.fromkeys(
    ("Loop", "Scan", "LSTM", "GRU", "RNN"), LayerType.LOOP_OUTPUT
)


def parsed_layer(
    network: Any, position: int, source: _native.SourceLayer, tensor: Callable[[str], ITensor]
) -> ILayer:
    """An operator that TensorRT would make of several layers counts as a plugin."""
    kind = _CLASS_OF.get(source.op_type, ILayer)
    layer = kind(network, [tensor(name) if name else None for name in source.inputs])
    layer._outputs = [tensor(name) for name in source.outputs if name]
    layer._name = source.name or next(iter(source.outputs), "")
    layer._type = kind._TYPE or _CONSTRUCTS.get(source.op_type, LayerType.PLUGIN_V3)
    layer._node = Node(layer, position, source)
    layer.metadata = f"[ONNX Layer: {layer.name}]"
    return layer
