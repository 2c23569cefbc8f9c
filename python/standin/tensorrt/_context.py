"""Running an engine on the caller's pointers."""

import math
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from kiln import Error, _arrays, _native
from tensorrt._basics import Dims, InvalidDims, from_kiln
from tensorrt._enums import ProfilingVerbosity, TensorLocation
from tensorrt._logging import Hint, Logged, Refused, reports

if TYPE_CHECKING:
    from tensorrt._engine import ICudaEngine, IRuntimeConfig

_MEMORY = {"STATIC": "static", "ON_PROFILE_CHANGE": "per_profile", "USER_MANAGED": "callers"}
_ALIGNMENT = 256
# Stands for an input that has no address yet, while only shapes are asked for.
_NOWHERE = _ALIGNMENT


class IOutputAllocator:
    def reallocate_output(self, tensor_name: str, memory: int, size: int, alignment: int) -> int | None:
        return None

    def reallocate_output_async(
        self, tensor_name: str, memory: int, size: int, alignment: int, stream: int
    ) -> int | None:
        return self.reallocate_output(tensor_name, memory, size, alignment)

    def notify_shape(self, tensor_name: str, shape: Dims) -> None: ...


class IDebugListener:
    def process_debug_tensor(
        self, addr: int, location: Any, type: Any, shape: Dims, name: str, stream: int
    ) -> object:
        return True


class IProfiler:
    def report_layer_time(self, layer_name: str, ms: float) -> None: ...


class Profiler(IProfiler):
    def report_layer_time(self, layer_name: str, ms: float) -> None:
        print(f"{layer_name}: {ms:g}ms")


