"""Memory stays flat. KILN_SOAK=1 makes these a million runs and a thousand loads."""

import ctypes
import gc
import os
import subprocess
import sys

import numpy as np
import pytest
from onnx_models import build, noise, parse

import kiln

RUNS, LOADS = (10**6, 1000) if os.environ.get("KILN_SOAK") else (10**4, 100)
MODEL = parse(
    "float[b,n,32] x",
    "t = MatMul(x, w) s = Softmax(t) k = Transpose <perm=[0,2,1]> (s) y = MatMul(k, x)",
    w=noise(32, 32),
)


class HeapInfo(ctypes.Structure):
    _fields_ = [("sizes", ctypes.c_size_t * 10)]


def heap_bytes():
    """What malloc has handed out, which unlike the resident size shows a leak of a few bytes a call."""
    libc = ctypes.CDLL(None)
    libc.mallinfo2.restype = HeapInfo
    gc.collect()
    sizes = libc.mallinfo2().sizes
    return sizes[4] + sizes[7]  # in mappings of their own, and in the heaps


def free_device_bytes():
    driver, context = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
    free, total = ctypes.c_size_t(), ctypes.c_size_t()
    assert driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == 0
    assert driver.cuCtxPushCurrent_v2(context) == 0
    assert driver.cuMemGetInfo_v2(ctypes.byref(free), ctypes.byref(total)) == 0
    driver.cuCtxPopCurrent_v2(ctypes.byref(context))
    return free.value


def heap_growth(step, count, device):
    """In bytes a step. Only a soak checks the device too, whose free memory other processes would change."""
    watches_device = device == "cuda" and os.environ.get("KILN_SOAK")
    for i in range(count // 5):
        step(i)
    heap, free = heap_bytes(), watches_device and free_device_bytes()
    for i in range(count // 5, count):
        step(i)
    grown = heap_bytes() - heap
    print(f"over {count} steps on {device}, the heap grew by {grown} bytes", file=sys.stderr)
    if watches_device:
        lost = free - free_device_bytes()
        assert lost <= 0, f"the device has {lost} bytes less free; is another process using it?"
    return grown / count


def runs_at_changing_shapes(device):
    context = build(MODEL, device).context()
    x = noise(8 * 64, 32)
    context.run({"x": x.reshape(8, 64, 32)})

    def run(i):
        batch, length = 1 + i % 7, 1 + i * 31 % 61
        y = context.run({"x": x[: batch * length].reshape(batch, length, 32)})["y"]
        assert y.shape == (batch, 32, 32)

    return heap_growth(run, RUNS, device)


def loads_and_unloads(device):
    saved, x = build(MODEL, device).serialize(), {"x": noise(2, 5, 32)}
    wanted = kiln.load(saved, device=device).run(x)["y"]

    def load(_):
        assert np.array_equal(kiln.load(saved, device=device).run(x)["y"], wanted)

    return heap_growth(load, LOADS, device)


@pytest.mark.skipif(not hasattr(ctypes.CDLL(None), "mallinfo2"), reason="needs glibc 2.33")
@pytest.mark.parametrize(("steps", "limit"), [(runs_at_changing_shapes, 2), (loads_and_unloads, 200)])
def test_the_heap_stays_flat(steps, limit, device):
    # glibc counts the freed blocks in each thread's cache as used, and many threads fill theirs slowly.
    environment = os.environ | {"GLIBC_TUNABLES": "glibc.malloc.tcache_count=0"}
    growth = subprocess.check_output([sys.executable, __file__, steps.__name__, device], env=environment)
    assert float(growth) < limit


if __name__ == "__main__":
    print(globals()[sys.argv[1]](sys.argv[2]))
