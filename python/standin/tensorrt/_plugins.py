"""TensorRT's plugin classes, over kiln's registry."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

import kiln
from kiln import Error, Size, _dtypes
from tensorrt._basics import Dims, from_kiln, to_kiln
from tensorrt._draft import Writer
from tensorrt._enums import (
    DataType,
    LayerType,
    PluginCapabilityType,
    PluginFieldType,
    TensorFormat,
    TensorRTPhase,
)
from tensorrt._layer import ILayer, Setting
from tensorrt._logging import ILogger

_OPERATIONS: dict[str, Callable[[Size, Size], Size]] = {
    "SUM": operator.add,
    "SUB": operator.sub,
    "PROD": operator.mul,
    "FLOOR_DIV": operator.floordiv,
    "CEIL_DIV": lambda a, b: (a + b - 1) // b,
}
_BUILT_IN_OUTPUTS = 4


@dataclass
class PluginField:
    name: str = ""
    data: Any = None
    type: Any = PluginFieldType.UNKNOWN


class PluginFieldCollection(list[PluginField]):
    pass


@dataclass
class PluginTensorDesc:
    dims: Dims
    type: DataType
    format: Any = TensorFormat.LINEAR


@dataclass
class DynamicPluginTensorDesc:
    desc: PluginTensorDesc
    min = opt = max = property(lambda self: self.desc.dims)


@dataclass
class IDimensionExpr:
    size: Any

    def is_constant(self) -> bool:
        return not isinstance(self.size, Size)

    def get_constant_value(self) -> int | None:
        return self.size if self.is_constant() else None


class DimsExprs(list[Any]):
    def __init__(self, sizes: Any = ()) -> None:
        super().__init__([None] * sizes if isinstance(sizes, int) else sizes)


class IExprBuilder:
    def constant(self, value: int) -> IDimensionExpr:
        return IDimensionExpr(value)

    def operation(self, op: Any, first: IDimensionExpr, second: IDimensionExpr) -> IDimensionExpr:
        if op.name not in _OPERATIONS:
            raise Error(f"a plugin's shape cannot use {op.name} in kiln")
        return IDimensionExpr(
            _OPERATIONS[op.name](
                *(each.size if isinstance(each.size, Size) else Size(each.size) for each in (first, second))
            )
        )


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


class IPluginV3OneRuntime:
    def on_shape_change(self, inputs: Any, outputs: Any) -> None: ...

    def get_fields_to_serialize(self) -> PluginFieldCollection:
        return PluginFieldCollection()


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


class _Adapter:
    """Runs a creator's plugins. Each call makes a plugin from the fields, so contexts share no state."""

    def __init__(self, creator: IPluginCreatorV3One) -> None:
        self._creator = creator

    def infer(self, inputs: list[tuple[Any, list[int | Size]]], fields: dict[str, Any]) -> list[Any]:
        plugin = self._create(fields).get_capability_interface(PluginCapabilityType.BUILD)
        types = plugin.get_output_data_types([from_kiln(_dtypes.of(dtype)) for dtype, _ in inputs])
        shapes = plugin.get_output_shapes(
            [DimsExprs(map(IDimensionExpr, shape)) for _, shape in inputs], [], IExprBuilder()
        )
        outputs = [
            (_dtypes.to_numpy(to_kiln(dtype)), [each.size for each in shape])
            for dtype, shape in zip(types, shapes, strict=True)
        ]
        ports = [DynamicPluginTensorDesc(_describe(*each)) for each in inputs + outputs]
        if not all(
            plugin.supports_format_combination(position, ports, len(inputs)) for position in range(len(ports))
        ):
            raise Error("it does not take the model's types in the linear format")
        if plugin.get_workspace_size(ports[: len(inputs)], ports[len(inputs) :]):
            raise Error("it asks for a workspace, which kiln does not give\n  fix: allocate one in enqueue")
        return outputs

    def run(self, inputs: list[Any], outputs: list[Any], fields: dict[str, Any], stream: int = 0) -> None:
        plugin = self._create(fields)
        ports = [[_describe(each.dtype, each.shape) for each in side] for side in (inputs, outputs)]
        dynamic = ([DynamicPluginTensorDesc(each) for each in side] for side in ports)
        plugin.get_capability_interface(PluginCapabilityType.BUILD).configure_plugin(*dynamic)
        runtime = plugin.get_capability_interface(PluginCapabilityType.RUNTIME)
        runtime.on_shape_change(*ports)
        pointers = (
            [each.address if stream else each.ctypes.data for each in side] for side in (inputs, outputs)
        )
        runtime.enqueue(*ports, *pointers, 0, stream)

    def _create(self, fields: dict[str, Any]) -> Any:
        given = PluginFieldCollection()
        for declared in self._creator.field_names:
            if (value := fields.get(declared.name)) is None:
                continue
            if isinstance(value, str):
                value = np.frombuffer(value.encode(), np.int8)
            elif declared.type.name.startswith(("FLOAT", "INT")):
                value = value.astype(declared.type.name.lower())
            given.append(PluginField(declared.name, value.reshape(-1), declared.type))
        return self._creator.create_plugin(self._creator.name, given, TensorRTPhase.BUILD)