class IExecutionContext(Logged):
    name = ""
    debug_sync = False
    profiler: IProfiler | None = None
    enqueue_emits_profile = True
    persistent_cache_limit = Hint(0, "no part of the L2 cache is set aside")
    nvtx_verbosity = Hint(ProfilingVerbosity.LAYER_NAMES_ONLY, "each run is one NVTX range")
    temporary_allocator = Refused(None, "give the context its memory with set_device_memory")

    def __init__(self, engine: "ICudaEngine", config: "IRuntimeConfig") -> None:
        self._descend_from(engine)
        self._owner = engine
        self._config = config
        self._profile = 0
        self._shapes: dict[str, list[int]] = {}  # as stored
        self._addresses: dict[str, int] = {}
        self._allocators: dict[str, IOutputAllocator] = {}
        self._memory: tuple[int, int] | None = None
        self._listener: IDebugListener | None = None
        self._debugged = set(engine._record.debug)
        self._consumed_event = 0
        self._stream = [0]  # shared with the allocators' callbacks, which must not keep the context alive
        self._start_on(engine._compiled(config.get_runtime_cache()))
        self._forget_shapes()

    @property
    def engine(self) -> "ICudaEngine":
        return self._owner

    def get_runtime_config(self) -> "IRuntimeConfig":
        return self._config

    @property
    def active_optimization_profile(self) -> int:
        return self._profile

    def set_optimization_profile_async(self, profile_index: int, stream_handle: int) -> bool:
        self._owner._profile(profile_index)
        if profile_index != self._profile:
            self._context.select_profile(profile_index)
            self._profile = profile_index
            self._forget_shapes()
        return True

    # Shapes.

    @reports(False)
    def set_input_shape(self, name: str, shape: Sequence[int]) -> bool:
        if name not in self._owner._inputs:
            raise Error(f"'{name}' is none of the inputs {list(self._owner._inputs)}")
        stored = self._owner._format(name).stored_shape(Dims(shape))
        declared = self._owner._port(name).shape
        limits = self._owner._profile(self._profile).shapes.get(name)
        low = limits.min if limits else [max(size, 0) for size in declared]
        high = limits.max if limits else [size if size >= 0 else math.inf for size in declared]
        if len(stored) != len(low) or any(not a <= b <= c for a, b, c in zip(low, stored, high, strict=True)):
            raise Error(f"input '{name}': shape {stored} is outside the range from {low} to {high}")
        self._is_bound &= self._shapes.get(name) == stored
        self._shapes[name] = stored
        return True

    @property
    def all_binding_shapes_specified(self) -> bool:
        return len(self._shapes) == len(self._owner._inputs)

    @property
    def all_shape_inputs_specified(self) -> bool:
        return all(self._addresses.get(name) for name in self._owner._size_inputs)

    def infer_shapes(self) -> list[str]:
        unplaced = set(self._owner._size_inputs) - self._addresses.keys()
        missing = [name for name in self._owner._inputs if name not in self._shapes or name in unplaced]
        if not missing:
            self._bind_inputs().arena_bytes()  # raises if the shapes do not fit each other
        return missing

    @reports(InvalidDims())
    def get_tensor_shape(self, name: str) -> Dims:
        return Dims(self._owner._format(name).model_shape(self._stored_shape(name)))

    @reports(InvalidDims())
    def get_tensor_strides(self, name: str) -> Dims:
        """Along the model's axes, in elements; in a format with packs, an element is a pack."""
        return Dims(self._owner._format(name).strides(self._stored_shape(name)))

    @reports(-1)
    def get_max_output_size(self, name: str) -> int:
        shape = self._stored_shape(name)
        return (
            -1
            if -1 in shape or (self._owner._port(name).data_dependent and not self._owner._size_inputs)
            else _bytes(self._owner._port(name), shape)
        )

    # Memory.

    @reports(False)
    def set_tensor_address(self, name: str, memory: int) -> bool:
        self._owner._port(name)
        self._is_bound &= self._addresses.get(name) == memory
        self._addresses[name] = int(memory or 0)
        return True

    def get_tensor_address(self, name: str) -> int:
        return self._addresses.get(name, 0)

    @reports(False)
    def set_output_allocator(self, name: str, output_allocator: IOutputAllocator | None) -> bool:
        if name not in self._owner._outputs:
            raise Error(f"'{name}' is none of the outputs {list(self._owner._outputs)}")
        self._is_bound &= self._allocators.pop(name, None) is output_allocator
        if output_allocator is not None:
            self._allocators[name] = output_allocator
        return True

    def get_output_allocator(self, name: str) -> IOutputAllocator | None:
        return self._allocators.get(name)

    def set_device_memory(self, memory: int, size: int) -> None:
        self._memory = int(memory or 0), size
        self._is_bound = False

    device_memory = property(
        None, lambda self, memory: self.set_device_memory(memory, self.engine.device_memory_size_v2)
    )

    @reports(0)
    def update_device_memory_size_for_shapes(self) -> int:
        return self._bind_inputs().arena_bytes()

    # Running.

    @reports(False)
    def execute_async_v3(self, stream_handle: int) -> bool:
        self._run(int(stream_handle or 0), self.debug_sync)
        return True

    @reports(False)
    def execute_v2(self, bindings: Sequence[int]) -> bool:
        if len(bindings) != self._owner.num_io_tensors:
            raise Error(f"{len(bindings)} pointers are given for {self._owner.num_io_tensors} tensors")
        for name, address in zip(self._owner, bindings, strict=True):
            self.set_tensor_address(name, int(address or 0))
        self._run(0, True)
        return True

    @reports(False)
    def report_to_profiler(self) -> bool:
        """Runs the engine again, since layers are timed one by one."""
        if self.profiler is None:
            raise Error("the context has no profiler")
        for time in self._bind().profile(1):
            self.profiler.report_layer_time(_native.layer_name(time), time.seconds * 1e3)
        return True

    def set_aux_streams(self, aux_streams: Sequence[int]) -> None:
        self._hint("set_aux_streams", "a run is one CUDA graph")

    def set_input_consumed_event(self, event: int) -> bool:
        self._consumed_event = event
        return True

    def get_input_consumed_event(self) -> int:
        return self._consumed_event

    # Debugging.

    def set_debug_listener(self, listener: IDebugListener | None) -> bool:
        self._listener = listener
        return True

    def get_debug_listener(self) -> IDebugListener | None:
        return self._listener

    @reports(False)
    def set_tensor_debug_state(self, name: str, flag: bool) -> bool:
        if not self._owner.is_debug_tensor(name):
            raise Error(f"'{name}' was not marked for debugging when the engine was built")
        (self._debugged.add if flag else self._debugged.discard)(name)
        return True

    def get_debug_state(self, name: str) -> bool:
        return name in self._debugged

    def set_all_tensors_debug_state(self, flag: bool) -> bool:
        self._debugged = set(self._owner._record.debug if flag else [])
        return True

    def _start_on(self, engine: _native.Engine) -> None:
        strategy = self._config.get_execution_context_allocation_strategy()
        self._engine = engine
        self._context = _native.Context(engine, _native.ContextMemory[_MEMORY[strategy.name]])
        self._is_bound = False

    def _forget_shapes(self) -> None:
        self._shapes = {
            name: port.shape for name, port in self._owner._inputs.items() if -1 not in port.shape
        }
        self._is_bound = False

    def _stored_shape(self, name: str) -> list[int]:
        port = self._owner._port(name)
        if name in self._owner._inputs or -1 not in port.shape or not self.all_binding_shapes_specified:
            return self._shapes.get(name, port.shape)
        context = self._bind_inputs()
        sizes = self._size_values()
        return context.output_shape_for(name, sizes) if sizes else context.output_shape(name)

    def _size_values(self) -> dict[str, _native.Tensor]:
        """The shape tensors that have an address, which is the host's."""
        views = {
            name: _arrays.host_view(
                self._addresses[name], self._owner._port(name).dtype, self._shapes[name], False
            )
            for name in self._owner._size_inputs
            if self._addresses.get(name)
        }
        return {name: _arrays.to_tensor(view, f"input '{name}'") for name, view in views.items()}

    def _bind_inputs(self) -> _native.Context:
        if self._engine is not self._owner._engine or not self._engine.can_run:  # it lacked its weights
            self._start_on(self._owner._compiled(self._config.get_runtime_cache()))
        if self._is_bound:
            return self._context
        self._context.select_profile(self._profile)
        for name, port in self._owner._inputs.items():
            if name not in self._shapes:
                raise Error(f"the shape of input '{name}' is not set")
            address = self._addresses.get(name) or _NOWHERE
            self._context.set_input(name, _native.DeviceTensor(port.dtype, self._shapes[name], address))
        return self._context

    def _bind(self) -> _native.Context:
        context = self._bind_inputs()
        if not self._is_bound:
            context.defer_faults()
            self._bind_memory(context)
            self._is_bound = True
        for name, values in self._size_values().items():
            context.upload(name, values)
        return context

    def _bind_memory(self, context: _native.Context) -> None:
        for name, port in self._owner._ports.items():
            address = self._addresses.get(name, 0)
            if not address and name not in self._allocators and 0 not in self._stored_shape(name):
                raise Error(f"'{name}' has no address")
            if name in self._owner._outputs and name not in self._owner._record.on_host:
                place = partial(
                    _place, port, self._owner._format(name), address, self._allocators.get(name), self._stream
                )
                if name in self._allocators or port.data_dependent:
                    context.set_output_allocator(name, place)
                else:
                    context.set_output(name, place(context.output_shape(name)))
        if self._memory is not None:
            context.set_arena(*self._memory)

    def _run(self, stream: int, wait: bool) -> None:
        self._stream[0] = stream
        self._bind_inputs().use_stream(stream or _arrays.DEFAULT_STREAM)
        context = self._bind()
        if self.profiler is None or not self.enqueue_emits_profile:
            context.enqueue()
        elif not self.report_to_profiler():
            raise Error("the profiled run failed")
        for name in self._owner._record.on_host:
            context.wait()
            values = _arrays.to_numpy(self._engine.device.download(context.output(name)))
            _arrays.host_view(self._addresses[name], self._owner._port(name).dtype, list(values.shape), True)[
                ...
            ] = values
        if self._consumed_event:
            _native.record_event(self._consumed_event, stream)
        if self._listener is not None and self._debugged:
            context.wait()
            for name in sorted(self._debugged):
                tensor = context.output(name)
                kind = TensorLocation.DEVICE, from_kiln(tensor.dtype), Dims(tensor.shape)
                self._listener.process_debug_tensor(tensor.address, *kind, name, stream)
        if wait:
            context.wait()
        # Programs warm up on memory that holds anything, and expect that run and the next to succeed.
        if fault := context.take_fault():
            self._report(f"in this run or an earlier one: {fault}")


def _bytes(port: _native.PortInfo, shape: Sequence[int]) -> int:
    return math.prod(shape) * math.ceil(from_kiln(port.dtype).itemsize)


def _place(
    port: _native.PortInfo,
    layout: _native.PortFormat,
    address: int,
    allocator: IOutputAllocator | None,
    stream: list[int],
    shape: list[int],
) -> _native.DeviceTensor:
    if allocator is not None:
        size = max(_bytes(port, shape), 1)
        address = allocator.reallocate_output_async(port.name, address, size, _ALIGNMENT, stream[0]) or 0
        allocator.notify_shape(port.name, Dims(layout.model_shape(shape)))
    return _native.DeviceTensor(port.dtype, shape, int(address))
