"""Calibrators, and what the flags for narrow types come to."""

from collections.abc import Mapping, Sequence
from typing import Any

from kiln import Error, _native
from tensorrt._enums import CalibrationAlgoType

_METHODS = {
    "LEGACY_CALIBRATION": "percentile",
    "ENTROPY_CALIBRATION": "entropy",
    "ENTROPY_CALIBRATION_2": "entropy",
    "MINMAX_CALIBRATION": "minmax",
}
_USUAL_QUANTILE = 0.9999


class IInt8Calibrator:
    def get_algorithm(self) -> Any:
        raise NotImplementedError("a subclass of IInt8Calibrator defines get_algorithm()")

    def get_batch_size(self) -> int:
        return 1

    def get_batch(self, names: Sequence[str]) -> Sequence[int] | None:
        return None

    def read_calibration_cache(self) -> Any:
        return None

    def write_calibration_cache(self, cache: memoryview) -> None: ...


class IInt8EntropyCalibrator(IInt8Calibrator):
    def get_algorithm(self) -> Any:
        return CalibrationAlgoType["ENTROPY_CALIBRATION"]


class IInt8EntropyCalibrator2(IInt8Calibrator):
    def get_algorithm(self) -> Any:
        return CalibrationAlgoType["ENTROPY_CALIBRATION_2"]


class IInt8MinMaxCalibrator(IInt8Calibrator):
    def get_algorithm(self) -> Any:
        return CalibrationAlgoType["MINMAX_CALIBRATION"]


class IInt8LegacyCalibrator(IInt8Calibrator):
    def get_algorithm(self) -> Any:
        return CalibrationAlgoType["LEGACY_CALIBRATION"]

    def get_quantile(self) -> float:
        return _USUAL_QUANTILE


# By input, the type and shape of what a calibrator points to.
Batch = Mapping[str, tuple[_native.DType, Sequence[int]]]


def calibrate(settings: _native.BuilderConfig, calibrator: IInt8Calibrator, batch: Batch) -> bool:
    """Gives the settings the calibrator's cache, or else its batches. Says whether it was the batches."""
    method = _METHODS[calibrator.get_algorithm().name]
    quantile = calibrator.get_quantile() if isinstance(calibrator, IInt8LegacyCalibrator) else _USUAL_QUANTILE
    cache = calibrator.read_calibration_cache() or b""
    cache = cache.encode() if isinstance(cache, str) else bytes(cache)
    samples = [] if cache else _batches(calibrator, batch, _native.open_device(settings.device))
    _native.set_calibration(settings, samples, method, 100 * quantile, cache, None, False)
    return bool(samples)


def _batches(
    calibrator: IInt8Calibrator, batch: Batch, device: _native.Device
) -> list[dict[str, _native.Tensor]]:
    """Each is copied at once, since a calibrator fills the same memory with the next."""
    samples = []
    while pointers := calibrator.get_batch(list(batch)):
        if len(pointers) != len(batch) or not all(int(pointer) for pointer in pointers):
            raise Error(f"get_batch() must give a pointer for each of {', '.join(batch)}")
        pairs = zip(batch.items(), pointers, strict=True)
        samples.append(
            {
                name: device.download(_native.DeviceTensor(dtype, shape, int(pointer)))
                for (name, (dtype, shape)), pointer in pairs
            }
        )
    if not samples:
        raise Error("the calibrator has neither a cache nor any batch")
    return samples
