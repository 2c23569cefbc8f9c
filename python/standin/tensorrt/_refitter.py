"""New weights for an engine."""

from typing import Any

import numpy as np

from kiln import Error, _arrays, _dtypes, _native
from tensorrt._basics import Weights
from tensorrt._engine import ICudaEngine
from tensorrt._enums import ErrorCode, TensorLocation, WeightsRole
from tensorrt._logging import ILogger, Logged, ThreadCount, library_log, reports
from tensorrt._parser import ModelReader


class Refitter(Logged):
    """The engine keeps its source weights, so changing one never makes another missing."""

    max_threads = ThreadCount(1, "refitting uses every core")

    def __init__(self, engine: ICudaEngine, logger: ILogger) -> None:
        self.logger = logger
        self._owner = engine
        self._list_weights()
        self._locations: dict[str, Any] = {}
        self._given: dict[str, Any] = {}
        self._roles = engine._record.roles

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
        self._given[name], self._locations[name] = array.reshape(wanted.shape), location
        return True

    def get_named_weights(self, weights_name: str) -> Weights:
        return Weights(self._given.get(weights_name))

    def get_weights_location(self, weights_name: str) -> Any:
        return self._locations.get(weights_name, TensorLocation.HOST)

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
        with library_log(self.logger):
            self._owner._engine.refit({name: self._on_host(name) for name in self._given})
        self._owner._adopt(self._owner._engine)
        self._list_weights()
        return True

    @reports(False)
    def refit_cuda_engine_async(self, stream_handle: int) -> Any:
        """Waits for the stream, and for the refit."""
        _native.wait_for_stream(int(stream_handle or 0))
        return self.refit_cuda_engine()

    def _list_weights(self) -> None:
        marked = self._owner._record.refittable
        self._weights = {
            weight.name: weight
            for weight in self._owner._engine.refittable_weights()
            if weight.missing or marked is None or weight.name in marked
        }

    def _on_host(self, name: str) -> _native.Tensor:
        array = self._given[name]
        if self._locations[name] == TensorLocation.HOST:
            return _arrays.to_tensor(array, f"weight '{name}'")
        on_device = _native.DeviceTensor(_dtypes.of(array.dtype), array.shape, array.ctypes.data)
        return self._owner._engine.device.download(on_device)

    def _weight(self, name: str) -> _native.WeightInfo:
        if name not in self._weights:
            raise Error(f"the engine has no refittable weight named '{name}'")
        return self._weights[name]

    def _by_role(self, names: list[str]) -> tuple[list[str], list[Any]]:
        found = [(layer, WeightsRole[role]) for layer, role, name in self._roles if name in names]
        return [layer for layer, _ in found], [role for _, role in found]


class OnnxParserRefitter(ModelReader):
    def __init__(self, refitter: Refitter, logger: ILogger) -> None:
        super().__init__(logger)
        self._refitter = refitter

    def refit_from_file(self, model: str) -> bool:
        return self._load(lambda: _native.read_onnx(model)) and self.refit_model_proto()

    def refit_from_bytes(self, model: Any, path: str | None = None) -> bool:
        return self.load_model_proto(model, path) and self.refit_model_proto()

    def refit_model_proto(self) -> bool:
        return self._attempt(ErrorCode.REFIT_FAILED, self._offer_weights)

    def _offer_weights(self) -> None:
        offered = self._refitter._owner._engine.weights_from(self._loaded())
        for name in self._refitter.get_all_weights():
            if not self._refitter.set_named_weights(name, _arrays.to_numpy(offered[name])):
                raise Error(f"the model's weight '{name}' does not fit the engine")
