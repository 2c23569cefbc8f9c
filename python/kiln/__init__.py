"""kiln compiles ONNX models into engines that run fast on NVIDIA GPUs and on CPUs.

engine = kiln.build("model.onnx", precision="fp16")
outputs = engine.run({"x": array})
"""

from typing import Literal

from kiln import _native
from kiln._accuracy import loss
from kiln._arrays import DeviceArray
from kiln._build import build, load
from kiln._engine import Context, Engine, Port, Weight
from kiln._native import Error, KernelCache, Layer, LayerTime, NoDevice, Size, TimingCache
from kiln._network import Network, SourceLayer, Value
from kiln._plugins import Counted, GpuBuffer, load_plugin_library, plugins, register_plugin, unregister_plugin
from kiln._quantization import Quantization

__all__ = [
    "Context",
    "Counted",
    "DeviceArray",
    "Engine",
    "Error",
    "GpuBuffer",
    "KernelCache",
    "Layer",
    "LayerTime",
    "Network",
    "NoDevice",
    "Port",
    "Quantization",
    "Size",
    "SourceLayer",
    "TimingCache",
    "Value",
    "Weight",
    "build",
    "devices",
    "load",
    "load_plugin_library",
    "loss",
    "plugins",
    "register_plugin",
    "set_log_level",
    "unregister_plugin",
]
__version__ = _native.version()

Error.__module__ = NoDevice.__module__ = __name__


def devices() -> list[str]:
    """The devices that kiln can use here: "cpu", then "cuda:0" and so on. `kiln doctor` says why."""
    names = ["cpu"]
    try:
        while True:
            names.append(_native.open_device(f"cuda:{len(names) - 1}").name)
    except Error:
        return names


def set_log_level(level: Literal["debug", "info", "warning", "error", "off"]) -> None:
    """Sets the least severe messages that kiln writes to standard error."""
    if level not in _native.LogLevel.__members__:
        raise Error(f"'{level}' is none of {list(_native.LogLevel.__members__)}")
    _native.set_log_level(_native.LogLevel[level])
