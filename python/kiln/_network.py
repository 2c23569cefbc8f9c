"""Networks to read, make by hand, or both."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from kiln import _arrays, _dtypes, _native
from kiln._native import Error

Source = str | os.PathLike[str] | bytes | bytearray | memoryview


@runtime_checkable
class ModelProto(Protocol):
    def SerializeToString(self) -> bytes: ...  # noqa: N802 (protobuf's name)


@dataclass(frozen=True)
class Value:
    """An input, a weight or a layer's output. A size that varies is given by its name."""

    name: str
    dtype: np.dtype[Any]
    shape: tuple[int | str, ...]


@dataclass(frozen=True)
class SourceLayer:
    """One application of an ONNX operator."""

    name: str
    op_type: str
    inputs: list[str]
    outputs: list[str]
    attributes: dict[str, Any]
    domain: str


class Network:
    """A model in ONNX's vocabulary, for `kiln.build`. Without a model to read, it starts empty."""

    def __init__(self, model: Source | ModelProto | None = None) -> None:
        self._network = _native.Network() if model is None else read_model(model)
        self._names = {port.name for port in self._network.inputs()} | self._network.weights().keys()
        self._names.update(name for layer in self._network.layers() for name in layer.outputs)

    @property
    def inputs(self) -> list[Value]:
        return self._describe([port.name for port in self._network.inputs()])

    @property
    def outputs(self) -> list[Value]:
        return self._describe([port.name for port in self._network.outputs()])

    @property
    def weights(self) -> dict[str, NDArray[Any]]:
        """Read-only views."""
        return {name: _arrays.to_read_only(tensor) for name, tensor in self._network.weights().items()}

    @property
    def layers(self) -> list[SourceLayer]:
        layers = []
        for layer in self._network.layers():
            attributes = {name: _from_attribute(value) for name, value in layer.attributes.items()}
            layers.append(
                SourceLayer(layer.name, layer.op_type, layer.inputs, layer.outputs, attributes, layer.domain)
            )
        return layers

    def __getitem__(self, name: str) -> Value:
        return self._describe([name])[0]

    def add_input(self, name: str, dtype: DTypeLike, shape: Sequence[int | str]) -> Value:
        """A size given as -1 or by a name is dynamic, and those of one name are equal."""
        extents = [-1 if isinstance(size, str) else size for size in shape]
        self._network.add_input(name, _dtypes.of(dtype), extents)
        self._network.set_input_shape(
            name, extents, [size if isinstance(size, str) else "" for size in shape]
        )
        self._names.add(name)
        return self[name]

    def add_weight(self, name: str, value: ArrayLike) -> Value:
        """The array is copied."""
        tensor = _arrays.to_tensor(np.array(value), f"weight '{name}'")
        self._network.add_weight(name, tensor)
        self._names.add(name)
        return Value(name, _dtypes.to_numpy(tensor.dtype), tuple(tensor.shape))

    def add(self, op_type: str, *inputs: Value | str | None, name: str = "", **attributes: Any) -> Value:
        """Adds a layer, whose one output is named after it. None leaves an input out."""
        name = name or self._free_name(op_type)
        return self.add_layer(op_type, inputs, [name], attributes, name=name)[0]

    def add_layer(
        self,
        op_type: str,
        inputs: Sequence[Value | str | None],
        outputs: Sequence[str],
        attributes: Mapping[str, Any] | None = None,
        *,
        name: str = "",
        domain: str = "",
    ) -> list[Value]:
        """Adds a layer and infers its outputs. A mistake raises at once, and leaves the network as it was."""
        if taken := [output for output in outputs if output and output in self._names]:
            raise Error(f"the model has a value named '{taken[0]}' already")
        layer = new_layer(op_type, [_name_of(value) for value in inputs], outputs, attributes or {}, name)
        layer.domain = domain
        results = [_value_of(port) for port in self._network.add_checked_layer(layer)]
        self._names.update(outputs)
        return results

    def edit_layer(
        self, position: int, inputs: Sequence[Value | str | None] | None = None, **attributes: Any
    ) -> None:
        """Changes the inputs or attributes of that one of `layers`; None removes an attribute.

        A mistake raises at once, and leaves the network as it was.
        """
        layers = self._network.layers()
        if not 0 <= position < len(layers):
            raise Error(f"the model has no layer {position}")
        layer = layers[position]
        if inputs is not None:
            layer.inputs = [_name_of(value) for value in inputs]
        set_attributes(layer, attributes)
        edited = self._network.copy()
        edited.set_layer(position, layer)
        edited.describe([name for name in layer.outputs if name])
        self._network = edited

    def set_weight(self, name: str, value: ArrayLike) -> None:
        """The array is copied."""
        self._network.set_weight(name, _arrays.to_tensor(np.array(value), f"weight '{name}'"))

    def mark_output(self, value: Value | str) -> None:
        self._network.mark_output(self[_name_of(value)].name)

    def unmark_output(self, value: Value | str) -> None:
        self._network.unmark_output(_name_of(value))

    def prune_2_of_4(self) -> int:
        """Zeroes two of every four weights of the products, to measure speed. Returns how many it pruned."""
        return self._network.prune_2_of_4()

    def _describe(self, names: list[str]) -> list[Value]:
        return [_value_of(port) for port in self._network.describe(names)]

    def _free_name(self, stem: str) -> str:
        number = len(self._names)
        while f"{stem}_{number}" in self._names:
            number += 1
        return f"{stem}_{number}"


