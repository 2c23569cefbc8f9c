"""Arrays that kiln knows only through DLPack, with each field of the structure in an unusual state."""

import ctypes
import gc
import weakref

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from small_models import AFFINE, parse

import kiln

X = np.arange(12, dtype=np.float32).reshape(4, 3)
SCALED = X * [1, 2, 3]
READ_ONLY, IS_COPIED = 1, 2
ROCM, PINNED = 10, 3


class Versioned(ctypes.Structure):
    """DLManagedTensorVersioned, with its inner structures spelled out."""

    _fields_ = [
        *[(name, ctypes.c_uint32) for name in ("major", "minor")],
        *[(name, ctypes.c_uint64) for name in ("context", "deleter", "flags", "data")],
        *[(name, ctypes.c_int32) for name in ("device_type", "device_id", "rank")],
        *[("code", ctypes.c_uint8), ("bits", ctypes.c_uint8), ("lanes", ctypes.c_uint16)],
        *[(name, ctypes.c_uint64) for name in ("shape", "strides", "byte_offset")],
    ]


pointer_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class Edited:
    """Shares a NumPy array, with these fields changed."""

    def __init__(self, array, **fields):
        self.array, self.fields = array, fields

    def __dlpack_device__(self):
        return self.fields.get("device_type", 1), 0

    def __dlpack__(self, **options):
        capsule = self.array.__dlpack__(**options)
        held = Versioned.from_address(pointer_in(capsule, b"dltensor_versioned"))
        for name, value in self.fields.items():
            setattr(held, name, value)
        held.data -= held.byte_offset
        return capsule


class Unversioned(Edited):
    def __dlpack__(self, stream=None):
        return self.array.__dlpack__(stream=stream)


@pytest.fixture(scope="module")
def engine():
    return kiln.build(parse(AFFINE), device="cpu")


@pytest.fixture(params=["run", "enqueue"])
def call(engine, request):
    def call(x, output):
        context = engine.context()
        getattr(context, request.param)(
            {"input": x}, {"output": output, "total": np.zeros((4, 1), np.float32)}
        )
        context.wait()

    return call


@pytest.mark.parametrize(
    "wrap",
    [Edited, Unversioned, lambda x: Edited(x, byte_offset=64), lambda x: Edited(x, strides=0)],
    ids=["versioned", "unversioned", "offset", "no strides"],
)
def test_arrays_are_read_and_written(call, wrap):
    output = np.zeros_like(X)
    call(wrap(X), wrap(output))
    assert_array_equal(output, SCALED)


@pytest.mark.parametrize(
    "given",
    [
        Edited(X, flags=READ_ONLY),
        Edited(X, flags=IS_COPIED),
        Edited(X, device_type=PINNED),
        Edited(X[::-1].copy()[::-1]),
    ],
    ids=["read-only", "a copy", "pinned", "negative strides"],
)
def test_more_is_taken_as_an_input(call, given):
    output = np.zeros_like(X)
    call(given, output)
    assert_array_equal(output, SCALED)


@pytest.mark.parametrize(
    ("fields", "message"),
    [({"device_type": ROCM}, "cannot read"), ({"lanes": 4}, "does not take"), ({"major": 2}, "version")],
)
def test_what_would_be_misread_is_refused(call, fields, message):
    with pytest.raises(kiln.Error, match=message):
        call(Edited(X, **fields), np.zeros_like(X))


@pytest.mark.parametrize(("flags", "message"), [(READ_ONLY, "read-only"), (IS_COPIED, "only a copy")])
def test_an_output_that_cannot_take_the_result_is_refused(call, flags, message):
    output = np.zeros_like(X)
    with pytest.raises(kiln.Error, match=message):
        call(X, Edited(output, flags=flags))
    assert not output.any()


def test_the_deleter_runs(call):
    arrays = [X.copy(), np.zeros_like(X)]
    call(*map(Edited, arrays))
    references = list(map(weakref.ref, arrays))
    del arrays
    gc.collect()
    assert [reference() for reference in references] == [None, None]
