"""From an ONNX model, or from a saved engine, to an engine."""

import os
from collections.abc import Callable, Mapping, Sequence
from itertools import zip_longest
from pathlib import Path

import numpy as np

from kiln import _native
from kiln._engine import Engine
from kiln._native import Error, KernelCache, TimingCache
from kiln._network import ModelProto, Network, Source, read_model
from kiln._quantization import Samples, copied_samples

Shape = Sequence[int]
# One shape; (min, max); (min, opt, max); or any of those as the command line writes it.
ShapeRange = Shape | Sequence[Shape] | str
Ranges = Mapping[str, ShapeRange]
# Takes the name of a phase, the steps done and the steps in all. An exception ends the build.
Progress = Callable[[str, int, int], object]


def build(
    model: Source | ModelProto | Network,
    *,
    precision: str = "fp32",
    device: str = "auto",
    shapes: Ranges | Sequence[Ranges] | None = None,
    values: Ranges | Sequence[Ranges] | None = None,
    io_type: str | None = None,
    tf32: bool = True,
    keep_wide: Sequence[str] = (),
    samples: Samples | None = None,
    calibration: str = "minmax",
    percentile: float = 99.99,
    calibration_cache: Source | None = None,
    max_error: float | None = None,
    prune: bool = False,
    layer_precisions: Mapping[str, str] | None = None,
    io_formats: Mapping[str, str] | None = None,
    refittable: bool = False,
    metadata: Mapping[str, str] | None = None,
    extra_outputs: Sequence[str] = (),
    architectures: Sequence[str] = (),
    level: int = 3,
    knobs: Mapping[str, object] | None = None,
    tactics: str = "",
    max_candidates: int = 0,
    timing_iterations: int = 0,
    workspace_limit: int | None = None,
    tiling_level: int | None = None,
    tiling_l2_limit: int | None = None,
    timing_cache: TimingCache | None = None,
    kernel_cache: KernelCache | None = None,
    cache: bool = True,
    progress: Progress | None = None,
) -> Engine:
    """Builds an engine from a `kiln.Network` or an ONNX model: a path, its bytes or an `onnx.ModelProto`.

    Args:
        precision: "fp16" or "bf16" permits narrow storage and products; "fp32" keeps the model's types.
            "int8" and "fp8" need samples or a cache. "int8-weights" and "int4-weights" narrow only weights.
        device: "cpu", "cuda", "cuda:N", or "auto" for a GPU if there is one.
        shapes: By input, the shapes to accept and to tune for. An input without any takes every size.
            A list gives several profiles.
        values: The same for the values of integer inputs that give sizes.
        io_type: The type of the float inputs and outputs, if not the model's.
        tf32: Lets large fp32 products round their operands to TF32.
        keep_wide: Wildcard patterns of layers that stay in the model's types whatever the precision.
        samples: Typical inputs for a build that quantises or prunes: a mapping, or any number of mappings,
            tuples or single arrays. They give the ranges, and `Engine.quantization` the error on them.
        calibration: How ranges are chosen: "minmax", "percentile" or "entropy".
        percentile: For that method.
        calibration_cache: A file or the bytes of ranges in TensorRT's format, to use instead of the samples'.
        max_error: The most sensitive layers stay wide, until no output has a greater relative error.
        prune: Keeps the two largest of each four weights, for sparse tensor cores.
        layer_precisions: By wildcard pattern, the precision of those layers. A later pattern wins.
        io_formats: By input or output, how it lies in memory: "hwc", "chw4" and so on.
        refittable: Keeps the source weights, for `Engine.refit`.
        metadata: Text to store in the engine.
        extra_outputs: Values of the model that become outputs too.
        architectures: GPUs, such as "sm_89", to include code for. None need be present.
        level: 0 lets the cost model choose kernels; each level up to 5 times more of them.
        knobs: Settings of the device's back end.
        tactics: Wildcard patterns, separated by commas, of the kernels that compete; ! rules some out.
        max_candidates: The most kernels to time for one layer; 0 leaves it to the level.
        timing_iterations: The measurements of each; 0 leaves it to the level.
        workspace_limit: The most scratch memory that one kernel may use, in bytes.
        tiling_level: From 1 to 3, chains of layers may run in slices of the batch that stay in the L2 cache.
        tiling_l2_limit: The most bytes of that cache that a slice may count on.
        timing_cache: Consulted before the user's cache, and given every choice.
        kernel_cache: Consulted before anything is compiled, and given every kernel that the engine uses.
        cache: Whether to read and keep tuned choices and compiled kernels in the user's cache.
        progress: Called with the phase, the steps done and the steps in all.
    """
    config = _device_config(device, level, knobs, cache, timing_cache, kernel_cache)
    config.tactics = tactics
    _native.set_precision(config, precision)
    if io_type is not None:
        config.io_type = _native.parse_precision(io_type)
    config.tf32 = tf32
    config.keep_wide = _names(keep_wide)
    config.extra_outputs = _names(extra_outputs)
    config.architectures = _names(architectures)
    config.max_candidates = max_candidates
    config.timing_iterations = timing_iterations
    config.workspace_limit = workspace_limit
    config.tiling_level = tiling_level
    config.tiling_l2_limit = tiling_l2_limit
    config.layer_precisions = [
        _native.LayerPrecision(pattern, _native.parse_precision(name))
        for pattern, name in (layer_precisions or {}).items()
    ]
    config.io_formats = {port: _native.parse_io_format(name) for port, name in (io_formats or {}).items()}
    config.refittable = refittable
    config.metadata = dict(metadata or {})
    pairs = zip_longest(_profiles(shapes), _profiles(values))
    config.profiles = [_native.Profile(of_shapes or {}, of_values or {}) for of_shapes, of_values in pairs]
    if isinstance(model, str | os.PathLike):
        config.name = Path(model).stem
    network = read_model(model)
    tensors = [] if samples is None else copied_samples(samples, [port.name for port in network.inputs()])
    ranges = b"" if calibration_cache is None else _cache_text(calibration_cache)
    _native.set_calibration(config, tensors, calibration, percentile, ranges, max_error, prune)
    return Engine(_native.build(network, config, _monitor(progress)))


