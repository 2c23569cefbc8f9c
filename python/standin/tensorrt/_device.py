"""The device that TensorRT's programs assume: the calling thread's current GPU."""

import ctypes
from functools import cache

from kiln import Error, NoDevice, _native
from tensorrt._enums import Severity
from tensorrt._logging import ILogger


@cache
def _driver() -> ctypes.CDLL | None:
    try:
        return ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None


def current_device(logger: ILogger) -> str:
    """Only a machine with no GPU at all gets the CPU. A GPU that cannot be used raises, with the remedy."""
    index = ctypes.c_int(0)
    if driver := _driver():
        driver.cuCtxGetDevice(ctypes.byref(index))  # leaves 0 if the thread has no context yet
    try:
        return _native.open_device(f"cuda:{index.value}").name
    except NoDevice:
        logger.log(
            Severity.WARNING, "there is no GPU: running on the CPU, with pointers taken as host memory"
        )
        return "cpu"


def record_event(event: int, stream: int) -> None:
    driver = _driver()
    if driver is None or driver.cuEventRecord(ctypes.c_void_p(event), ctypes.c_void_p(stream)) != 0:
        raise Error("the input-consumed event cannot be recorded")
