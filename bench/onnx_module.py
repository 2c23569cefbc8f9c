"""Runs an ONNX file in PyTorch, so that a model published only in that form has a peer too."""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import onnx
import torch
from onnx import numpy_helper
from torch import Tensor, fx, nn
from torch.nn import functional as F

from workloads import Workload

Call = tuple[Callable[..., Any], *tuple[Any, ...]]

DIRECT: dict[str, Callable[..., Any]] = {
    "Abs": torch.abs, "Add": operator.add, "Clip": torch.clamp, "Equal": operator.eq, "Mul": operator.mul,
    "Reciprocal": torch.reciprocal, "Sigmoid": torch.sigmoid, "Sub": operator.sub, "Tanh": torch.tanh,
    "Where": torch.where,
}  # fmt: skip
REDUCTIONS: dict[str, Callable[..., Any]] = {"ReduceMean": torch.mean, "ReduceSum": torch.sum}
# The most elements of a value that is computed beforehand.
SMALL = 64


def as_call(op: str, x: list[Tensor], attrs: dict[str, Any], floats: Tensor) -> Call:
    """The PyTorch function and arguments for a node. Operands that give sizes hold their real values."""

    def index(axis: int, item: Any) -> tuple[Any, ...]:
        return (slice(None),) * (axis % x[0].dim()) + (item,)

    match op:
        case _ if op in DIRECT:
            return DIRECT[op], *x
        case _ if op in REDUCTIONS:
            return REDUCTIONS[op], x[0], x[1].tolist(), bool(attrs["keepdims"])
        case "ReduceL2":
            return torch.linalg.vector_norm, x[0], 2, x[1].tolist(), bool(attrs["keepdims"])
        case "Cast" if (
            attrs["to"] == onnx.TensorProto.FLOAT16
        ):  # the module's own type, which the caller picks
            return Tensor.type_as, x[0], floats
        case "Cast":
            return (
                Tensor.to,
                x[0],
                {onnx.TensorProto.FLOAT: torch.float32, onnx.TensorProto.INT64: torch.int64}[attrs["to"]],
            )
        case "Concat":
            return torch.cat, x, attrs["axis"]
        case "ConstantOfShape":
            return Tensor.expand, attrs["value"].reshape(()), x[0].tolist()
        case "Conv":
            bias = x[2] if len(x) > 2 else None
            return (
                F.conv2d,
                *x[:2],
                bias,
                attrs["strides"],
                attrs["pads"][:2],
                attrs["dilations"],
                attrs["group"],
            )
        case "CumSum":
            return torch.cumsum, x[0], x[1].item()
        case "Div":
            return operator.truediv if x[0].is_floating_point() else operator.floordiv, *x
        case "Expand":
            return Tensor.expand, x[0], tuple(torch.broadcast_shapes(x[0].shape, x[1].tolist()))
        case "Gather":
            return operator.getitem, x[0], index(attrs["axis"], x[1].tolist())
        case "GridSample":
            return F.grid_sample, *x, "bilinear", attrs["padding_mode"].decode(), bool(attrs["align_corners"])
        case "LeakyRelu":
            return F.leaky_relu, x[0], attrs["alpha"]
        case "Reshape":
            return torch.reshape, x[0], x[1].tolist()
        case "Resize":
            return F.interpolate, x[0], x[-1].tolist()[2:], None, "bilinear"
        case "Shape":
            return torch.tensor, list(x[0].shape)
        case "Slice":
            start, end, axis, *step = (operand.item() for operand in x[1:])
            return operator.getitem, x[0], index(int(axis), slice(start, end, *step))
        case "Transpose":
            return torch.permute, x[0], attrs["perm"]
        case "Unsqueeze":
            return torch.unsqueeze, x[0], x[1].item()
    raise ValueError(f"{op} has no translation")


def to_module(path: Path, example: Tensor) -> nn.Module:
    """An fp32 module for inputs of the example's shape. Shape arithmetic is done now, not on each run."""
    model = onnx.load(path).graph
    root, graph = nn.Module(), fx.Graph()
    floats = example.to("meta")
    # A value that depends on the input is a tensor without data, and has a node in the graph.
    nodes = {floats: graph.placeholder("x")}

    def tensor_of(proto: onnx.TensorProto) -> Tensor:
        tensor = torch.tensor(numpy_helper.to_array(proto))
        return tensor.float() if tensor.is_floating_point() else tensor

    def argument(value: Any) -> Any:
        if isinstance(value, Tensor) and value not in nodes:
            # Only rank 4 can be made channels-last, and PyTorch tries that on rank 5 too.
            root.register_buffer(f"constant{len(nodes)}", value.squeeze(0) if value.dim() == 5 else value)
            nodes[value] = graph.get_attr(f"constant{len(nodes)}")
        return nodes[value] if isinstance(value, Tensor) else value

    values = {weight.name: tensor_of(weight) for weight in model.initializer} | {model.input[0].name: floats}
    for node in model.node:
        attrs = {
            a.name: tensor_of(a.t) if a.HasField("t") else onnx.helper.get_attribute_value(a)
            for a in node.attribute
        }
        if node.op_type == "Constant":
            values[node.output[0]] = attrs["value"]
            continue
        operands = [values[name] for name in node.input if name]
        function, *arguments = as_call(node.op_type, operands, attrs, floats)
        result = function(
            *fx.node.map_aggregate(arguments, lambda a: a.to("meta") if isinstance(a, Tensor) else a)
        )
        if node.op_type == "Shape" or (result.numel() <= SMALL and not any(x.is_meta for x in operands)):
            result = function(*(example if a is floats else a for a in arguments))
        else:
            result = result.view(result.shape)  # a new object, even if the function changed nothing
            mapped = tuple(fx.node.map_aggregate(arguments, argument))
            is_method = getattr(Tensor, function.__name__, None) is function
            nodes[result] = (
                graph.call_method(function.__name__, mapped)
                if is_method
                else graph.call_function(function, mapped)
            )
        values[node.output[0]] = result
    graph.output(nodes[values[model.output[0].name]])
    return fx.GraphModule(root, graph)


@dataclass(frozen=True)
class OnnxWorkload(Workload):
    """kiln builds the file itself, not an export."""

    path: Path

    @classmethod
    def of(cls, path: Path, inputs: Callable[[], tuple[Tensor, ...]]) -> Self:
        return cls(lambda: to_module(path, inputs()[0]), inputs, path)

    def export(self, to: Path) -> None:
        model = onnx.load(self.path)
        for dim, size in zip(
            model.graph.input[0].type.tensor_type.shape.dim, self.inputs()[0].shape, strict=True
        ):
            dim.dim_value = size
        onnx.save(model, to)