def load(
    engine: Source,
    *,
    device: str = "auto",
    level: int = 3,
    knobs: Mapping[str, object] | None = None,
    timing_cache: TimingCache | None = None,
    kernel_cache: KernelCache | None = None,
    cache: bool = True,
    progress: Progress | None = None,
) -> Engine:
    """Loads a saved engine from a path or from bytes, and tunes it if it holds no code for the device.

    The options are those of `build`.
    """
    config = _device_config(device, level, knobs, cache, timing_cache, kernel_cache)
    if isinstance(engine, str | os.PathLike):
        return Engine(_native.load(engine, config, _monitor(progress)))
    return Engine(_native.load_bytes(np.frombuffer(engine, np.uint8), config, _monitor(progress)))


def _device_config(
    device: str,
    level: int,
    knobs: Mapping[str, object] | None,
    cache: bool,
    timing_cache: TimingCache | None,
    kernel_cache: KernelCache | None,
) -> _native.BuilderConfig:
    config = _native.BuilderConfig()
    config.device = str(device)
    config.level = level
    config.knobs = {
        name: str(int(value) if isinstance(value, bool) else value) for name, value in (knobs or {}).items()
    }
    config.use_cache = cache
    if timing_cache is not None:
        config.timing_cache = timing_cache
    if kernel_cache is not None:
        config.kernel_cache = kernel_cache
    return config


def _cache_text(cache: Source) -> bytes:
    try:
        text = Path(cache).read_bytes() if isinstance(cache, str | os.PathLike) else bytes(cache)
    except OSError as problem:
        raise Error(f"cannot read {cache!s}: {problem.strerror}") from problem
    if not text:
        raise Error("the calibration cache is empty")
    return text


def _names(names: Sequence[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def _monitor(progress: Progress | None) -> Callable[[str, str, str, int, int], object] | None:
    return progress and (lambda _kind, phase, _parent, done, total: progress(phase, done, total))


def _profiles(given: Ranges | Sequence[Ranges] | None) -> list[dict[str, _native.ExtentRange]]:
    if not given:
        return []
    profiles = [given] if isinstance(given, Mapping) else given
    if not all(isinstance(ranges, Mapping) for ranges in profiles):
        raise Error(f"ranges go by the input's name\n  fix: pass {{NAME: {given!r}}}")
    return [{name: _range(name, limits) for name, limits in ranges.items()} for ranges in profiles]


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
