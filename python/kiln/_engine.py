"""Engines, and the contexts in which they run."""

import math
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from kiln import _arrays, _dtypes, _native
from kiln._arrays import Borrowed, DeviceArray
from kiln._native import Error, Layer, LayerTime
from kiln._network import ModelProto, Network, Source, read_model, sizes_of
from kiln._quantization import Quantization

Arrays = Mapping[str, Any]
Memory = Literal["on_demand", "static", "per_profile", "callers"]


@dataclass(frozen=True)
class Port:
    """An input or output. A size that varies is given by its name, such as "batch" or "4 * height"."""

    name: str
    dtype: np.dtype[Any]
    shape: tuple[int | str, ...]
    sequence: bool = False
    optional: bool = False
    # How it lies in memory. `shape` is the stored one.
    format: str = "linear"
    # An integer input whose values decide sizes.
    gives_sizes: bool = False

    @classmethod
    def _of(cls, info: _native.PortInfo, engine: _native.Engine) -> "Port":
        roles = (
            info.sequence,
            info.optional,
            engine.format(info.name).format.name,
            info.name in engine.size_inputs,
        )
        return cls(info.name, _dtypes.to_numpy(info.dtype), sizes_of(info), *roles)


@dataclass(frozen=True)
class Weight:
    """What `Engine.refit` takes under that name. A missing one was left out of the engine file."""

    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    missing: bool


class Engine:
    """A model made ready for one device, by `kiln.build` or `kiln.load`. Threads may share it."""

    def __init__(self, engine: _native.Engine) -> None:
        self._engine = engine
        self._idle_contexts: list[Context] = []

    @property
    def device(self) -> str:
        """Where it runs: "cpu" or "cuda:N"."""
        return self._engine.device.name

    @property
    def device_description(self) -> str:
        return self._engine.device.description

    @property
    def inputs(self) -> list[Port]:
        return [Port._of(info, self._engine) for info in self._engine.inputs]

    @property
    def outputs(self) -> list[Port]:
        return [Port._of(info, self._engine) for info in self._engine.outputs]

    @property
    def settings(self) -> dict[str, str]:
        """How it was built."""
        return {name: value for name, value in self._engine.settings.items() if name != "calibration"}

    @property
    def quantization(self) -> Quantization | None:
        """What its build found, if that quantised or pruned it."""
        report = _native.quantization_report(self._engine)
        return None if report is None else Quantization(*report)

    @property
    def targets(self) -> list[str]:
        """The devices for which it holds tuned code."""
        return self._engine.targets

    @property
    def layers(self) -> list[Layer]:
        """The kernels after fusion, in the order in which they run."""
        return self._engine.layers()

    @property
    def stream_count(self) -> int:
        """The most kernels that run side by side."""
        return self._engine.stream_count

    @property
    def metadata(self) -> dict[str, str]:
        return self._engine.metadata

    @property
    def profiles(self) -> list[dict[str, tuple[tuple[int, ...], ...]]]:
        """For each, the least, usual and greatest stored shape by input."""
        return [
            {
                name: (tuple(each.min), tuple(each.opt), tuple(each.max))
                for name, each in profile.shapes.items()
            }
            for profile in self._engine.profiles
        ]

    @property
    def refittable_weights(self) -> dict[str, Weight]:
        weights = self._engine.refittable_weights()
        return {
            each.name: Weight(_dtypes.to_numpy(each.dtype), tuple(each.shape), each.missing)
            for each in weights
        }

    def refit(self, weights: Arrays | Source | ModelProto | Network) -> None:
        """Gives the engine and its contexts new weights, from arrays by name or from a like model.

        Nothing is timed again. Runs that are under way must have finished.
        """
        if isinstance(weights, Mapping):
            self._engine.refit(
                {name: _arrays.from_anywhere(value, f"weight '{name}'") for name, value in weights.items()}
            )
        else:
            self._engine.refit(self._engine.weights_from(read_model(weights)))

    def inspect(self, form: Literal["lines", "json"] = "lines") -> str:
        """The layers, one to a line, or the layers and ports as JSON."""
        if form not in ("lines", "json"):
            raise Error(f"'{form}' is neither lines nor json")
        full = _native.Detail.full
        return self._engine.as_json(full) if form == "json" else "\n".join(self._engine.layers_as_lines(full))

    def run(self, inputs: Arrays, outputs: Arrays | None = None, stream: int | None = None) -> dict[str, Any]:
        """Runs the model and waits, as `Context.run` does. Each concurrent call has a context of its own."""
        try:
            context = self._idle_contexts.pop()
        except IndexError:
            context = self.context()
        results = context.run(inputs, outputs, stream)
        self._idle_contexts.append(context)
        return results

    def context(self, memory: Memory = "on_demand") -> "Context":
        """`memory` says where it gets the arena for intermediate values.

        "on_demand" allocates it in the runs that need it; "static" at once, for every profile; "per_profile"
        whenever a profile is selected, starting with 0; and "callers" leaves it to `Context.set_arena`.
        """
        return Context(self._engine, memory)

    def arena_bytes(self, profile: int = 0) -> int:
        """The memory that a context needs for intermediate values at a profile's largest shapes."""
        return self._engine.arena_bytes(profile)

    def save(self, path: str | os.PathLike[str]) -> None:
        """The file is written whole or not at all."""
        self._engine.save(path)

    def serialize(self, *, weights: bool = True) -> bytes:
        """What `save` would write. A refittable engine can leave its weights out."""
        file = self._engine.serialize() if weights else self._engine.serialize_without_weights()
        return file.bytes().tobytes()

    def __repr__(self) -> str:
        return f"<Engine '{self._engine.name}' on {self.device}>"


