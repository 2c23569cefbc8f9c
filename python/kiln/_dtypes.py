"""kiln's element types in the terms of NumPy and of DLPack."""

from functools import cache
from importlib import import_module
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from kiln._native import DType, Error

# By kiln's name: NumPy's name, and DLPack's code and bits where DLPack lays the elements out as kiln does.
_TYPES: dict[str, tuple[str, tuple[int, int] | None]] = {
    "bool": ("bool", (6, 8)),
    "i2": ("int2", None),
    "i4": ("int4", None),
    "i8": ("int8", (0, 8)),
    "i16": ("int16", (0, 16)),
    "i32": ("int32", (0, 32)),
    "i64": ("int64", (0, 64)),
    "u2": ("uint2", None),
    "u4": ("uint4", None),
    "u8": ("uint8", (1, 8)),
    "u16": ("uint16", (1, 16)),
    "u32": ("uint32", (1, 32)),
    "u64": ("uint64", (1, 64)),
    "f4e2m1": ("float4_e2m1fn", None),
    "f8e4m3": ("float8_e4m3fn", (10, 8)),
    "f8e4m3fnuz": ("float8_e4m3fnuz", (11, 8)),
    "f8e5m2": ("float8_e5m2", (12, 8)),
    "f8e5m2fnuz": ("float8_e5m2fnuz", (13, 8)),
    "f8e8m0": ("float8_e8m0fnu", (14, 8)),
    "f16": ("float16", (2, 16)),
    "bf16": ("bfloat16", (4, 16)),
    "f32": ("float32", (2, 32)),
    "f64": ("float64", (2, 64)),
}
_BY_NUMPY_NAME = {numpy_name: DType[name] for name, (numpy_name, _) in _TYPES.items()}
_BY_DLPACK = {dlpack: DType[name] for name, (_, dlpack) in _TYPES.items() if dlpack}


@cache
def to_numpy(dtype: DType) -> np.dtype[Any]:
    name = _TYPES[dtype.name][0]
    if not hasattr(np, name):
        try:
            import_module("ml_dtypes")  # teaches NumPy the other names
        except ImportError:
            raise Error(f"NumPy has no type {name}\n  fix: pip install ml_dtypes") from None
    return np.dtype(name)


def to_builtin(dtype: DType) -> np.dtype[Any] | None:
    """None for the types that NumPy has only through ml_dtypes."""
    return to_numpy(dtype) if hasattr(np, _TYPES[dtype.name][0]) else None


@cache
def from_numpy(dtype: np.dtype[Any]) -> DType | None:
    return _BY_NUMPY_NAME.get(dtype.name)


def of(dtype: DTypeLike) -> DType:
    found = from_numpy(np.dtype(dtype))
    if found is None:
        raise Error(f"kiln has no type {np.dtype(dtype)}")
    return found


def to_dlpack(dtype: DType) -> tuple[int, int] | None:
    return _TYPES[dtype.name][1]


def from_dlpack(code_and_bits: tuple[int, int]) -> DType | None:
    return _BY_DLPACK.get(code_and_bits)
