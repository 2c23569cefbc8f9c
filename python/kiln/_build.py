"""From an ONNX model, or from a saved engine, to an engine."""

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Protocol, runtime_checkable

import numpy as np

from kiln import _native
from kiln._engine import Engine
from kiln._native import Error

Shape = Sequence[int]
# One shape; (min, max); (min, opt, max); or any of those as the command line writes it.
ShapeRange = Shape | Sequence[Shape] | str
Source = str | os.PathLike[str] | bytes | bytearray | memoryview
# Takes the name of a phase, the steps done and the steps in all. An exception ends the build.
Progress = Callable[[str, int, int], object]


@runtime_checkable
class ModelProto(Protocol):
    def SerializeToString(self) -> bytes: ...  # noqa: N802 (protobuf's name)


def build(
    model: Source | ModelProto,
    *,
    precision: str = "fp32",
    device: str = "auto",
    shapes: Mapping[str, ShapeRange] | None = None,
    values: Mapping[str, ShapeRange] | None = None,
    io_type: str | None = None,
    tf32: bool = True,
    keep_wide: Sequence[str] = (),
    extra_outputs: Sequence[str] = (),
    architectures: Sequence[str] = (),
    level: int = 3,
    knobs: Mapping[str, object] | None = None,
    tactics: str = "",
    cache: bool = True,
    progress: Progress | None = None,
) -> Engine:
    """Builds an engine from an ONNX model: a path, its bytes or an `onnx.ModelProto`.

    Args:
        precision: "fp16" or "bf16" permits narrow storage and products; "fp32" keeps the model's types.
        device: "cpu", "cuda", "cuda:N", or "auto" for a GPU if there is one.
        shapes: By input, the shapes to accept and to tune for. An input without any takes every size.
        values: The same for the values of integer inputs that give sizes.
        io_type: The type of the float inputs and outputs, if not the model's.
        tf32: Lets large fp32 products round their operands to TF32.
        keep_wide: Wildcard patterns of layers that stay in the model's types whatever the precision.
        extra_outputs: Values of the model that become outputs too.
        architectures: GPUs, such as "sm_89", to include code for. None need be present.
        level: 0 lets the cost model choose kernels; each level up to 5 times more of them.
        knobs: Settings of the device's back end.
        tactics: Wildcard patterns, separated by commas, of the kernels that compete; ! rules some out.
        cache: Whether to read and keep tuned choices and compiled kernels in the user's cache.
        progress: Called with the phase, the steps done and the steps in all.
    """
    config = _device_config(device, level, knobs, cache)
    config.tactics = tactics
    config.precision = _native.parse_precision(precision)
    if io_type is not None:
        config.io_type = _native.parse_precision(io_type)
    config.tf32 = tf32
    config.keep_wide = _names(keep_wide)
    config.extra_outputs = _names(extra_outputs)
    config.architectures = _names(architectures)
    if shapes or values:
        config.profiles = [_native.Profile(_ranges(shapes), _ranges(values))]
    if isinstance(model, str | os.PathLike):
        config.name = Path(model).stem
        network = _native.read_onnx(model)
    else:
        data = model.SerializeToString() if isinstance(model, ModelProto) else model
        network = _native.parse_onnx(np.frombuffer(data, np.uint8))
    return Engine(_native.build(network, config, progress))


def load(
    engine: Source,
    *,
    device: str = "auto",
    level: int = 3,
    knobs: Mapping[str, object] | None = None,
    cache: bool = True,
    progress: Progress | None = None,
) -> Engine:
    """Loads a saved engine from a path or from bytes, and tunes it if it holds no code for the device.

    The options are those of `build`.
    """
    config = _device_config(device, level, knobs, cache)
    if isinstance(engine, str | os.PathLike):
        return Engine(_native.load(engine, config, progress))
    return Engine(_native.load_bytes(np.frombuffer(engine, np.uint8), config, progress))


def _device_config(
    device: str, level: int, knobs: Mapping[str, object] | None, cache: bool
) -> _native.BuilderConfig:
    config = _native.BuilderConfig()
    config.device = str(device)
    config.level = level
    config.knobs = {name: str(value) for name, value in (knobs or {}).items()}
    config.use_cache = cache
    return config


def _names(names: Sequence[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def _ranges(ranges: Mapping[str, ShapeRange] | None) -> dict[str, _native.ExtentRange]:
    return {name: _range(name, given) for name, given in (ranges or {}).items()}


def _range(name: str, given: ShapeRange) -> _native.ExtentRange:
    if isinstance(given, str):
        return _native.ExtentRange.parse(given)
    problem = Error(f"the range of '{name}' is none of shape, (min, max) and (min, opt, max): {given}")
    try:
        shapes = np.array(given, ndmin=2)
    except ValueError:
        raise problem from None
    if shapes.ndim != 2 or len(shapes) > 3 or (shapes.size > 0 and shapes.dtype.kind not in "iu"):
        raise problem
    return _native.ExtentRange(*(shapes[row].tolist() for row in (0, len(shapes) // 2, -1)))
