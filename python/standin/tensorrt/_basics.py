"""Types, shapes, weights and host memory."""

import math
from collections.abc import Iterable
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from kiln import Error, _arrays, _dtypes, _native
from tensorrt._enums import DataType

# In the order of DataType.
_KILN_TYPES = ("f32", "f16", "i8", "i32", "bool", "u8", "f8e4m3", "bf16", "i64", "i4", "f4e2m1", "f8e8m0")
_ONNX_CODES = (1, 10, 3, 6, 9, 2, 17, 16, 7, 22, 23, 24)

float32, float16, int8, int32, _, uint8, fp8, bfloat16, int64, int4, fp4, e8m0 = DataType


def to_kiln(dtype: DataType) -> _native.DType:
    return _native.DType[_KILN_TYPES[int(dtype)]]


def from_kiln(dtype: _native.DType) -> DataType:
    if dtype.name not in _KILN_TYPES:
        raise Error(f"TensorRT has no type for {dtype.name}")
    return DataType(_KILN_TYPES.index(dtype.name))


def onnx_code(dtype: DataType) -> int:
    return _ONNX_CODES[int(dtype)]


def nptype(trt_type: DataType) -> Any:
    if trt_type in (bfloat16, fp8, int4, fp4, e8m0):
        raise TypeError(f"NumPy has no type for {trt_type}")
    return _dtypes.to_numpy(to_kiln(trt_type)).type


def volume(iterable: Iterable[int]) -> int:
    return math.prod(iterable)


Self = TypeVar("Self")


class Scoped:
    """Works in `with`, which does nothing."""

    def __enter__(self: Self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        pass


class Flags:
    """A mask in `flags`, with its three accessors."""

    flags = 0

    def set_flag(self, flag: Any) -> None:
        self.flags |= 1 << int(flag)

    def clear_flag(self, flag: Any) -> None:
        self.flags &= ~(1 << int(flag))

    def get_flag(self, flag: Any) -> bool:
        return bool(self.flags >> int(flag) & 1)


class Dims(list[int]):
    """A shape, equal to any sequence of the same sizes. -1 is a dynamic size."""

    MAX_DIMS = 8
    __hash__ = None

    def __init__(self, shape: Iterable[int] = ()) -> None:
        super().__init__(int(size) for size in shape)

    def __getitem__(self, index: Any) -> Any:
        return tuple(self)[index]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Iterable) and tuple(self) == tuple(other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __repr__(self) -> str:
        return repr(tuple(self))


class InvalidDims(Dims):
    """What a failed query gives: a rank of -1, for which len() raises."""

    def __len__(self) -> int:
        return -1  # noqa: PLE0303

    def __iter__(self) -> Any:
        raise ValueError("the shape is invalid; the logger was told why")

    def __repr__(self) -> str:
        return "(invalid)"


class Permutation(Dims):
    pass


class _FixedRank(Dims):
    _RANK = 0

    def __init__(self, *sizes: Any) -> None:
        super().__init__(sizes[0] if len(sizes) == 1 else sizes or [0] * self._RANK)
        if len(self) != self._RANK:
            raise ValueError(f"{type(self).__name__} takes {self._RANK} sizes, not {len(self)}")


class Dims2(_FixedRank):
    _RANK = 2


class Dims3(_FixedRank):
    _RANK = 3


class Dims4(_FixedRank):
    _RANK = 4


class DimsHW(Dims2):
    h = property(lambda self: self[0])
    w = property(lambda self: self[1])


class Weights:
    """An array that is not copied until a network or refitter reads it."""

    def __init__(self, a: Any = None, ptr: int = 0, count: int = 0) -> None:
        self._array: NDArray[Any]
        if isinstance(a, DataType):
            if a.itemsize < 1:
                raise TypeError("give 4-bit weights as an array of ml_dtypes")
            self._array = _arrays.host_view(ptr, to_kiln(a), [count], False)
        elif isinstance(a, Weights):
            self._array = a.numpy()
        else:
            self._array = np.empty(0, np.float32) if a is None else np.asarray(a)

    @property
    def dtype(self) -> DataType:
        return from_kiln(_dtypes.of(self._array.dtype))

    @property
    def size(self) -> int:
        return self._array.size

    @property
    def nbytes(self) -> int:
        return self._array.nbytes

    def numpy(self) -> NDArray[Any]:
        return self._array

    def __len__(self) -> int:
        return self.size


class IHostMemory(Scoped, bytearray):
    """Bytes behind the buffer protocol, which before Python 3.12 a class can only inherit."""

    dtype = DataType.INT8

    @property
    def nbytes(self) -> int:
        return len(self)

    def __repr__(self) -> str:
        return f"<IHostMemory of {self.nbytes} bytes>"

    __str__ = __repr__
