"""The device that TensorRT's programs assume: the calling thread's current GPU."""

from kiln import NoDevice, _native
from tensorrt._enums import Severity
from tensorrt._logging import ILogger


class IGpuAllocator:
    """For programs that subclass it. Setting one is refused."""


def current_device(logger: ILogger) -> str:
    """Only a machine with no GPU at all gets the CPU. A GPU that cannot be used raises, with the remedy."""
    try:
        return _native.open_device(f"cuda:{_native.current_gpu()}").name
    except NoDevice:
        logger.log(
            Severity.WARNING, "there is no GPU: running on the CPU, with pointers taken as host memory"
        )
        return "cpu"