class Context:
    """The memory and the queue for one run at a time, from `Engine.context`."""

    def __init__(self, engine: _native.Engine, memory: Memory) -> None:
        if memory not in (kinds := _native.ContextMemory.__members__):
            raise Error(f"'{memory}' is none of {list(kinds)}")
        self._engine = engine
        self._device = engine.device
        self._is_gpu = self._device.is_gpu
        self._known_outputs: list[_native.PortInfo] = []
        self._sequences = {port.name: port.dtype for port in engine.inputs if port.sequence}
        self._context = _native.Context(engine, kinds[memory])
        types = [port.dtype for port in (*engine.inputs, *engine.outputs)]
        self._direct = _native.DirectCall(self._context, [_dtypes.to_dlpack(each) for each in types])
        self._on_host = _native.HostCall(self._context, [_dtypes.to_builtin(each) for each in types])
        self._stream: int | None = None
        # Other libraries' memory that the last run uses.
        self._borrowed: list[Borrowed] = []
        self._arena: Borrowed | None = None

    @property
    def allocated_bytes(self) -> int:
        """All the device memory that the context holds now."""
        return self._context.allocated_bytes

    def select_profile(self, profile: int) -> None:
        """Accepts only the shapes of that profile; -1 accepts those of any."""
        self._context.select_profile(profile)

    def set_arena(self, array: Any) -> None:
        """Keeps intermediate values in an array on the engine's device, aligned to 256 bytes.

        Contexts that never run at once may be given the same one. None takes it back.
        """
        if array is None:
            self._context.set_arena(0, 0)
            self._arena = None
            return
        tensor = self._borrow(array, "the arena", writes=True)
        self._context.set_arena(
            tensor.address, math.prod(tensor.shape) * _dtypes.to_numpy(tensor.dtype).itemsize
        )
        self._arena = self._borrowed.pop()

    def run(self, inputs: Arrays, outputs: Arrays | None = None, stream: int | None = None) -> dict[str, Any]:
        """Runs the model, waits, and returns the outputs by name.

        Host arrays give NumPy arrays. If an input is on the GPU it is used in place, and the outputs stay
        there as `DeviceArray`s. A sequence is a list, and an absent optional is None.

        Args:
            inputs: By name, NumPy arrays or any that speak DLPack.
            outputs: Arrays on the engine's device to write those outputs to. They are returned themselves.
            stream: The CUDA stream to run on, as an integer; the default stream if none is given.
        """
        is_plain = not outputs and stream is None and self._stream is None
        if is_plain and (results := self._on_host.run(inputs)) is not None:
            return results
        if not isinstance(inputs, Mapping):
            names = ", ".join(f"'{port.name}': ..." for port in self._engine.inputs)
            raise Error(f"the inputs must be a dict by name\n  fix: pass {{{names}}}")
        on_gpu = any(_arrays.gpu_of(value) is not None for value in inputs.values())
        if not on_gpu and not outputs:
            if stream is not None or self._stream is not None:  # an earlier call's stream may be gone
                self._use_stream(stream)
            return self._gather(self._context.run(dict(self._host_tensors(inputs))))

        outputs = outputs or {}
        self._start(inputs, outputs, stream)
        self.wait()
        return {
            port.name: outputs[port.name] if port.name in outputs else self._new_output(port.name, on_gpu)
            for port in self._outputs
        }

    def enqueue(self, inputs: Arrays, outputs: Arrays, stream: int | None = None) -> None:
        """Starts a run in stream order and returns at once. Every output needs an array.

        As for any work on a stream, the arrays must stay alive until it has finished.
        """
        self._use_stream(stream)
        if self._direct.enqueue(inputs, outputs, self._stream):
            return
        if missing := [port.name for port in self._outputs if port.name not in outputs]:
            raise Error(f"enqueue needs an array for every output, but has none for {missing}")
        self._start(inputs, outputs, stream)

    def wait(self) -> None:
        """Waits for the runs that were started, and raises any overflow or bad index that they met."""
        self._context.wait()
        self._borrowed = []

    def time(self, inputs: Arrays, count: int = 100) -> list[float]:
        """The device's seconds for each of `count` back-to-back runs, with the inputs already on it."""
        self._warm_up(inputs)
        return self._context.time(count)

    def profile(self, inputs: Arrays, repeats: int = 5) -> list[LayerTime]:
        """Times each layer alone."""
        self._warm_up(inputs)
        return self._context.profile(repeats)

    def _warm_up(self, inputs: Arrays) -> None:
        """Runs once, and keeps the outputs' memory so that allocating it is not timed."""
        self._start(inputs, {}, None)
        for port in self._outputs:
            if not port.data_dependent:
                self._context.set_output(port.name, self._context.output(port.name))

    @property
    def _outputs(self) -> list[_native.PortInfo]:
        """An engine knows them all only once it has its weights."""
        if not self._known_outputs and self._engine.can_run:
            self._known_outputs = self._engine.outputs
        return self._known_outputs or self._engine.outputs

    def _use_stream(self, stream: int | None) -> None:
        stream = stream or _arrays.DEFAULT_STREAM
        if self._is_gpu and stream != self._stream:
            self._context.use_stream(stream)
            self._stream = stream

    def _host_tensors(self, inputs: Arrays) -> Iterator[tuple[str, _native.Tensor]]:
        for name, value in inputs.items():
            what = f"input '{name}'"
            if value is None:
                if not self._engine.input(name).optional:
                    raise Error(f"{what} is None, but is not optional")
            elif name not in self._sequences:
                yield name, _arrays.to_tensor(value, what)
            elif not isinstance(value, list | tuple):
                raise Error(f"{what} is a sequence\n  fix: pass a list of arrays")
            elif not value:
                yield f"{name}[]", _native.Tensor(self._sequences[name], [0], np.empty(0, np.uint8))
            else:
                for position, element in enumerate(value):
                    yield f"{name}[{position}]", _arrays.to_tensor(element, what)

    def _gather(self, tensors: list[tuple[str, _native.Tensor]]) -> dict[str, Any]:
        """Makes lists of the sequences, whose elements come under the names x[0], x[1] and so on."""
        results: dict[str, Any] = dict.fromkeys(port.name for port in self._outputs)
        for name, tensor in tensors:
            if name in results:
                results[name] = _arrays.to_numpy(tensor)
                continue
            sequence, position = name.rsplit("[", 1)
            results[sequence] = results.get(sequence) or []
            if position != "]":
                results[sequence].append(_arrays.to_numpy(tensor))
        return results

    def _start(self, inputs: Arrays, outputs: Arrays, stream: int | None) -> None:
        if self._engine.is_deferred and self._engine.can_run:
            raise Error(
                "this model's inputs decide its ranks, axes or sequences, so it cannot run in place\n"
                "  fix: call run with NumPy arrays only"
            )
        for name in outputs:
            self._engine.output(name)  # raises for an unknown name
        for name in inputs:
            self._engine.input(name)
        if missing := [port.name for port in self._engine.inputs if port.name not in inputs]:
            raise Error(f"no value is given for input '{missing[0]}'")

        self._use_stream(stream)
        self._borrowed = []
        for name, value in inputs.items():
            what = f"input '{name}'"
            if _arrays.gpu_of(value) is None:
                self._context.upload(name, _arrays.to_tensor(value, what))
            else:
                self._context.set_input(name, self._borrow(value, what))
        for port in self._outputs:
            if port.name in outputs:
                self._set_output(port.name, outputs[port.name])
            else:
                self._context.allocate_output(port.name)
        self._context.enqueue()

    def _set_output(self, name: str, value: Any) -> None:
        what = f"output '{name}'"
        tensor = self._borrow(value, what, writes=True)
        needed = self._context.output_shape(name)
        if -1 in needed:
            raise Error(f"the shape of {what} depends on the data, so only kiln can allocate it")
        if tensor.shape != needed:
            raise Error(f"{what} has the shape {needed}, but the array given for it has {tensor.shape}")
        self._context.set_output(name, tensor)

    def _borrow(self, value: Any, what: str, *, writes: bool = False) -> _native.DeviceTensor:
        if not hasattr(value, "__dlpack__"):
            raise Error(f"{what} must be an array that speaks DLPack, not {type(value).__name__}")
        gpu = _arrays.gpu_of(value)
        place = "cpu" if gpu is None else f"cuda:{gpu}"
        if place != self._device.name:
            raise Error(f"{what} is on {place}, but the engine runs on {self._device.name}")
        borrowed = Borrowed(value, what, None if gpu is None else self._stream)
        self._borrowed.append(borrowed)
        return borrowed.in_place(writes=writes)

    def _new_output(self, name: str, on_gpu: bool) -> Any:
        array = DeviceArray(self._context.output(name), self._device)
        return array if on_gpu else array.numpy()
