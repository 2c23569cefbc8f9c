"""The kiln network that a TensorRT network stands for, written as far as it has been needed."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from kiln import Error, _arrays, _native
from kiln._network import new_layer
from tensorrt._basics import Weights, onnx_code
from tensorrt._enums import DataType
from tensorrt._layer import ILayer, ITensor

if TYPE_CHECKING:
    from tensorrt._network import INetworkDefinition


@dataclass
class Writer:
    """Collects the ONNX layers and the weights for one layer. Values go by name; "" is one left out."""

    draft: "Draft"
    layer: ILayer
    nodes: list[_native.SourceLayer] = field(default_factory=list)
    arrays: dict[str, Any] = field(default_factory=dict)
    roles: dict[str, str] = field(default_factory=dict)

    def __getitem__(self, index: int) -> str:
        tensor = self.layer.get_input(index)
        return "" if tensor is None else tensor._key

    def inputs(self) -> list[str]:
        return [self[index] for index in range(self.layer.num_inputs)]

    def port(self, index: int = 0) -> _native.PortInfo:
        tensor = self.layer.get_input(index)
        if tensor is None:
            raise Error(f"input {index} is not set")
        return self.draft.describe(tensor)

    def rank(self, index: int = 0) -> int:
        return len(self.port(index).shape)

    def axes(self, mask: int) -> list[int]:
        if mask <= 0 or mask >> self.rank():
            raise Error(f"{mask:#b} is not a mask of axes for rank {self.rank()}")
        return [axis for axis in range(self.rank()) if mask >> axis & 1]

    def axis(self, mask: int) -> int:
        if mask.bit_count() != 1:
            raise Error(f"the mask {mask:#b} must have one axis")
        return self.axes(mask)[0]

    def __call__(self, op_type: str, *inputs: str, **attributes: Any) -> str:
        return self.several(1, op_type, *inputs, **attributes)[0]

    def several(self, count: int, op_type: str, *inputs: str, **attributes: Any) -> list[str]:
        outputs = [self.draft.new_key() for _ in range(count)]
        self.nodes.append(new_layer(op_type, inputs, outputs, attributes, self.layer.name))
        return outputs

    def alias(self, value: str, name: str) -> _native.SourceLayer:
        return new_layer("Identity", [value], [name], {}, self.layer.name)

    def ints(self, values: Any) -> str:
        return self("Constant", value=np.array(values, np.int64))

    def number(self, value: float, like: str) -> str:
        return self("CastLike", self("Constant", value_float=float(value)), like)

    def cast(self, value: str, dtype: DataType) -> str:
        return self("Cast", value, to=onnx_code(dtype))

    def extent(self, value: str, axis: int) -> str:
        return self("Gather", self("Shape", value), self.ints(axis))

    def positions(self, count: str, axis: int, rank: int) -> str:
        """0 to count - 1, along one axis of that rank."""
        shape = [-1 if each == axis else 1 for each in range(rank)]
        return self("Reshape", self("Range", self.ints(0), count, self.ints(1)), self.ints(shape))

    def sizes(self, index: int, setting: Any) -> str:
        """An input that stands in for a list of integers, or else that list."""
        if not self[index] and setting is None:
            raise Error(f"neither input {index} nor the setting that it stands for is given")
        return self.cast(self[index], DataType.INT64) if self[index] else self.ints(list(setting))

    def weight(self, role: str, weights: Any, shape: Any, like: str = "") -> str:
        """A refittable weight, in the type of `like`. Empty weights give ""."""
        array = Weights(weights).numpy()
        if array.size == 0 and 0 not in shape:
            return ""
        name = self.draft.network._weight_names.get(array.ctypes.data, f"{self.layer.name} {role}")
        self.arrays[name], self.roles[role] = array, name
        value = self("Reshape", name, self.ints(list(shape)), allowzero=0 in shape)
        return self("CastLike", value, like) if like else value


class Draft:
    def __init__(self, network: "INetworkDefinition") -> None:
        self.network = network
        self._keys = 0
        self.reset()

    def reset(self) -> None:
        self._model: _native.Network | None = None
        self.written: dict[ILayer, Writer] = {}
        self._before_last: _native.Network | None = None
        self._ports: dict[str, _native.PortInfo] = {}
        self._arrays: dict[str, Any] = {}
        self._is_rewired = False

    @property
    def model(self) -> _native.Network:
        if self._model is None:
            self._model = self.network._base.copy()
        return self._model

    def new_key(self) -> str:
        self._keys += 1
        return f"(value {self._keys})"

    def forget(self, layer: ILayer) -> None:
        """After an edit. The usual one, of the newest layer, costs only that layer."""
        if layer not in self.written:
            return
        if self._before_last is None or layer is not next(reversed(self.written)) or self.network._rewired:
            self.reset()
            return
        self._model, self._before_last = self._before_last, None
        self.written.popitem()
        self._arrays = {name: array for each in self.written.values() for name, array in each.arrays.items()}
        for output in layer._outputs:
            self._ports.pop(output._key, None)

    def describe(self, tensor: ITensor) -> _native.PortInfo:
        if tensor._key not in self._ports:
            self.write(tensor._producer)
            self.describe_all([tensor._key])
        return self._ports[tensor._key]

    def describe_all(self, keys: list[str]) -> None:
        self._ports.update(zip(keys, self.model.describe(keys), strict=True))

    def write(self, target: ILayer | None) -> None:
        """Writes the layer and all that it needs."""
        self._write_rewired_inputs()
        path = {} if target is None else {target: None}
        while path:
            layer = next(reversed(path))
            first = next((each for each in layer._needs() if not self._has(each)), None)
            if self._has(layer) or first is None:
                path.popitem()
                self._write_one(layer)
            elif first in path:
                raise Error(f"layer '{first.name}' depends on itself")
            else:
                path[first] = None

    def _write_rewired_inputs(self) -> None:
        """Parsed layers count as written, but may have been given the outputs of layers that are not."""
        if self._is_rewired:
            return
        self._is_rewired = True
        try:
            for _, layer in sorted(self.network._rewired.items()):
                for producer in layer._needs():
                    self.write(producer)
        except Error:
            self._is_rewired = False
            raise

    def _has(self, layer: ILayer) -> bool:
        return layer._node is not None or layer in self.written

    def _write_one(self, layer: ILayer) -> None:
        if self._has(layer):
            return
        writer = Writer(self, layer)
        model = self.model.copy()
        try:
            results = layer._write(writer)
            for value, output in zip(
                [results] if isinstance(results, str) else results, layer._outputs, strict=True
            ):
                writer.nodes.append(writer.alias(value, output._key))
            for name, array in writer.arrays.items():
                if name not in self._arrays or self._arrays[name].ctypes.data != array.ctypes.data:
                    model.add_weight(name, _arrays.to_tensor(array.copy(), f"weight '{name}'"))
        except Error as error:
            raise Error(f"layer '{layer.name}': {error}") from None
        for node in writer.nodes:
            model.add_layer(node)
        self._before_last, self._model = self.model, model
        self._arrays |= writer.arrays
        self.written[layer] = writer
