"""TensorRT's plugins in kiln's registry."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

import kiln
from kiln import Error, Size, _dtypes, _native
from tensorrt._basics import Dims, from_kiln, to_kiln, uint8
from tensorrt._enums import PluginCapabilityType, TensorRTPhase
from tensorrt._logging import ILogger
from tensorrt._plugins import (
    SERIALIZED,
    SHAPE_INPUTS,
    DimsExprs,
    DynamicPluginTensorDesc,
    IDimensionExpr,
    IExprBuilder,
    IPluginCreator,
    IPluginCreatorV3One,
    IPluginV3,
    IPluginV3OneRuntime,
    PluginField,
    PluginFieldCollection,
    PluginTensorDesc,
)


class _OlderPlugin(IPluginV3, IPluginV3OneRuntime):
    """An IPluginV2DynamicExt with the manners of an IPluginV3."""

    def __init__(self, plugin: Any) -> None:
        self._plugin = plugin

    def __getattr__(self, name: str) -> Any:
        return getattr(self._plugin, name)

    def get_output_data_types(self, types: list[Any]) -> list[Any]:
        return [self._plugin.get_output_datatype(index, types) for index in range(self.num_outputs)]

    def get_output_shapes(self, inputs: Any, _shape_inputs: Any, builder: IExprBuilder) -> list[Any]:
        return [
            self._plugin.get_output_dimensions(index, inputs, builder) for index in range(self.num_outputs)
        ]

    def get_valid_tactics(self) -> list[int]:
        return []

    def attach_to_context(self, context: Any) -> Any:
        self._plugin.initialize()
        return self


@dataclass
class _Instance:
    """A plugin as one thread runs it on one stream."""

    build: Any
    runtime: Any
    ports: list[list[PluginTensorDesc]] = field(default_factory=list)
    workspace: _native.DeviceTensor | None = None

    def fit(self, ports: list[list[PluginTensorDesc]], device: str) -> None:
        dynamic = [[DynamicPluginTensorDesc(each) for each in side] for side in ports]
        self.build.configure_plugin(*dynamic)
        self.runtime.on_shape_change(*ports)
        is_older = isinstance(self.build, _OlderPlugin)
        needed = self.build.get_workspace_size(*(ports if is_older else dynamic))
        if needed > (self.workspace.shape[0] if self.workspace else 0):
            self.workspace = _native.open_device(device).allocate(to_kiln(uint8), [needed])
        self.ports = ports


class _Adapter:
    """Runs a creator's plugins."""

    def __init__(self, creator: IPluginCreatorV3One) -> None:
        self._creator = creator
        self._local = threading.local()

    def infer(self, inputs: list[tuple[Any, list[int | Size]]], fields: dict[str, Any]) -> list[Any]:
        plugin = self._create(fields).get_capability_interface(PluginCapabilityType.BUILD)
        inputs, shape_inputs = _without_shape_inputs(inputs, fields)
        types = plugin.get_output_data_types([from_kiln(_dtypes.of(dtype)) for dtype, _ in inputs])
        shapes = plugin.get_output_shapes(
            [DimsExprs(map(IDimensionExpr, shape)) for _, shape in inputs],
            [DimsExprs(map(IDimensionExpr, shape[1:])) for _, shape in shape_inputs],
            IExprBuilder(),
        )
        outputs = [
            (_dtypes.to_numpy(to_kiln(dtype)), [each.size for each in shape])
            for dtype, shape in zip(types, shapes, strict=True)
        ]
        ports: list[Any] = [_describe(*each) for each in inputs + outputs]
        if not isinstance(plugin, _OlderPlugin):
            ports = list(map(DynamicPluginTensorDesc, ports))
        if not all(
            plugin.supports_format_combination(position, ports, len(inputs)) for position in range(len(ports))
        ):
            raise Error("it does not take the model's types in the linear format")
        return outputs

    def run(self, inputs: list[Any], outputs: list[Any], fields: dict[str, Any], stream: int = 0) -> None:
        instance = self._instance(fields, stream)
        inputs, _ = _without_shape_inputs(inputs, fields)
        ports = [[_describe(each.dtype, each.shape) for each in side] for side in (inputs, outputs)]
        if ports != instance.ports:
            instance.fit(ports, f"cuda:{_native.current_gpu()}" if stream else "cpu")
        pointers = (
            [each.address if stream else each.ctypes.data for each in side] for side in (inputs, outputs)
        )
        instance.runtime.enqueue(
            *ports, *pointers, instance.workspace.address if instance.workspace else 0, stream
        )

    def _instance(self, fields: dict[str, Any], stream: int) -> _Instance:
        key = stream, *((name, np.asarray(value).tobytes()) for name, value in fields.items())
        instances: dict[object, _Instance] = vars(self._local).setdefault("instances", {})
        if key not in instances:
            plugin = self._create(fields).get_capability_interface(PluginCapabilityType.RUNTIME)
            plugin = plugin.attach_to_context(None)
            build, runtime = (
                plugin.get_capability_interface(PluginCapabilityType[part]) for part in ("BUILD", "RUNTIME")
            )
            runtime.set_tactic(next(iter(build.get_valid_tactics()), 0))
            instances[key] = _Instance(build, runtime)
        return instances[key]

    def _create(self, fields: dict[str, Any]) -> Any:
        creator, given = self._creator, PluginFieldCollection()
        for declared in creator.field_names:
            if (value := fields.get(declared.name)) is None:
                continue
            if isinstance(value, str):
                value = np.frombuffer(value.encode(), np.int8)
            elif declared.type.name.startswith(("FLOAT", "INT")):
                value = value.astype(declared.type.name.lower())
            given.append(PluginField(declared.name, value.reshape(-1), declared.type))
        if not isinstance(creator, IPluginCreator):
            return creator.create_plugin(creator.name, given, TensorRTPhase.BUILD)
        if SERIALIZED in fields:
            return _OlderPlugin(creator.deserialize_plugin(creator.name, fields[SERIALIZED].tobytes()))
        return _OlderPlugin(creator.create_plugin(creator.name, given))


def _without_shape_inputs(inputs: list[Any], fields: dict[str, Any]) -> tuple[list[Any], list[Any]]:
    """The other inputs, and then those."""
    listed = list(fields.get(SHAPE_INPUTS, ()))
    return [each for index, each in enumerate(inputs) if index not in listed], [inputs[i] for i in listed]


def _describe(dtype: Any, shape: Sequence[Any]) -> PluginTensorDesc:
    sizes = (size.constant if isinstance(size, Size) else size for size in shape)
    return PluginTensorDesc(
        Dims(size if isinstance(size, int) else -1 for size in sizes), from_kiln(_dtypes.of(dtype))
    )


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
            fields=[*names, SERIALIZED if isinstance(creator, IPluginCreator) else SHAPE_INPUTS],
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
