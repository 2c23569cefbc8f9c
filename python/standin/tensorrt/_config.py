"""The settings of a build, and their translation to kiln's."""

from collections.abc import Sequence
from typing import Any

from kiln import Error, _native
from tensorrt._basics import Dims, Flags
from tensorrt._caches import ITimingCache
from tensorrt._calibration import IInt8Calibrator
from tensorrt._enums import (
    BuilderFlag,
    ComputeCapability,
    DeviceType,
    EngineCapability,
    HardwareCompatibilityLevel,
    MemoryPoolType,
    ProfilingVerbosity,
    RuntimePlatform,
    TacticSource,
    TilingOptimizationLevel,
)
from tensorrt._logging import Hint, Logged, Refused, reports

_HIGHEST_LEVEL = 5
_MOST_STREAMS = 64
_UNLIMITED = 1 << 62
_AMPERE_PLUS = ["sm_80", "sm_86", "sm_89", "sm_90", "sm_100", "sm_120"]
_NO_DLA = "kiln does not run on DLA"
_ALL_SOURCES = (1 << len(TacticSource)) - 1
_OWN_SOURCES = 1 << int(TacticSource.EDGE_MASK_CONVOLUTIONS) | 1 << int(TacticSource.JIT_CONVOLUTIONS)

_REFUSED_FLAGS = {
    "SAFETY_SCOPE": "kiln has no safety certification",
    "STRICT_NANS": "kiln's rewrites do not promise to keep every NaN",
    "DISTRIBUTIVE_INDEPENDENCE": "kiln does not promise it",
}
_HINT_FLAGS = {
    "DEBUG": "set debug_sync on a context instead",
    "DIRECT_IO": "inputs and outputs always have the format that is asked for",
    "EXCLUDE_LEAN_RUNTIME": "an engine never holds a runtime",
    "FP4": "that type is used where the model has Q/DQ layers",
    "GPU_FALLBACK": _NO_DLA,
    "MONITOR_MEMORY": "the build keeps no such record",
    "REJECT_EMPTY_ALGORITHMS": "every layer has a kernel",
    "SPARSE_WEIGHTS": "sparse kernels compete for 2:4 weights even without it",
    "VERSION_COMPATIBLE": "later releases read every engine",
    "WEIGHT_STREAMING": "all weights stay on the device",
}


class IProgressMonitor:
    def phase_start(self, phase_name: str, parent_phase: str | None, num_steps: int) -> None: ...
    def phase_finish(self, phase_name: str) -> None: ...
    def step_complete(self, phase_name: str, step: int) -> bool:
        return True


class IOptimizationProfile(Logged):
    extra_memory_target = Hint(1.0, "a profile needs no memory of its own")

    def __init__(self, builder: Logged) -> None:
        self._descend_from(builder)
        self._shapes: dict[str, list[Dims]] = {}
        self._values: dict[str, list[Dims]] = {}

    def set_shape(self, input: str, min: Sequence[int], opt: Sequence[int], max: Sequence[int]) -> None:
        self._shapes[input] = _ordered(input, min, opt, max, least=0)

    def set_shape_input(self, input: str, min: Sequence[int], opt: Sequence[int], max: Sequence[int]) -> None:
        self._values[input] = _ordered(input, min, opt, max, least=-_UNLIMITED)

    def get_shape(self, input: str) -> list[Dims]:
        return [Dims(shape) for shape in self._shapes.get(input, [])]

    def get_shape_input(self, input: str) -> list[list[int]]:
        return [list(values) for values in self._values.get(input, [])]

    def _to_kiln(self) -> _native.Profile:
        kinds = self._shapes, self._values
        return _native.Profile(
            *({name: _native.ExtentRange(*limits) for name, limits in kind.items()} for kind in kinds)
        )


def _ordered(name: str, *limits: Sequence[int], least: int) -> list[Dims]:
    shapes = [Dims(limit) for limit in limits]
    if len({len(shape) for shape in shapes}) > 1 or any(
        not least <= a <= b <= c for a, b, c in zip(*shapes, strict=True)
    ):
        raise Error(f"input '{name}': {shapes} are not of one rank with min <= opt <= max")
    return shapes


