"""Arrays on their way in and out: NumPy's, and those of any library that speaks DLPack."""

from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kiln import _dtypes, _native
from kiln._native import Error

DLPACK_CPU, DLPACK_CUDA, DLPACK_CUDA_MANAGED = 1, 2, 13
# Ordinary memory, and that pinned by CUDA or by ROCm.
DLPACK_HOSTS = (DLPACK_CPU, 3, 11)
# CUDA and DLPack both number the default stream so.
DEFAULT_STREAM = 1


class Borrowed:
    """Another library's memory, valid while this object lives."""

    def __init__(self, value: Any, what: str, stream: int | None = None) -> None:
        """Has the producer order its pending work before whatever follows on `stream`."""
        try:
            array = _native.ForeignArray(value, stream)
        except (BufferError, RuntimeError) as refusal:
            raise Error(f"{what} cannot be shared through DLPack: {refusal}") from refusal
        dtype = _dtypes.from_dlpack(array.type)
        if dtype is None or array.lanes != 1:
            raise Error(
                f"{what} has the type {getattr(value, 'dtype', array.type)}, which kiln does not take"
            )
        if array.device_type not in (*DLPACK_HOSTS, DLPACK_CUDA, DLPACK_CUDA_MANAGED):
            raise Error(f"{what} is on a device that kiln cannot read\n  fix: copy it to the host")
        self._array, self._dtype, self._what = array, dtype, what

    def in_place(self, *, writes: bool = False) -> _native.DeviceTensor:
        array = self._array
        if not array.is_dense:
            raise Error(
                f"{self._what} is not contiguous\n  fix: pass a row-major copy, as .contiguous() makes"
            )
        if writes and array.is_read_only:
            raise Error(f"{self._what} is read-only")
        if array.is_copy:
            raise Error(f"{self._what} cannot be used in place, since its library shares only a copy")
        return _native.DeviceTensor(self._dtype, array.shape, array.address)

    def as_host_array(self) -> NDArray[Any]:
        array = self._array
        if array.device_type not in DLPACK_HOSTS:
            raise Error(f"{self._what} is on a GPU, but must be on the host")
        return host_view(array.address, self._dtype, array.shape, False, array.strides, array)


def gpu_of(value: object) -> int | None:
    """The index of the GPU whose memory holds `value`; None for the host."""
    if isinstance(value, np.ndarray) or not hasattr(value, "__dlpack_device__"):
        return None
    kind, index = value.__dlpack_device__()
    return int(index) if kind in (DLPACK_CUDA, DLPACK_CUDA_MANAGED) else None


def to_tensor(value: object, what: str) -> _native.Tensor:
    """Host data as a tensor; it is copied only if it is strided, unaligned or of the other byte order."""
    if not isinstance(value, np.ndarray) and hasattr(value, "__dlpack__"):
        value = Borrowed(value, what).as_host_array()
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


def from_anywhere(value: object, what: str) -> _native.Tensor:
    """As `to_tensor`, but it downloads what is on a GPU."""
    if (gpu := gpu_of(value)) is None:
        return to_tensor(value, what)
    borrowed = Borrowed(value, what, DEFAULT_STREAM)
    return _native.open_device(f"cuda:{gpu}").download(borrowed.in_place())


def to_numpy(tensor: _native.Tensor) -> NDArray[Any]:
    return np.ndarray(tensor.shape, _dtypes.to_numpy(tensor.dtype), tensor)


def to_read_only(tensor: _native.Tensor) -> NDArray[Any]:
    array = to_numpy(tensor)
    array.flags.writeable = False
    return array


def host_view(
    address: int,
    dtype: _native.DType,
    shape: list[int],
    writable: bool,
    strides: Sequence[int] = (),
    holder: object = None,
) -> NDArray[Any]:
    """Host memory that `holder` or the caller keeps alive. Strides count elements; none means dense."""
    element = _dtypes.to_numpy(dtype)
    if 0 in shape:
        return np.empty(shape, element)
    interface = {
        "version": 3,
        "data": (address, not writable),
        "typestr": f"<u{element.itemsize}",
        "shape": tuple(shape),
        "strides": tuple(stride * element.itemsize for stride in strides) or None,
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface, holder=holder)).view(element)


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
