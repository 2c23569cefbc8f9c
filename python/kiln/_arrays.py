"""Arrays on their way in and out: NumPy's, and those of any library that speaks DLPack."""

from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kiln import _dtypes, _native
from kiln._native import Error

DLPACK_CPU, DLPACK_CUDA, DLPACK_CUDA_MANAGED = 1, 2, 13
# CUDA and DLPack both number the default stream so.
DEFAULT_STREAM = 1


@dataclass(frozen=True)
class Borrowed:
    """Another library's memory, valid while `holder` lives."""

    holder: object
    address: int
    dtype: _native.DType
    shape: list[int]
    strides: list[int]

    @classmethod
    def of(cls, value: Any, what: str, stream: int | None = None) -> "Borrowed":
        """Has the producer order its pending work before whatever follows on `stream`."""
        try:
            capsule = value.__dlpack__(stream=stream)
        except (BufferError, RuntimeError) as refusal:
            raise Error(f"{what} cannot be shared through DLPack: {refusal}") from refusal
        holder, address, dlpack_type, shape, strides = _native.import_dlpack(capsule)
        dtype = _dtypes.from_dlpack(dlpack_type)
        if dtype is None:
            raise Error(f"{what} has the type {value.dtype}, which kiln does not take")
        return cls(holder, address, dtype, shape, strides)

    def is_dense(self) -> bool:
        expected = 1
        for extent, stride in zip(reversed(self.shape), reversed(self.strides), strict=True):
            if extent > 1 and stride != expected:
                return 0 in self.shape
            expected *= extent
        return True

    def in_place(self, what: str) -> _native.DeviceTensor:
        if not self.is_dense():
            raise Error(f"{what} is not contiguous\n  fix: pass a row-major copy, as .contiguous() makes")
        return _native.DeviceTensor(self.dtype, self.shape, self.address)

    def as_host_array(self) -> NDArray[Any]:
        dtype = _dtypes.to_numpy(self.dtype)
        if 0 in self.shape:
            return np.empty(self.shape, dtype)
        interface = {
            "version": 3,
            "data": (self.address, True),
            "typestr": f"<u{dtype.itemsize}",
            "shape": tuple(self.shape),
            "strides": tuple(stride * dtype.itemsize for stride in self.strides),
        }
        return np.asarray(SimpleNamespace(__array_interface__=interface, holder=self.holder)).view(dtype)


def gpu_of(value: object) -> int | None:
    """The index of the GPU whose memory holds `value`; None for the host."""
    if isinstance(value, np.ndarray) or not hasattr(value, "__dlpack_device__"):
        return None
    kind, index = value.__dlpack_device__()
    return int(index) if kind in (DLPACK_CUDA, DLPACK_CUDA_MANAGED) else None


def to_tensor(value: object, what: str) -> _native.Tensor:
    """Host data as a tensor; it is copied only if it is strided, unaligned or of the other byte order."""
    if not isinstance(value, np.ndarray) and hasattr(value, "__dlpack__"):
        value = Borrowed.of(value, what).as_host_array()
    try:
        array = np.asarray(value)
    except ValueError as ragged:
        raise Error(f"{what} is not an array: {ragged}") from ragged
    dtype = _dtypes.from_numpy(array.dtype)
    if dtype is None:
        raise Error(f"{what} has the type {array.dtype}, which kiln does not take")
    if not (array.flags.c_contiguous and array.flags.aligned and array.dtype.isnative):
        array = np.array(array, _dtypes.to_numpy(dtype), order="C")
    return _native.Tensor(dtype, array.shape, array.reshape(-1).view(np.uint8))


def to_numpy(tensor: _native.Tensor) -> NDArray[Any]:
    return tensor.bytes().view(_dtypes.to_numpy(tensor.dtype)).reshape(tensor.shape)


def to_read_only(tensor: _native.Tensor) -> NDArray[Any]:
    array = to_numpy(tensor)
    array.flags.writeable = False
    return array


def host_view(address: int, dtype: _native.DType, shape: list[int], writable: bool) -> NDArray[Any]:
    """Dense host memory that the caller keeps alive."""
    element = _dtypes.to_numpy(dtype)
    if 0 in shape:
        return np.empty(shape, element)
    interface = {
        "version": 3,
        "data": (address, not writable),
        "typestr": f"<u{element.itemsize}",
        "shape": tuple(shape),
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface)).view(element)


class DeviceArray:
    """A finished result in GPU memory. `torch.from_dlpack` and `cupy.from_dlpack` take it without a copy."""

    def __init__(self, tensor: _native.DeviceTensor, device: _native.Device) -> None:
        self._tensor = tensor
        self._device = device

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self._tensor.shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        return _dtypes.to_numpy(self._tensor.dtype)

    def numpy(self) -> NDArray[Any]:
        """A copy on the host."""
        return to_numpy(self._device.download(self._tensor))

    def __dlpack_device__(self) -> tuple[int, int]:
        return (DLPACK_CUDA if self._device.is_gpu else DLPACK_CPU), self._device.index

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> object:
        # The run has ended, so the consumer's stream has nothing to wait for.
        dlpack_type = _dtypes.to_dlpack(self._tensor.dtype)
        if dlpack_type is None:
            raise BufferError(f"DLPack packs {self.dtype} as kiln does not; use .numpy()")
        if copy or dl_device not in (None, self.__dlpack_device__()):
            raise BufferError("a DeviceArray can only be shared in place; .numpy() makes a copy")
        return self._tensor.export_dlpack(dlpack_type, *self.__dlpack_device__())

    def __repr__(self) -> str:
        return f"<DeviceArray {self.dtype}{list(self.shape)} on {self._device.name}>"
