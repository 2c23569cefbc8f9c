"""The runtime, engines and their inspector."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from kiln import Error, _native
from tensorrt._basics import Dims, Flags, IHostMemory, InvalidDims, from_kiln
from tensorrt._caches import IRuntimeCache
from tensorrt._context import IExecutionContext
from tensorrt._device import current_device
from tensorrt._enums import (
    CudaGraphStrategy,
    DataType,
    DynamicShapesKernelSpecializationStrategy,
    EngineCapability,
    EngineStat,
    ExecutionContextAllocationStrategy,
    HardwareCompatibilityLevel,
    LayerInformationFormat,
    ProfilingVerbosity,
    SerializationFlag,
    TensorFormat,
    TensorIOMode,
    TensorLocation,
)
from tensorrt._logging import Hint, ILogger, Logged, Refused, ThreadCount, library_log, reports
from tensorrt._plugin_registry import IPluginRegistry, get_plugin_registry
from tensorrt._record import Record

_DETAILS = {"NONE": "none", "LAYER_NAMES_ONLY": "names", "DETAILED": "full"}
_READ_SIZE = 1 << 24


class IStreamReader:
    def read(self, size: int) -> bytes:
        raise NotImplementedError("a subclass of IStreamReader defines read()")


class IStreamReaderV2:
    def read(self, size: int, stream: int) -> bytes:
        raise NotImplementedError("a subclass of IStreamReaderV2 defines read()")


class ISerializationConfig(Flags):
    pass


class IRuntimeConfig(Logged):
    cuda_graph_strategy = Hint(CudaGraphStrategy.WHOLE_GRAPH_CAPTURE, "a run is always a CUDA graph")
    dynamic_shapes_kernel_specialization_strategy = Hint(
        DynamicShapesKernelSpecializationStrategy.NONE, "kernels take their sizes as arguments"
    )

    def __init__(self, engine: Logged) -> None:
        self._descend_from(engine)
        self._strategy = ExecutionContextAllocationStrategy.STATIC
        self._cache: IRuntimeCache | None = None

    def create_runtime_cache(self) -> IRuntimeCache:
        return IRuntimeCache(self.logger)

    def set_runtime_cache(self, cache: IRuntimeCache) -> bool:
        self._cache = cache
        return True

    def get_runtime_cache(self) -> IRuntimeCache | None:
        return self._cache

    def set_execution_context_allocation_strategy(self, strategy: Any) -> None:
        self._strategy = strategy

    def get_execution_context_allocation_strategy(self) -> Any:
        return self._strategy


class Runtime(Logged):
    # It only permits, and kiln's engines never hold host code.
    engine_host_code_allowed = False
    num_DLA_cores = property(lambda _: 0)
    DLA_core = Refused(-1, "kiln does not run on DLA")
    max_threads = ThreadCount(1, "loading uses every core")
    temporary_directory = Hint(None, "loading writes only to kiln's cache")
    tempfile_control_flags = Hint(3, "loading writes only to kiln's cache")
    gpu_allocator = Refused(None, "give a context its memory with set_device_memory")

    def __init__(self, logger: ILogger) -> None:
        self.logger = logger
        self._device = current_device(logger)

    def get_plugin_registry(self) -> IPluginRegistry:
        return get_plugin_registry()

    @reports(None)
    def deserialize_cuda_engine(self, serialized_engine: Any) -> "ICudaEngine":
        data = serialized_engine
        if isinstance(serialized_engine, IStreamReaderV2):
            data = b"".join(iter(lambda: serialized_engine.read(_READ_SIZE, 0), b""))
        elif isinstance(serialized_engine, IStreamReader):
            data = b"".join(iter(lambda: serialized_engine.read(_READ_SIZE), b""))
        config = _native.BuilderConfig()
        config.device = self._device
        config.describe_only = True  # a runtime cache comes only with a context
        with library_log(self.logger):
            return ICudaEngine(_native.load_bytes(np.frombuffer(data, np.uint8), config, None), self)


class ICudaEngine(Logged):
    """Shapes are the model's in every format. Programs take `num_bindings` as a sign of the old interface."""

    has_implicit_batch_dimension = property(lambda _: False)
    engine_capability = property(lambda _: EngineCapability.STANDARD)
    # They are branches of one CUDA graph, so the caller need not supply them.
    num_aux_streams = property(lambda self: self._compiled().stream_count - 1)
    streamable_weights_size = weight_streaming_scratch_memory_size = property(lambda _: 0)
    weight_streaming_budget_v2 = Hint(0, "all weights stay on the device")

    def __init__(self, engine: _native.Engine, parent: Logged) -> None:
        self._descend_from(parent)
        self._record = Record.from_metadata(engine.metadata)
        self._adopt(engine)
        for port in self._ports.values():
            if port.dtype.name in ("i4", "u4", "f4e2m1"):
                raise Error(f"'{port.name}' has a 4-bit type, which kiln does not pack\n  fix: add a cast")

    def _adopt(self, engine: _native.Engine) -> None:
        self._engine = engine
        self._inputs = {port.name: port for port in engine.inputs}
        self._outputs = {port.name: port for port in engine.outputs if port.name not in self._record.hidden}
        self._ports = self._inputs | self._outputs
        self._names = [*self._inputs, *self._outputs]
        self._formats = {name: engine.format(name) for name in self._names}
        self._size_inputs = engine.size_inputs
        self._profiles = engine.profiles

    def _compiled(self, cache: IRuntimeCache | None = None) -> _native.Engine:
        """An engine that holds no code for the device gets it when it is first needed."""
        if not self._engine.can_run and not self._engine.is_deferred:
            config = _native.BuilderConfig()
            config.device = self._engine.device.name
            if cache is not None:
                config.kernel_cache = cache._cache
            with library_log(self.logger):
                self._adopt(_native.load_bytes(self._engine.serialize().bytes(), config, None))
        return self._engine

    def _port(self, name: str) -> _native.PortInfo:
        if name not in self._ports:
            raise Error(f"the engine has no tensor named '{name}'; its tensors are {self._names}")
        return self._ports[name]

    def _format(self, name: str, profile: int = 0) -> _native.PortFormat:
        self._profile(profile)
        return self._formats[self._port(name).name]

    def _profile(self, index: int) -> _native.Profile:
        if not 0 <= index < self.num_optimization_profiles:
            raise Error(f"the engine has no profile {index}")
        return self._profiles[index] if self._profiles else _native.Profile({}, {})

    @property
    def name(self) -> str:
        return self._engine.name

    @property
    def num_layers(self) -> int:
        return len(self._compiled().layers())

    @property
    def num_optimization_profiles(self) -> int:
        return max(len(self._profiles), 1)

    @property
    def num_io_tensors(self) -> int:
        return len(self._names)

    @property
    def refittable(self) -> bool:
        return self._engine.is_refittable

    @property
    def profiling_verbosity(self) -> Any:
        return ProfilingVerbosity(self._record.verbosity)

    @property
    def hardware_compatibility_level(self) -> Any:
        return HardwareCompatibilityLevel(self._record.compatibility)

    @property
    def tactic_sources(self) -> int:
        return self._record.tactic_sources

    @property
    def device_memory_size_v2(self) -> int:
        return max(map(self._compiled().arena_bytes, range(self.num_optimization_profiles)))

    device_memory_size = device_memory_size_v2

    @reports(0)
    def get_device_memory_size_for_profile_v2(self, profile_index: int) -> int:
        return self._compiled().arena_bytes(profile_index)

    get_device_memory_size_for_profile = get_device_memory_size_for_profile_v2

    def __getitem__(self, index: int) -> str:
        return self._names[index]

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    @reports(None)
    def get_tensor_name(self, index: int) -> str:
        if not 0 <= index < len(self._names):
            raise Error(f"the engine has no tensor {index}")
        return self._names[index]

    @reports(TensorIOMode.NONE)
    def get_tensor_mode(self, name: str) -> Any:
        return TensorIOMode.INPUT if self._port(name).name in self._inputs else TensorIOMode.OUTPUT

    @reports(InvalidDims())
    def get_tensor_shape(self, name: str) -> Dims:
        return Dims(self._format(name).model_shape(self._port(name).shape))

    @reports(DataType.FLOAT)
    def get_tensor_dtype(self, name: str) -> DataType:
        return from_kiln(self._port(name).dtype)

    def get_tensor_location(self, name: str) -> Any:
        return TensorLocation.HOST if self.is_shape_inference_io(name) else TensorLocation.DEVICE

    @reports(False)
    def is_shape_inference_io(self, name: str) -> bool:
        return self._port(name).name in (*self._size_inputs, *self._record.on_host)

    def is_debug_tensor(self, name: str) -> bool:
        return name in self._record.debug

    @reports(None)
    def get_aliased_input_tensor(self, name: str) -> Any:
        return self._record.aliases.get(self._port(name).name)

    def get_engine_stat(self, stat: Any) -> int:
        """A weight that was left out counts as stripped, and towards the total."""
        weights = self._engine.refittable_weights() if self.refittable else []
        sizes = [math.prod(each.shape) * from_kiln(each.dtype).itemsize for each in weights if each.missing]
        return math.ceil(sum(sizes)) + (
            self._engine.weight_bytes if stat == EngineStat.TOTAL_WEIGHTS_SIZE else 0
        )

    @reports(TensorFormat.LINEAR)
    def get_tensor_format(self, name: str, profile_index: int = 0) -> Any:
        return TensorFormat[self._format(name, profile_index).format.name.upper()]

    @reports("")
    def get_tensor_format_desc(self, name: str, profile_index: int = 0) -> str:
        return self._format(name, profile_index).description

    @reports(-1)
    def get_tensor_vectorized_dim(self, name: str, profile_index: int = 0) -> int:
        return self._format(name, profile_index).vectorized_axis(len(self.get_tensor_shape(name)))

    @reports(-1)
    def get_tensor_components_per_element(self, name: str, profile_index: int = 0) -> int:
        components = self._format(name, profile_index).components
        return components if components > 1 else -1

    @reports(-1)
    def get_tensor_bytes_per_component(self, name: str, profile_index: int = 0) -> int:
        return (
            int(self.get_tensor_dtype(name).itemsize)
            if self._format(name, profile_index).components > 1
            else -1
        )

    @reports([InvalidDims()] * 3)
    def get_tensor_profile_shape(self, name: str, profile_index: int) -> list[Dims]:
        if self._port(name).name not in self._inputs:
            raise Error(f"'{name}' is not an input")
        limits = self._profile(profile_index).shapes.get(name)
        shapes = [limits.min, limits.opt, limits.max] if limits else [self._port(name).shape] * 3
        return [Dims(self._format(name).model_shape(shape)) for shape in shapes]

    @reports([])
    def get_tensor_profile_values(self, profile_index: int, name: str) -> list[list[int]]:
        limits = self._profile(profile_index).values.get(name)
        if limits is None:
            raise Error(f"the profile has no values for '{name}'")
        return [limits.min, limits.opt, limits.max]

    def get_weight_streaming_automatic_budget(self) -> int:
        return 0

    def create_runtime_config(self) -> IRuntimeConfig:
        return IRuntimeConfig(self)

    @reports(None)
    def create_execution_context(self, strategy: Any = None, runtime_config: Any = None) -> IExecutionContext:
        config = runtime_config or (
            strategy if isinstance(strategy, IRuntimeConfig) else IRuntimeConfig(self)
        )
        if isinstance(strategy, ExecutionContextAllocationStrategy):
            config.set_execution_context_allocation_strategy(strategy)
        return IExecutionContext(self, config)

    def create_execution_context_without_device_memory(self) -> Any:
        return self.create_execution_context(ExecutionContextAllocationStrategy.USER_MANAGED)

    def create_engine_inspector(self) -> "EngineInspector":
        return EngineInspector(self)

    def create_serialization_config(self) -> ISerializationConfig:
        return ISerializationConfig()

    def serialize(self) -> IHostMemory:
        return IHostMemory(self._engine.serialize().bytes())

    @reports(None)
    def serialize_with_config(self, config: ISerializationConfig) -> IHostMemory:
        """The other two flags ask for what always holds: no runtime inside, and refitting stays possible."""
        if not config.get_flag(SerializationFlag.EXCLUDE_WEIGHTS):
            return self.serialize()
        return IHostMemory(self._engine.serialize_without_weights().bytes())