def _describe(dtype: Any, shape: Sequence[int | Size]) -> PluginTensorDesc:
    sizes = (
        size if isinstance(size, int) else -1 if size.constant is None else size.constant for size in shape
    )
    return PluginTensorDesc(Dims(sizes), from_kiln(_dtypes.of(dtype)))


class IPluginRegistry:
    """A plugin is known by its name and version, in every namespace."""

    def __init__(self) -> None:
        self._creators: dict[tuple[str, str], IPluginCreatorV3One] = {}

    @property
    def all_creators(self) -> list[IPluginCreatorV3One]:
        return [self._creators.get((info.name, info.version)) or _creator_of(info) for info in kiln.plugins()]

    plugin_creator_list = all_creators

    def get_creator(self, name: str, version: str = "1", namespace: str = "") -> IPluginCreatorV3One | None:
        return next(
            (each for each in self.all_creators if (each.name, each.plugin_version) == (name, version)), None
        )

    get_plugin_creator = get_creator

    def register_creator(self, creator: IPluginCreatorV3One, plugin_namespace: str = "") -> bool:
        if self.get_creator(creator.name, creator.plugin_version) is not None:
            return False
        adapter, names = _Adapter(creator), [each.name for each in creator.field_names]
        kiln.register_plugin(
            creator.name,
            adapter.infer,
            cpu=adapter.run,
            cuda=adapter.run,
            fields=names,
            version=creator.plugin_version,
        )
        self._creators[creator.name, creator.plugin_version] = creator
        return True

    def deregister_creator(self, creator: IPluginCreatorV3One) -> bool:
        self._creators.pop((creator.name, creator.plugin_version), None)
        return kiln.unregister_plugin(creator.name, creator.plugin_version)

    def load_library(self, plugin_path: str) -> bool:
        """Raises for a library that was not built for kiln."""
        kiln.load_plugin_library(plugin_path)
        return True


def _creator_of(info: Any) -> IPluginCreatorV3One:
    creator = IPluginCreatorV3One()
    creator.name, creator.plugin_version = info.name, info.version
    creator.field_names = PluginFieldCollection(map(PluginField, info.fields))
    return creator


_registry = IPluginRegistry()


def get_plugin_registry() -> IPluginRegistry:
    return _registry


def init_libnvinfer_plugins(logger: ILogger | None, namespace: str) -> bool:
    """The built-in plugins are always there."""
    return True


class IPluginV3Layer(ILayer):
    _TYPE = LayerType.PLUGIN_V3
    _OUTPUTS = 0
    plugin = Setting()

    def _output_count(self) -> int:
        return int(self.plugin.get_capability_interface(PluginCapabilityType.BUILD).num_outputs)

    def _write(self, w: Writer) -> list[str]:
        core = self.plugin.get_capability_interface(PluginCapabilityType.CORE)
        fields = self.plugin.get_capability_interface(PluginCapabilityType.RUNTIME).get_fields_to_serialize()
        attributes = {each.name: _attribute(each.data) for each in fields} | {
            "plugin_version": core.plugin_version
        }
        return w.several(self.num_outputs, core.plugin_name, *w.inputs(), **attributes)


def _attribute(data: Any) -> Any:
    array = np.frombuffer(data, np.int8) if isinstance(data, bytes) else np.asarray(data)
    return array.item() if array.size == 1 else array
