"""From a network and its settings to an engine."""

from collections.abc import Callable

from kiln import Error, _native
from tensorrt._basics import IHostMemory, to_kiln
from tensorrt._calibration import Batch, calibrate
from tensorrt._config import IBuilderConfig, IOptimizationProfile, IProgressMonitor
from tensorrt._device import current_device
from tensorrt._engine import ICudaEngine
from tensorrt._enums import TensorFormat
from tensorrt._layer import ITensor
from tensorrt._logging import ILogger, Logged, Refused, ThreadCount, library_log, reports
from tensorrt._network import INetworkDefinition
from tensorrt._plugin_registry import IPluginRegistry, get_plugin_registry
from tensorrt._record import Record


class IStreamWriter:
    def write(self, data: bytes) -> int:
        raise NotImplementedError("a subclass of IStreamWriter defines write()")


class Builder(Logged):
    platform_has_tf32 = platform_has_fast_fp16 = platform_has_fast_int8 = property(lambda _: True)
    num_DLA_cores = max_DLA_batch_size = property(lambda _: 0)
    max_threads = ThreadCount(1, "a build uses every core")
    gpu_allocator = Refused(None, "give a context its memory with set_device_memory")

    def __init__(self, logger: ILogger) -> None:
        self.logger = logger
        self._device = current_device(logger)

    def reset(self) -> None:
        self.max_threads = 1

    def get_plugin_registry(self) -> IPluginRegistry:
        return get_plugin_registry()

    def create_network(self, flags: int = 0) -> INetworkDefinition:
        return INetworkDefinition(self, flags)

    def create_builder_config(self) -> IBuilderConfig:
        return IBuilderConfig(self)

    def create_optimization_profile(self) -> IOptimizationProfile:
        return IOptimizationProfile(self)

    @reports(False)
    def is_network_supported(self, network: INetworkDefinition, config: IBuilderConfig) -> bool:
        self._translate(network, config)
        return True

    @reports(None)
    def build_engine_with_config(self, network: INetworkDefinition, config: IBuilderConfig) -> ICudaEngine:
        engine = self._build(network, config)
        if config._strips():
            settings = _native.BuilderConfig()
            settings.device = self._device
            engine = _native.load_bytes(engine.serialize_without_weights().bytes(), settings, None)
        return ICudaEngine(engine, self)

    @reports(None)
    def build_serialized_network(self, network: INetworkDefinition, config: IBuilderConfig) -> IHostMemory:
        engine = self._build(network, config)
        return IHostMemory(
            (engine.serialize_without_weights() if config._strips() else engine.serialize()).bytes()
        )

    def build_serialized_network_to_stream(
        self, network: INetworkDefinition, config: IBuilderConfig, writer: IStreamWriter
    ) -> bool:
        plan = self.build_serialized_network(network, config)
        return plan is not None and bool(writer.write(bytes(plan)) == plan.nbytes)

    def _build(self, network: INetworkDefinition, config: IBuilderConfig) -> _native.Engine:
        model, settings = self._translate(network, config)
        measures_ranges = self._quantize(model, settings, network, config)
        cache = config.get_timing_cache()
        known = len(cache._cache) if cache else 0
        with library_log(self.logger):
            engine = _native.build(model, settings, _monitor(config.progress_monitor))
        if engine.is_deferred:
            raise Error("the model's inputs decide its ranks or axes\n  fix: run it with kiln.build instead")
        if cache and config._has("ERROR_ON_TIMING_CACHE_MISS") and len(cache._cache) > known:
            raise Error(f"the timing cache lacks {len(cache._cache) - known} of the layers")
        report = _native.quantization_report(engine)
        if measures_ranges and report and report[-1] and config.int8_calibrator:
            config.int8_calibrator.write_calibration_cache(memoryview(report[-1]))
        return engine

    def _quantize(
        self,
        model: _native.Network,
        settings: _native.BuilderConfig,
        network: INetworkDefinition,
        config: IBuilderConfig,
    ) -> bool:
        """Says whether the build will find new ranges."""
        calibrator, eight_bits = config.int8_calibrator, config._has("INT8", "FP8")
        if _native.is_quantized(model) or not (eight_bits or config._has("INT4")):
            if calibrator:
                self._hint("the calibrator", "it serves INT8 and FP8, in a model without scales of its own")
            return False
        rest = settings.precision
        if eight_bits and calibrator:
            _native.set_precision(settings, "int8" if config._has("INT8") else "fp8")
            settings.precision = rest
            return calibrate(settings, calibrator, _calibration_batch(network, config))
        if eight_bits:
            self._hint("INT8 or FP8", "the model has no Q/DQ layers, and the config no calibrator")
        if config._has("INT4"):
            _native.set_precision(settings, "int4-weights")
            settings.precision = rest
        return False

    def _translate(
        self, network: INetworkDefinition, config: IBuilderConfig
    ) -> tuple[_native.Network, _native.BuilderConfig]:
        if network._is_strongly_typed and config._has("FP16", "BF16", "INT8", "FP8", "INT4", "FP4"):
            raise Error("a strongly typed network takes no precision flags")
        settings = config._to_kiln(self._device)
        model = network._to_kiln()
        _require_ranges(network, config)
        self._report_idle_settings(network)
        settings.name = network.name
        settings.extra_outputs = [tensor.name for tensor in network._debugged if not tensor.is_network_output]
        settings.io_formats = {port.name: _format_of(port) for port in network._inputs + network._outputs}
        settings.layer_precisions = self._layer_precisions(network, config)
        settings.metadata = Record(
            verbosity=int(config.profiling_verbosity),
            compatibility=int(config.hardware_compatibility_level),
            tactic_sources=config.get_tactic_sources(),
            roles=network._weight_roles(),
            refittable=sorted(network._refittable) if config._has("REFIT_INDIVIDUAL") else None,
            debug={tensor.name: "" for tensor in network._debugged},
            hidden=dict.fromkeys(settings.extra_outputs, ""),
            on_host={tensor.name: "" for tensor in network._shape_outputs},
            aliases=network._aliases(),
        ).to_metadata()
        return model, settings

    def _report_idle_settings(self, network: INetworkDefinition) -> None:
        for layer in network:
            if layer.metadata and layer._node is None:
                self._hint(f"the metadata of '{layer.name}'", "the inspector shows layers' names")
            for tensor in layer._outputs:
                is_set = tensor._io_type is not None or tensor.allowed_formats != ITensor.allowed_formats
                if is_set and not tensor.is_network_output:
                    self._hint(f"the type or format of '{tensor.name}'", "only inputs and outputs have one")

    def _layer_precisions(
        self, network: INetworkDefinition, config: IBuilderConfig
    ) -> list[_native.LayerPrecision]:
        wanted = {layer.name: dtype for layer in network if (dtype := layer._wanted_type()) is not None}
        if wanted and not config._has("OBEY_PRECISION_CONSTRAINTS", "PREFER_PRECISION_CONSTRAINTS"):
            self._hint(
                "a layer's precision", "set OBEY_PRECISION_CONSTRAINTS or PREFER_PRECISION_CONSTRAINTS"
            )
            return []
        precisions = []
        for name, dtype in wanted.items():
            if dtype.name in ("FLOAT", "HALF", "BF16"):
                precisions.append(_native.LayerPrecision(name, to_kiln(dtype)))
            elif dtype.name in ("INT8", "FP8") and config._has(dtype.name) and config.int8_calibrator:
                continue  # every layer that can have it gets it
            elif dtype.name in ("INT32", "INT64", "BOOL") or not config._has("OBEY_PRECISION_CONSTRAINTS"):
                self._hint(f"precision {dtype.name} of '{name}'", "only float types are chosen")
            else:
                raise Error(f"layer '{name}' cannot run in {dtype.name} without Q/DQ layers")
        return precisions