class EngineInspector(Logged):
    """Shows the shapes that the engine is tuned for, or those of `execution_context` once it has them all."""

    execution_context: IExecutionContext | None = None

    def __init__(self, engine: ICudaEngine) -> None:
        self._descend_from(engine)
        self._engine = engine._compiled()
        self._detail = _native.Detail[_DETAILS[engine.profiling_verbosity.name]]
        self._typical_layers: dict[Any, list[str]] = {}  # by format

    @reports("")
    def get_layer_information(self, layer_index: int, format: Any) -> str:
        layers = self._layers(format)
        if not 0 <= layer_index < len(layers):
            raise Error(f"the engine has no layer {layer_index}")
        return layers[layer_index]

    @reports("")
    def get_engine_information(self, format: Any) -> str:
        if format == LayerInformationFormat.JSON:
            return self._engine.as_json(self._detail, self._context())
        return "\n".join(self._layers(format))

    def _context(self) -> _native.Context | None:
        context = self.execution_context
        return context._bind_inputs() if context and context.all_binding_shapes_specified else None

    def _layers(self, format: Any) -> list[str]:
        as_json = format == LayerInformationFormat.JSON
        describe = self._engine.layers_as_json if as_json else self._engine.layers_as_lines
        if context := self._context():
            return describe(self._detail, context)
        if format not in self._typical_layers:
            self._typical_layers[format] = describe(self._detail)
        return self._typical_layers[format]
