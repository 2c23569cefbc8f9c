"""New weights for an engine."""

import os
from typing import Any

import numpy as np

from kiln import Error, _arrays, _dtypes, _native
from tensorrt._basics import Weights
from tensorrt._engine import ICudaEngine
from tensorrt._enums import TensorLocation, WeightsRole
from tensorrt._logging import ILogger, Logged, library_log, reports


class Refitter(Logged):
    """The engine keeps its source weights, so changing one never makes another missing."""

    def __init__(self, engine: ICudaEngine, logger: ILogger) -> None:
        self.logger = logger
        self._owner = engine
        self._weights = {weight.name: weight for weight in engine._engine.refittable_weights()}
        self._given: dict[str, Any] = {}
        self._roles: list[list[str]] = engine._record.get("roles", [])  # layer, role and weight

    def get_all_weights(self) -> list[str]:
        return list(self._weights)

    def get_missing_weights(self) -> list[str]:
        return [name for name, weight in self._weights.items() if weight.missing and name not in self._given]

    def get_all(self) -> tuple[list[str], list[Any]]:
        return self._by_role(self.get_all_weights())

    def get_missing(self) -> tuple[list[str], list[Any]]:
        return self._by_role(self.get_missing_weights())

    @reports(Weights())
    def get_weights_prototype(self, weights_name: str) -> Weights:
        weight = self._weight(weights_name)
        return Weights(np.broadcast_to(np.zeros((), _dtypes.to_numpy(weight.dtype)), weight.shape))

    @reports(False)
    def set_named_weights(self, name: str, weights: Any, location: Any = TensorLocation.HOST) -> bool:
        wanted, array = self._weight(name), Weights(weights).numpy()
        if _dtypes.of(array.dtype) != wanted.dtype or array.size != np.prod(wanted.shape):
            raise Error(
                f"'{name}' is {wanted.dtype.name} {wanted.shape}, not {array.dtype} {list(array.shape)}"
            )
        if location == TensorLocation.DEVICE:
            on_device = _native.DeviceTensor(wanted.dtype, wanted.shape, array.ctypes.data)
            array = _arrays.to_numpy(self._owner._engine.device.download(on_device))
        self._given[name] = array.reshape(wanted.shape)
        return True

    def get_named_weights(self, weights_name: str) -> Weights:
        return Weights(self._given.get(weights_name))

    def unset_named_weights(self, weights_name: str) -> bool:
        return self._given.pop(weights_name, None) is not None

    @reports(False)
    def set_weights(self, layer_name: str, role: Any, weights: Any) -> Any:
        for layer, role_name, name in self._roles:
            if (layer, role_name) == (layer_name, role.name):
                return self.set_named_weights(name, weights)
        raise Error(
            f"no layer '{layer_name}' was made by hand with a {role.name}\n  fix: use set_named_weights"
        )

    @reports(False)
    def refit_cuda_engine(self) -> bool:
        tensors = {name: _arrays.to_tensor(array, f"weight '{name}'") for name, array in self._given.items()}
        with library_log(self.logger):
            self._owner._engine.refit(tensors)
        self._owner._adopt(self._owner._engine)
        self._weights = {weight.name: weight for weight in self._owner._engine.refittable_weights()}
        return True

    def refit_cuda_engine_async(self, stream_handle: int) -> Any:
        return self.refit_cuda_engine()

    def _weight(self, name: str) -> _native.WeightInfo:
        if name not in self._weights:
            raise Error(f"the engine has no refittable weight named '{name}'")
        return self._weights[name]

    def _by_role(self, names: list[str]) -> tuple[list[str], list[Any]]:
        found = [(layer, WeightsRole[role]) for layer, role, name in self._roles if name in names]
        return [layer for layer, _ in found], [role for _, role in found]


class OnnxParserRefitter(Logged):
    def __init__(self, refitter: Refitter, logger: ILogger) -> None:
        self.logger = logger
        self._refitter = refitter

    @reports(False)
    def refit_from_file(self, model: str) -> bool:
        return self._take(_native.read_onnx(model))

    @reports(False)
    def refit_from_bytes(self, model: Any, path: str | None = None) -> bool:
        return self._take(_native.parse_onnx(np.frombuffer(model, np.uint8), os.path.dirname(path or "")))

    def _take(self, model: _native.Network) -> bool:
        offered = model.weights()
        if lacking := [name for name in self._refitter.get_all_weights() if name not in offered]:
            raise Error(f"the model lacks the engine's weight '{lacking[0]}'")
        names = self._refitter.get_all_weights()
        return all(self._refitter.set_named_weights(name, _arrays.to_numpy(offered[name])) for name in names)
