"""The kiln network that a TensorRT network stands for, written as far as it has been needed."""

from contextlib import suppress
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

_MOST_LAYERS_ALONE = 32


@dataclass
class Writer:
    """Collects the ONNX layers and the weights for one layer. Values go by name; "" is one left out."""

    draft: "Draft"
    layer: ILayer
    nodes: list[_native.SourceLayer] = field(default_factory=list)
    arrays: dict[str, Any] = field(default_factory=dict)
    roles: dict[str, str] = field(default_factory=dict)
    weights: dict[str, _native.Tensor] = field(default_factory=dict)  # copies of the arrays

    def __getitem__(self, index: int) -> str:
        tensor = self.layer.get_input(index)
        return "" if tensor is None else tensor._key

    def add_to(self, model: _native.Network, known_weights: set[str]) -> None:
        for name in [name for name in self.weights if name not in known_weights]:
            model.add_weight(name, self.weights[name])
        known_weights.update(self.weights)
        for node in self.nodes:
            model.add_layer(node)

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
        self.written: dict[ILayer, Writer] = {}
        self._ports: dict[str, _native.PortInfo] = {}
        self._owners: dict[str, Writer] = {}  # by weight, the first that has it
        self._is_rewired = False
        self._forget_model()

    def _forget_model(self) -> None:
        self._model: _native.Network | None = None
        self._model_weights: set[str] = set()
        self._pending = list(self.written.values())  # not in the model yet

    @property
    def model(self) -> _native.Network:
        if self._model is None:
            self._model = self.network._base.copy()
        try:
            for writer in self._pending:
                writer.add_to(self._model, self._model_weights)
        except Error:
            self._forget_model()
            raise
        self._pending = []
        return self._model

    def new_key(self) -> str:
        self._keys += 1
        return f"(value {self._keys})"

    def forget(self, layer: ILayer) -> None:
        """After an edit. The usual one, of the newest layer, costs only that layer."""
        if layer not in self.written:
            return
        if layer is not next(reversed(self.written)) or self.network._rewired:
            self.reset()
            return
        _, writer = self.written.popitem()
        for name in writer.weights:
            if self._owners[name] is writer:
                del self._owners[name]
        if self._pending:
            self._pending.pop()
        else:
            self._forget_model()
        for output in layer._outputs:
            self._ports.pop(output._key, None)

    def describe(self, tensor: ITensor) -> _native.PortInfo:
        if tensor._key not in self._ports:
            self.write(tensor._producer)
        if tensor._key not in self._ports:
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
        try:
            results = layer._write(writer)
            for value, output in zip(
                [results] if isinstance(results, str) else results, layer._outputs, strict=True
            ):
                writer.nodes.append(writer.alias(value, output._key))
            for name, array in writer.arrays.items():
                owner = self._owners.get(name, writer)
                if owner.arrays[name].ctypes.data != array.ctypes.data:
                    raise Error(f"the network has a weight named '{name}' already")
                writer.weights[name] = owner.weights.get(name) or _arrays.to_tensor(
                    array.copy(), f"weight '{name}'"
                )
        except Error as error:
            raise Error(f"layer '{layer.name}': {error}") from None
        for name in writer.weights:
            self._owners.setdefault(name, writer)
        self.written[layer] = writer
        self._pending.append(writer)
        with suppress(Error):  # the whole model then tells what is wrong
            self._describe_alone(layer)

    def _describe_alone(self, layer: ILayer) -> None:
        """Infers its outputs from the shapes of the floats before it, where that is sure to give the same.

        Inferring them in the whole model would make a network take time quadratic in its layers.
        """
        model, weights = _native.Network(), set[str]()
        floats: dict[str, _native.PortInfo] = {}
        layers = [layer]
        for each in layers:
            if not each._STANDS_ALONE:
                return
            self.written[each].add_to(model, weights)
            for tensor in filter(None, each._inputs):
                port = self.describe(tensor)
                if port.dtype.name.startswith(("f", "bf")):
                    floats[tensor._key] = port
                elif tensor._producer is None or len(layers) == _MOST_LAYERS_ALONE:
                    return
                elif tensor._producer not in layers:  # integers may hold sizes, so their values matter
                    layers.append(tensor._producer)
        for key, port in floats.items():
            model.add_input(key, port.dtype, port.shape)
        keys = [output._key for output in layer._outputs]
        ports = model.describe(keys)
        is_fixed = not any(-1 in port.shape for port in ports)
        follows_inputs = len(layers) == 1 and any(-1 in port.shape for port in floats.values())
        if is_fixed or (follows_inputs and not layer._RELATES_SIZES):
            self._ports.update(zip(keys, ports, strict=True))