def read_model(model: Source | ModelProto | Network) -> _native.Network:
    if isinstance(model, Network):
        return model._network.copy()
    if isinstance(model, str | os.PathLike):
        return _native.read_onnx(model)
    data = model.SerializeToString() if isinstance(model, ModelProto) else model
    return _native.parse_onnx(np.frombuffer(data, np.uint8), "")


def new_layer(
    op_type: str, inputs: Sequence[str], outputs: Sequence[str], attributes: Mapping[str, Any], name: str
) -> _native.SourceLayer:
    layer = _native.SourceLayer()
    layer.op_type, layer.inputs, layer.outputs, layer.name = op_type, list(inputs), list(outputs), name
    set_attributes(layer, attributes)
    return layer


def set_attributes(layer: _native.SourceLayer, changes: Mapping[str, Any]) -> None:
    """None removes one."""
    attributes = layer.attributes | {key: _to_attribute(key, value) for key, value in changes.items()}
    try:
        layer.attributes = {key: value for key, value in attributes.items() if value is not None}
    except TypeError:
        raise Error(
            f"an attribute of {layer.op_type} is none of number, text, list, array and network"
        ) from None


def sizes_of(port: _native.PortInfo) -> tuple[int | str, ...]:
    return tuple(
        extent if extent >= 0 else name for extent, name in zip(port.shape, port.size_names, strict=True)
    )


def _value_of(port: _native.PortInfo) -> Value:
    return Value(port.name, _dtypes.to_numpy(port.dtype), sizes_of(port))


def _name_of(value: Value | str | None) -> str:
    if isinstance(value, Value):
        return value.name
    if value is None or isinstance(value, str):
        return value or ""
    raise Error(f"expected a value of the network or its name, not {type(value).__name__}: use add_weight")


def _to_attribute(name: str, value: Any) -> Any:
    if isinstance(value, Network):
        return value._network
    if isinstance(value, np.ndarray):
        return _arrays.to_tensor(value.copy(), f"attribute '{name}'")
    if isinstance(value, list | tuple):
        return np.array(value).tolist()  # all floats if one is
    if isinstance(value, np.generic):
        value = value.item()
    return int(value) if isinstance(value, bool) else value


def _from_attribute(value: Any) -> Any:
    if isinstance(value, _native.Network):
        nested = Network()
        nested._network = value.copy()
        return nested
    return _arrays.to_read_only(value) if isinstance(value, _native.Tensor) else value
