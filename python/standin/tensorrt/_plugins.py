"""The classes from which TensorRT's plugins derive, and their layers."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from kiln import Counted, Error, Size
from tensorrt._basics import Dims
from tensorrt._draft import Writer
from tensorrt._enums import (
    DataType,
    LayerType,
    PluginCapabilityType,
    PluginFieldType,
    TensorFormat,
)
from tensorrt._layer import ILayer, Setting

_OPERATIONS: dict[str, Callable[[Size, Size], Size]] = {
    "SUM": operator.add,
    "SUB": operator.sub,
    "PROD": operator.mul,
    "FLOOR_DIV": operator.floordiv,
    "CEIL_DIV": lambda a, b: (a + b - 1) // b,
    "MIN": Size.min,
    "MAX": Size.max,
    "LESS": lambda a, b: (b - a).max(0).min(1),
    "EQUAL": lambda a, b: 1 - (a - b).max(b - a).min(1),
}
_BUILT_IN_OUTPUTS = 4
# The field that holds what an IPluginV2DynamicExt has serialised.
SERIALIZED = "(serialized)"
# The attribute that lists the inputs whose values decide shapes.
SHAPE_INPUTS = "tensorrt_plugin_shape_input_indices"


@dataclass
class PluginField:
    name: str = ""
    data: Any = None
    type: Any = PluginFieldType.UNKNOWN
    size = property(lambda self: 0 if self.data is None else len(self.data))


class PluginFieldCollection(list[PluginField]):
    pass


@dataclass
class PluginTensorDesc:
    dims: Dims
    type: DataType
    format: Any = TensorFormat.LINEAR
    scale: float = 1.0


@dataclass
class DynamicPluginTensorDesc:
    desc: PluginTensorDesc
    min = opt = max = property(lambda self: self.desc.dims)


@dataclass
class IDimensionExpr:
    size: Any

    def is_constant(self) -> bool:
        return not isinstance(self.size, Size | Counted)

    def is_size_tensor(self) -> bool:
        return isinstance(self.size, Counted)

    def get_constant_value(self) -> int | None:
        return self.size if self.is_constant() else None


class DimsExprs(list[Any]):
    def __init__(self, sizes: Any = ()) -> None:
        super().__init__([None] * sizes if isinstance(sizes, int) else sizes)


class IExprBuilder:
    def constant(self, value: int) -> IDimensionExpr:
        return IDimensionExpr(value)

    def operation(self, op: Any, first: IDimensionExpr, second: IDimensionExpr) -> IDimensionExpr:
        if first.is_size_tensor() or second.is_size_tensor():
            raise Error(
                "a size tensor must be an extent by itself\n  fix: have the plugin count the whole extent"
            )
        sizes = (each.size if isinstance(each.size, Size) else Size(each.size) for each in (first, second))
        result = _OPERATIONS[op.name](*sizes)
        return IDimensionExpr(result if result.constant is None else result.constant)

    def declare_size_tensor(
        self,
        outputIndex: int,
        opt: IDimensionExpr,
        upper: IDimensionExpr,
    ) -> IDimensionExpr:
        return IDimensionExpr(Counted(outputIndex, upper.size))


class IPluginV3:
    def get_capability_interface(self, type: Any) -> Any:
        return self


class IPluginV3OneCore:
    plugin_name = ""
    plugin_version = "1"
    plugin_namespace = ""


class IPluginV3OneBuild:
    num_outputs = 1

    def supports_format_combination(self, pos: int, in_out: Any, num_inputs: int) -> bool:
        return True

    def configure_plugin(self, inputs: Any, outputs: Any) -> None: ...

    def get_workspace_size(self, inputs: Any, outputs: Any) -> int:
        return 0

    def get_valid_tactics(self) -> list[int]:
        return []


class IPluginV3OneRuntime:
    def attach_to_context(self, context: Any) -> Any:
        return self

    def set_tactic(self, tactic: int) -> None: ...

    def on_shape_change(self, inputs: Any, outputs: Any) -> None: ...

    def get_fields_to_serialize(self) -> PluginFieldCollection:
        return PluginFieldCollection()


class IPluginV2DynamicExt:
    plugin_type = ""
    plugin_version = "1"
    plugin_namespace = ""
    num_outputs = 1

    def initialize(self) -> int:
        return 0

    def configure_plugin(self, inputs: Any, outputs: Any) -> None: ...

    def get_workspace_size(self, inputs: Any, outputs: Any) -> int:
        return 0

    def serialize(self) -> bytes:
        return b""


@dataclass
class _NativePlugin(IPluginV3, IPluginV3OneCore):
    """One that kiln has built in, or that a library has registered."""

    plugin_name: str
    plugin_version: str
    fields: PluginFieldCollection = field(default_factory=PluginFieldCollection)

    @property
    def num_outputs(self) -> int:
        if "NMS" not in self.plugin_name:
            raise Error(f"the number of outputs of '{self.plugin_name}' is known only from an ONNX node")
        return _BUILT_IN_OUTPUTS

    def get_fields_to_serialize(self) -> PluginFieldCollection:
        return self.fields


class IPluginCreatorV3One:
    name = ""
    plugin_version = "1"
    plugin_namespace = ""
    field_names: Sequence[PluginField] = ()

    def create_plugin(self, name: str, field_collection: PluginFieldCollection, phase: Any = None) -> Any:
        return _NativePlugin(self.name, self.plugin_version, field_collection)


class IPluginCreator(IPluginCreatorV3One):
    """Of an IPluginV2DynamicExt. Its create_plugin() takes no phase."""

    def deserialize_plugin(self, name: str, serialized_plugin: bytes) -> Any:
        raise NotImplementedError("a subclass of IPluginCreator defines deserialize_plugin()")


class IPluginV3Layer(ILayer):
    _TYPE = LayerType.PLUGIN_V3
    _OUTPUTS = 0
    _shape_inputs: Sequence[int] = ()
    plugin = Setting()

    def _output_count(self) -> int:
        return int(self.plugin.get_capability_interface(PluginCapabilityType.BUILD).num_outputs)

    def _write(self, w: Writer) -> list[str]:
        core = self.plugin.get_capability_interface(PluginCapabilityType.CORE)
        fields = self.plugin.get_capability_interface(PluginCapabilityType.RUNTIME).get_fields_to_serialize()
        attributes = {each.name: _attribute(each.data) for each in fields} | {
            "plugin_version": core.plugin_version
        }
        if self._shape_inputs:
            attributes[SHAPE_INPUTS] = list(self._shape_inputs)
        return w.several(self.num_outputs, core.plugin_name, *w.inputs(), **attributes)


def _attribute(data: Any) -> Any:
    array = np.frombuffer(data, np.int8) if isinstance(data, bytes) else np.asarray(data)
    return array.item() if array.size == 1 else array


class IPluginV2Layer(ILayer):
    _TYPE = LayerType.PLUGIN_V2
    _OUTPUTS = 0
    plugin = Setting()

    def _write(self, w: Writer) -> list[str]:
        state = np.frombuffer(self.plugin.serialize(), np.int8)
        attributes: dict[str, Any] = {SERIALIZED: state, "plugin_version": self.plugin.plugin_version}
        return w.several(self.num_outputs, self.plugin.plugin_type, *w.inputs(), **attributes)
