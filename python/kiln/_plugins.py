"""Custom operators written in Python."""

import atexit
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from numpy.typing import DTypeLike

from kiln import _arrays, _dtypes, _native
from kiln._native import PluginInfo, Size


@dataclass(frozen=True)
class Counted:
    """A size that depends on data. The plugin writes it to its output at position `by`, a scalar integer.

    The plugin's code gets room for `most`, and writes the true shape densely from the start.
    """

    by: int
    most: int | Size


Fields = dict[str, Any]
Shape = Sequence[int | Size | Counted]
Infer = Callable[[list[tuple[Any, list[int | Size]]], Fields], Sequence[tuple[DTypeLike, Shape]]]

_registered: set[tuple[str, str]] = set()


@dataclass(frozen=True)
class GpuBuffer:
    """A plugin's input or output on the GPU. `cupy.asarray` and `torch.as_tensor` take it without a copy."""

    address: int
    dtype: Any
    shape: tuple[int, ...]

    @property
    def __cuda_array_interface__(self) -> dict[str, object]:
        address = 0 if 0 in self.shape else self.address  # as the interface demands
        return {"version": 2, "data": (address, False), "typestr": self.dtype.str, "shape": self.shape}


def register_plugin(
    name: str,
    infer: Infer,
    *,
    cpu: Callable[[list[Any], list[Any], Fields], object] | None = None,
    cuda: Callable[[list[GpuBuffer], list[GpuBuffer], Fields, int], object] | None = None,
    fields: Sequence[str] = (),
    version: str = "1",
) -> None:
    """Makes `name` an operator, in any domain. Whoever loads an engine that uses it must register it too.

    Args:
        infer: From the inputs' (dtype, shape) and the fields to the outputs'. A size that varies is a
            `kiln.Size`, which has +, -, * and //. One that depends on data is a `kiln.Counted`.
        cpu: Takes the inputs, the outputs to fill, and the fields. The arrays are valid only during the call.
        cuda: The same on the GPU; it queues its work on the stream that it is given last. Without it, an
            engine on a GPU copies through the host.
        fields: The attributes that a layer may have. They arrive as text or as arrays.
    """

    def infer_types(inputs: list[_native.ValueType], given: Mapping[str, Any]) -> list[_native.ValueType]:
        types = [(_dtypes.to_numpy(each.dtype), [_plain(size) for size in each.shape]) for each in inputs]
        return [_value_type(dtype, shape) for dtype, shape in infer(types, _fields(given))]

    def on_cpu(inputs: list[Any], outputs: list[Any], given: Mapping[str, Any], _stream: int) -> None:
        assert cpu is not None
        cpu([_view(x, False) for x in inputs], [_view(y, True) for y in outputs], _fields(given))

    def on_gpu(inputs: list[Any], outputs: list[Any], given: Mapping[str, Any], stream: int) -> None:
        assert cuda is not None
        cuda([_buffer(x) for x in inputs], [_buffer(y) for y in outputs], _fields(given), stream)

    _native.register_plugin(
        name, version, fields, infer_types, on_cpu if cpu else None, on_gpu if cuda else None
    )
    _registered.add((name, version))


def unregister_plugin(name: str, version: str = "1") -> bool:
    """False if there was none."""
    _registered.discard((name, version))
    return _native.unregister_plugin(name, version)


def load_plugin_library(path: str | os.PathLike[str]) -> None:
    """Registers the plugins of a shared library that was built against kiln/plugin.h."""
    _native.load_plugin_library(path)


def plugins() -> list[PluginInfo]:
    """The `name`, `version` and `fields` of the built-in and the registered ones."""
    return _native.list_plugins()


@atexit.register
def _release_callbacks() -> None:
    for name, version in list(_registered):
        unregister_plugin(name, version)


def _value_type(dtype: DTypeLike, shape: Shape) -> _native.ValueType:
    most = [size.most if isinstance(size, Counted) else size for size in shape]
    counts = {axis: size.by for axis, size in enumerate(shape) if isinstance(size, Counted)}
    return _native.ValueType(_dtypes.of(dtype), most, counts)


def _plain(size: Size) -> int | Size:
    return size if size.constant is None else size.constant


def _fields(given: Mapping[str, Any]) -> Fields:
    return {
        name: value if isinstance(value, str) else _arrays.to_read_only(value)
        for name, value in given.items()
    }


def _view(tensor: _native.DeviceTensor, writable: bool) -> Any:
    return _arrays.host_view(tensor.address, tensor.dtype, tensor.shape, writable)


def _buffer(tensor: _native.DeviceTensor) -> GpuBuffer:
    return GpuBuffer(tensor.address, _dtypes.to_numpy(tensor.dtype), tuple(tensor.shape))
