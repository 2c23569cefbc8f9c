"""The runtime, engines and their inspector."""

import json
from collections.abc import Iterator
from typing import Any

import numpy as np

from kiln import Error, _native
from tensorrt._basics import Dims, Flags, IHostMemory, InvalidDims, from_kiln
from tensorrt._context import IExecutionContext
from tensorrt._device import current_device
from tensorrt._enums import (
    DataType,
    EngineCapability,
    ExecutionContextAllocationStrategy,
    HardwareCompatibilityLevel,
    LayerInformationFormat,
    ProfilingVerbosity,
    SerializationFlag,
    TensorFormat,
    TensorIOMode,
    TensorLocation,
)
from tensorrt._logging import Hint, ILogger, Logged, Refused, library_log, reports

_DETAILS = {"NONE": "none", "LAYER_NAMES_ONLY": "names", "DETAILED": "full"}
_READ_SIZE = 1 << 24


class IStreamReaderV2:
    def read(self, size: int, stream: int) -> bytes:
        raise NotImplementedError("a subclass of IStreamReaderV2 defines read()")


class ISerializationConfig(Flags):
    pass


class IRuntimeConfig:
    def __init__(self) -> None:
        self._strategy = ExecutionContextAllocationStrategy.STATIC

    def set_execution_context_allocation_strategy(self, strategy: Any) -> None:
        self._strategy = strategy

    def get_execution_context_allocation_strategy(self) -> Any:
        return self._strategy


class Runtime(Logged):
    # It only permits, and kiln's engines never hold host code.
    engine_host_code_allowed = False
    num_DLA_cores = property(lambda _: 0)
    DLA_core = Refused(-1, "kiln does not run on DLA")
    max_threads = Hint(1, "loading uses every core")
    temporary_directory = Hint(None, "loading writes only to kiln's cache")
    tempfile_control_flags = Hint(3, "loading writes only to kiln's cache")
    gpu_allocator = Refused(None, "give a context its memory with set_device_memory")
    error_recorder = Refused(None, "errors go to the logger")

    def __init__(self, logger: ILogger) -> None:
        self.logger = logger
        self._device = current_device(logger)

    @reports(None)
    def deserialize_cuda_engine(self, serialized_engine: Any) -> "ICudaEngine":
        data = serialized_engine
        if isinstance(serialized_engine, IStreamReaderV2):
            data = b"".join(iter(lambda: serialized_engine.read(_READ_SIZE, 0), b""))
        config = _native.BuilderConfig()
        config.device = self._device
        with library_log(self.logger):
            return ICudaEngine(_native.load_bytes(np.frombuffer(data, np.uint8), config, None), self.logger)


class ICudaEngine(Logged):
    """Shapes are the model's in every format. Programs take `num_bindings` as a sign of the old interface."""

    has_implicit_batch_dimension = property(lambda _: False)
    engine_capability = property(lambda _: EngineCapability.STANDARD)
    # A run is one CUDA graph, whose branches need no streams of the caller's.
    num_aux_streams = property(lambda _: 0)
    streamable_weights_size = weight_streaming_scratch_memory_size = property(lambda _: 0)
    weight_streaming_budget_v2 = Hint(0, "all weights stay on the device")

    def __init__(self, engine: _native.Engine, logger: ILogger) -> None:
        self.logger = logger
        # Those that kiln's own tools build have no record.
        self._record = json.loads(engine.metadata.get("tensorrt", "{}"))
        self._adopt(engine)

    def _adopt(self, engine: _native.Engine) -> None:
        self._engine = engine
        self._inputs = {port.name: port for port in engine.inputs}
        self._outputs = {
            port.name: port for port in engine.outputs if port.name not in self._record.get("hidden", [])
        }
        self._ports = self._inputs | self._outputs
        self._names = [*self._inputs, *self._outputs]
        self._formats = {name: engine.format(name) for name in self._names}
        self._size_inputs = engine.size_inputs
        self._profiles = engine.profiles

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
        return len(self._engine.layers())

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
        return ProfilingVerbosity[self._record.get("verbosity", "DETAILED")]

    @property
    def hardware_compatibility_level(self) -> Any:
        return HardwareCompatibilityLevel[self._record.get("compatibility", "NONE")]

    @property
    def tactic_sources(self) -> int:
        return int(self._record.get("tactic_sources", 0))

    @property
    def device_memory_size_v2(self) -> int:
        return max(map(self._engine.arena_bytes, range(self.num_optimization_profiles)))

    device_memory_size = device_memory_size_v2

    @reports(0)
    def get_device_memory_size_for_profile_v2(self, profile_index: int) -> int:
        return self._engine.arena_bytes(profile_index)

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
        return self._port(name).name in self._size_inputs

    def is_debug_tensor(self, name: str) -> bool:
        return name in self._record.get("debug", [])

    @reports(None)
    def get_aliased_input_tensor(self, name: str) -> None:
        self._port(name)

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
        return IRuntimeConfig()

    @reports(None)
    def create_execution_context(self, strategy: Any = None) -> IExecutionContext:
        if isinstance(strategy, IRuntimeConfig):
            strategy = strategy.get_execution_context_allocation_strategy()
        return IExecutionContext(self, strategy == ExecutionContextAllocationStrategy.USER_MANAGED)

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
    execution_context = Hint(None, "layers are shown at the shapes that the engine is tuned for")

    def __init__(self, engine: ICudaEngine) -> None:
        self.logger = engine.logger
        self._engine = engine._engine
        self._detail = _native.Detail[_DETAILS[engine.profiling_verbosity.name]]
        self._layers = {
            LayerInformationFormat.ONELINE: self._engine.layers_as_lines(self._detail),
            LayerInformationFormat.JSON: self._engine.layers_as_json(self._detail),
        }

    @reports("")
    def get_layer_information(self, layer_index: int, format: Any) -> str:
        if not 0 <= layer_index < len(self._layers[format]):
            raise Error(f"the engine has no layer {layer_index}")
        return self._layers[format][layer_index]

    def get_engine_information(self, format: Any) -> str:
        if format == LayerInformationFormat.JSON:
            return self._engine.as_json(self._detail)
        return "\n".join(self._layers[format])