class IBuilderConfig(Logged, Flags):
    flags = 1 << int(BuilderFlag.TF32)
    builder_optimization_level = 3
    avg_timing_iterations = 1
    max_num_tactics = -1
    max_aux_streams = -1
    profiling_verbosity = ProfilingVerbosity.LAYER_NAMES_ONLY
    hardware_compatibility_level = HardwareCompatibilityLevel.NONE
    runtime_platform = RuntimePlatform.SAME_AS_BUILD
    engine_capability = EngineCapability.STANDARD
    default_device_type = DeviceType.GPU
    DLA_core = -1
    progress_monitor: IProgressMonitor | None = None
    int8_calibrator: IInt8Calibrator | None = None
    _calibration_profile: IOptimizationProfile | None = None
    tiling_optimization_level = TilingOptimizationLevel.NONE
    l2_limit_for_tiling = -1
    profile_stream = Hint(0, "kernels are timed on a stream of their own")
    algorithm_selector = Refused(None, "kiln's kernels are not TensorRT's algorithms")
    plugins_to_serialize = Refused([], "an engine never holds host code")
    remote_auto_tuning_config = Refused("", "kiln tunes only on this machine")

    def __init__(self, builder: Logged) -> None:
        self._descend_from(builder)
        self._profiles: list[IOptimizationProfile] = []
        self._pool_limits: dict[Any, int] = {}
        self._tactic_sources = _ALL_SOURCES
        self._preview_features: set[Any] = set()
        self._timing_cache: ITimingCache | None = None
        self._capabilities: list[ComputeCapability] = []
        self._device_types: dict[object, Any] = {}

    def reset(self) -> None:
        self.__dict__ = vars(IBuilderConfig(self))

    def add_optimization_profile(self, profile: IOptimizationProfile) -> int:
        self._profiles.append(profile)
        return len(self._profiles) - 1

    @property
    def num_optimization_profiles(self) -> int:
        return len(self._profiles)

    def set_calibration_profile(self, profile: IOptimizationProfile) -> bool:
        self._calibration_profile = profile
        return True

    def get_calibration_profile(self) -> IOptimizationProfile | None:
        return self._calibration_profile

    @reports(None)
    def set_memory_pool_limit(self, pool: Any, pool_size: int) -> None:
        if pool_size < 0 or pool.name.startswith("DLA"):
            raise Error(f"{pool.name} cannot be limited to {pool_size} bytes")
        if pool != MemoryPoolType.WORKSPACE:
            self._hint(f"a limit on {pool.name}", "only the workspace is limited")
        self._pool_limits[pool] = pool_size

    def get_memory_pool_limit(self, pool: Any) -> int:
        return self._pool_limits.get(pool, 0 if pool.name.startswith("DLA") else _UNLIMITED)

    @reports(False)
    def set_tactic_sources(self, tactic_sources: int) -> bool:
        if tactic_sources >> len(TacticSource):
            raise Error(f"{tactic_sources:#x} is not a mask of tactic sources")
        if ~tactic_sources & self._tactic_sources & _OWN_SOURCES:
            self._hint("ruling out a source of convolutions", "its own kernels compete for every layer")
        self._tactic_sources = tactic_sources
        return True

    def get_tactic_sources(self) -> int:
        return self._tactic_sources

    def set_preview_feature(self, feature: Any, enable: bool) -> None:
        if enable:
            self._hint(feature.name, "it has no preview features")
        (self._preview_features.add if enable else self._preview_features.discard)(feature)

    def get_preview_feature(self, feature: Any) -> bool:
        return feature in self._preview_features

    @reports(None)
    def create_timing_cache(self, serialized_timing_cache: Any) -> ITimingCache:
        return ITimingCache(bytes(serialized_timing_cache))

    def set_timing_cache(self, cache: ITimingCache | None, ignore_mismatch: bool) -> bool:
        self._timing_cache = cache
        return cache is not None

    def get_timing_cache(self) -> ITimingCache | None:
        return self._timing_cache

    @property
    def num_compute_capabilities(self) -> int:
        return len(self._capabilities)

    @num_compute_capabilities.setter
    def num_compute_capabilities(self, count: int) -> None:
        self._capabilities = (self._capabilities + [ComputeCapability.NONE] * count)[: max(count, 0)]

    @reports(False)
    def set_compute_capability(self, compute_capability: ComputeCapability, index: int) -> bool:
        if not 0 <= index < len(self._capabilities):
            raise Error(f"there is no slot {index}\n  fix: set num_compute_capabilities first")
        self._capabilities[index] = compute_capability
        return True

    def get_compute_capability(self, index: int) -> ComputeCapability:
        return self._capabilities[index] if 0 <= index < len(self._capabilities) else ComputeCapability.NONE

    def set_device_type(self, layer: object, device_type: Any) -> None:
        self._device_types[layer] = device_type

    def get_device_type(self, layer: object) -> Any:
        return self._device_types.get(layer, self.default_device_type)

    def is_device_type_set(self, layer: object) -> bool:
        return layer in self._device_types

    def reset_device_type(self, layer: object) -> None:
        self._device_types.pop(layer, None)

    def can_run_on_DLA(self, layer: object) -> bool:
        return False

    def _has(self, *names: str) -> bool:
        return any(self.get_flag(BuilderFlag[name]) for name in names)

    def _check(self) -> None:
        """Raises for what kiln refuses, and logs what it ignores."""
        for name, why in _REFUSED_FLAGS.items():
            if self._has(name):
                raise Error(f"{name} is refused: {why}")
        if self.DLA_core >= 0 or DeviceType.DLA in (self.default_device_type, *self._device_types.values()):
            raise Error(_NO_DLA)
        if self.engine_capability != EngineCapability.STANDARD:
            raise Error(
                f"{self.engine_capability.name} is refused: kiln has neither safety certification nor DLA"
            )
        if self.runtime_platform != RuntimePlatform.SAME_AS_BUILD:
            raise Error("kiln runs only on Linux")
        if ComputeCapability.NONE in self._capabilities:
            raise Error("a slot for a compute capability is not set")
        if self.builder_optimization_level < 0 or self.avg_timing_iterations < 1:
            raise Error("the optimisation level cannot be negative, nor the timing iterations below 1")
        for name, why in _HINT_FLAGS.items():
            if self._has(name):
                self._hint(name, why)
        if self.hardware_compatibility_level == HardwareCompatibilityLevel.SAME_COMPUTE_CAPABILITY:
            self._hint("SAME_COMPUTE_CAPABILITY", "every engine runs on any device")

    def _to_kiln(self, device: str) -> _native.BuilderConfig:
        self._check()
        config = _native.BuilderConfig()
        config.device = device
        config.precision = _native.DType[
            "f16" if self._has("FP16") else "bf16" if self._has("BF16") else "f32"
        ]
        config.tf32 = self._has("TF32")
        config.refittable = self._strips() or self._has("REFIT", "REFIT_IDENTICAL", "REFIT_INDIVIDUAL")
        config.profiles = [profile._to_kiln() for profile in self._profiles]
        config.level = min(self.builder_optimization_level, _HIGHEST_LEVEL)
        config.max_candidates = max(self.max_num_tactics, 0)
        config.timing_iterations = self.avg_timing_iterations if self.avg_timing_iterations > 1 else 0
        config.workspace_limit = self._pool_limits.get(MemoryPoolType.WORKSPACE)
        config.use_cache = not self._has("DISABLE_TIMING_CACHE", "DISABLE_COMPILATION_CACHE")
        if self._timing_cache is not None and not self._has("DISABLE_TIMING_CACHE"):
            config.timing_cache = self._timing_cache._cache
        if "tiling_optimization_level" in vars(self):  # otherwise kiln's own default holds
            config.tiling_level = int(self.tiling_optimization_level)
        config.tiling_l2_limit = self.l2_limit_for_tiling if self.l2_limit_for_tiling >= 0 else None
        if device != "cpu":
            config.knobs = self._gpu_knobs()
        elif self.max_aux_streams > 0:
            self._hint("max_aux_streams", "the CPU has no streams")
        gpus = [f"sm_{int(each)}" for each in self._capabilities if each != ComputeCapability.CURRENT]
        everywhere = self.hardware_compatibility_level == HardwareCompatibilityLevel.AMPERE_PLUS
        config.architectures = gpus + (_AMPERE_PLUS if everywhere else [])
        return config

    def _gpu_knobs(self) -> dict[str, str]:
        libraries = {"cudnn": ["CUDNN"], "cublas": ["CUBLAS", "CUBLAS_LT"]}
        knobs = {
            knob: "0"
            for knob, sources in libraries.items()
            if not any(self._tactic_sources >> int(TacticSource[source]) & 1 for source in sources)
        }
        if self.max_aux_streams >= 0:
            knobs["streams"] = str(min(self.max_aux_streams + 1, _MOST_STREAMS))
        return knobs

    def _strips(self) -> bool:
        return self._has("STRIP_PLAN", "WEIGHTLESS")
