"""From an ONNX model to a network."""

import os
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from kiln import Error, _native
from tensorrt._basics import Flags
from tensorrt._enums import ErrorCode, LayerType, OnnxParserFlag, Severity
from tensorrt._layer import ILayer, ITensor
from tensorrt._logging import ILogger, Logged, library_log
from tensorrt._network import INetworkDefinition

# A parsed layer is one ONNX node. One that TensorRT would make of several layers counts as a plugin.
_OPERATORS = {
    "ACTIVATION": "Relu Sigmoid Tanh LeakyRelu Elu Selu Softsign Softplus Clip HardSigmoid HardSwish "
    "ThresholdedRelu Gelu",
    "CAST": "Cast CastLike",
    "CONCATENATION": "Concat",
    "CONDITIONAL_OUTPUT": "If",
    "CONSTANT": "Constant",
    "CONVOLUTION": "Conv",
    "CUMULATIVE": "CumSum",
    "DECONVOLUTION": "ConvTranspose",
    "DEQUANTIZE": "DequantizeLinear",
    "EINSUM": "Einsum",
    "ELEMENTWISE": "Add Sub Mul Div Pow Mod Max Min Sum And Or Xor Equal Greater Less "
    "GreaterOrEqual LessOrEqual",
    "FILL": "Range ConstantOfShape RandomUniform RandomNormal RandomUniformLike RandomNormalLike",
    "GATHER": "Gather GatherElements GatherND",
    "GRID_SAMPLE": "GridSample",
    "IDENTITY": "Identity Dropout",
    "LOOP_OUTPUT": "Loop Scan LSTM GRU RNN",
    "LRN": "LRN",
    "MATRIX_MULTIPLY": "MatMul Gemm",
    "NMS": "NonMaxSuppression",
    "NON_ZERO": "NonZero",
    "NORMALIZATION": "LayerNormalization GroupNormalization InstanceNormalization RMSNormalization",
    "ONE_HOT": "OneHot",
    "PARAMETRIC_RELU": "PRelu",
    "POOLING": "MaxPool AveragePool",
    "QUANTIZE": "QuantizeLinear",
    "REDUCE": "ReduceSum ReduceProd ReduceMax ReduceMin ReduceMean GlobalAveragePool GlobalMaxPool",
    "RESIZE": "Resize Upsample",
    "REVERSE_SEQUENCE": "ReverseSequence",
    "SCALE": "BatchNormalization",
    "SCATTER": "ScatterElements ScatterND",
    "SELECT": "Where",
    "SHAPE": "Shape Size",
    "SHUFFLE": "Reshape Transpose Flatten DepthToSpace SpaceToDepth",
    "SLICE": "Slice Split Pad Expand Tile",
    "SOFTMAX": "Softmax LogSoftmax",
    "SQUEEZE": "Squeeze",
    "TOPK": "TopK ArgMax ArgMin",
    "UNARY": "Exp Log Sqrt Reciprocal Abs Neg Ceil Floor Round Sign Erf Not IsInf IsNaN Sin Cos Tan Atan",
    "UNSQUEEZE": "Unsqueeze",
}
_LAYER_TYPES = {op: LayerType[kind] for kind, operators in _OPERATORS.items() for op in operators.split()}


class ParserError:
    """Its description names the nodes at fault."""

    def __init__(self, code: Any, description: str) -> None:
        self._code, self._description = code, description

    def code(self) -> Any:
        return self._code

    def desc(self) -> str:
        return self._description

    __str__ = __repr__ = desc


class OnnxParser(Logged, Flags):
    flags = 1 << int(OnnxParserFlag.NATIVE_INSTANCENORM)

    def __init__(self, network: INetworkDefinition, logger: ILogger) -> None:
        self.logger = logger
        self._network = network
        self._errors: list[ParserError] = []

    @property
    def num_errors(self) -> int:
        return len(self._errors)

    def get_error(self, index: int) -> ParserError:
        return self._errors[index]

    def clear_errors(self) -> None:
        self._errors.clear()

    def parse(self, model: Any, path: str | None = None) -> bool:
        return self._parse(
            lambda: _native.parse_onnx(np.frombuffer(model, np.uint8), os.path.dirname(path or ""))
        )

    def parse_from_file(self, model: str) -> bool:
        return self._parse(lambda: _native.read_onnx(model))

    def get_layer_output_tensor(self, name: str, i: int) -> ITensor | None:
        return next((layer.get_output(i) for layer in self._network if layer.name == name), None)

    def _parse(self, read: Callable[[], _native.Network]) -> bool:
        if self.flags != OnnxParser.flags:
            self._hint("a parser flag", "it has one way to read each operator")
        code = ErrorCode.MODEL_DESERIALIZE_FAILED
        try:
            with library_log(self.logger):
                model = read()
                code = ErrorCode.INVALID_GRAPH
                self._adopt(model)
        except Error as error:
            self._errors.append(ParserError(code, str(error)))
            self.logger.log(Severity.ERROR, str(error))
            return False
        return True

    def _adopt(self, model: _native.Network) -> None:
        network = self._network
        if network.num_inputs or network.num_layers:
            raise Error("a model can be parsed only into an empty network")
        outputs = list(dict.fromkeys(port.name for port in model.outputs()))
        model.describe(outputs)  # raises for what kiln cannot run
        for name in outputs:
            model.unmark_output(name)

        tensors: dict[str, ITensor] = {}

        def tensor(name: str) -> ITensor:
            if name not in tensors:
                tensors[name] = ITensor(network, name, name, None)
            return tensors[name]

        for port in model.inputs():
            network._inputs.append(tensor(port.name))
            tensor(port.name)._size_names = {
                axis: name for axis, name in enumerate(port.size_names) if port.shape[axis] < 0
            }
        for position, node in enumerate(model.layers()):
            layer = ILayer(network, [tensor(name) if name else None for name in node.inputs])
            layer._outputs = [tensor(name) for name in node.outputs if name]
            layer._name = node.name or next(iter(node.outputs), "")
            layer._type = _LAYER_TYPES.get(node.op_type, LayerType.PLUGIN_V3)
            layer._parsed_at = position
            layer.metadata = f"[ONNX Layer: {layer.name}]"
            network._layers.append(layer)
        network._outputs = [tensor(name) for name in outputs]
        network._parsed = list(tensors.values())
        network._base = model
        network._draft.reset()
        with suppress(Error):  # a node that no output needs may be one that kiln cannot run
            network._draft.describe_all(list(tensors))