def _require_ranges(network: INetworkDefinition, config: IBuilderConfig) -> None:
    for tensor in network._inputs:
        if -1 in tensor.shape and not (
            config._profiles and all(each.get_shape(tensor.name) for each in config._profiles)
        ):
            raise Error(f"input '{tensor.name}' is dynamic, so every optimisation profile needs its shapes")


def _calibration_batch(network: INetworkDefinition, config: IBuilderConfig) -> Batch:
    profiles = [each for each in (config._calibration_profile, *config._profiles) if each is not None]
    batch = {}
    for tensor in network._inputs:
        usual = (limits[1] for each in profiles if (limits := each.get_shape(tensor.name)))
        batch[tensor.name] = to_kiln(tensor.dtype), list(next(usual) if -1 in tensor.shape else tensor.shape)
    return batch


def _format_of(port: ITensor) -> _native.IoFormat:
    """The first that is allowed, which is the linear one if that is."""
    for each in TensorFormat:
        if port.allowed_formats >> int(each) & 1 and not each.name.startswith("DLA"):
            return _native.parse_io_format(each.name.lower())
    raise Error(f"'{port.name}' allows no format but those of DLA")


def _monitor(monitor: IProgressMonitor | None) -> Callable[[str, str, str, int, int], None] | None:
    if monitor is None:
        return None
    open_phases: dict[str, int] = {}  # with the steps that have been reported

    def relay(kind: str, phase: str, parent: str, done: int, total: int) -> None:
        if kind == "start":
            open_phases[phase] = 0
            monitor.phase_start(phase, parent or None, total)
        elif kind == "finish":
            del open_phases[phase]
            monitor.phase_finish(phase)
        elif done > open_phases[phase]:
            open_phases[phase] = done
            if not monitor.step_complete(phase, done - 1):
                for name in reversed(open_phases):
                    monitor.phase_finish(name)
                raise Error("the build was cancelled")

    return relay
