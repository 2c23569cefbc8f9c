"""The timing cache of a build, and the kernel cache of a runtime."""

import math
from dataclasses import dataclass
from typing import Any

from kiln import KernelCache, TimingCache
from tensorrt._basics import IHostMemory, Scoped
from tensorrt._logging import ILogger, Logged, reports


class TimingCacheKey(str):
    """Stands for one layer at some sizes on one device."""

    @classmethod
    def parse(cls, text: str) -> "TimingCacheKey":
        return cls(text.removeprefix("0x"))


@dataclass
class TimingCacheValue:
    """A kernel is known by its name, which as a number is the hash. Its time is not kept."""

    tacticHash: int
    timingMSec: float = math.nan


class ITimingCache(Scoped):
    """Each entry names its device, so those of another device are never used, and never a mismatch."""

    def __init__(self, data: bytes) -> None:
        self._cache = TimingCache()
        self._cache.merge(data)

    def serialize(self) -> IHostMemory:
        return IHostMemory(self._cache.serialize())

    def combine(self, input_cache: "ITimingCache", ignore_mismatch: bool) -> bool:
        self._cache.merge(input_cache._cache.serialize())
        return True

    def reset(self) -> bool:
        self._cache.clear()
        return True

    def queryKeys(self) -> list[TimingCacheKey]:
        return [TimingCacheKey(key) for key in self._cache.keys()]  # noqa: SIM118 (it is no mapping)

    def query(self, key: str) -> TimingCacheValue | None:
        entry = self._cache.find(key)
        if entry is None:
            return None
        return TimingCacheValue(int.from_bytes(entry.partition(" ")[2].encode(), "big"))

    def update(self, key: str, value: TimingCacheValue) -> bool:
        """A build that finds no such kernel for the layer times it again."""
        entry = self._cache.find(key)
        name = value.tacticHash.to_bytes(-(-value.tacticHash.bit_length() // 8), "big").decode("latin-1")
        if entry is None or not (name and name.isascii() and name.isprintable()):
            return False
        self._cache.insert(key, f"{entry.partition(' ')[0]} {name}")
        return True


class IRuntimeCache(Logged):
    """The kernels of engines that hold none for this device."""

    def __init__(self, logger: ILogger) -> None:
        self.logger = logger
        self._cache = KernelCache()

    def serialize(self) -> IHostMemory:
        return IHostMemory(self._cache.serialize())

    @reports(False)
    def deserialize(self, blob: Any) -> bool:
        self._cache.merge(bytes(blob))
        return True

    def reset(self) -> bool:
        self._cache.clear()
        return True
